"""The built-in rules. Each class holds only settings, and src/rules/ has the arithmetic.

A class creates the C++ rule of the same name, and passes each of its fields by name. A Clipper
keeps what the rule learns, so one rule object can serve many Clippers.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from gradclip import _native
from gradclip._pickles import public
from gradclip._rules.arguments import (
    LIMIT_SETTINGS,
    checked_count,
    checked_eps,
    checked_limit,
    checked_number,
    checked_order,
)
from gradclip._rules.base import BUILT_IN_RULES, Action, Measurements, Needs, Rule

_RuleClass = TypeVar("_RuleClass", bound=type[Rule])


def _built_in(rule_class: _RuleClass) -> _RuleClass:
    """Makes a dataclass known to `Rule.parse`, and has pickles name it as `gradclip.Name`."""
    BUILT_IN_RULES[rule_class.__name__] = rule_class
    return public(rule_class)


class BuiltIn(Rule):
    """The base of the built-in rules, which are frozen dataclasses. Users may subclass those."""

    def __post_init__(self) -> None:
        """Converts the settings to plain numbers, and checks them."""
        for setting in self._settings():
            value = getattr(self, setting.name)
            if value is None and setting.name in LIMIT_SETTINGS:
                value = math.inf
            elif setting.type is int:
                value = checked_count(value, setting.name)
            else:
                value = checked_number(value, setting.name)
            object.__setattr__(self, setting.name, value)
        checked_order(self.norm_type)
        checked_eps(self.eps)
        self._check()
        self.new_native()  # The C++ constructor checks the ranges.

    def _check(self) -> None:
        """Refuses settings that C++ accepts, but that a Python user cannot mean."""

    def _built_in_class(self) -> type[Rule]:
        """Returns this rule's class, or the built-in class that a user's class derives from."""
        return next(each for each in type(self).__mro__ if each in BUILT_IN_RULES.values())

    def _settings(self) -> tuple["dataclasses.Field[float]", ...]:
        """Returns the built-in class's fields, without any that a user's subclass has added."""
        return dataclasses.fields(self._built_in_class())  # type: ignore[arg-type]

    def new_native(self) -> _native.Rule:
        """Returns a new C++ rule with these settings, which has learned nothing."""
        settings = {setting.name: getattr(self, setting.name) for setting in self._settings()}
        return _native.make_rule(self._built_in_class().__name__, settings)

    def own_native(self) -> _native.Rule:
        """Returns the C++ rule that runs when `limit` or `decide` is called on this object."""
        if "_native" not in vars(self):
            object.__setattr__(self, "_native", self.new_native())
        native: _native.Rule = vars(self)["_native"]
        return native

    def runs_natively(self) -> bool:
        """Returns whether the C++ rule alone does all that this object would, under its name."""
        if type(self).__name__ != self._built_in_class().__name__:
            return False
        return type(self).decide is BuiltIn.decide and not self._overrides_limit()

    def _overrides_limit(self) -> bool:
        if not callable(self.limit):  # In `Value`, `limit` is a setting.
            return False
        return type(self).limit not in (Rule.limit, _Limiting.limit)

    def decide(self, measured: Measurements) -> Action:
        """Returns the C++ rule's action. If a subclass overrides `limit`, that sets the limit."""
        if isinstance(self, _Limiting) and self._overrides_limit():
            return super().decide(measured)  # The override runs the C++ rule, through super().
        action = self.own_native().decide(*measured)
        limit = action.limit
        if self._overrides_limit():
            limit = super().decide(measured).limit
        return Action(action.skip, action.factors, limit, action.clamp, action.warning)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_native"}


class _Limiting(BuiltIn):
    """The base of the built-in rules whose whole action is a limit for the global norm."""

    def limit(self, norm: float) -> float:
        """Returns this step's limit. Direct calls teach this object, and not any Clipper."""
        return self.own_native().decide(*Measurements(norm)).limit


def _check_not_zero(rule: Rule, name: str) -> None:
    if checked_limit(getattr(rule, name), name) == 0:
        raise ValueError(
            f"{type(rule).__name__}(0) would zero every gradient. To measure without clipping, "
            "pass no rule, or use Rule.from_settings(0)."
        )


