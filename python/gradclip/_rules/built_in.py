"""The built-in rules, as settings for those in src/rules/.

A Clipper keeps their state, so one rule object can serve many. Bad settings raise ValueError.
"""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from gradclip import _native
from gradclip._rules.arguments import (
    checked_count,
    checked_eps,
    checked_limit,
    checked_number,
    checked_order,
)
from gradclip._rules.base import Action, Measurements, Needs, Rule


class BuiltIn(Rule):
    """A dataclass whose fields are the arguments of a native rule, in order."""

    native_type: ClassVar[Any]

    def __post_init__(self) -> None:
        """Turns the settings into plain numbers; YAML, for one, reads 1e-6 as a string."""
        for setting in self._settings():
            checked = checked_count if setting.type is int else checked_number
            vars(self)[setting.name] = checked(getattr(self, setting.name), setting.name)
        checked_order(self.norm_type)
        checked_eps(self.eps)
        self._check()
        self.new_native()

    def _check(self) -> None:
        pass

    def _settings(self) -> tuple[Any, ...]:
        """A user's subclass may add fields of its own."""
        kind: Any = next(kind for kind in type(self).__mro__ if "native_type" in vars(kind))
        return fields(kind)

    def new_native(self) -> _native.Rule:
        """The native rule, with nothing learned."""
        native: _native.Rule = self.native_type(*(getattr(self, s.name) for s in self._settings()))
        return native

    def own_native(self) -> _native.Rule:
        """The one that `limit` and `decide` run, when they are called on this very object."""
        if "_native" not in vars(self):
            vars(self)["_native"] = self.new_native()
        native: _native.Rule = vars(self)["_native"]
        return native

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_native"}

    def decide(self, measured: Measurements) -> Action:
        """The rule's action. A subclass that overrides `limit` sets the action's limit."""
        overridden = callable(self.limit) and type(self).limit not in (Rule.limit, _Limiting.limit)
        if isinstance(self, _Limiting) and overridden:
            return super().decide(measured)
        done = self.own_native().decide(*measured)
        limit = super().decide(measured).limit if overridden else done.limit
        return Action(done.skip, done.factors, limit, done.clamp, done.warning)


class _Limiting(BuiltIn):
    def limit(self, norm: float) -> float:
        """This step's limit. Called directly, the rule learns apart from any Clipper."""
        return self.own_native().decide(*Measurements(norm)).limit


def _check_not_zero(rule: Rule, name: str) -> None:
    if checked_limit(getattr(rule, name), name) == 0:
        raise ValueError(
            f"{type(rule).__name__}(0) would zero every gradient. To measure without clipping, "
            "pass no rule, or use Rule.from_settings(0)"
        )


@dataclass(frozen=True)
class Norm(_Limiting):
    """Multiplies the gradients by ``min(1, max_norm / (norm + eps))``.

    `norm_type` is the norm's order. `max_norm` must be above 0; ``math.inf`` only measures.
    """

    max_norm: float
    norm_type: float | str = 2.0
    eps: float = 1e-6
    native_type: ClassVar[Any] = _native.Norm

    def _check(self) -> None:
        _check_not_zero(self, "max_norm")


@dataclass(frozen=True)
class Value(BuiltIn):
    """Clamps each element to ``[-limit, limit]``. `norm_type` is that of the reported norm."""

    limit: float = field()  # type: ignore[assignment]
    norm_type: float | str = 2.0
    native_type: ClassVar[Any] = _native.Value

    def _check(self) -> None:
        _check_not_zero(self, "limit")


@dataclass(frozen=True)
class SkipAbove(BuiltIn):
    """Skips the step when the norm, of order `norm_type`, is above `max_norm`. It clips nothing."""

    max_norm: float
    norm_type: float | str = 2.0
    native_type: ClassVar[Any] = _native.SkipAbove


@dataclass(frozen=True)
class SkipSpikes(BuiltIn):
    """Skips the step when ``norm > mean + sigmas * deviation``, and the norm is also 2.3 times the
    highest level that has lately been ordinary. It clips nothing.

    Mean and standard deviation are those of the latest `window` norms that were not skipped, and
    the deviation counts as at least 1% of the mean. The rule starts once it has seen half a
    window. After 8 skips in a row it takes the rise to last, and accepts it as the new level.
    """

    window: int = 128
    sigmas: float = 6.0
    norm_type: float | str = 2.0
    native_type: ClassVar[Any] = _native.SkipSpikes


@dataclass(frozen=True)
class ZClip(_Limiting):
    """Clips norms that lie far above their moving average (arXiv 2504.02507).

    With ``z = (norm - mean) / deviation`` above `z_threshold`, the limit is
    ``mean + z_threshold**2 * deviation / z``. The averages keep a share `alpha` of their past, and
    start from the first `warmup_steps` norms. `max_norm` caps every step, during warm-up too;
    ``math.inf`` sets no cap. Unlike the paper's rule, it follows a lasting rise.
    """

    alpha: float = 0.97
    z_threshold: float = 2.5
    warmup_steps: int = 25
    max_norm: float = 1.0
    norm_type: float | str = 2.0
    eps: float = 1e-6
    native_type: ClassVar[Any] = _native.ZClip


@dataclass(frozen=True)
class AutoClip(_Limiting):
    """Clips to a `percentile` of the latest `history` norms (arXiv 2007.14469).

    The history may be up to a million.
    """

    percentile: float = 10.0
    history: int = 10_000
    norm_type: float | str = 2.0
    eps: float = 1e-6
    native_type: ClassVar[Any] = _native.AutoClip


@dataclass(frozen=True)
class AGC(BuiltIn):
    """Holds each row's gradient norm to ``ratio * max(its weights' norm, eps)`` (arXiv 2102.06171).

    A row is a slice along dimension 0; a vector is one row.
    """

    ratio: float = 0.01
    eps: float = 1e-3
    needs: ClassVar[Needs] = Needs(row_norms=True)
    native_type: ClassVar[Any] = _native.AGC


@dataclass(frozen=True)
class AdaGC(BuiltIn):
    """Holds each tensor's norm to `relative_limit` times the moving average of its own clipped
    norms (arXiv 2502.11034).

    The average keeps a share `beta` of its past. For the first `warmup_steps` steps the rule clips
    the global norm to `warmup_norm` instead. Unlike the paper's rule, it follows a tensor whose
    norm has risen for good.
    """

    relative_limit: float = 1.05
    beta: float = 0.98
    warmup_steps: int = 100
    warmup_norm: float = 1.0
    needs: ClassVar[Needs] = Needs(tensor_norms=True)
    native_type: ClassVar[Any] = _native.AdaGC


def is_unchanged(rule: BuiltIn) -> bool:
    """Whether the native rule does all that this one would."""
    kind = type(rule)
    return kind.decide is BuiltIn.decide and kind.limit in (Rule.limit, _Limiting.limit)
