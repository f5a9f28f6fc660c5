"""The one driver for "clip now, step later", which all adapters for torch optimizers share.

A framework clips at one moment and steps an optimizer at another. Between the two, the driver holds
the PendingClip, and only that object knows whether its step is open. The driver sees every step of
the optimizers that it watches, and it ends each step that it has begun: in `step`, or in `drop` and
`before_backward` if the user has left the step out.
"""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypedDict

from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer

from gradclip import Attachment, PendingClip, Report
from gradclip._torch import frames
from gradclip._torch.optimizers import parameters_of
from gradclip._torch.scaler import is_stepped_by_scaler
from gradclip._torch.tensors import is_in_backward_pass, local_tensor
from gradclip.integrations._attachment.own_writes import decision_stands, keeping_decisions
from gradclip.integrations._loss_scale import step_after_overflows_too, without_scaler_notes
from gradclip.integrations._objects import has_stepped

Closure = Callable[[], object]
StepMethod = Callable[..., object]


class ClipArguments(TypedDict, total=False):
    """The arguments of `Attachment.prepare` for one clip."""

    key: str
    default_model: object
    optimizer: Optimizer | list[Optimizer]
    limit: float | None
    algorithm: object
    norm_type: float
    layout_keywords: Mapping[str, object]
    scaler: GradScaler | None
    parameters: list[Tensor]
    gradients: Mapping[int, Tensor]
    error_if_nonfinite: bool | None
    fields: Mapping[str, object]
    stepped: bool


class StepResult(NamedTuple):
    """What a step has returned, and its report. A step that only creates state has no report."""

    output: object
    report: Report | None


class _HeldClip(NamedTuple):
    pending: PendingClip
    arguments: ClipArguments


