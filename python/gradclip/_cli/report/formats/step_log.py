"""Reads gradclip's own log. Only a few numbers a step are kept; the rest is read on demand."""

import functools
import json
import math
import re
from array import array
from bisect import bisect_right
from collections.abc import MutableSequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from gradclip._cli.report.formats import lines
from gradclip._cli.report.formats.table import NoNormError
from gradclip._cli.report.run import Array, Record, Run

VERSION = 1
_TELLING_KEYS = ('"version"', '"clipped"', '"skipped"')
_MOST_OBJECTS_IN_A_LINE = 16
_Norm = Annotated[float, msgspec.Meta(ge=0)] | None


class _Fields(msgspec.Struct, gc=False):
    loss: float | str | bool | None = None


class _Step(msgspec.Struct, gc=False):
    """Whole numbers are floats here, since other tools write 3 as 3.0."""

    version: Annotated[float, msgspec.Meta(ge=VERSION, le=VERSION)]
    step: Annotated[float, msgspec.Meta(ge=0, le=2**53, multiple_of=1)]
    grad_norm: _Norm
    clipped: bool
    skipped: bool
    limit: _Norm = None
    name: str | None = None  # The Clipper's, where several share the log.
    skip_reason: str | None = None
    fields: _Fields | None = None
    replica_mismatches: list[Any] | None = None
    culprits: list[Any] | None = None


_DECODER = msgspec.json.Decoder(_Step)
_LENIENT_DECODER = json.JSONDecoder(parse_constant=lambda name: None)  # Reads a bare NaN.


def is_step_log(path: Path) -> bool:
    """Whether a step lies within 16 MiB of the start. The writer asks the same."""
    within = 2**24
    with lines.open_text(path) as file:
        while line := file.readline(min(within, 2**20)):
            if all(key in line for key in _TELLING_KEYS):
                return True
            within -= len(line)
    return False


def _checked(number: int, record: Record) -> _Step:
    if record["version"] != VERSION:
        raise ValueError(
            f"line {number} has version {record['version']!r:.40}, and this gradclip reads "
            f"version {VERSION}"
        )
    try:
        return msgspec.convert(record, _Step)
    except msgspec.ValidationError as error:
        key = re.findall(r"`(?:\$\.)?(\w+)[\w.]*`$|$", str(error))[0]
        fault = "bad" if key in record and key not in ("clipped", "skipped") else "missing or bad"
        raise ValueError(f"line {number} has a {fault} {key}: {error}") from None


def _steps_in_line(number: int, line: str) -> list[tuple[_Step, str]]:
    """Each with its text. NULs, what others wrote and what a crash cut off are passed over, also
    where a step shares its line with them."""
    with suppress(msgspec.DecodeError, RecursionError):
        return [(_DECODER.decode(line), line)]
    if not all(key in line for key in _TELLING_KEYS):
        return []
    found = []
    start = max(line.find("{"), 0)
    for _ in range(_MOST_OBJECTS_IN_A_LINE):
        try:
            value, end = _LENIENT_DECODER.raw_decode(line, start)
        except (json.JSONDecodeError, RecursionError):
            value, end = None, start + 1
        except ValueError:
            raise ValueError(f"line {number} has a number with too many digits") from None
        if isinstance(value, dict) and {"version", "clipped", "skipped"} <= value.keys():
            found.append((_checked(number, value), line[start:end]))
        start = line.find('{"version"', end)
        if start < 0:
            break
    return found


def _steps(block: lines.Block, passed_over: MutableSequence[int]) -> list[_Step]:
    """Adds the numbers of the lines that hold something else to `passed_over`."""
    with suppress(msgspec.DecodeError, RecursionError):
        steps: list[_Step] = _DECODER.decode_lines(block.text)
        if len(steps) == block.line_ends:
            return steps
    steps = []
    for number, line in block.lines():
        found = _steps_in_line(number, line)
        steps += [step for step, _ in found]
        is_whole = line.endswith("\n")  # A run may still be writing the last one.
        if not found and is_whole and not line.isspace():
            passed_over.append(number)
    return steps


def _is_of(step: _Step, name: str | None) -> bool:
    return name is None or (step.name or "") == name


