"""Questions that several adapters ask about a framework's objects."""

from typing import Any

from torch.optim import Optimizer

from gradclip import Attachment, Clipper


def is_a(obj: object, package: str, class_name: str) -> bool:
    """Returns what `isinstance` would, without importing the class's package."""
    for kind in type(obj).__mro__:
        if kind.__name__ == class_name and kind.__module__.partition(".")[0] == package:
            return True
    return False


def check_groups(attachment: Attachment, model: Any, **layout_keywords: Any) -> None:
    """Raises now, and not in the first step, for a group or a layer that matches no parameter."""
    if not attachment.options["groups"] and not attachment.options.get("layers"):
        return
    if attachment.model is not None:
        model = attachment.model
    keywords: dict[str, Any] = {**layout_keywords, **attachment.options}
    keywords.update(log=None, sketch=None)
    Clipper(model, **keywords).state_dict()


def has_stepped(optimizer: Optimizer) -> bool:
    """Returns whether the optimizer has taken a step, or has loaded a state that counts one."""
    for state in getattr(optimizer, "state", {}).values():
        if isinstance(state, dict) and state:
            count = state.get("step", 1)
            return not getattr(count, "is_meta", False) and bool(count != 0)
    return False