class StepDriver:
    """Clips when a framework asks, and steps or skips each optimizer when its turn comes.

    Args:
        attachment: The attachment to clip through.
        arguments_for: Returns new arguments, for an optimizer that steps without an open clip.
        standalone: No trainer stands above the optimizers. The driver then logs a closure's loss,
            and checks the gradients again if an optimizer wraps another, as Opacus's does.
    """

    def __init__(
        self,
        attachment: Attachment,
        arguments_for: Callable[[Optimizer], ClipArguments],
        *,
        standalone: bool = False,
    ) -> None:
        self._attachment = attachment
        self._arguments_for = arguments_for
        self._is_standalone = standalone
        # The latest clip under each key. It is open, or more of its optimizers may follow it.
        self._clips: dict[str, _HeldClip] = {}
        self._deferred: ClipArguments = {}  # The settings of a clip that waits for the step.
        # The optimizers whose own step the driver is calling now, by id. Each has the reports of
        # the checks that were made inside that call.
        self._stepping: dict[int, list[Report]] = {}
        # A watched optimizer wraps another, whose step checks the gradients once more.
        self._checks_inside = False

    # Seeing every step.

    def watch(self, optimizer: Optimizer, hook: Callable[..., StepResult] | None = None) -> None:
        """Makes the optimizer's own `step` call `hook`, which has the arguments of `step`.

        A user may step the raw optimizer inside a framework's wrapper, alone or through a scaler.
        """
        if not self._wrap_step(optimizer, partial(self._on_step, hook or self.step, optimizer)):
            return
        if not self._is_standalone:  # `standalone_driver` has done this.
            step_after_overflows_too(self._attachment, optimizer)
        for inner in list(vars(optimizer).values()):
            if isinstance(inner, Optimizer):
                self._wrap_step(inner, partial(self._on_inner_step, optimizer))
                self._checks_inside = self._is_standalone

    def _wrap_step(self, optimizer: Optimizer, hook: StepMethod) -> bool:
        """Hooks the optimizer's `step`, and returns whether it has done so.

        Under a trainer, an optimizer that is attached already is left alone.
        """
        attachment = self._attachment
        if self._is_standalone:
            attachment.wrap(optimizer, "step", hook)
            return True
        if attachment.holder(optimizer) is not None:
            return False
        attachment.wrap(optimizer, "step", hook)
        # A copy does not belong to the trainer, so it stays a plain optimizer.
        attachment.on_copy(optimizer, copy.copy, tuple)
        return True

    def _on_step(
        self,
        hook: Callable[..., StepResult],
        optimizer: Optimizer,
        original: StepMethod,
        /,
        *args: object,
        **kwargs: object,
    ) -> object:
        if id(optimizer) in self._stepping:
            return original(*args, **kwargs)
        return hook(optimizer, original, *args, **kwargs).output

    def _on_inner_step(
        self, wrapper: Optimizer, original: StepMethod, /, *args: object, **kwargs: object
    ) -> object:
        """Runs in place of the step of an optimizer that `wrapper` holds."""
        reports = self._stepping.get(id(wrapper))
        if reports is None:
            if self._open_keys(wrapper):
                return self.step(wrapper, original, *args, **kwargs).output
            return original(*args, **kwargs)
        has_closure = any(map(callable, (*args, kwargs.get("closure"))))
        if self._checks_inside and not reports and not has_closure:
            # The wrapper may have rewritten the gradients since they were clipped.
            pending = self._attachment.prepare(**self._arguments_for(wrapper), same_step=True)
            reports.append(pending.apply())
        if reports and reports[-1].skipped:
            return None
        return original(*args, **kwargs)

    # Clipping now.

    def clip(self, arguments: ClipArguments) -> PendingClip:
        """Unscales and clips. Later clips under the same key continue the step until it ends."""
        pending = self._attachment.prepare(**arguments, same_step=True)
        self._clips[arguments["key"]] = _HeldClip(pending, arguments)
        others = [held.pending for held in self._clips.values() if held.pending is not pending]
        if others:
            with keeping_decisions(others):
                pending.apply()
        else:
            pending.apply()
        return pending

    def defer_clip_to_step(self, settings: ClipArguments) -> None:
        """Leaves a clip to the coming step, which then reads the gradients only once.

        No code of the user's may run before that step, because it would see unclipped gradients.
        """
        self._deferred = settings

    def has_deferred_clip(self) -> bool:
        return bool(self._deferred)

    def has_open_clips(self) -> bool:
        return any(held.pending.is_open for held in self._clips.values())

    def open_clip(self, key: str) -> ClipArguments | None:
        """Returns the arguments of the clip that is open under this key, or None."""
        held = self._clips.get(key)
        if held is None or not held.pending.is_open:
            return None
        return held.arguments

    def _open_keys(self, optimizer: Optimizer) -> list[str]:
        keys = []
        for key, (pending, _) in self._clips.items():
            if optimizer in pending.optimizers and pending.is_open:
                keys.append(key)
        return keys

    # Ending a step that no optimizer takes.

    def drop(self, optimizer: Optimizer) -> None:
        """Ends the steps for which this optimizer has been clipped, and which it has not taken."""
        for key in self._open_keys(optimizer):
            self._clips.pop(key).pending.close()

    def before_backward(self) -> bool:
        """Ends each open step for which no optimizer has a gradient. Returns whether there was one.

        The user has either dropped that step, or taken it with an optimizer that is not watched.
        """
        has_ended_a_step = False
        for key, (pending, _) in list(self._clips.items()):
            if pending.is_open and all(p.grad is None for p in parameters_of(pending.optimizers)):
                del self._clips[key]
                pending.close()
                has_ended_a_step = True
        return has_ended_a_step

    # Stepping.

    def step(
        self, optimizer: Optimizer, method: StepMethod, /, *args: Any, **kwargs: Any
    ) -> StepResult:
        """Clips if need be, calls the step `method` or skips it, and ends the step.

        The further arguments are those of the optimizer's `step`. The caller updates any scaler.
        """
        outputs = []
        inner_reports: list[Report] = []

        def take_step(_: Optimizer, **closure_keyword: Closure) -> None:
            self._stepping[id(optimizer)] = inner_reports
            try:
                outputs.append(method(*args, **closure_keyword, **kwargs))
            finally:
                del self._stepping[id(optimizer)]

        # torch's checkpoint helpers call `step(closure=None)` to create the optimizer's state.
        is_like_torchs_helper = "closure" in kwargs and kwargs["closure"] is None
        if is_like_torchs_helper and not self._deferred and _only_creates_state(optimizer):
            take_step(optimizer)
            return StepResult(outputs[0], None)

        closure = kwargs.pop("closure", None)
        if args and (args[0] is None or callable(args[0])):
            closure, args = args[0], args[1:]
        scaler = kwargs.pop("grad_scaler", None)
        if is_stepped_by_scaler(optimizer):
            scaler = frames.stepping_scaler()
        overrides, self._deferred = self._deferred, {}
        if self._is_standalone:
            self._attachment.fields.pop("loss", None)  # That was an earlier closure's loss.

        if scaler is None:
            report = self._clip_and_step(optimizer, take_step, closure, overrides)
        elif closure is not None:
            raise RuntimeError(_CLOSURE_REFUSAL)
        else:
            with without_scaler_notes(optimizer):
                report = self._clip_and_step(
                    optimizer, take_step, None, overrides | {"scaler": scaler}
                )
            if not outputs:
                frames.tell_accelerate_of_skip()

        output = outputs[-1] if outputs else report.loss
        if inner_reports:
            report = inner_reports[-1]
        self._attachment.report = report
        return StepResult(output, report)

    def _clip_and_step(
        self,
        optimizer: Optimizer,
        take_step: StepMethod,
        closure: Closure | None,
        overrides: ClipArguments,
    ) -> Report:
        clips = self._take_open_clips(optimizer) if self._clips else []
        if closure is not None:
            return self._step_with_closure(optimizer, take_step, closure, clips, overrides)
        if clips:
            return self._continue_clips(optimizer, take_step, clips, overrides)
        for pending, _ in reversed(self._clips.values()):
            # Another optimizer has taken a step that was decided for this optimizer too.
            if optimizer in pending.optimizers and pending.covers(optimizer):
                return pending.step(take_step, only=optimizer, update_scaler=False)
        arguments = self._arguments_for(optimizer)
        arguments.update(overrides)
        return self._decide_and_step(optimizer, take_step, arguments)

    def _take_open_clips(self, optimizer: Optimizer) -> list[_HeldClip]:
        """Removes and returns the optimizer's open clips, which replace all its earlier ones."""
        clips = [self._clips.pop(key) for key in self._open_keys(optimizer)]
        if clips:
            for key, (pending, _) in list(self._clips.items()):
                if optimizer in pending.optimizers:
                    del self._clips[key]
        return clips

    def _continue_clips(
        self,
        optimizer: Optimizer,
        take_step: StepMethod,
        clips: list[_HeldClip],
        overrides: ClipArguments,
    ) -> Report:
        """Checks the gradients of each clip again, and steps unless one of the clips skips."""
        *earlier, last = clips
        skipping = []
        for index, (pending, _) in enumerate(earlier):
            if not decision_stands(pending, optimizer):
                with keeping_decisions(held.pending for held in clips[index + 1 :]):
                    pending.refresh().apply()
            pending.close()
            if pending.report.skipped:
                skipping.append(pending.report)
        if not skipping:
            return self._decide_and_step(optimizer, take_step, last.arguments | overrides)
        last.pending.refresh().step(lambda _: None, only=optimizer, update_scaler=False)
        return skipping[0]

    def _decide_and_step(
        self, optimizer: Optimizer, take_step: StepMethod, arguments: ClipArguments
    ) -> Report:
        """Decides, within the step that is open under this key if there is one, and steps."""
        is_shared = _has_several_optimizers(arguments)
        if not is_shared and not self._checks_inside:
            return self._attachment.step(**arguments, step=take_step, update_scaler=False)
        if is_shared and is_in_backward_pass():
            raise RuntimeError(
                "These optimizers step during the backward pass, before all gradients exist, so "
                "they cannot share an exact norm. Use gradclip.clip_in_backward in place of "
                "attach, or step them after the backward pass."
            )
        pending = self._attachment.prepare(**arguments, same_step=True)
        self._clips[arguments["key"]] = _HeldClip(pending, arguments)
        if self._checks_inside:
            pending.apply()  # The check can then tell whether the wrapper has changed a gradient.
        return pending.step(take_step, only=optimizer, update_scaler=False)

    def _step_with_closure(
        self,
        optimizer: Optimizer,
        take_step: StepMethod,
        closure: Closure,
        clips: list[_HeldClip],
        overrides: ClipArguments,
    ) -> Report:
        arguments = self._arguments_for(optimizer) | overrides
        if _has_several_optimizers(arguments):
            raise RuntimeError(_CLOSURE_REFUSAL)
        if self._is_standalone:
            closure = partial(self._evaluate_and_log_loss, closure)
        try:
            return self._attachment.step(
                **arguments, closure=closure, step=take_step, update_scaler=False
            )
        finally:
            # The user may have clipped other sets of parameters, before or inside the closure.
            for pending, _ in clips + self._take_open_clips(optimizer):
                if pending.is_open:
                    pending.close()

    def _evaluate_and_log_loss(self, closure: Closure) -> object:
        loss = closure()
        if isinstance(loss, float):
            self._attachment.fields["loss"] = loss
        elif isinstance(loss, Tensor) and loss.dim() == 0:
            self._attachment.fields["loss"] = loss.detach()
        return loss


