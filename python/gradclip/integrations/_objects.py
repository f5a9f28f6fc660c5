"""What adapters ask of any framework's objects."""

from typing import Any

from gradclip import Attachment, Clipper
from gradclip._torch.optimizers import parameters_of
from gradclip._torch.tensors import local_tensor


def is_a(obj: Any, package: str, class_name: str) -> bool:
    """As `isinstance`, without importing the class's package."""
    return any(
        kind.__name__ == class_name and kind.__module__.partition(".")[0] == package
        for kind in type(obj).__mro__
    )


def check_groups(attachment: Attachment, model: Any, **layout_keywords: Any) -> None:
    """Raises now, and not at the first step, for a group or a layer that matches no parameter."""
    if attachment.options["groups"] or attachment.options.get("layers"):
        model = model if attachment.model is None else attachment.model
        Clipper(model, **{**layout_keywords, **attachment.options, "log": None}).state_dict()


def is_dummy_step(optimizer: Any) -> bool:
    """Whether a step would only create the optimizer's state, as torch.distributed.checkpoint's
    helpers have it do: there is none yet, all rates are 0, and all gradients are zeros."""
    if any(group.get("lr") is None for group in optimizer.param_groups) or optimizer.state:
        return False
    if any(group["lr"] != 0 for group in optimizer.param_groups):
        return False
    grads = [p.grad for p in parameters_of([optimizer]) if p.requires_grad]
    if not grads or any(grad is None for grad in grads):
        return False
    return not any(local_tensor(grad).any() for grad in grads if grad is not None)


def has_stepped(optimizer: Any) -> bool:
    """Whether it has taken a step, or loaded the state of one that has."""
    for state in getattr(optimizer, "state", {}).values():
        if isinstance(state, dict) and state:
            count = state.get("step", 1)
            return not getattr(count, "is_meta", False) and bool(count != 0)
    return False
