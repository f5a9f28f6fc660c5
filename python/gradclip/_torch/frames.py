"""Finds a framework's objects on the call stack.

In each case here, a framework calls gradclip without passing an object that gradclip needs. Each
function looks only for that framework's own objects.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch.amp import GradScaler


def _frames_in(package: str, function: str | None = None) -> Iterator[FrameType]:
    """Yields the running calls of that package's code, from the innermost outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if module.startswith(f"{package}.") and function in (None, frame.f_code.co_name):
            yield frame
        frame = frame.f_back


def _self_in(package: str, function: str) -> Any:
    """Returns the `self` of the innermost running call of that method, or None."""
    for frame in _frames_in(package, function):
        return frame.f_locals.get("self")
    return None


class TrueForScalers:
    """The value for an attached optimizer's ``_step_supports_amp_scaling``.

    It makes a GradScaler call `step` after an overflow too, so that all ranks take part and the
    skip is reported. Lightning reads the same attribute to leave gradients scaled and to refuse
    clipping, and must go on seeing False.
    """

    def __bool__(self) -> bool:
        return sys._getframe(1).f_globals.get("__name__") == "torch.amp.grad_scaler"


def stepping_scaler() -> GradScaler | None:
    """Returns the GradScaler whose `step` is calling an optimizer's `step`, or None."""
    scaler: GradScaler | None = _self_in("torch.amp.grad_scaler", "step")
    return scaler


def tell_accelerate_of_skip() -> None:
    """Tells Accelerate's optimizer wrapper, if one is stepping, that the step was skipped.

    Under a scaler, the wrapper takes any call of the optimizer's `step` for a step that was taken.
    """
    wrapper = _self_in("accelerate.optimizer", "step")
    if wrapper is not None:
        wrapper._accelerate_step_called = False


def checkpoint_being_loaded() -> tuple[Any, Any]:
    """Returns a distributed checkpoint's metadata, and the whole state that it is loaded into.

    Both are None unless torch is planning such a load. It offers an object in that state no hook.
    """
    for frame in _frames_in("torch.distributed.checkpoint", "set_up_planner"):
        return frame.f_locals.get("metadata"), frame.f_locals.get("state_dict")
    return None, None


def running_transformers_trainer() -> tuple[Any, str | None]:
    """Returns the Trainer that is training, and the checkpoint that it has resumed from.

    A callback is given neither, and its own events come only after the Trainer has clipped. A
    subclass in any package may have replaced the loop.
    """
    from transformers import Trainer

    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in ("_inner_training_loop", "train"):
            names = frame.f_locals
            if isinstance(names.get("self"), Trainer) and "resume_from_checkpoint" in names:
                return names["self"], names["resume_from_checkpoint"] or None
        frame = frame.f_back
    raise RuntimeError("GradClipCallback works only inside Trainer.train. Use gradclip.attach.")


def torchtitan_builders() -> tuple[Any, Any]:
    """Returns the TrainingEngine that is building a gradient clipper, and its Trainer.

    Without a Trainer, it returns the engine twice. torchtitan gives a clipper only bare parameters.
    """
    builders: dict[str, Any] = {}
    for frame in _frames_in("torchtitan"):
        builder = frame.f_locals.get("self")
        for kind in type(builder).__mro__:
            if kind.__module__.startswith("torchtitan."):
                builders.setdefault(kind.__name__, builder)
    if "TrainingEngine" not in builders:
        raise RuntimeError(
            "GradClip is built by torchtitan's Trainer: set optim.gradient_clipper to its Config. "
            "In a loop of your own, use gradclip.Clipper."
        )
    return builders["TrainingEngine"], builders.get("Trainer", builders["TrainingEngine"])
