"""A step that has been decided on, and the ways to finish it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backend.gradients import Gradients
from gradclip._backend.local_norm import local_norm_now
from gradclip._clip import stepping
from gradclip._clip.compiled import never_traced
from gradclip._clip.loss_scale import gradients_of
from gradclip._clip.marks import GradientMark
from gradclip._clip.report import Report
from gradclip._clip.run import Run, StepOptions
from gradclip._torch.parameters import Found

_LEAST_FACTOR = 1e-38  # One over it still fits the float32 that a fused optimizer divides by.


class _SkippedAfterHooks(Exception):
    """Leaves an optimizer's step before it has moved anything."""


class PendingClip:
    """What `Clipper.prepare` returns: one step, decided and not yet written or taken.

    `apply`, `hand_off` and `step` never communicate. Each raises RuntimeError, and writes nothing,
    if the Clipper has made a later decision, or if this rank's gradients have since been replaced
    or written in a way that autograd sees. They do not read them again: after a write through
    ``.data``, call `refresh`. At the end each raises RuntimeError if `max_skips` steps in a row
    have been skipped.

    Attributes:
        report: The step's report.
        optimizers: Those that were given to `prepare`.
    """

    report: Report

    def __init__(self, run: Run, options: StepOptions) -> None:
        self._run, self._options = run, options
        self._decide()

    def _decide(self) -> None:
        self._decided, found, gradients = self._run.decide(self._options)
        self.report, self.optimizers = self._decided.report, self._decided.optimizers
        self._unwritten: tuple[Found, Gradients] | None = found, gradients
        self._storages: list[Tensor] = []
        self._keeps_scale = self._is_closed = False
        self._fingerprint: int | None = None  # Not needed where no caller's code runs in between.
        # Once one optimizer has stepped: the gradients of those that may follow, by their id.
        self._followers: dict[int, GradientMark] | None = None

    def _watch(self) -> None:
        """For a decision that goes to the caller unwritten. It points into the gradients' memory,
        which must not pass to another tensor meanwhile."""
        if self._unwritten is not None:
            tensors = self._unwritten[0].tensors
            self._fingerprint = _native.fingerprint(tensors.grads)
            self._storages = [grad.detach() for grad in tensors.locals if grad is not None]

    def _present_gradients(self) -> list[Any]:
        parameters, by_id = self._decided.parameters, self._options.gradients
        if by_id is not None:
            return [by_id.get(id(parameter)) for parameter in parameters]
        attribute = self._run.settings.grad_attr
        return [getattr(parameter, attribute, None) for parameter in parameters]

    def _check(self) -> None:
        if self._fingerprint is None and not self._is_closed:
            return
        if not self._run.is_open(self.report):
            raise RuntimeError(
                "this pending clip is over: its step has ended, or a later has begun"
            )
        if _native.fingerprint(self._present_gradients()) != self._fingerprint:
            raise RuntimeError(
                "the gradients have changed since this clip was decided; call its refresh(), or "
                "clipper.step(), which decide again"
            )
        self._decided.native.follow_stream()

    @never_traced
    def refresh(self) -> "PendingClip":
        """Measures again, within the same step, and returns this object. The decision stands if
        the gradients are as `apply` left them on all ranks. It communicates."""
        self._options = dataclasses.replace(self._options, same_step=True)
        self._decide()
        self._watch()
        return self

    @never_traced
    def apply(self, unscale: bool = True) -> Report:
        """Clips the gradients in place, once. Non-finite gradients are only unscaled, and those
        that a rule has rejected become zeros.

        With ``unscale=False`` they keep the loss scale.
        """
        self._check()
        if self._unwritten is None:
            grads = self._present_gradients()
        else:
            grads = self._unwritten[0].tensors.grads
        self._write(unscale, steps_now=False)
        if self._fingerprint is not None:
            self._fingerprint = _native.fingerprint(grads)
        self._run.leave_open(self._decided, grads, self._is_rejected(), caller_may_step=True)
        self._announce()
        return self.report

    def _announce(self) -> None:
        """Feeds the log, and gives the warnings and the error that are due."""
        if not self._decided.native.is_captured:
            self._run.engine.poll(logs_open_step=True)
        self._run.emit_warnings()
        self._run.engine.raise_deferred_error()

    def _is_rejected(self) -> bool:
        """Whether a rule has asked for a skip. A device decides that only for a fused step."""
        native = self._decided.native
        return native.skip is None and self.report.skipped and not native.report.overflowed

    def _write(self, unscale: bool, steps_now: bool) -> None:
        if self._unwritten is None:
            return
        if self._decided.native.apply(unscale):
            self._unwritten[1].written()
        self._keeps_scale = not unscale
        self._finish_writes(unscale, steps_now)

    def _finish_writes(self, unscaled: bool, steps_now: bool) -> None:
        """Does what goes with the writes, whoever makes them."""
        native, loss_scale = self._decided.native, self._decided.loss_scale
        skip = native.skip
        self._release_gradients()
        if loss_scale is not None:
            overflowed = native.report.overflowed if skip is None else native.overflow
            overflowed = skip if overflowed is None else overflowed
            loss_scale.note_skip(overflowed, rejected=self._is_rejected() and not steps_now)
            if unscaled:
                loss_scale.note_unscaled(steps_now)
        if unscaled and self._options.loss_scale is not None:
            self._options = dataclasses.replace(self._options, loss_scale=None)
        for optimizer in self.optimizers:
            if unscaled and isinstance(getattr(optimizer, "grad_scale", None), Tensor):
                optimizer.grad_scale = None
        if self._run.statistics.layers:
            self._run.statistics.save_or_put_back(skip is not None or self.report.skipped)

    def _release_gradients(self) -> None:
        self._decided.native.release_gradients()
        self._unwritten, self._storages = None, []

    @never_traced
    def hand_off(self) -> float:
        """For a framework that multiplies in a pass of its own. Writes what one factor cannot
        express, ends the step, and returns the factor that all gradients still need. That includes
        the unscaling."""
        self._check()
        factor = 1.0
        if self._unwritten is not None:
            factor, written = self._decided.native.hand_off()
            if written:
                self._unwritten[1].written()
            self._finish_writes(unscaled=True, steps_now=False)
        self.close()
        return factor

    def step(
        self,
        step: Callable[[Any], object] | None = None,
        *,
        only: Any = None,
        update_scaler: bool = True,
    ) -> Report:
        """Clips, unless that is done; steps each optimizer or skips; and updates the scaler.

        torch's fused optimizers are handed the factor and the skip instead.

        Args:
            step: Called with each optimizer, in place of its own ``step()``.
            only: Step this one of the optimizers. Each other one may follow in a later call, if
                this clip still `covers` it.
            update_scaler: False leaves ``scaler.update()`` to the caller.
        """
        optimizers, undo = self._before_step(only)
        try:
            for optimizer in optimizers:
                if step is None:
                    optimizer.step()
                else:
                    step(optimizer)
        except _SkippedAfterHooks:
            pass
        finally:
            self._after_step(undo)
        return self._end_step(update_scaler)

    @never_traced
    def _before_step(self, only: Any) -> tuple[list[Any], list[stepping.Undo]]:
        """Returns the optimizers to step, and what to do afterwards."""
        optimizers = self.optimizers if only is None else [only]
        if not optimizers:
            raise ValueError("step() needs an optimizer")
        if only is not None and not any(only is each for each in self.optimizers):
            raise ValueError("only= takes one of the optimizers that were given to prepare")
        is_follower = only is not None and id(only) in (self._followers or ())
        if not is_follower:
            self._check()
        if self._keeps_scale:
            raise RuntimeError("apply(unscale=False) has left the gradients scaled; step yourself")

        undo: list[stepping.Undo] = []
        if is_follower and self._followers is not None:
            del self._followers[id(only)]
            goes = not self.report.skipped
        elif len(optimizers) < len(self.optimizers):
            self._write(unscale=True, steps_now=False)
            others = (each for each in self.optimizers if each is not only)
            self._followers = {id(each): GradientMark(gradients_of(each)) for each in others}
            goes = not self.report.skipped
        else:
            goes = self._write_or_hand_over(undo)
            self.report.ready = not undo or self._decided.native.skip is None
        if self._decided.loss_scale is not None:
            self._decided.loss_scale.note_stepping(optimizers)
        if not goes:
            return [], undo
        if any(map(stepping.has_hooks, optimizers)):
            self._watch_hooks(optimizers, undo, is_follower)
        return optimizers, undo

    def _watch_hooks(self, optimizers: list[Any], undo: list[stepping.Undo], is_over: bool) -> None:
        """Step hooks run after the clip, and may change any optimizer's gradients. So each
        optimizer gets one more pre-hook, which runs last."""
        watched = optimizers if stepping.has_hooks(optimizers[0], post=False) else optimizers[1:]
        if watched and not is_over:
            grads = self._present_gradients()
            self._run.leave_open(self._decided, grads, is_rejected=False, caller_may_step=False)
        for optimizer in filter(stepping.takes_hooks, watched):
            grads = gradients_of(optimizer)
            if self._decided.communicates:
                check = functools.partial(
                    _refuse_change, GradientMark(grads), local_norm_now(grads)
                )
            else:
                check = functools.partial(self._clip_again, GradientMark(grads))
            undo.append(optimizer.register_step_pre_hook(check).remove)

    def _write_or_hand_over(self, undo: list[stepping.Undo]) -> bool:
        """Returns whether to step. Where a device has decided, the host may not know of a skip."""
        decided, optimizers = self._decided, self.optimizers
        native, skip = decided.native, decided.native.skip
        if skip is None and self.report.skipped:
            if self._unwritten is not None:
                self._finish_writes(unscaled=False, steps_now=True)
            return False
        if skip is not None and skip.device.type == "xla":
            self._write(unscale=True, steps_now=True)
            undo.append(stepping.take_back_if(optimizers, skip))
            return True
        found, gradients = self._unwritten or (None, None)
        spares_a_pass = (
            gradients is not None
            and native.factor != 1
            and not native.factor < _LEAST_FACTOR
            and native.is_one_factor
            and not gradients.native.has_repeats
        )
        fused = (spares_a_pass or skip is not None) and decided.covers_optimizers
        fused = fused and stepping.are_fused(optimizers)
        if fused and spares_a_pass and stepping.can_take_over(optimizers, found):
            divisor = native.divisor
            if gradients is not None and self._divides_itself():
                native.divide()
                gradients.written()
                divisor = None
            elif divisor is None:  # On the CPU, from where a copy to any device is safe.
                divisor = torch.tensor(1 / native.factor, dtype=torch.float32, device="cpu")
            self._finish_writes(unscaled=True, steps_now=True)
            undo.append(stepping.hand_over(optimizers, divisor, skip))
            return True
        self._write(unscale=True, steps_now=True)
        if skip is not None and fused and stepping.can_take_over(optimizers, None):
            undo.append(stepping.hand_over(optimizers, None, skip))
            return True
        return not self.report.skipped

    def _divides_itself(self) -> bool:
        """An optimizer that is handed a divisor rewrites the gradients, even if that is 1. A kernel
        of gradclip's does not, but costs one more read if it is not. The latest step that the host
        knows of says which to expect.

        That step may differ between ranks and runs, so both ways must give the same bits. In half
        precision they would not, since the optimizer steps by the quotient before it is rounded.
        """
        native = self._decided.native
        if not native.can_divide or native.is_scaled:
            return False
        return native.has_half or not self._run.engine.has_just_clipped

    @never_traced
    def _clip_again(self, mark: GradientMark, optimizer: Any, *_: object) -> None:
        if self._run.is_open(self.report) or not self._still_holds(mark, optimizer):
            options = dataclasses.replace(
                self._options, same_step=True, scaler=None, loss_scale=None
            )
            again = PendingClip(self._run, options)
            again._write(unscale=True, steps_now=True)
            self.report = again.report
            grads = self._present_gradients()
            self._run.leave_open(again._decided, grads, is_rejected=False, caller_may_step=False)
        if self.report.skipped:
            raise _SkippedAfterHooks

    def _still_holds(self, mark: GradientMark, optimizer: Any) -> bool:
        changed = not mark.fits(gradients_of(optimizer))
        return self._run.still_holds(self._decided.native, self._options, optimizer, changed)

    @never_traced
    def _after_step(self, undo: list[stepping.Undo]) -> None:
        self._run.end_step()
        for each in undo:
            each()

    @never_traced
    def _end_step(self, update_scaler: bool) -> Report:
        if self._decided.loss_scale is not None and update_scaler:
            self._decided.loss_scale.update()
        self.close()
        return self.report

    @never_traced
    def covers(self, optimizer: Any) -> bool:
        """After ``step(only=...)``: whether this other optimizer has yet to step, and its gradients
        are on all ranks as they were left. If it has yet to, this reads them and communicates."""
        if self._followers is None or id(optimizer) not in self._followers:
            return False
        if self._still_holds(self._followers[id(optimizer)], optimizer):
            return True
        self._followers = None
        return False

    def close(self) -> None:
        """Ends the step, where the caller steps the optimizer itself, or skips."""
        if self._run.is_open(self.report):
            self._run.end_step()
        self._is_closed = True
        self._release_gradients()
        self._announce()


@never_traced
def _refuse_change(mark: GradientMark, norm: float, optimizer: Any, *_: object) -> None:
    """Other ranks may have no hooks, so they cannot be asked to decide again."""
    grads = gradients_of(optimizer)
    if not mark.fits(grads) or local_norm_now(grads) != norm:
        raise RuntimeError(
            "a step hook has changed sharded gradients after they were clipped, so this optimizer "
            "has not stepped. Make that change before the step, not in a hook"
        )
