"""A rule as one Clipper runs it. That is always a C++ rule, which may call back into Python."""

import copy
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar, cast

from torch import Tensor, nn

from gradclip import _native
from gradclip._rules.arguments import checked_eps, checked_order, shown
from gradclip._rules.base import (
    Action,
    LimitFunction,
    Measurements,
    Needs,
    Rule,
    Rules,
    action_for,
)
from gradclip._rules.built_in import BuiltIn

_AnyRule = TypeVar("_AnyRule")


class _Stateful(Protocol):
    """A user's rule that has a state of its own."""

    def state_dict(self) -> object: ...

    def load_state_dict(self, state: object) -> None: ...


class _Claim(NamedTuple):
    """Records which Clipper runs a user's stateful rule object itself."""

    first_state: object  # The rule's state before any Clipper ran it.
    owner: "weakref.ref[RunningRule]"


_claims: dict[int, _Claim] = {}  # The keys are the rules' ids.


class RunningRule:
    """One rule of one Clipper. The C++ rule refers to this object weakly, so keep it alive.

    Attributes:
        native: The C++ rule that the engine runs.
        order: The order of the norm that the rule sees.
        needs: What else is measured for the rule.
    """

    native: _native.Rule

    def __init__(self, rule: Rule | LimitFunction) -> None:
        self._rule = rule
        self._is_claimed = False
        self.order = checked_order(getattr(rule, "norm_type", 2.0))
        self.needs = Needs()
        # A user's class may have an attribute `needs` that means something else.
        if isinstance(rule, Rule) and isinstance(rule.needs, Needs):
            self.needs = rule.needs
        if isinstance(rule, BuiltIn) and rule.runs_natively():
            self.native = rule.new_native()
            return

        inherited = None
        if isinstance(rule, BuiltIn):
            # A subclass's C++ state lies in the object, so each Clipper needs its own copy.
            self._rule = rule = _independent_copy(rule)
            self._is_claimed = True
            inherited = rule.own_native()
        self._eps = checked_eps(getattr(rule, "eps", 1e-6))
        needs = _native.Needs(self.order, self.needs.tensor_norms, self.needs.row_norms)
        self.native = _native.PythonRule(self, type(rule).__name__, needs, inherited)

    @property
    def is_users(self) -> bool:
        """Whether the C++ rule calls back into Python."""
        return isinstance(self.native, _native.PythonRule)

    @property
    def has_own_state(self) -> bool:
        """Whether the rule keeps a state in Python, which it gives through `state_dict`."""
        return hasattr(self._rule, "state_dict")

    def _claim(self) -> None:
        """Settles, on first use, whether this Clipper runs a stateful rule itself or a copy.

        The first Clipper runs the user's object, so that the user can watch its state. While that
        Clipper lives, any other gets a copy. Each starts from the object's first state.
        """
        if self._is_claimed or not self.has_own_state:
            return
        self._is_claimed = True
        key = id(self._rule)
        if key not in _claims:
            weakref.finalize(self._rule, _claims.pop, key, None)
            _claims[key] = _Claim(self.save(), weakref.ref(self))
            return
        claim = _claims[key]
        if claim.owner() is None:
            _claims[key] = _Claim(claim.first_state, weakref.ref(self))
        else:
            self._rule = _independent_copy(self._rule)
        self.load(claim.first_state)

    # PythonRule, in python/bindings/rules.cpp, calls the next three methods.

    def decide(
        self,
        norm: float,
        names: list[str],
        tensor_norms: list[float],
        row_norms: list[float],
        weight_row_norms: list[float],
    ) -> _native.Action:
        """Runs the user's rule, and converts its action."""
        self._claim()
        if isinstance(self._rule, Rule):
            measured = Measurements(norm, names, tensor_norms, row_norms, weight_row_norms)
            action = self._rule.decide(measured)
        else:
            action = action_for(self._rule, norm)
        if not isinstance(action, Action):
            raise TypeError(f"A rule's decide must return an Action, but it returned {action!r}.")
        if action.limit is None:
            raise TypeError("A rule must return a limit, not None. For no limit, return math.inf.")
        return _native.Action(
            skip=bool(action.skip),
            factors=_as_floats(action.factors),
            limit=float(action.limit),
            eps=self._eps,
            clamp=float(action.clamp),
            warning=action.warning,
        )

    def save(self) -> object:
        """Returns a copy of the rule's own state, or None if it has none."""
        if not self.has_own_state:
            return None
        self._claim()
        return copy.deepcopy(cast(_Stateful, self._rule).state_dict())

    def load(self, state: object) -> None:
        """Gives the rule a copy of what `save` returned."""
        if self.has_own_state:
            self._claim()
            cast(_Stateful, self._rule).load_state_dict(copy.deepcopy(state))


def _as_floats(factors: Sequence[float]) -> list[float]:
    if hasattr(factors, "tolist"):  # This reads a tensor or an array in one call.
        return cast(list[float], factors.tolist())
    return [float(factor) for factor in factors]


def _independent_copy(rule: _AnyRule) -> _AnyRule:
    """Returns a copy with its own containers and tensors, which refers to the same model."""
    result = copy.copy(rule)
    attributes = getattr(result, "__dict__", {})
    for name, value in attributes.items():
        if isinstance(value, list | dict | set | deque):
            attributes[name] = copy.copy(value)
        elif isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            attributes[name] = value.detach().clone()
    return result


def running(rules: Rules) -> list[RunningRule]:
    """Starts the rules that a caller has given as ``rule=``, with nothing learned.

    Raises:
        TypeError: An entry is not a rule, a function, text or a mapping.
        ValueError: `Rule.parse` refuses the text or the mapping.
    """
    if rules is None:
        return []
    if isinstance(rules, str) or not isinstance(rules, Sequence):
        rules = [rules]
    result = []
    for rule in rules:
        if isinstance(rule, str | Mapping):
            result += [RunningRule(parsed) for parsed in Rule.parse(rule)]
        elif isinstance(rule, Rule) or (callable(rule) and not isinstance(rule, type)):
            result.append(RunningRule(rule))
        else:
            raise TypeError(
                f"gradclip expected a rule such as gradclip.Norm(1.0), but got {shown(rule)}."
            )
    return result


def replay(rules: Rules, norms: Sequence[float]) -> list[tuple[float, bool]]:
    """Runs the rules over recorded norms.

    Returns:
        For each step its limit, which may be infinite, and whether it is skipped.
    """
    started = running(rules)
    return _native.replay([rule.native for rule in started], list(norms))
