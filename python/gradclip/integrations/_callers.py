"""Finds out who is calling, where a framework does not say so in any argument."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any


def is_a(obj: Any, package: str, class_name: str) -> bool:
    """As `isinstance`, without importing the class's package."""
    return any(
        kind.__name__ == class_name and kind.__module__.partition(".")[0] == package
        for kind in type(obj).__mro__
    )


def frames() -> Iterator[FrameType]:
    """The running calls, from the innermost outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def called_from(function_name: str) -> bool:
    return any(frame.f_code.co_name == function_name for frame in frames())


def caller(package: str, class_name: str) -> Any:
    """The object of that class which is running one of its methods around this call, or None."""
    for frame in frames():
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and is_a(frame.f_locals.get("self"), package, class_name):
            return frame.f_locals["self"]
    return None