_CLOSURE_REFUSAL = (
    "gradclip cannot clip a closure's gradients under a GradScaler, or for a list of optimizers. "
    "Run the backward pass before step()."
)


def standalone_driver(
    attachment: Attachment, optimizers: list[Optimizer], arguments: Callable[[], ClipArguments]
) -> StepDriver:
    """Returns a driver for optimizers that share one norm, and that belong to no trainer.

    Have the driver `watch` each optimizer, or call its `step` from a hook of your own.
    """
    for optimizer in optimizers:
        step_after_overflows_too(attachment, optimizer)
    if any(map(has_stepped, optimizers)):
        attachment.expect_state()
    return StepDriver(attachment, lambda _: arguments(), standalone=True)


def _has_several_optimizers(arguments: ClipArguments) -> bool:
    optimizers = arguments["optimizer"]
    return isinstance(optimizers, list) and len(optimizers) > 1


def _only_creates_state(optimizer: Optimizer) -> bool:
    """Returns whether this is the step with which torch's checkpoint helpers create the state.

    In that step the optimizer has no state yet, all rates are 0, and all gradients are zeros.
    """
    if any(group.get("lr") is None for group in optimizer.param_groups) or optimizer.state:
        return False
    if any(group["lr"] != 0 for group in optimizer.param_groups):
        return False
    grads = [each.grad for each in parameters_of([optimizer]) if each.requires_grad]
    if not grads or any(grad is None for grad in grads):
        return False
    return not any(local_tensor(grad).any() for grad in grads if grad is not None)
