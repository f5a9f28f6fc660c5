"""A step that has been decided on, and not yet written or taken."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gradclip import _native
from gradclip._clipper import stepping
from gradclip._clipper.loss_scale import LossScale
from gradclip._clipper.report import Report
from gradclip._compiled import never_traced
from gradclip._engine.gradients import Gradients
from gradclip._find.parameters import Found, dtensor_type

_LEAST_FACTOR = 1e-38  # One over it still fits the float32 that a fused optimizer divides by.


class OpenStep:
    """What a Clipper remembers from a `prepare` until the step ends. It holds no gradient."""

    __slots__ = ("engine", "fingerprint", "report", "without_scaler", "written")

    def __init__(self, engine: _native.Engine) -> None:
        self.engine = engine
        self.report: Report | None = None
        self.written = False
        self.fingerprint = 0  # Of the gradients, as they were left.
        self.without_scaler = False

    def close(self) -> None:
        self.engine.close()
        self.report, self.written = None, False

    def pass_on_news(self, stuck: bool) -> None:
        """Warns; and, with `stuck`, raises the errors that wait for the end of a step."""
        if self.engine.has_news:
            for message in self.engine.take_warnings():
                warnings.warn(message, stacklevel=1)
            if stuck:
                self.engine.raise_if_stuck()


def fingerprint(found: Found) -> int:
    """Of the found gradients. It changes when one is written in a way that autograd sees."""
    return _native.fingerprint(found.tensors.grads, found.tensors.in_model, None, dtensor_type())


def _fingerprint_now(found: Found, attribute: str, apart: Mapping[int, Tensor] | None) -> int:
    """Of those that the parameters have now, which may have been replaced."""
    parameters, count = found.tensors.parameters, found.tensors.in_model
    if apart is None:
        return _native.fingerprint(parameters, count, attribute, dtensor_type())
    return _native.fingerprint([apart.get(id(p)) for p in parameters], count, None, dtensor_type())


class PendingClip:
    """What `Clipper.prepare` returns. Its methods never communicate.

    Each raises RuntimeError, and writes nothing, if this rank's gradients have visibly changed
    since the decision, or if the Clipper has made a later one. At the end each raises RuntimeError
    if `max_skips` steps in a row have been skipped.

    Attributes:
        report: The step's report.
    """

    __slots__ = (
        "_apart",
        "_attribute",
        "_expected",
        "_found",
        "_gradients",
        "_may_fuse",
        "_native",
        "_open",
        "_optimizers",
        "_scale",
        "report",
    )

    def __init__(
        self,
        native: _native.PendingWrites,
        report: Report,
        open_step: OpenStep,
        found: Found,
        gradients: Gradients,
        source: tuple[str, Mapping[int, Tensor] | None],
        optimizers: list[Any],
        scale: LossScale | None,
        may_fuse: bool,
    ) -> None:
        self.report = report
        self._native, self._open, self._found = native, open_step, found
        self._gradients: Gradients | None = gradients  # None once they are written.
        self._attribute, self._apart = source
        self._optimizers, self._scale, self._may_fuse = optimizers, scale, may_fuse
        self._expected: int | None = None  # Not needed where no caller's code runs in between.

    def _watch(self) -> None:
        self._expected = fingerprint(self._found)

    def _check(self) -> None:
        if self._expected is None:
            return
        if self._open.report is not self.report:
            raise RuntimeError(
                "this pending clip is over: its step has ended, or a later has begun"
            )
        if self._expected != _fingerprint_now(self._found, self._attribute, self._apart):
            raise RuntimeError(
                "the gradients have changed since this clip was decided; call "
                "clipper.prepare(same_step=True) or clipper.step(), which decide again"
            )
        self._native.follow_stream()

    def _tell_scaler(self, unscaled: bool) -> None:
        if self._scale is not None:
            skip = self._native.skip
            overflowed = self._native.report.overflowed if skip is None else skip
            vetoed = skip is None and self.report.skipped and not overflowed
            self._scale.note(overflowed, unscaled, vetoed)
        for optimizer in self._optimizers:
            if isinstance(getattr(optimizer, "grad_scale", None), Tensor):
                optimizer.grad_scale = None

    def _write(self, unscale: bool = True) -> None:
        if self._gradients is not None:
            if self._native.apply(unscale):
                self._gradients.written()
            self._gradients = None
            self._tell_scaler(unscale)

    @never_traced
    def apply(self, unscale: bool = True) -> Report:
        """Clips the gradients in place, once. A step that is to be skipped is only unscaled.

        With ``unscale=False`` they keep the `loss_scale` that `prepare` was given.
        """
        self._check()
        self._write(unscale)
        self._watch()
        self._open.written, self._open.fingerprint = True, self._expected or 0
        self._open.pass_on_news(stuck=True)
        return self.report

    @never_traced
    def hand_off(self) -> float:
        """For a framework that multiplies in a pass of its own. Writes what one factor cannot
        express, ends the step, and returns the factor that all gradients still need. That includes
        the unscaling."""
        self._check()
        factor = 1.0
        if self._gradients is not None:
            factor, written = self._native.hand_off()
            if written:
                self._gradients.written()
            self._gradients = None
            self._tell_scaler(unscaled=True)
        self.close()
        return factor

    def step(self, step: Callable[[Any], object] | None = None) -> Report:
        """Clips, unless that is done; steps each optimizer or skips; and updates the scaler once.

        torch's fused optimizers are handed the factor and the skip instead. `step` is called with
        each optimizer, in place of its own ``step()``.
        """
        go, undo = self._before_step()
        try:
            for optimizer in self._optimizers if go else ():
                optimizer.step() if step is None else step(optimizer)
        finally:
            self._after_step(undo)
        return self._end_step()

    @never_traced
    def _before_step(self) -> tuple[bool, stepping.Undo | None]:
        """Whether to step the optimizers, and what to do afterwards."""
        if not self._optimizers:
            raise ValueError("step() needs an optimizer")
        self._check()
        native, optimizers, skip = self._native, self._optimizers, self._native.skip
        if skip is None and self.report.skipped:
            if self._gradients is not None:
                self._tell_scaler(unscaled=False)
            return False, None
        if skip is not None and skip.device.type == "xla":
            self._write()
            return True, stepping.take_back_if(optimizers, skip)
        gradients = self._gradients
        spares_a_pass = (
            gradients is not None
            and native.factor != 1
            and not native.factor < _LEAST_FACTOR
            and native.is_one_factor
            and not gradients.native.has_repeats
        )
        fused = (spares_a_pass or skip is not None) and self._may_fuse
        fused = fused and stepping.are_fused(optimizers)
        if fused and spares_a_pass and stepping.can_take_over(optimizers, self._found):
            divisor = native.divisor
            if divisor is None:  # On the CPU, from where a copy to any device is safe.
                divisor = torch.tensor(1 / native.factor, dtype=torch.float32, device="cpu")
            self._gradients = None
            self._tell_scaler(unscaled=True)
            return True, stepping.hand_over(optimizers, divisor, skip)
        self._write()
        if skip is not None and fused and stepping.can_take_over(optimizers, None):
            return True, stepping.hand_over(optimizers, None, skip)
        return not self.report.skipped, None

    @never_traced
    def _after_step(self, undo: stepping.Undo | None) -> None:
        self._open.close()
        if undo is not None:
            undo()

    @never_traced
    def _end_step(self) -> Report:
        if self._scale is not None:
            self._scale.update()
        self.close()
        return self.report

    def close(self) -> None:
        """Ends the step, where the caller steps the optimizer itself, or skips."""
        if self._open.report is self.report:
            self._open.close()
        self._expected = self._expected or 0
        skip = self._native.skip
        if skip is not None and not (skip.is_cuda and torch.cuda.is_current_stream_capturing()):
            self._open.engine.settle(False)
        self._open.pass_on_news(stuck=True)
