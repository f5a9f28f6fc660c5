"""Runs each kind of rule on a group, and keeps its state. A new rule adds a row to _RUNNERS."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import torch

from gradclip._arguments import checked_eps, checked_limit, checked_order
from gradclip._clipper import units
from gradclip._rules import AGC, AdaGC, AutoClip, Norm, Rule, Rules, Value, ZClip

if TYPE_CHECKING:
    from gradclip._clipper.group import Group


class Runner:
    on_host = True

    def __init__(self, rule: Any) -> None:
        self.rule = rule
        self.name = type(rule).__name__
        self.order = checked_order(getattr(rule, "norm_type", 2.0))

    def run(self, group: "Group") -> None:
        raise NotImplementedError

    def save(self, names: list[str]) -> dict[str, Any]:
        """What it has learned; empty for a rule that never learns."""
        return {}

    def load(self, state: dict[str, Any], names: list[str]) -> None:
        pass

    def _settings(self) -> dict[str, str]:
        """As text, since JSON has no infinity."""
        return {key: repr(value) for key, value in dataclasses.asdict(self.rule).items()}

    def _check_settings(self, saved: dict[str, str]) -> None:
        for key, value in self._settings().items():
            if saved.get(key, value) != value:
                raise ValueError(f"it is from {self.name} with {key}={saved[key]}, not {value}")


class _Norm(Runner):
    on_host = False

    def run(self, group: "Group") -> None:
        group.clip_norm(self.rule.max_norm, self.order, self.rule.eps)


class _Value(Runner):
    on_host = False

    def run(self, group: "Group") -> None:
        group.clip_value(self.rule.limit)


class _Adaptive(Runner):
    """A rule of the core that turns the norm into a limit."""

    def __init__(self, rule: ZClip | AutoClip) -> None:
        super().__init__(rule)
        self._core = rule._core()

    def run(self, group: "Group") -> None:
        limit = self._core.limit(float(group.norm(self.order)))
        group.clip_norm(limit, self.order, self.rule.eps)

    def save(self, names: list[str]) -> dict[str, Any]:
        return {"settings": self._settings(), "values": self._core.state()}

    def load(self, state: dict[str, Any], names: list[str]) -> None:
        self._check_settings(state["settings"])
        self._core.load(state["values"])


class _Agc(Runner):
    def run(self, group: "Group") -> None:
        group.scaled_apart(units.clip_rows(group, self.rule._core()))


class _AdaGc(Runner):
    """Averages go by name, so that they follow parameters that are added or reordered."""

    def __init__(self, rule: AdaGC) -> None:
        super().__init__(rule)
        self._steps = 0.0
        self._averages: dict[str, float] = {}

    def run(self, group: "Group") -> None:
        core = self.rule._core(len(group.names))
        core.load([self._steps, *(self._averages.get(name, 0.0) for name in group.names)])
        factors = core.factors(group.norms_each(), float(group.norm(2.0)))
        self._steps, *averages = core.state()
        self._averages.update(zip(group.names, averages, strict=True))
        units.scale_each(group, torch.tensor(factors, dtype=torch.float64, device="cpu"))
        group.scaled_apart(min(factors, default=1.0))

    def save(self, names: list[str]) -> dict[str, Any]:
        averages = {name: self._averages.get(name, 0.0) for name in names}
        return {"settings": self._settings(), "steps": self._steps, "averages": averages}

    def load(self, state: dict[str, Any], names: list[str]) -> None:
        self._check_settings(state["settings"])
        missing = [name for name in names if name not in state["averages"]]
        if missing:
            raise ValueError(f"it has no AdaGC average for the parameter {missing[0]!r}")
        core = self.rule._core(len(names))
        core.load([state["steps"], *(state["averages"][name] for name in names)])
        self._steps, *averages = core.state()
        self._averages = dict(zip(names, averages, strict=True))


class _Own(Runner):
    def __init__(self, rule: Rule | Callable[[float], float]) -> None:
        super().__init__(rule)
        self._limit = rule.limit if isinstance(rule, Rule) else rule
        self._eps = checked_eps(getattr(rule, "eps", 1e-6))

    def run(self, group: "Group") -> None:
        norm = float(group.norm(self.order))
        if 0 < norm < math.inf:
            limit = self._limit(norm)
            if limit is None:
                raise TypeError("a rule must return a limit, not None; math.inf sets none")
            group.clip_norm(checked_limit(limit, "a rule's limit"), self.order, self._eps)

    def save(self, names: list[str]) -> dict[str, Any]:
        return {"own": deepcopy(self.rule.state_dict())} if hasattr(self.rule, "state_dict") else {}

    def load(self, state: dict[str, Any], names: list[str]) -> None:
        if hasattr(self.rule, "state_dict"):
            self.rule.load_state_dict(deepcopy(state["own"]))


_RUNNERS: dict[type, Callable[[Any], Runner]] = {
    Norm: _Norm,
    Value: _Value,
    ZClip: _Adaptive,
    AutoClip: _Adaptive,
    AGC: _Agc,
    AdaGC: _AdaGc,
}


def runners_for(rules: Rules) -> list[Runner]:
    listed = rules if isinstance(rules, Sequence) and not isinstance(rules, str) else [rules]
    runners = []
    for rule in listed if rules is not None else ():
        if isinstance(rule, type) or not (isinstance(rule, Rule) or callable(rule)):
            raise TypeError(f"expected a rule such as gradclip.Norm(1.0), but got {rule!r}")
        kinds = (_RUNNERS[kind] for kind in type(rule).__mro__ if kind in _RUNNERS)
        runners.append(next(kinds, _Own)(rule))
    return runners or [_Norm(Norm(math.inf))]