@_built_in
@dataclass(frozen=True)
class Norm(_Limiting):
    """Scales all gradients by one factor, so that their norm is at most `max_norm`::

        grad *= min(1, max_norm / (norm + eps))

    Args:
        max_norm: The limit. With ``math.inf`` or None, the rule only measures.
        norm_type: The order of the norm: a number, ``"inf"`` or ``"-inf"``.
        eps: The number that is added to the norm before the division.

    Raises:
        ValueError: `max_norm` is not above 0, `eps` is negative or infinite, or a setting is NaN.

    Example:
        >>> weight = torch.nn.Parameter(torch.zeros(2))
        >>> weight.grad = torch.tensor([3.0, 4.0])
        >>> report = gradclip.Clipper(weight, gradclip.Norm(1.0)).clip()
        >>> weight.grad
        tensor([0.6000, 0.8000])
    """

    max_norm: float | None
    norm_type: float | str = 2.0
    eps: float = 1e-6

    def _check(self) -> None:
        _check_not_zero(self, "max_norm")


@_built_in
@dataclass(frozen=True)
class Value(BuiltIn):
    """Clamps each element of the gradients::

        grad = clamp(grad, -limit, limit)

    Args:
        limit: The largest magnitude that an element keeps.
        norm_type: The order of the norm that is reported. It does not affect the clamp.

    Raises:
        ValueError: `limit` is not above 0, or a setting is NaN.

    Example:
        >>> weight = torch.nn.Parameter(torch.zeros(2))
        >>> weight.grad = torch.tensor([0.25, -4.0])
        >>> report = gradclip.Clipper(weight, gradclip.Value(0.5)).clip()
        >>> weight.grad
        tensor([ 0.2500, -0.5000])
    """

    # Without field(), the inherited method `limit` would be taken for this setting's default.
    limit: float = dataclasses.field()  # type: ignore[assignment]
    norm_type: float | str = 2.0

    def _check(self) -> None:
        _check_not_zero(self, "limit")


@_built_in
@dataclass(frozen=True)
class SkipAbove(BuiltIn):
    """Skips a step whose norm is above a fixed threshold, and clips nothing::

        skip = norm > max_norm

    Args:
        max_norm: The threshold.
        norm_type: The order of the norm.

    Raises:
        ValueError: `max_norm` is not above 0, or a setting is NaN.

    Example:
        >>> rule = gradclip.SkipAbove(10.0)
        >>> [rule.decide(gradclip.Measurements(norm)).skip for norm in (3.0, 30.0)]
        [False, True]
    """

    max_norm: float
    norm_type: float | str = 2.0


@_built_in
@dataclass(frozen=True)
class SkipSpikes(BuiltIn):
    """Skips a step whose norm lies far above the recent norms, and clips nothing::

        skip = norm > max(mean + sigmas * max(deviation, 0.01 * mean), 2.3 * ordinary)

    ``mean`` and ``deviation`` are the mean and the standard deviation of the latest `window` norms
    that were not skipped. ``ordinary`` is the highest level that has lately come more than once.

    The rule starts once it has seen half a window. After 8 skips in a row, it accepts the rise as
    the new level. Any level that it has skipped 8 times becomes ordinary too, so that the batches
    of a second task are not skipped for ever. Put a `Norm` after this rule to clip those.

    Args:
        window: The number of recent norms that the rule keeps.
        sigmas: How many standard deviations above the mean a spike lies.
        norm_type: The order of the norm.

    Raises:
        ValueError: `window` is not a whole number from 2 to 1,000,000, or `sigmas` is not positive
            and finite.

    Example:
        >>> rule = gradclip.SkipSpikes(window=8)
        >>> norms = [1.0, 1.1, 0.9, 1.0, 50.0, 1.1]
        >>> [rule.decide(gradclip.Measurements(norm)).skip for norm in norms]
        [False, False, False, False, True, False]
    """

    window: int = 128
    sigmas: float = 6.0
    norm_type: float | str = 2.0


