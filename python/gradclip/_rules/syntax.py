"""Reads rules that are written as text or as mappings, for config files and the command line.

A rule is ``"zclip"``, ``"norm(1.0)"`` or ``{"name": "zclip", "max_norm": 1}``. Several rules are
joined by ``+`` or put in a list. Letter case does not matter. Text is parsed, and never evaluated.

This module knows no rule. `Rule.parse` finds the class for each name.
"""

import ast
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from gradclip._rules.arguments import LIMIT_SETTINGS, shown

_Rule = TypeVar("_Rule")

_LONGEST_TEXT = 1000
_MOST_ENTRIES = 1000  # With YAML's aliases, a few lines can describe billions of list entries.
_EXAMPLES = "'zclip', 'norm(1.0)' or 'autoclip(percentile=10) + norm(auto)'"
_WORDS = {"none": None, "null": None, "off": False, "false": False, "on": True, "true": True}


def normalized(name: str) -> str:
    """Returns the same text for ``SkipSpikes``, ``skip_spikes`` and ``skip-spikes``."""
    return name.strip().lower().replace("_", "").replace("-", "")


class WrittenRule(NamedTuple):
    """One rule as the user wrote it: a name, positional values, and settings by name."""

    name: str
    values: list[object]
    settings: list[tuple[str, object]]

    def is_off(self) -> bool:
        """Returns whether this is the bare word ``none`` or ``off``."""
        return normalized(self.name) in ("none", "off") and not self.values and not self.settings

    def has_auto(self) -> bool:
        """Returns whether any setting is written as ``auto``."""
        values = [*self.values, *dict(self.settings).values()]
        return any(isinstance(value, str) and normalized(value) == "auto" for value in values)

    def create(self, rule_class: type[_Rule], auto: float) -> _Rule:
        """Calls the class with these settings. A setting of ``auto`` becomes `auto`.

        Raises:
            ValueError: A setting is unknown, missing or given twice, or the class refuses a value.
        """
        signature = inspect.signature(rule_class)
        spellings = {normalized(name): name for name in signature.parameters}
        settings = {spellings.get(normalized(key), key): value for key, value in self.settings}
        try:
            if len(settings) < len(self.settings):
                raise ValueError("A setting is given twice.")
            # Binding the settings alone first reports a misspelt setting before a missing one.
            signature.bind_partial(**settings)
            bound = signature.bind(*self.values, **settings)
            for name, value in bound.arguments.items():
                bound.arguments[name] = _converted(name, value, auto)
            return rule_class(*bound.args, **bound.kwargs)
        except (TypeError, ValueError, OverflowError) as error:
            cause = str(error).removesuffix(".")
            known = ", ".join(signature.parameters) or "none"
            raise ValueError(f"{rule_class.__name__}: {cause} (its settings: {known}).") from None


def read_rules(spec: object, base_class: type[_Rule]) -> list[WrittenRule | _Rule]:
    """Returns the rules in `spec` and in all of its nested lists, in order.

    An instance of `base_class` is already a rule, and is returned as it is.

    Raises:
        ValueError: The syntax is wrong, or `spec` is too large.
        TypeError: `spec` or an entry is not text, a mapping, a list or a rule.
    """
    rules: list[WrittenRule | _Rule] = []
    unread = [spec]
    entry_count = 0
    while unread:
        entry = unread.pop()
        if isinstance(entry, base_class):
            rules.append(entry)
        elif isinstance(entry, str):
            rules += _rules_in_text(entry)
        elif isinstance(entry, Mapping):
            rules.append(_rule_in_mapping(entry))
        elif isinstance(entry, Sequence) and not isinstance(entry, bytes):
            entry_count += len(entry)
            if entry_count > _MOST_ENTRIES:
                raise ValueError(
                    f"A list of rules may have at most {_MOST_ENTRIES:,} entries, counting those "
                    "of its nested lists."
                )
            unread += reversed(entry)
        else:
            raise TypeError(
                f"A rule must be text, a mapping or a list of those, but it is {shown(entry)}."
            )
    return rules


def _rules_in_text(text: str) -> list[WrittenRule]:
    if len(text) > _LONGEST_TEXT:
        raise ValueError(f"The text of a rule may have at most {_LONGEST_TEXT:,} characters.")
    one_line = " ".join(text.split())
    try:
        return list(_rules_in_expression(ast.parse(one_line, mode="eval").body))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ValueError(
            f"gradclip cannot read the rule {shown(text)}. Examples are {_EXAMPLES}."
        ) from None


def _rules_in_expression(node: ast.expr) -> Iterator[WrittenRule]:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            yield from _rules_in_expression(left)
            yield from _rules_in_expression(right)
        case ast.List(entries) | ast.Tuple(entries) if entries:
            for entry in entries:
                yield from _rules_in_expression(entry)
        case ast.Name(name):
            yield WrittenRule(name, [], [])
        case ast.Constant(None):
            yield WrittenRule("none", [], [])
        case ast.Call(ast.Name(name), values, keywords):
            settings = [(str(keyword.arg), _literal(keyword.value)) for keyword in keywords]
            yield WrittenRule(name, [_literal(value) for value in values], settings)
        case _:
            raise ValueError


def _literal(node: ast.expr) -> object:
    """Returns a literal's value. A word such as ``auto`` or ``-inf`` becomes a string."""
    unsigned = node
    if isinstance(node, ast.UnaryOp):
        unsigned = node.operand
    if isinstance(unsigned, ast.Name):
        return ast.unparse(node)
    return ast.literal_eval(node)


def _rule_in_mapping(mapping: Mapping[object, object]) -> WrittenRule:
    names = []
    settings = []
    for key, value in mapping.items():
        if not isinstance(key, str) or len(key) > _LONGEST_TEXT:
            raise ValueError(f"A rule's mapping has the key {shown(key)}, which is not a setting.")
        if normalized(key) == "name":
            names.append(value)
        else:
            settings.append((key, value))
    if len(names) != 1:
        keys = ", ".join(map(shown, islice(mapping, 10)))
        raise ValueError(f"A rule's mapping needs one 'name', but its keys are [{keys}].")
    if not isinstance(names[0], str | None):
        raise ValueError(f"A rule's name must be text, but it is {shown(names[0])}.")
    return WrittenRule(str(names[0]), [], settings)


def _converted(setting: str, value: object, auto: float) -> object:
    """Turns text into the number or word that it spells. A limit that is off becomes infinity."""
    if isinstance(value, str):
        value = _value_of_text(value, auto)
    if setting not in LIMIT_SETTINGS:
        return value
    if value is True:
        raise ValueError(f"{setting} must be a number, auto or none, but it is True.")
    if value is None or value is False:
        return math.inf
    return value


def _value_of_text(text: str, auto: float) -> object:
    word = text.strip().lower()
    if word == "auto":
        return auto
    try:
        if word.isdecimal():
            return int(word)
        return float(word)
    except ValueError:
        return _WORDS.get(word, text)
