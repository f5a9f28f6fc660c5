"""Sorts a model's parameters into the Clipper's groups."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

from gradclip._clipper.runners import Runner, runners_for
from gradclip._clipper.source import Entry
from gradclip._flow.find import Found, listed


@dataclass
class GroupSpec:
    name: str
    members: list[Any]  # Parameters, modules, and patterns for names.
    runners: list[Runner] | None  # None if exempt.

    @staticmethod
    def of(group: Any, position: int) -> "GroupSpec":
        keys = set(group) if isinstance(group, Mapping) else set()
        exempt = "exempt" in keys and bool(group["exempt"])
        if keys - {"name", "rule", "exempt"} != {"params"} or exempt == ("rule" in keys):
            raise ValueError(
                f"group {position} must be a dict with 'params', either 'rule' or 'exempt': True, "
                "and optionally 'name'"
            )
        members = [group["params"]] if isinstance(group["params"], str) else listed(group["params"])
        if not all(isinstance(member, str | Tensor | nn.Module) for member in members):
            raise TypeError(f"group {position}'s params must be parameters, modules or names")
        runners = None if exempt else runners_for(group["rule"])
        return GroupSpec(str(group.get("name", f"group{position}")), members, runners)


class Catalog:
    """Holds for as long as the same parameters are found.

    `members[g]` are the entries of group g: first the main group, then the caller's groups, and
    last the parameters that only the optimizer has.
    """

    def __init__(
        self,
        found: Found,
        outside: set[int],
        entries: list[Entry],
        specs: Sequence[GroupSpec],
        lenient: bool,
    ) -> None:
        self._parameters = found.parameters
        self._outside = outside
        owners = [id(found.parameters[entry.owner]) for entry in entries]
        groups = [0] * len(entries)
        for g, spec in enumerate(specs, start=1):
            for i in _matches(spec, entries, owners, lenient):
                if groups[i]:
                    raise ValueError(f"the parameter {entries[i].name!r} is in two groups")
                groups[i] = g
        self.members: list[list[Entry]] = [[] for _ in range(len(specs) + 2)]
        for entry, owner, g in zip(entries, owners, groups, strict=True):
            self.members[-1 if owner in outside else g].append(entry)
        self.names = [[entry.name for entry in members] for members in self.members]
        self._as_found = len(self.members[0]) == len(entries) and not any(e.cut for e in entries)

    def holds(self, found: Found, outside: set[int]) -> bool:
        return (
            len(found.parameters) == len(self._parameters)
            and outside == self._outside
            and all(map(operator.is_, found.parameters, self._parameters))
        )

    def select(self, group: int, values: list[Any]) -> list[Any]:
        """From a value for each parameter found, to one for each entry of the group."""
        if group == 0 and self._as_found:
            return values
        return [values[entry.owner] for entry in self.members[group]]

    def found(self, group: int, found: Found) -> Found:
        if group == 0 and self._as_found:
            return found
        pairs = zip(self.members[group], self.select(group, found.grads), strict=True)
        grads = [g if g is None or entry.cut is None else g[entry.cut] for entry, g in pairs]
        return Found(self.select(group, found.parameters), grads, found.plain, (), found.refusal)


def _matches(spec: GroupSpec, entries: list[Entry], owners: list[int], lenient: bool) -> set[int]:
    positions: dict[int, list[int]] = {}
    for i, (entry, owner) in enumerate(zip(entries, owners, strict=True)):
        for key in (owner, id(entry.module)):
            positions.setdefault(key, []).append(i)
    matched = set()
    for member in spec.members:
        if isinstance(member, str):
            its = [
                i for i, e in enumerate(entries) if e.name == member or fnmatchcase(e.name, member)
            ]
        else:
            inner = (
                [member]
                if isinstance(member, Tensor)
                else [*member.modules(), *member.parameters()]
            )
            its = [i for item in inner for i in positions.get(id(item), ())]
        if not its and not lenient:
            what = repr(member) if isinstance(member, str) else f"a {type(member).__name__}"
            raise ValueError(
                f"{what} in the group {spec.name!r} matches none of the model's parameters; "
                "sharding replaces parameters, so name them, or take them after wrapping"
            )
        matched.update(its)
    return matched
