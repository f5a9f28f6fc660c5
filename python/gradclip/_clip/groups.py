"""Reads a Clipper's `groups` keyword."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from gradclip import _native
from gradclip._rules import Rules
from gradclip._rules.running import RunningRule, running
from gradclip._torch.parameters import as_list, materialize_iterator


class Group(NamedTuple):
    """Parameters that are clipped apart from the rest, or that are exempt from clipping."""

    name: str
    members: list[Any]  # Parameters, modules, and patterns for names.
    rule: Rules
    exempt: bool = False

    @staticmethod
    def of(group: Any, position: int) -> "Group":
        """Checks one dict of the `groups` keyword. `position` is its index there."""
        keys = set(group) if isinstance(group, Mapping) else set()
        exempt = "exempt" in keys and bool(group["exempt"])
        has_right_keys = keys - {"name", "rule", "exempt"} == {"params"}
        if not has_right_keys or exempt == ("rule" in keys):
            raise ValueError(
                f"Group {position} must be a dict with 'params', either 'rule' or 'exempt': True, "
                "and optionally 'name'."
            )
        params = materialize_iterator(group["params"], f"Group {position}'s params")
        members = [params] if isinstance(params, str) else as_list(params)
        if not all(isinstance(member, str | Tensor | nn.Module) for member in members):
            raise TypeError(f"Group {position}'s params must be parameters, modules or names.")
        name = str(group.get("name", f"group{position}"))
        return Group(name, list(members), group.get("rule"), exempt)

    def as_dict(self) -> dict[str, Any]:
        """Returns the group as the caller would write it."""
        if self.exempt:
            return {"name": self.name, "params": self.members, "exempt": True}
        return {"name": self.name, "params": self.members, "rule": self.rule}

    def start(self) -> tuple[_native.GroupSpec, list[RunningRule]]:
        """Returns the engine's description of the group, and its rules in their first state."""
        rules = running(self.rule)
        patterns = [member for member in self.members if isinstance(member, str)]
        natives = [rule.native for rule in rules]
        return _native.GroupSpec(self.name, patterns, natives, self.exempt), rules
