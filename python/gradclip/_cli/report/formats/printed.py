"""Reads what trainers print: named numbers anywhere in a line, as in these.

step: 14  loss: 3.2440  grad_norm: 0.8319
iteration 30/ 1000 | lm loss: 2.6E+00 | grad norm: 0.734 |
INFO {'epoch': 0.5, 'actor': {'grad_norm': tensor(2.1, device='cuda:0')}}
"""

import functools
import re
from pathlib import Path

from gradclip._cli.report.formats import lines, names
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Record, Run

_COLOUR = re.compile(r"\x1b\[[\d;]*[a-zA-Z]|\[\d[\d;]*m")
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
# Words that belong to what stands before a name: a logger's level, or the last number's unit.
_LEAD = re.compile(r"(?:.* )?(?:info|debug|warning|warn|m?s|sec|[mg]i?b|\w+/(?:s|sec|it)) ", re.I)
_KEY_END = re.compile(r"[a-z][:=] ?$", re.I)
_STARTS_A_NAME = re.compile(
    r".*/|(grad|gradient|total|global|max|lm|eval|val|valid|validation|test|params?|weights?"
    r"|actor|critic|raw|clipped|learning)$",
    re.I,
)
_OWNER = re.compile(r"\[(actor|critic|policy|value|generator|discriminator|[gd])\]", re.I)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_COUNTER = re.compile(r"(?<![\d/.])(\d{1,15}) ?/ ?(\d{1,15})(?![\d/.]| \d\d:)")  # Not a date.
_PROGRESS_BAR = re.compile(r"\| ?\d+/\d+ \[")
_EPOCH = re.compile(r"epoch\D{0,12}(\d{1,15})(?: ?/ ?\d+)?", re.I)
_REMARK = re.compile(r"(norm) \(((?:pre|post|before|after|raw|unclip|clip)[a-z -]{0,12})\)", re.I)
_POWERS = {"K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9}
_DEEPEST = 8


@functools.lru_cache(maxsize=4096)
def _name(words: str) -> str:
    lead = _LEAD.match(words)
    return words[lead.end() :] if lead else words


def _follows_a_key(line: str, place: int) -> bool:
    return bool(_KEY_END.search(line, max(0, place - 3), place))


@functools.lru_cache(maxsize=4096)
def _without_a_value(words: str) -> str:
    """In "status: ok grad_norm: 1" the first word is a value. In "INFO: grad norm: 1" it is not."""
    first, _, rest = words.partition(" ")
    return words if _STARTS_A_NAME.match(first) else rest


def _cleaned(line: str) -> str:
    line = " ".join(_COLOUR.sub("", line).replace("：", ":").split())
    if line.startswith("|") and line.count("|") == 3:  # A table with one name to a row.
        return line.strip("| ").replace(" |", ":")
    return _REMARK.sub(r"\1 \2", line) if " (" in line else line


def _number(name: str, digits: str, unit: str | None) -> str:
    """What cannot be read, such as a decimal comma or a step of "1K", is left to be refused."""
    if "," in digits and _THOUSANDS.fullmatch(digits):
        digits = digits.replace(",", "")
    if not unit:
        return digits
    if names.is_step(name) or "," in digits:
        return digits + unit
    return str(float(digits) * _POWERS[unit.upper()])


def _named_numbers(line: str) -> Record:
    """A name in a nested dict is "outer/inner". One that comes again is "name (2)"."""
    row: Record = {}
    outer: list[str] = []
    repeats: dict[str, int] = {}
    for token in _TOKEN.finditer(line):
        words, opens, number, unit = token.groups()
        if not words:
            del outer[-1:]
            continue
        if " " in words and _follows_a_key(line, token.start()):
            words = _without_a_value(words)
        name = _name(words)
        if opens:
            outer.append(name)
            continue
        if outer:
            name = "/".join([*outer[-_DEEPEST:], name])
        if unit == "%":
            continue
        if name in row:
            repeats[name] = repeats.get(name, 1) + 1
            name += f" ({repeats[name]})"
        row[name] = _number(name, number, unit) if unit or "," in number else number
    return row


def has_norm(line: str) -> bool:
    return any(map(names.norm_fit, _named_numbers(_cleaned(line))))


def _mend_known_habits(row: Record, line: str) -> None:
    if owner := _OWNER.search(line):  # Two models' lines take turns.
        for name in [name for name in row if not names.is_step(name)]:
            row[f"{owner[1]}/{name}"] = row.pop(name)
    if line.startswith("s:") and "s" in row:  # llm.c's word for the step.
        row["step"] = row.pop("s")
    # Megatron prints no norm for a step that overflowed, and some of its forks print 0.
    skipped = row.get("number of skipped iterations", "0") != "0"
    if skipped and not row.get("grad norm", "").strip("0."):
        row["grad norm"] = "nan"
    if row.get("loss", "").rstrip("0") == "-1.":  # torchtitan's, on an early pipeline stage.
        del row["loss"]


def _add_counter(row: Record, line: str) -> None:
    """For "12/40" without a name, as in a progress bar or in "Epoch [3][12/40]"."""
    if epoch := _EPOCH.search(line):
        line = line[: epoch.start()] + line[epoch.end() :]
    if counters := _COUNTER.findall(line):
        row[names.COUNTER], row[names.COUNTER_END] = counters[-1]
        if epoch and not any(names.last_word(name) == "epoch" for name in row):
            row["epoch"] = epoch[1]


def read(path: Path, key: str | None) -> Run:
    table = Table(key, is_free_text=True)
    in_last_bar: Record = {}
    for number, line in lines.lines(path):
        line = _cleaned(line)
        row = _named_numbers(line)
        _mend_known_habits(row, line)
        row = {name: value for name, value in row.items() if table.declare(name)}
        is_bar = bool(_PROGRESS_BAR.search(line))
        if is_bar and (norms := {name: row[name] for name in row if names.norm_fit(name)}):
            if norms == in_last_bar:  # A bar is drawn again, with the numbers that it had.
                continue
            in_last_bar = norms
        if "/" in line and (row or is_bar):
            _add_counter(row, line)
        if row:
            table.add(number, row)
    return run_from(table)
