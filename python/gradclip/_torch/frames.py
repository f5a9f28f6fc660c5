"""The only code that reads the call stack.

Each function here serves a documented entry point, or a stored checkpoint, whose framework passes
what gradclip needs in no argument. Each takes only that framework's own objects.
"""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def _frames_in(package: str, function: str | None = None) -> Iterator[FrameType]:
    """The running calls of that package's code, from the innermost outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = f"{frame.f_globals.get('__name__')}."
        if module.startswith(f"{package}.") and function in (None, frame.f_code.co_name):
            yield frame
        frame = frame.f_back


def _self_in(package: str, function: str) -> Any:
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


def stepping_scaler() -> Any:
    """The GradScaler whose `step` is calling an optimizer's, or None. It does not pass itself."""
    return _self_in("torch.amp.grad_scaler", "step")


def stepping_accelerated_optimizer() -> Any:
    """Accelerate's wrapper around that call, or None. It takes any call for a step taken."""
    return _self_in("accelerate.optimizer", "step")


def checkpoint_being_loaded() -> tuple[Any, Any]:
    """The metadata of the distributed checkpoint whose load is being planned, and the whole state
    that it is loaded into; or two Nones. torch offers an object in that state no hook."""
    for frame in _frames_in("torch.distributed.checkpoint", "set_up_planner"):
        return frame.f_locals.get("metadata"), frame.f_locals.get("state_dict")
    return None, None


def running_transformers_trainer() -> tuple[Any, str | None]:
    """The Trainer that is training, and the checkpoint that it has resumed from.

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
    raise RuntimeError("GradClipCallback works only inside Trainer.train; use gradclip.attach")


def torchtitan_builders() -> tuple[Any, Any]:
    """The TrainingEngine that is building a gradient clipper, and its Trainer or else itself.

    torchtitan hands a clipper only bare parameters.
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
            "In a loop of your own, use gradclip.Clipper"
        )
    return builders["TrainingEngine"], builders.get("Trainer", builders["TrainingEngine"])
