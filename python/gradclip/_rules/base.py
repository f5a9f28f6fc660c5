"""The interface of a rule, which mirrors include/gradclip/rule.hpp, and finding a rule by name."""

import enum
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from gradclip._pickles import public
from gradclip._rules.arguments import checked_limit, checked_number, shown
from gradclip._rules.syntax import WrittenRule, normalized, read_rules


@public
class Needs(NamedTuple):
    """The measurements that a rule needs besides the global norm.

    Attributes:
        tensor_norms: Measure each parameter's own L2 norm.
        row_norms: Measure each row's L2 norm, for the gradients and for the weights. A row is a
            slice along dimension 0, and a vector is one row.

    Example:
        >>> gradclip.AdaGC.needs
        Needs(tensor_norms=True, row_norms=False)
    """

    tensor_norms: bool = False
    row_norms: bool = False


@public
class Measurements(NamedTuple):
    """The norms of one group's gradients, as earlier rules would leave them.

    All norms are finite, carry no loss scale, and cover every rank's shards. What the rule's
    `Needs` do not ask for is empty.

    Attributes:
        norm: The group's norm, of the order ``rule.norm_type``.
        names: The parameters' names, if the rule needs tensor norms.
        tensor_norms: One norm for each name.
        row_norms: One norm for each row that this rank has a shard of.
        weight_row_norms: The norms of the same rows of the weights.

    Example:
        >>> gradclip.SkipAbove(10).decide(gradclip.Measurements(norm=25.0)).skip
        True
    """

    norm: float
    names: Sequence[str] = ()
    tensor_norms: Sequence[float] = ()
    row_norms: Sequence[float] = ()
    weight_row_norms: Sequence[float] = ()


@public
class Action(NamedTuple):
    """What a rule does in one step. The fields take effect in this order, and default to nothing.

    Attributes:
        skip: Take no step. The other rules forget that they saw this step, and a loss scale does
            not back off.
        factors: Factors between 0 and 1. There is one for each row if the rule needs row norms,
            and otherwise one for each tensor.
        limit: Multiply the gradients by ``min(1, limit / (norm + rule.eps))``.
        clamp: Clamp each element to ``[-clamp, clamp]``.
        warning: A message for the user. It is not shown again if this rule repeats it, even with
            other numbers in it.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> model(torch.ones(3)).backward()
        >>> gradclip.Clipper(model, lambda norm: gradclip.Action(clamp=0.25)).clip().clipped
        True
    """

    skip: bool = False
    factors: Sequence[float] = ()
    limit: float = math.inf
    clamp: float = math.inf
    warning: str = ""


