"""A training run as the report sees it, whatever file it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Record: TypeAlias = dict[str, Any]

_COLUMNS = ("steps", "norms", "limits", "losses", "clipped", "skips", "mismatched", "blamed")


@dataclass
class Run:
    """Each array has one entry for each logged step. None means that the log does not record it.

    Layers and fields would take too much memory, so `record` fetches them for one step at a time.
    """

    steps: Array
    norms: Array  # NaN where the norm was not finite.
    read_record: Callable[[int], Record]  # With the keys of gradclip's log.
    key: str  # The name of the norm's column.
    limits: Array | None = None
    losses: Array | None = None
    clipped: Array | None = None
    skips: Array | None = None  # An index into `skip_reasons`; 0 for a step that was taken.
    skip_reasons: list[str] = field(default_factory=list)
    mismatched: Array | None = None  # Whether replicas differed.
    blamed: Array | None = None  # Whether tracing found culprits.
    has_steps: bool = True  # Or else `steps` only counts the norms.
    format: str = ""
    source: Path = Path()
    notes: list[str] = field(default_factory=list)
    rollbacks: list[Record] = field(default_factory=list)
    _kept: Array | None = None  # Each step's place in the file, once some have been dropped.
    _keeps_every_try: bool = False

    def record(self, index: int) -> Record:
        return self.read_record(int(index if self._kept is None else self._kept[index]))

    def skip_reason(self, index: int) -> str | None:
        return None if self.skips is None else self.skip_reasons[self.skips[index]] or None

    def drop_abandoned_steps(self) -> None:
        """Where the step number goes back, a checkpoint was loaded: only the later try counts."""
        ends = np.flatnonzero(self.steps[1:] <= self.steps[:-1])
        if self._keeps_every_try or not len(ends):
            return
        self.rollbacks = [
            {"after_step": int(self.steps[end]), "resumed_at": int(self.steps[end + 1])}
            for end in ends
        ]
        keep = np.append(self.steps[:-1] < np.minimum.accumulate(self.steps[:0:-1])[::-1], True)
        self._select(np.arange(len(keep), dtype=np.uint32)[keep])

    def keep_every_try(self) -> None:
        """For steps of several runs, where a number that goes back is no rollback."""
        self._keeps_every_try = True
        self._select(np.argsort(self.steps, kind="stable"))

    def _select(self, places: Array) -> None:
        for name in _COLUMNS:
            if (column := getattr(self, name)) is not None:
                setattr(self, name, column[places])
        self._kept = places

    def between(self, first: int | None, last: int | None) -> slice:
        """The steps from `first` to `last`, both included. Raises ValueError if there are none."""
        start = 0 if first is None else int(np.count_nonzero(self.steps < first))
        stop = len(self.steps) if last is None else int(np.count_nonzero(self.steps <= last))
        if start >= stop:
            raise ValueError(
                f"no step lies between --from and --to: the log has steps {self.steps[0]} to "
                f"{self.steps[-1]}"
            )
        return slice(start, stop)
