"""Finds the named numbers in a line that a trainer printed, as in these examples.

step: 14  loss: 3.2440  grad_norm: 0.8319
iteration 30/ 1000 | lm loss: 2.6E+00 | grad norm: 0.734 |
INFO {'epoch': 0.5, 'actor': {'grad_norm': tensor(2.1, device='cuda:0')}}

Nothing here depends on the digits of a number, so printed.py can parse one line and use the result
for all the lines that differ from it only in those digits.
"""

import functools
import re
from typing import NamedTuple

from gradclip._cli.report.formats import names

_COLOR = re.compile(r"\x1b\[[\d;]*[a-zA-Z]")
_COLOR_WITHOUT_ESCAPE = re.compile(r"\[\d[\d;]*m")
# Each entry has a text without which the pattern cannot match, the pattern, and its replacement.
_REWRITES = (
    # A table with one name in each row: "| grad_norm | 2.1 |".
    ("\n|", re.compile(r"^\| ?([^|\n]*?) \|([^|\n]*)\|$", re.M), r"\1:\2"),
    # A remark after the name: "grad norm (before clipping): 2.1".
    (
        " (",
        re.compile(
            r" \((?<=norm \()((?:pre|post|before|after|raw|unclip|clip)[a-z -]{0,12})\)", re.I
        ),
        r" \1",
    ),
    # The mathematical notation for a norm: "|g|=2.1".
    ("|=", re.compile(r"\|\|?(\w{1,40})\|\|?="), r" \1="),
    ("|:", re.compile(r"\|\|?(\w{1,40})\|\|?:"), r" \1:"),
    # ESPnet's range of batches: "3epoch:train:17-32batch".
    ("epoch:train:", re.compile(r"\b(\d+)epoch:train:\d+-(\d+)batch"), r"epoch=\1 step=\2"),
)

_WORD = r"(?!(?:nan|inf)\b)[a-z_][\w./@-]{0,200}"
_TOKEN = re.compile(
    rf"""
    (?<![\w./@-]) (?P<name>{_WORD}(?:[ ]{_WORD}){{0,4}}?)
    (?: ["']?[ ]?[:=][ ]? | [ ] )
    (?: (?: (?<=[:=]) | (?<=[:=][ ]) ) (?P<opens>\{{)
      | (?: [a-z][\w.]{{0,30}}\( (?:local_tensor=)? ){{0,2}} ["'\[]?    # np.float64(, tensor([
        (?P<number> [-+]? (?: (?:\d+(?:,\d+)*\.?\d*|\.\d+)(?:e[-+]?\d+)? | (?:nan|inf|infinity)\b ))
        (?P<unit> % | [kmgb]\b )?
    )
    | \}}
    """,
    re.I | re.X,
)
# These words belong to the text before a name: a logger's level, or the previous number's unit.
_LEAD = re.compile(r"(?:.* )?(?:info|debug|warning|warn|m?s|sec|[mg]i?b|\w+/(?:s|sec|it)) ", re.I)
_KEY_END = re.compile(r"[a-z][:=] ?$", re.I)
_STARTS_A_NAME = re.compile(
    r".*/|(grad|gradient|total|global|max|lm|eval|val|valid|validation|test|params?|weights?"
    r"|actor|critic|raw|clipped|learning)$",
    re.I,
)
_MODEL = re.compile(r"\[(actor|critic|policy|value|generator|discriminator|[gd])\]", re.I)
_COUNTER = re.compile(r"(?<![\d/.])(\d{1,15}) ?/ ?(\d{1,15})(?![\d/.]| \d\d:)")  # Not a date.
_PROGRESS_BAR = re.compile(r"\| ?\d+/\d+ \[")
_EPOCH = re.compile(r"epoch\D{0,12}(\d{1,15})(?: ?/ ?\d+)?", re.I)
_DEEPEST_NESTING = 8


class Layout(NamedTuple):
    """Where the numbers stand in a line.

    Attributes:
        numbers: The place of each number, with its unit, by its name. A name in a nested dict is
            "outer/inner", and a name that appears a second time is "name (2)".
        counter: The places of the step, the total and the epoch in "Epoch [3][12/40]".
        names_with_digits: The places of names such as "layer3". Lines that differ in these digits
            do not share a layout.
        is_progress_bar: Whether the line is a progress bar.
    """

    numbers: dict[str, slice]
    counter: dict[str, slice]
    names_with_digits: list[slice]
    is_progress_bar: bool