@public
class Rule:
    """The base class of all rules. To write a rule, subclass it and define `limit` or `decide`.

    A plain function from the norm to a limit also serves as a rule. If a subclass has
    ``state_dict()`` and ``load_state_dict()``, the Clipper saves the rule's state with its own. The
    first Clipper then runs the rule object itself, and any other Clipper runs a copy.

    In a trainer, the trainer's own limit applies in each step in which the rule gives no limit,
    factors or clamp. So a rule that only skips keeps that limit.

    Attributes:
        norm_type: The order of the norm that the rule sees.
        eps: The number that is added to the norm before the limit is divided by it.
        needs: What else is measured for `decide`.

    Example:
        >>> class Halve(gradclip.Rule):
        ...     def limit(self, norm):
        ...         return norm / 2
        >>> model = torch.nn.Linear(3, 1)
        >>> model(torch.ones(3)).backward()
        >>> gradclip.Clipper(model, Halve()).clip().limit
        1.0
    """

    norm_type: float | str = 2.0
    eps: float = 1e-6
    needs: ClassVar[Needs] = Needs()

    def limit(self, norm: float) -> float:
        """Returns this step's limit for the norm. All ranks must return the same limit.

        Args:
            norm: The gradients' norm, which is positive and finite.

        Example:
            >>> gradclip.Norm(2.0).limit(5.0)
            2.0
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define limit(self, norm) or decide(self, measured)."
        )

    def decide(self, measured: Measurements) -> Action:
        """Returns what to do in this step. By default it clips to what `limit` returns.

        It is called once in each step, before anything is written, unless a gradient is not
        finite. All ranks must come to the same skip, limit and clamp.

        Args:
            measured: The norm, and whatever else `needs` asks for.

        Example:
            >>> gradclip.Value(0.5).decide(gradclip.Measurements(norm=3.0)).clamp
            0.5
        """
        return action_for(self.limit, measured.norm)

    @staticmethod
    def from_settings(
        limit: float | None,
        algorithm: str | enum.Enum | None = "norm",
        norm_type: float | str = 2.0,
        eps: float = 1e-6,
    ) -> "Rule":
        """Returns a `Norm` or a `Value`, from the settings in a framework's config.

        Args:
            limit: The limit. With 0 or None, the rule only measures.
            algorithm: "norm", "value" or "none", in any letter case. It may also be a member of an
                enum, whose name or value is one of these.
            norm_type: The order of the norm.
            eps: The `eps` of a `Norm`.

        Raises:
            ValueError: The limit is negative, or the algorithm is unknown.

        Example:
            >>> gradclip.Rule.from_settings(0.5, algorithm="value")
            Value(limit=0.5, norm_type=2.0)
        """
        names = _names_of_algorithm(algorithm)
        if not names & {"norm", "value", "none"}:
            raise ValueError(f"algorithm must be 'norm' or 'value', but it is {shown(algorithm)}.")
        limit = checked_limit(limit or 0, "The limit")
        if limit == 0 or "none" in names:
            return _create("Norm", max_norm=math.inf, norm_type=norm_type, eps=eps)
        if "norm" in names:
            return _create("Norm", max_norm=limit, norm_type=norm_type, eps=eps)
        return _create("Value", limit=limit, norm_type=norm_type)

    @staticmethod
    def parse(spec: object, limit: float | None = None) -> "list[Rule]":
        """Returns the rules that text or a mapping describes. Text is never evaluated.

        A name may be that of a built-in rule, or of a subclass of Rule that the program has
        defined. ``"none"`` only measures.

        Args:
            spec: Text such as ``"SkipSpikes(window=64) + Norm(1)"``, a mapping such as
                ``{"name": "zclip", "max_norm": 2}``, a Rule, or a list of these.
            limit: The value for settings that are written as ``auto``. None, 0 or less sets no cap.

        Raises:
            ValueError: The syntax is wrong, a rule or a setting is unknown, or a value is refused.
            TypeError: `spec` has another type.

        Example:
            >>> gradclip.Rule.parse("skipabove(50) + norm(auto)", limit=2)
            [SkipAbove(max_norm=50.0, norm_type=2.0), Norm(max_norm=2.0, norm_type=2.0, eps=1e-06)]
        """
        auto = math.inf
        if limit is not None:
            auto = checked_number(limit, "The limit")
        if auto <= 0:
            auto = math.inf
        rules = []
        for entry in read_rules(spec, Rule):
            if isinstance(entry, Rule):
                rules.append(entry)
            elif entry.is_off():
                rules.append(Rule.from_settings(None))
            else:
                rules.append(entry.create(_class_named(entry.name), auto))
        return rules

    @staticmethod
    def wants_limit(spec: object) -> bool:
        """Returns whether any setting in `spec` is written as ``auto``.

        Args:
            spec: Anything that `parse` takes.

        Raises:
            ValueError: The syntax is wrong.
            TypeError: `spec` has a type that `parse` does not take.

        Example:
            >>> gradclip.Rule.wants_limit("zclip(max_norm=auto)")
            True
        """
        entries = read_rules(spec, Rule)
        return any(isinstance(entry, WrittenRule) and entry.has_auto() for entry in entries)


LimitFunction: TypeAlias = Callable[[float], float | Action]
_OneRule: TypeAlias = Rule | LimitFunction | str | Mapping[str, Any]
Rules: TypeAlias = _OneRule | Sequence[_OneRule] | None

# The built-in rules by their names. Each class in built_in.py adds itself.
BUILT_IN_RULES: dict[str, type[Rule]] = {}


def action_for(limit_function: LimitFunction, norm: float) -> Action:
    """Returns the action that a function from the norm to a limit, or to an Action, asks for."""
    if not 0 < norm < math.inf:
        return Action()
    result = limit_function(norm)
    if isinstance(result, Action):
        return result
    return Action(limit=result)


def _create(name: str, **settings: float | str) -> Rule:
    return BUILT_IN_RULES[name](**settings)


def _names_of_algorithm(algorithm: str | enum.Enum | None) -> set[str]:
    labels: list[object] = [algorithm or "norm"]
    if isinstance(algorithm, enum.Enum):
        labels = [algorithm.value, algorithm.name]
    return {label.strip().lower() for label in labels if isinstance(label, str)}


def _subclasses(base: type[Rule]) -> Iterator[type[Rule]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _users_classes() -> list[type[Rule]]:
    """Returns the public subclasses of Rule that the program has defined."""
    classes = {}
    for subclass in _subclasses(Rule):
        package = subclass.__module__.partition(".")[0]
        if package != "gradclip" and not subclass.__name__.startswith("_"):
            # A class that is defined again, as in a notebook, replaces its earlier definition.
            classes[subclass.__module__, subclass.__qualname__] = subclass
    return list(classes.values())


def _class_named(name: str) -> type[Rule]:
    """Returns the built-in rule of this name, or else the user's."""
    built_in, users = list(BUILT_IN_RULES.values()), _users_classes()
    for classes in (built_in, users):
        found = [each for each in classes if normalized(each.__name__) == normalized(name)]
        if len(found) > 1:
            raise ValueError(f"Several rules are named {name!r}: {', '.join(map(repr, found))}.")
        if found:
            return found[0]
    known = ", ".join(sorted({each.__name__ for each in built_in + users}))
    raise ValueError(f"The name is unknown: there is no rule {shown(name)}. The rules are {known}.")
