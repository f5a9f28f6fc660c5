"""Refuses a version of a framework that an adapter was not written for."""

import importlib.metadata
import re
import sys


def require_version(distribution: str, oldest: str, newest: str) -> None:
    """Raises RuntimeError unless the major and minor version lie in this range."""
    found = _imported_version(distribution)
    if not _major_and_minor(oldest) <= _major_and_minor(found) <= _major_and_minor(newest):
        raise RuntimeError(
            f"gradclip works with {distribution} {oldest} to {newest}, but this version is "
            f"{found}, which may clip or step in another way. Install one of those, or pass "
            "check_version=False to try this one."
        )


def _imported_version(distribution: str) -> str:
    """Asks the module first, because a checkout on the path hides the installed package."""
    for separator in (".", "_"):
        module = sys.modules.get(distribution.replace("-", separator))
        if version := getattr(module, "__version__", None):
            return str(version)
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


def _major_and_minor(version: str) -> tuple[int, ...]:
    """Returns the first two numbers. An unknown version has none, and so is the oldest."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])