def cleaned(text: str) -> list[str]:
    """Splits text into lines without colors, with single spaces, and with names in plain form."""
    text = _COLOR_WITHOUT_ESCAPE.sub("", _COLOR.sub("", text)).replace("：", ":")
    text = "\n".join(["", *(" ".join(line.split()) for line in text.split("\n"))])
    for sign, pattern, replacement in _REWRITES:
        if sign in text:
            text = pattern.sub(replacement, text)
    return text.split("\n")[1:]


def has_norm(line: str) -> bool:
    """Returns whether a line, as it was printed, has a number that is named like a norm."""
    return any(map(names.norm_fit, layout_of(cleaned(line)[0]).numbers))


def layout_of(line: str) -> Layout:
    """Finds the numbers in one of the lines that `cleaned` returns."""
    numbers: dict[str, slice] = {}
    names_with_digits = []
    outer_names: list[str] = []
    appearances: dict[str, int] = {}
    for token in _TOKEN.finditer(line):
        words, opens, _, unit = token.groups()
        if not words:  # The token is a closing brace.
            del outer_names[-1:]
            continue
        if _has_digits(words):
            names_with_digits.append(slice(*token.span("name")))
        name = words
        if " " in words:
            follows_key = _KEY_END.search(line, max(0, token.start() - 3), token.start())
            name = _name_in(words, follows_key=follows_key is not None)
        if opens:
            outer_names.append(name)
            continue
        if unit == "%":
            continue
        if outer_names:
            name = "/".join([*outer_names[-_DEEPEST_NESTING:], name])
        if name in numbers:
            appearances[name] = appearances.get(name, 1) + 1
            name += f" ({appearances[name]})"
        numbers[name] = slice(token.start("number"), token.end())

    if model := _MODEL.search(line):  # The lines of two models take turns.
        for name in [name for name in numbers if not names.is_step(name)]:
            numbers[f"{model[1]}/{name}"] = numbers.pop(name)
    if line.startswith("s:") and "s" in numbers:  # This is llm.c's name for the step.
        numbers["step"] = numbers.pop("s")
    counter = _find_counter(line, numbers)
    if "epoch" in counter and any(names.last_word(name) == "epoch" for name in numbers):
        counter.pop("epoch", None)
    return Layout(numbers, counter, names_with_digits, bool(_PROGRESS_BAR.search(line)))


@functools.lru_cache(maxsize=4096)
def _has_digits(words: str) -> bool:
    return any(map(str.isdecimal, words))


@functools.lru_cache(maxsize=4096)
def _name_in(words: str, *, follows_key: bool) -> str:
    """Returns the number's name, without the words that belong to the text before it."""
    if follows_key:
        # In "status: ok grad_norm: 1" the first word is a value. In "INFO: grad norm: 1" it is not.
        first, _, rest = words.partition(" ")
        if not _STARTS_A_NAME.match(first):
            words = rest
    lead = _LEAD.match(words)
    return words[lead.end() :] if lead else words


def _find_counter(line: str, numbers: dict[str, slice]) -> dict[str, slice]:
    """Finds the last "12/40" that does not count epochs, and the epoch that goes with it."""
    if "/" not in line:
        return {}
    epoch = _EPOCH.search(line)
    if epoch:
        line = line[: epoch.start()] + " " * len(epoch[0]) + line[epoch.end() :]
    counters = list(_COUNTER.finditer(line))
    if not counters:
        return {}
    # In "[12/40] memory 30/80", the last pair has a name that says that it counts something else.
    named = {place.start: name for name, place in numbers.items()}
    likely = [each for each in counters if names.matters(named.get(each.start(), "step"))]
    counter = (likely or counters)[-1]
    found = {names.COUNTER: slice(*counter.span(1)), names.COUNTER_END: slice(*counter.span(2))}
    if epoch:
        found["epoch"] = slice(*epoch.span(1))
    return found
