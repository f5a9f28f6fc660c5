"""The saved state: plain Python values, so that any checkpoint format can carry them.

Version 1 has `version`, `steps`, `skips_in_a_row`, `rules` (their names, as one string), `learned`
(each rule's state, by "group/position"), `parameters` (name to size, 0 where that is not known)
and `staged` (other ranks hold other parameters).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gradclip._clipper.catalog import Catalog, GroupSpec
from gradclip._clipper.ledger import Ledger
from gradclip._clipper.runners import Runner
from gradclip._flow.find import Found
from gradclip._flow.layout import Told

VERSION = 1


@dataclass
class State:
    ledger: Ledger
    specs: Sequence[GroupSpec]
    catalog: Catalog
    found: Found
    told: Told

    def save(self) -> dict[str, Any]:
        self.ledger.settle()
        learned = {key: runner.save(names) for key, runner, names in self._runners()}
        return {
            "version": VERSION,
            "steps": self.ledger.steps,
            "skips_in_a_row": self.ledger.skips_in_a_row,
            "rules": self._rules(),
            "learned": {key: state for key, state in learned.items() if state},
            "parameters": self._sizes(),
            "staged": self.told.staged,
        }

    def load(self, state: Mapping[str, Any]) -> None:
        before = self.save()
        try:
            self._check(state)
            self._take(state)
        except Exception as error:
            self._take(before)
            if isinstance(error, KeyError):
                raise ValueError(f"cannot load this Clipper state: it lacks {error}") from error
            kind = "" if isinstance(error, ValueError) else "it is damaged: "
            raise ValueError(f"cannot load this Clipper state: {kind}{error}") from error

    def _runners(self) -> Iterator[tuple[str, Runner, list[str]]]:
        for g, spec in enumerate(self.specs):
            for i, runner in enumerate(spec.runners or ()):
                yield f"{g}/{i}", runner, self.catalog.names[g]

    def _rules(self) -> str:
        groups = ([r.name for r in spec.runners or ()] or ["exempt"] for spec in self.specs[:-1])
        return "; ".join(" + ".join(names) for names in groups)

    def _sizes(self) -> dict[str, int]:
        mapping = self.told.sharded_over
        cut = set(map(id, mapping)) if isinstance(mapping, Mapping) else set()
        return {
            entry.name: 0
            if id(self.found.parameters[entry.owner]) in cut
            else math.prod(entry.shape)
            for members in self.catalog.members[:-1]
            for entry in members
        }

    def _check(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping):
            raise ValueError(f"it is a {type(state).__name__}, not a dict")
        if state["version"] != VERSION:
            raise ValueError(
                f"it has version {state['version']!r}, and this gradclip reads version {VERSION}; "
                "a newer one needs an upgrade"
            )
        if state["rules"] != self._rules():
            raise ValueError(f"it is from the rule {state['rules']}, not {self._rules()}")
        for key in ("steps", "skips_in_a_row"):
            if type(state[key]) is not int or state[key] < 0:
                raise ValueError(f"{key} is {state[key]!r}, which is no count")
        saved, sizes = state["parameters"], self._sizes()
        if state["staged"] or self.told.staged:
            return
        for name in (*sizes, *saved):
            if name not in saved or name not in sizes:
                raise ValueError(f"it is from another model: only one has the parameter {name!r}")
            if saved[name] != sizes[name] and saved[name] != 0 and sizes[name] != 0:
                raise ValueError(
                    f"it is from another model: {name!r} had {saved[name]} elements, and has "
                    f"{sizes[name]}"
                )

    def _take(self, state: Mapping[str, Any]) -> None:
        for key, runner, names in self._runners():
            if runner.save(names):
                runner.load(state["learned"][key], names)
        self.ledger.steps, self.ledger.skips_in_a_row = state["steps"], state["skips_in_a_row"]
