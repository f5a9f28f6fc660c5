"""Rules written as text or as mappings, for config files and the command line.

A rule is ``"zclip"``, ``"norm(1.0)"`` or ``{"name": "zclip", "max_norm": 1}``. Several are joined
by ``+`` or put in a list. Letter case does not matter. Text is parsed, and never evaluated.
"""

import ast
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from gradclip import _rules
from gradclip._rules import Rule
from gradclip._rules.arguments import checked_number, shown

RuleSpec: TypeAlias = "str | Rule | Mapping[str, Any] | Sequence[RuleSpec]"

_LONGEST_TEXT = 1000
_MOST_PARTS = 1000  # Rules and lists. YAML's aliases can describe billions in a few lines.
_EXAMPLES = "'zclip', 'norm(1.0)' or 'autoclip(percentile=10) + norm(auto)'"
_LIMIT_SETTINGS = ("max_norm", "limit")
_WORDS = {"none": None, "null": None, "off": False, "false": False, "on": True, "true": True}


class _Call(NamedTuple):
    """One rule as it was written."""

    name: str
    values: list[Any]
    settings: list[tuple[str, Any]]


def parse_rules(spec: RuleSpec, limit: float | None = None) -> list[Rule]:
    """The rules that `spec` describes. ``"none"`` only measures.

    Args:
        spec: Text, a mapping with a ``name``, a Rule, or a list of those.
        limit: The framework's limit, for settings written as ``auto``. None, 0 or less is no cap.

    Raises:
        ValueError: For bad syntax, an unknown rule or setting, or a value that the rule refuses.
        TypeError: If `spec` is none of the above.
    """
    cap = math.inf if limit is None else checked_number(limit, "the limit")
    if cap <= 0:
        cap = math.inf
    return [item if isinstance(item, Rule) else _build(item, cap) for item in _items(spec)]


def wants_limit(spec: RuleSpec) -> bool:
    """Whether a setting is written as ``auto``. Raises as `parse_rules` does for bad syntax."""
    calls = [item for item in _items(spec) if isinstance(item, _Call)]
    values = [value for call in calls for value in (*call.values, *dict(call.settings).values())]
    return any(isinstance(value, str) and _plain(value) == "auto" for value in values)


def _plain(name: object) -> str:
    """``SkipSpikes``, ``skip_spikes`` and ``skip-spikes`` are one name."""
    return str(name).strip().lower().replace("_", "").replace("-", "")


def _items(spec: RuleSpec) -> list[_Call | Rule]:
    """The rules of `spec` and of all lists in it, in order."""
    items: list[_Call | Rule] = []
    waiting, parts = [spec], 0
    while waiting:
        part = waiting.pop()
        if isinstance(part, Rule):
            items.append(part)
        elif isinstance(part, str):
            items += _calls_in_text(part)
        elif isinstance(part, Mapping):
            items.append(_call_in_mapping(part))
        elif isinstance(part, Sequence) and not isinstance(part, bytes):
            parts += len(part)
            if parts > _MOST_PARTS:
                raise ValueError(
                    f"a list of rules may have at most {_MOST_PARTS:,} entries, counting those of "
                    "the lists in it"
                )
            waiting += reversed(part)
        else:
            raise TypeError(
                f"a rule must be text, a mapping or a list of those, but it is {shown(part)}"
            )
    return items


def _calls_in_text(text: str) -> list[_Call]:
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"the text of a rule may have at most {_LONGEST_TEXT:,} characters")
    try:
        return list(_calls(ast.parse(" ".join(text.split()), mode="eval").body))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ValueError(f"cannot read the rule {shown(text)}; examples are {_EXAMPLES}") from None


