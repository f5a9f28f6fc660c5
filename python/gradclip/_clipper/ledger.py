"""Counts steps and skips, and feeds the log, without making the host wait for a device."""

import warnings
from collections import deque

from gradclip._clipper.report import Report
from gradclip._history.log import StepLog

# Steps that a report may stay unread. Any read stalls XLA, so there they are read in batches.
_LAG = {"xla": 100}
_IDLE_STEPS = 10


class Ledger:
    def __init__(self, log: StepLog | None, max_skips: int | None) -> None:
        if max_skips is not None and not max_skips >= 1:
            raise ValueError(f"max_skips must be 1 or more, or None, but it is {max_skips}")
        self.log = log
        self.steps = 0
        self.skips_in_a_row = 0
        self._max_skips = max_skips
        self._unread: deque[Report] = deque()
        self._idle = 0
        self._error: str | None = None

    def add(self, report: Report) -> None:
        device = report._download.device
        if device is not None and len(self._unread) >= _LAG.get(device.type, 1):
            self.settle()
        self.steps += 1
        self._unread.append(report)
        if device is None:
            self.settle()

    def settle(self) -> None:
        while self._unread:
            report = self._unread.popleft()
            self.skips_in_a_row = self.skips_in_a_row + 1 if report.skipped else 0
            if self.log is not None:
                self.log.write(report._as_dict(largest=True, norms=False))
            if self._max_skips is not None and self.skips_in_a_row >= self._max_skips:
                self._error = (
                    f"{self.skips_in_a_row} steps in a row were skipped, the last because "
                    f"{describe_nonfinite(report)}. max_skips= sets this count"
                )
            if self._idle < _IDLE_STEPS:
                self._idle = self._idle + 1 if report._facts.empty and report.grad_norm == 0 else 0
                if self._idle == _IDLE_STEPS:
                    warnings.warn(
                        f"gradclip has found no gradient for {_IDLE_STEPS} steps, so nothing is "
                        "clipped. Does the optimizer run during backward, or do the gradients "
                        "need grad_attr=?",
                        stacklevel=1,
                    )

    def raise_if_stuck(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise RuntimeError(error)


def describe_nonfinite(report: Report) -> str:
    names = report.nonfinite
    if not names:
        return "a gradient is non-finite on another rank, or the norm overflows"
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f"the gradients of {', '.join(map(repr, names[:3]))}{more} are non-finite"
