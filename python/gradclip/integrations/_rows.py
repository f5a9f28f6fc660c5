"""Lets an adapter refuse, at `attach`, rules such as AGC that need each row of a gradient."""

import math
from collections.abc import Mapping
from typing import Any

from gradclip import Attachment, Rule


def needs_rows(attachment: Attachment) -> bool:
    """Whether the user's rule, or that of one of their groups, needs row norms."""
    groups = attachment.options["groups"]
    return _needs_rows([attachment.rule, *(group.get("rule") for group in groups)])


def _needs_rows(rule: Any) -> bool:
    if isinstance(rule, str | Mapping):
        return _needs_rows(Rule.parse(rule, math.inf))
    if isinstance(rule, list | tuple):
        return any(map(_needs_rows, rule))
    return isinstance(rule, Rule) and rule.needs.row_norms