@_built_in
@dataclass(frozen=True)
class ZClip(_Limiting):
    """Clips a norm that lies far above its moving average back to near it (arXiv 2504.02507)::

        z = (norm - mean) / (deviation + eps)
        limit = max_norm
        if z > z_threshold:
            limit = min(max_norm, mean + z_threshold**2 * deviation / z)

    ``mean`` and ``deviation`` come from moving averages of the clipped norms. Unlike the paper's
    rule, this one follows a lasting rise of the norm.

    Args:
        alpha: The decay of the moving averages of the norm and of its variance. A value nearer to 1
            adapts more slowly.
        z_threshold: How many standard deviations above the mean a spike lies.
        warmup_steps: The number of first steps from which the averages start. Only `max_norm`
            clips these steps.
        max_norm: A cap on every step's norm. ``math.inf`` or None sets no cap.
        norm_type: The order of the norm.
        eps: The number that is added to the deviation and to the norm before dividing by them.

    Raises:
        ValueError: `alpha` is not between 0 and 1, `warmup_steps` is less than 2, `z_threshold` or
            `max_norm` is not positive, or `eps` is negative.

    Example:
        >>> rule = gradclip.ZClip(warmup_steps=2, max_norm=5.0, eps=0)
        >>> [rule.limit(norm) for norm in (1.0, 3.0, 12.0)]
        [5.0, 5.0, 2.625]
    """

    alpha: float = 0.97
    z_threshold: float = 2.5
    warmup_steps: int = 25
    max_norm: float | None = 1.0
    norm_type: float | str = 2.0
    eps: float = 1e-6


@_built_in
@dataclass(frozen=True)
class AutoClip(_Limiting):
    """Clips to a percentile of the recent norms, this step's included (arXiv 2007.14469)::

        limit = numpy.percentile(norms[-history:], percentile)

    The limit is at least half of the smallest of the last 32 norms, so it follows a lasting rise.

    Args:
        percentile: The percentile, from 0 to 100. At 10, about nine steps in ten are clipped.
        history: The number of recent norms that the rule keeps.
        norm_type: The order of the norm.
        eps: The number that is added to the norm before the limit is divided by it.

    Raises:
        ValueError: `percentile` is not between 0 and 100, or `history` is not a whole number from 1
            to 1,000,000.

    Example:
        >>> rule = gradclip.AutoClip(percentile=50)
        >>> [rule.limit(norm) for norm in (1.0, 3.0, 100.0)]
        [1.0, 2.0, 3.0]
    """

    percentile: float = 10.0
    history: int = 10_000
    norm_type: float | str = 2.0
    eps: float = 1e-6


@_built_in
@dataclass(frozen=True)
class AGC(BuiltIn):
    """Limits each row's gradient norm to a fraction of that row's weight norm (arXiv 2102.06171)::

        grad[row] *= min(1, ratio * max(norm(weight[row]), eps) / norm(grad[row]))

    A row is a slice along dimension 0, and a vector is one row.

    Args:
        ratio: The largest ratio of a row's gradient norm to its weight norm.
        eps: The least weight norm that a row counts as having, so that zero weights can train.

    Raises:
        ValueError: `ratio` or `eps` is not positive and finite.

    Example:
        >>> weight = torch.nn.Parameter(torch.tensor([[3.0, 4.0], [3.0, 4.0]]))
        >>> weight.grad = torch.tensor([[6.0, 8.0], [0.1, 0.0]])
        >>> report = gradclip.Clipper(weight, gradclip.AGC(ratio=0.1)).clip()
        >>> weight.grad
        tensor([[0.3000, 0.4000],
                [0.1000, 0.0000]])
    """

    ratio: float = 0.01
    eps: float = 1e-3
    needs: ClassVar[Needs] = Needs(row_norms=True)


@_built_in
@dataclass(frozen=True)
class AdaGC(BuiltIn):
    """Limits each tensor's norm by the moving average of its clipped norms (arXiv 2502.11034)::

        grad *= min(1, relative_limit * average / norm(grad))
        average = beta * average + (1 - beta) * norm(grad)

    Unlike the paper's rule, this one follows a tensor whose norm has risen permanently.

    Args:
        relative_limit: The largest ratio of a tensor's norm to its average.
        beta: The share of its past that an average keeps in each step.
        warmup_steps: The number of first steps in which the rule clips the global norm instead.
            Each average starts as the tensor's least clipped norm in these steps.
        warmup_norm: The limit for the global norm during the warm-up. None sets no limit.

    Raises:
        ValueError: `beta` is not between 0 and 1, `warmup_steps` is negative, or `relative_limit`
            or `warmup_norm` is not positive.

    Example:
        >>> weight = torch.nn.Parameter(torch.zeros(1))
        >>> clipper = gradclip.Clipper(weight, gradclip.AdaGC(relative_limit=1.5, warmup_steps=1))
        >>> for size in (0.5, 8.0):
        ...     weight.grad = torch.tensor([size])
        ...     report = clipper.clip()
        >>> weight.grad
        tensor([0.7500])
    """

    relative_limit: float = 1.05
    beta: float = 0.98
    warmup_steps: int = 100
    warmup_norm: float | None = 1.0
    needs: ClassVar[Needs] = Needs(tensor_norms=True)
