"""Lets an adapter refuse, at `attach`, rules such as AGC that need each row of a gradient."""

import math
from collections.abc import Mapping

from gradclip import Attachment, Rule


def needs_rows(attachment: Attachment) -> bool:
    """Returns whether the user's rule, or the rule of one of their groups, needs row norms."""
    rules_of_groups = [group.get("rule") for group in attachment.options["groups"]]
    return _rule_needs_rows([attachment.rule, *rules_of_groups])


def _rule_needs_rows(rule: object) -> bool:
    if isinstance(rule, str | Mapping):
        return _rule_needs_rows(Rule.parse(rule, math.inf))
    if isinstance(rule, list | tuple):
        return any(_rule_needs_rows(each) for each in rule)
    return isinstance(rule, Rule) and rule.needs.row_norms
