"""The rules, as settings. A Clipper keeps their state, so one rule object can serve many."""

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias

from gradclip import _native
from gradclip._arguments import checked_eps, checked_limit, checked_order


class Rule:
    """A rule of your own: subclass this and define `limit`, or pass a function of the norm.

    If the subclass has ``state_dict()`` and ``load_state_dict()``, the Clipper saves its state.
    """

    norm_type: float | str = 2.0
    eps: float = 1e-6

    def limit(self, norm: float) -> float:
        """The limit for this step, given a positive, finite norm. Must agree on all ranks."""
        raise NotImplementedError(f"{type(self).__name__} must define limit(self, norm)")

    @staticmethod
    def from_settings(
        limit: float | None,
        algorithm: str | enum.Enum | None = "norm",
        norm_type: float | str = 2.0,
        eps: float = 1e-6,
    ) -> "Rule":
        """`Norm` or `Value`, from a config file's settings. A limit of 0 or None only measures."""
        labels = (algorithm.value, algorithm.name) if isinstance(algorithm, enum.Enum) else ()
        names = {str(label).strip().lower() for label in labels or [algorithm or "norm"]}
        if not names & {"norm", "value", "none"}:
            raise ValueError(f"algorithm must be 'norm' or 'value', but it is {algorithm!r}")
        held = checked_limit(limit or 0, "the limit")
        if held == 0 or "none" in names:
            return Norm(math.inf, norm_type, eps)
        return Norm(held, norm_type, eps) if "norm" in names else Value(held, norm_type)


Rules: TypeAlias = (
    Rule | Callable[[float], float] | Sequence[Rule | Callable[[float], float]] | None
)


def _check(rule: Any, limit: str = "") -> None:
    """Turns the settings into plain numbers; YAML, for one, reads 1e-6 as a string."""
    for setting in fields(rule):
        value = getattr(rule, setting.name)
        if setting.type is int and float(value) != int(float(value)):
            raise ValueError(f"{setting.name} must be a whole number, but it is {value}")
        object.__setattr__(
            rule, setting.name, int(float(value)) if setting.type is int else float(value)
        )
    checked_order(rule.norm_type)
    checked_eps(rule.eps)
    if limit and checked_limit(vars(rule)[limit], limit) == 0:
        raise ValueError(
            f"{type(rule).__name__}(0) would zero every gradient. To measure without clipping, "
            "pass no rule, or use Rule.from_settings(0)"
        )


@dataclass(frozen=True)
class Norm(Rule):
    """Multiplies the gradients by ``min(1, max_norm / (norm + eps))``."""

    max_norm: float
    norm_type: float | str = 2.0
    eps: float = 1e-6

    def __post_init__(self) -> None:
        _check(self, "max_norm")


@dataclass(frozen=True)
class Value(Rule):
    """Clamps each element to ``[-limit, limit]``. `norm_type` is that of the reported norm."""

    limit: float = field()  # type: ignore[assignment]
    norm_type: float | str = 2.0

    def __post_init__(self) -> None:
        _check(self, "limit")


@dataclass(frozen=True)
class ZClip(Rule):
    """Clips norms that lie far above their moving average (arXiv 2504.02507).

    `max_norm` caps every step, during warm-up too; ``math.inf`` sets no cap.
    """

    alpha: float = 0.97
    z_threshold: float = 2.5
    warmup_steps: int = 25
    max_norm: float = 1.0
    norm_type: float | str = 2.0
    eps: float = 1e-6

    def __post_init__(self) -> None:
        _check(self)
        self._core()

    def _core(self) -> _native.ZClip:
        return _native.ZClip(
            self.alpha, self.z_threshold, self.warmup_steps, self.max_norm, self.eps
        )


@dataclass(frozen=True)
class AutoClip(Rule):
    """Clips to a percentile of the latest `history` norms (arXiv 2007.14469)."""

    percentile: float = 10.0
    history: int = 10_000
    norm_type: float | str = 2.0
    eps: float = 1e-6

    def __post_init__(self) -> None:
        _check(self)
        self._core()

    def _core(self) -> _native.AutoClip:
        return _native.AutoClip(self.percentile, self.history)


@dataclass(frozen=True)
class AGC(Rule):
    """Holds each row's gradient to `ratio` times its weights' norm (arXiv 2102.06171).

    A row is a slice along dimension 0; a vector is one row. `eps` is the least weight norm.
    """

    ratio: float = 0.01
    eps: float = 1e-3

    def __post_init__(self) -> None:
        _check(self)
        self._core()

    def _core(self) -> _native.AGC:
        return _native.AGC(self.ratio, self.eps)


@dataclass(frozen=True)
class AdaGC(Rule):
    """Holds each tensor near the moving average of its own clipped norms (arXiv 2502.11034).

    During warm-up it clips the global norm to `warmup_norm`.
    """

    relative_limit: float = 1.05
    beta: float = 0.98
    warmup_steps: int = 100
    warmup_norm: float = 1.0

    def __post_init__(self) -> None:
        _check(self)
        self._core(0)

    def _core(self, tensors: int) -> _native.AdaGC:
        return _native.AdaGC(
            tensors, self.relative_limit, self.beta, self.warmup_steps, self.warmup_norm
        )
