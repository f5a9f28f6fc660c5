"""Reads the attached optimizers, callbacks and Trainers that releases up to 0.2 pickled.

Those pickles name private classes and functions. `gradclip._pickles` maps each name to one here.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Attributes:
    """Stands for any private class, and only holds the attributes that were pickled."""


class StockClip(NamedTuple):
    owner: object
    name: str
    packages: tuple[str, ...]


def ignored(*arguments: object) -> None:
    """Stands for a function that today's Attachment has no use for."""


def call(function: Callable[..., object], *arguments: object) -> object:
    return function(*arguments)


def unchanged(optimizer: object) -> object:
    return optimizer


def attached_optimizer(optimizer: object, keywords: dict[str, Any], state: object) -> object:
    """Attaches to an unpickled optimizer."""
    from gradclip import Attachment

    return Attachment.attach_copy(optimizer, {"version": 1, "keywords": keywords, "state": state})


def upgrade_attachment(attributes: dict[str, Any]) -> dict[str, Any]:
    """Returns what `Attachment.__getstate__` gives today, from an old Attachment's attributes."""
    keywords = dict(attributes["options"])
    for name in ("rule", "norm_type", "eps", "model", "_check_version", "_replace_clip"):
        keywords[name.lstrip("_")] = attributes[name]
    clippers = attributes["_clippers"]
    states = dict(clippers._saved)
    for key, clipper in clippers._live.items():
        states[key] = dict(clipper.state_dict())
    return {
        "version": 1,
        "keywords": keywords,
        "state": {"version": 1, "clippers": states},
        "report": attributes["report"],
    }
