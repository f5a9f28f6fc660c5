"""A rule as one Clipper runs it: a native rule, which for a user's calls back into Python."""

import copy
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gradclip import _native
from gradclip._rules.arguments import checked_eps, checked_order, shown
from gradclip._rules.base import Action, Measurements, Needs, Rule, Rules
from gradclip._rules.built_in import BuiltIn, is_unchanged


class _Function(Rule):
    def __init__(self, function: Callable[[float], Any]) -> None:
        self.limit = function  # type: ignore[method-assign,assignment]
        self.norm_type = getattr(function, "norm_type", 2.0)
        self.eps = getattr(function, "eps", 1e-6)


# For each user's rule with state, by id: what it was before any Clipper ran it, and who runs it.
_claims: dict[int, tuple[Any, "weakref.ref[RunningRule]"]] = {}


class RunningRule:
    """The native rule holds this weakly, so the Clipper must keep it."""

    def __init__(self, rule: Any) -> None:
        self.native: _native.Rule
        self._rule, self._claimed = rule, False
        self.order = checked_order(getattr(rule, "norm_type", 2.0))
        self.needs: Needs = rule.needs if isinstance(rule, Rule) else Needs()
        if not isinstance(self.needs, Needs):  # A user's own attribute of that name.
            self.needs = Needs()
        inherited = None
        if isinstance(rule, BuiltIn):
            if is_unchanged(rule) and type(rule).__name__ == rule.native_type.__name__:
                self.native = rule.new_native()
                return
            self._rule, self._claimed = _separate(rule), True
            inherited = self._rule.own_native()
        self._eps = checked_eps(getattr(rule, "eps", 1e-6))
        needs = _native.Needs(self.order, *self.needs)
        self.native = _native.PythonRule(self, type(rule).__name__, needs, inherited)

    @property
    def is_users(self) -> bool:
        """Whether the rule calls back into Python."""
        return isinstance(self.native, _native.PythonRule)

    @property
    def has_own_state(self) -> bool:
        return hasattr(self._rule, "state_dict")

    def _claim(self) -> Any:
        """The first Clipper to use a rule with state runs the object itself, so that its owner can
        watch it. Others get a copy, as it was at the start."""
        rule = self._rule
        if self._claimed or not self.has_own_state:
            return rule
        self._claimed = True
        if id(rule) not in _claims:
            weakref.finalize(rule, _claims.pop, id(rule), None)
            _claims[id(rule)] = copy.deepcopy(rule.state_dict()), weakref.ref(self)
            return rule
        fresh, owner = _claims[id(rule)]
        if owner() is None:
            _claims[id(rule)] = fresh, weakref.ref(self)
        else:
            self._rule = _separate(rule)
        self._rule.load_state_dict(copy.deepcopy(fresh))
        return self._rule

    def decide(self, *measured: Any) -> _native.Action:
        rule = self._claim()
        action = (rule if isinstance(rule, Rule) else _Function(rule)).decide(
            Measurements(*measured)
        )
        if not isinstance(action, Action):
            raise TypeError(f"a rule's decide must return an Action, not {action!r}")
        if action.limit is None:
            raise TypeError("a rule must return a limit, not None; math.inf sets none")
        factors: Any = action.factors
        factors = factors.tolist() if hasattr(factors, "tolist") else list(map(float, factors))
        limit, clamp = float(action.limit), float(action.clamp)
        return _native.Action(bool(action.skip), factors, limit, self._eps, clamp, action.warning)

    def save(self) -> Any:
        return copy.deepcopy(self._claim().state_dict()) if self.has_own_state else None

    def load(self, state: Any) -> None:
        if self.has_own_state:
            self._claim().load_state_dict(copy.deepcopy(state))


def _separate(rule: Any) -> Any:
    """A copy with containers of its own. It still refers to the same model or optimizer."""
    twin = copy.copy(rule)
    for name, value in getattr(twin, "__dict__", {}).items():
        if isinstance(value, list | dict | set | deque):
            vars(twin)[name] = copy.copy(value)
        elif isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            vars(twin)[name] = torch.clone(value.detach())
    return twin


def running(rules: Rules) -> list[RunningRule]:
    listed = rules if isinstance(rules, Sequence) and not isinstance(rules, str) else [rules]
    result: list[RunningRule] = []
    for rule in listed if rules is not None else ():
        if isinstance(rule, str | Mapping):
            result += map(RunningRule, Rule.parse(rule))
        elif isinstance(rule, type) or not (isinstance(rule, Rule) or callable(rule)):
            raise TypeError(f"expected a rule such as gradclip.Norm(1.0), but got {shown(rule)}")
        else:
            result.append(RunningRule(rule))
    return result


def replay(rules: Rules, norms: Sequence[float]) -> list[tuple[float, bool]]:
    """Each step's limit, or inf, and whether it is skipped, had the rules seen these norms."""
    runs = running(rules)
    return _native.replay([run.native for run in runs], list(norms))