def _call_in_mapping(mapping: Mapping[Any, Any]) -> _Call:
    for key in mapping:
        if not isinstance(key, str) or len(key) > _LONGEST_TEXT:
            raise ValueError(f"a rule's mapping has {shown(key)} as a key, which is no setting")
    names = [value for key, value in mapping.items() if _plain(key) == "name"]
    if len(names) != 1:
        keys = ", ".join(map(shown, islice(mapping, 10)))
        raise ValueError(f"a rule's mapping needs one 'name', but its keys are [{keys}]")
    if not isinstance(names[0], str | None):
        raise ValueError(f"a rule's name must be text, but it is {shown(names[0])}")
    settings = [(key, value) for key, value in mapping.items() if _plain(key) != "name"]
    return _Call(str(names[0]), [], settings)


def _calls(node: ast.expr) -> Iterator[_Call]:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            yield from (*_calls(left), *_calls(right))
        case ast.List(parts) | ast.Tuple(parts) if parts:
            yield from (call for part in parts for call in _calls(part))
        case ast.Name(name):
            yield _Call(name, [], [])
        case ast.Constant(None):
            yield _Call("none", [], [])
        case ast.Call(ast.Name(name), values, keywords):
            settings = [(str(keyword.arg), _literal(keyword.value)) for keyword in keywords]
            yield _Call(name, [_literal(value) for value in values], settings)
        case _:
            raise ValueError


def _literal(node: ast.expr) -> Any:
    """A word such as ``auto`` or ``-inf`` needs no quotes."""
    is_word = isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Name)
    return ast.unparse(node) if is_word else ast.literal_eval(node)


def _subclasses(base: type[Rule]) -> Iterator[type[Rule]]:
    for subclass in base.__subclasses__():
        yield from (subclass, *_subclasses(subclass))


def _rule_class(name: str) -> type[Rule]:
    """One of gradclip's public rules, or else one that the program has defined."""
    exported = (getattr(_rules, public) for public in _rules.__all__)
    built_in = [c for c in exported if inspect.isclass(c) and issubclass(c, Rule) and c is not Rule]
    own = {  # A class that was defined again, as in a notebook, replaces its earlier self.
        f"{c.__module__}.{c.__qualname__}": c
        for c in _subclasses(Rule)
        if not c.__module__.startswith("gradclip.") and not c.__name__.startswith("_")
    }
    for classes in (built_in, own.values()):
        found = [c for c in classes if _plain(c.__name__) == _plain(name)]
        if len(found) > 1:
            raise ValueError(f"several rules are named {name!r}: {', '.join(map(repr, found))}")
        if found:
            return found[0]
    known = sorted({c.__name__ for c in (*built_in, *own.values())})
    raise ValueError(f"there is no rule {shown(name)}; the rules are {', '.join(known)}")


def _value(setting: str, value: Any, cap: float) -> Any:
    if isinstance(value, str):
        word = value.strip().lower()
        try:
            return int(word) if word.isdecimal() else float(word)
        except ValueError:
            value = cap if word == "auto" else _WORDS.get(word, value)
    if setting in _LIMIT_SETTINGS and (value is None or isinstance(value, bool)):
        if value:
            raise ValueError(f"{setting} must be a number, auto or none, but it is {value}")
        return math.inf
    return value


def _build(call: _Call, cap: float) -> Rule:
    if _plain(call.name) in ("none", "off") and not call.values and not call.settings:
        return Rule.from_settings(None)
    rule_class = _rule_class(call.name)
    signature = inspect.signature(rule_class)
    spelling = {_plain(name): name for name in signature.parameters}
    settings = {spelling.get(_plain(key), key): value for key, value in call.settings}
    try:
        if len(settings) < len(call.settings):
            raise ValueError("a setting is given twice")
        signature.bind_partial(**settings)  # Names a misspelt setting before a missing one.
        bound = signature.bind(*call.values, **settings)
        bound.arguments = {key: _value(key, value, cap) for key, value in bound.arguments.items()}
        return rule_class(*bound.args, **bound.kwargs)
    except (TypeError, ValueError, OverflowError) as error:
        known = ", ".join(signature.parameters) or "none"
        raise ValueError(f"{rule_class.__name__}: {error} (its settings: {known})") from None