def _runs_overlap(steps: Array) -> bool:
    """Whether runs took turns: again and again, a step follows on from an earlier line than the
    one before it. After a rollback, the abandoned steps do not go on."""
    if np.all(steps[1:] > steps[:-1]):
        return False
    interrupted: set[int] = set()
    turns = 0
    for index in np.flatnonzero(steps[1:] != steps[:-1] + 1):
        before, after = int(steps[index]), int(steps[index + 1])
        if after - 1 in interrupted:
            interrupted.remove(after - 1)
            turns += 1
        if turns == 2:
            return True
        interrupted.add(before)
    return False


class _Records:
    """Finds a step's line again, from where each block starts in the file."""

    def __init__(self, path: Path, name: str | None) -> None:
        self._path = path
        self._name = name
        self.first_steps = array("q")
        self.positions: list[int] = []
        self._texts = functools.lru_cache(maxsize=4)(self._read_texts)

    def _read_texts(self, block_index: int) -> list[str]:
        with lines.open_text(self._path) as file:
            file.seek(self.positions[block_index])
            block = lines.read_block(file, 1)
        found = (each for number, line in block.lines() for each in _steps_in_line(number, line))
        return [text for step, text in found if _is_of(step, self._name)]

    def __call__(self, index: int) -> Record:
        block_index = bisect_right(self.first_steps, index) - 1
        text = self._texts(block_index)[index - self.first_steps[block_index]]
        record: Record = json.loads(text)
        return record


def read(path: Path, key: str | None) -> Run:
    """`key` picks the steps of one name. Raises ValueError, naming the line, for a bad step."""
    key = None if key == "grad_norm" else key
    numbers, norms, limits, losses = array("q"), array("d"), array("f"), array("f")
    clipped, mismatched, blamed, skips = bytearray(), bytearray(), bytearray(), array("I")
    reasons, records, nan = {"": 0}, _Records(path, key), math.nan
    names: set[str | None] = set()
    passed_over = array("q")

    def reason_of(step: _Step) -> int:
        return reasons.setdefault(step.skip_reason or "nonfinite", len(reasons))

    for block in lines.blocks(path):
        steps = _steps(block, passed_over)
        names |= {step.name for step in steps}
        if key is not None:
            steps = [step for step in steps if _is_of(step, key)]
        records.first_steps.append(len(numbers))
        records.positions.append(block.position)
        numbers.fromlist([int(step.step) for step in steps])
        norms.fromlist([nan if step.grad_norm is None else step.grad_norm for step in steps])
        limits.fromlist([step.limit or nan for step in steps])
        losses.fromlist(
            [x if type(x := s.fields and s.fields.loss) is float else nan for s in steps]
        )
        skips.fromlist([reason_of(step) if step.skipped else 0 for step in steps])
        clipped.extend([step.clipped for step in steps])
        mismatched.extend([1 if step.replica_mismatches else 0 for step in steps])
        blamed.extend([1 if step.culprits else 0 for step in steps])

    if not names:
        raise NoNormError("it holds no step")
    if key is not None and not numbers and names == {None}:
        raise ValueError(f"--key {key!r} fits nothing: this log has one norm, grad_norm")
    if len(names) > 1 if key is None else not numbers:
        listed = ", ".join(sorted(repr(name or "") for name in names))
        raise ValueError(f"its steps have the names {listed}; pick one with --key")
    run = Run(
        np.asarray(numbers),
        np.asarray(norms),
        records,
        key or "grad_norm",
        limits=np.asarray(limits),
        losses=np.asarray(losses),
        clipped=np.frombuffer(clipped, bool),
        skips=np.asarray(skips),
        skip_reasons=list(reasons),
        mismatched=np.frombuffer(mismatched, bool),
        blamed=np.frombuffer(blamed, bool),
    )
    if passed_over:
        run.notes.append(
            f"lines that hold no step are passed over: {len(passed_over):,}, from line "
            f"{passed_over[0]} on"
        )
    if len(names) == 1 and _runs_overlap(run.steps):
        run.keep_every_try()
        run.notes.append(
            "several runs wrote this log at the same time, and their steps are counted together; "
            "give each its own log= or name="
        )
    return run
