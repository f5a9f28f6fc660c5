"""What a rule is. It mirrors include/gradclip/rule.hpp."""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from gradclip._rules.arguments import checked_limit, shown


class Needs(NamedTuple):
    """What a rule wants measured, besides the global norm.

    Attributes:
        tensor_norms: Each parameter's own norm, of order 2.
        row_norms: Each row's norm, of order 2, for gradients and weights. A row is a slice along
            dimension 0; a vector is one row.
    """

    tensor_norms: bool = False
    row_norms: bool = False


class Measurements(NamedTuple):
    """One group's gradients as earlier rules have left them, without the loss scale.

    All norms are finite, and cover every rank's shards.

    Attributes:
        norm: Of the order ``rule.norm_type``.
        names: The parameters' names, if the rule needs tensor norms.
        tensor_norms: One for each name.
        row_norms: If needed: those of the rows that this rank has a part in.
        weight_row_norms: The same rows of the weights.
    """

    norm: float
    names: Sequence[str] = ()
    tensor_norms: Sequence[float] = ()
    row_norms: Sequence[float] = ()
    weight_row_norms: Sequence[float] = ()


class Action(NamedTuple):
    """What a rule does: any of these, in this order. The default does nothing.

    Attributes:
        skip: Take no step. Other rules forget that they saw it, and a loss scale does not back off.
        factors: Between 0 and 1: one a row if the rule needs row norms, or else one a tensor.
        limit: Multiply by ``min(1, limit / (norm + rule.eps))``.
        clamp: Clamp each element to ``[-clamp, clamp]``.
        warning: Shown to the user, once.
    """

    skip: bool = False
    factors: Sequence[float] = ()
    limit: float = math.inf
    clamp: float = math.inf
    warning: str = ""


class Rule:
    """A rule of your own: subclass this, and define `limit` or `decide`.

    A plain function from norm to limit serves too. If the subclass has ``state_dict()`` and
    ``load_state_dict()``, the Clipper saves its state, and a second Clipper works on a copy.

    Attributes:
        norm_type: The order of the norm that the rule sees.
        eps: Added to the norm before the limit is divided by it.
        needs: What else is measured for `decide`.
    """

    norm_type: float | str = 2.0
    eps: float = 1e-6
    needs: ClassVar[Needs] = Needs()

    def limit(self, norm: float) -> float:
        """The limit for this step, given a positive, finite norm. Must agree on all ranks."""
        raise NotImplementedError(f"{type(self).__name__} must define limit(self, norm) or decide")

    def decide(self, measured: Measurements) -> Action:
        """Called once a step, before anything is written, unless a gradient is not finite.

        Ranks must come to the same skip, limit and clamp. The default asks `limit`.
        """
        if not 0 < measured.norm < math.inf:
            return Action()
        limit: Any = self.limit(measured.norm)
        return limit if isinstance(limit, Action) else Action(limit=limit)

    @staticmethod
    def from_settings(
        limit: float | None,
        algorithm: str | enum.Enum | None = "norm",
        norm_type: float | str = 2.0,
        eps: float = 1e-6,
    ) -> "Rule":
        """`Norm` or `Value`, from a config file's settings. A limit of 0 or None only measures.

        Raises ValueError for a negative limit, or an algorithm other than norm, value and none.
        """
        from gradclip._rules.built_in import Norm, Value

        labels = (algorithm.value, algorithm.name) if isinstance(algorithm, enum.Enum) else ()
        words = (label for label in labels or [algorithm or "norm"] if isinstance(label, str))
        names = {word.strip().lower() for word in words}
        if not names & {"norm", "value", "none"}:
            raise ValueError(f"algorithm must be 'norm' or 'value', but it is {shown(algorithm)}")
        held = checked_limit(limit or 0, "the limit")
        if held == 0 or "none" in names:
            return Norm(math.inf, norm_type, eps)
        return Norm(held, norm_type, eps) if "norm" in names else Value(held, norm_type)

    @staticmethod
    def parse(spec: Any, limit: float | None = None) -> "list[Rule]":
        """Rules from text such as ``"SkipSpikes(window=64) + Norm(1)"``, from a mapping such as
        ``{"name": "zclip", "max_norm": 2}``, or from a list of those.

        A setting of ``auto`` takes `limit`. Raises ValueError for an unknown name or setting.
        """
        from gradclip._rules.text import parse_rules

        return parse_rules(spec, limit)

    @staticmethod
    def wants_limit(spec: Any) -> bool:
        """Whether a setting in `spec` is ``auto``; see `parse`."""
        from gradclip._rules.text import wants_limit

        return wants_limit(spec)


_OneRule: TypeAlias = Rule | Callable[[float], float | Action] | str | Mapping[str, Any]
Rules: TypeAlias = _OneRule | Sequence[_OneRule] | None
