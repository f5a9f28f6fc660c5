"""Turns a framework's own settings into a rule."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from gradclip._rules import Rule

# The same settings give the same object, which a Clipper then need not examine again.
_from_settings = functools.lru_cache(maxsize=16)(Rule.from_settings)


class FrameworkLimits(NamedTuple):
    """The keywords of `attach` that go with the framework's limit."""

    norm_type: float | str | None
    eps: float

    def rule(self, limit: float | None, algorithm: Any, norm_type: float | str) -> Rule:
        """A limit of None, 0 or less only measures."""
        order = norm_type if self.norm_type is None else self.norm_type
        held = 0.0 if limit is None or float(limit) < 0 else float(limit)
        return _from_settings(held, algorithm, order, self.eps)


def wants_limit(rule: Any) -> bool:
    """Whether some part of the user's rule is text or a mapping with ``auto`` in it."""
    parts = rule if isinstance(rule, list | tuple) else [rule]
    return any(isinstance(part, str | Mapping) and Rule.wants_limit(part) for part in parts)
