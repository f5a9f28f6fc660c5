"""Reads gradclip's own log. Only a few numbers a step are kept; the rest is read on demand."""

import functools
import json
import math
import re
from array import array
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from gradclip._report.formats import lines
from gradclip._report.run import Record, Run

VERSION = 1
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


_DECODER = msgspec.json.Decoder(_Step)


def is_step(value: Any) -> bool:
    return isinstance(value, dict) and {"version", "clipped", "skipped"} <= value.keys()


def _checked(number: int, line: str) -> _Step | None:
    """The slow way, which reads a bare NaN and says what is wrong with a line."""
    with suppress(msgspec.DecodeError, RecursionError):
        return _DECODER.decode(line)
    record = lines.json_line(number, line, parse_constant=lambda name: None)
    if record is None:
        return None
    if not isinstance(record, dict) or "version" not in record:
        raise ValueError(f"line {number} is not a step of a gradclip log")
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


def _steps(block: lines.Block) -> list[_Step]:
    with suppress(msgspec.DecodeError, RecursionError):
        steps: list[_Step] = _DECODER.decode_lines(block.text)
        if len(steps) == block.line_ends:
            return steps
    return [step for number, line in block.lines() if (step := _checked(number, line))]


def _is_of(step: _Step | None, name: str) -> bool:
    return step is not None and (step.name or "") == name


class _Records:
    """Finds a step's line again, from where each block starts in the file."""

    def __init__(self, path: Path, name: str | None) -> None:
        self._path = path
        self._name = name
        self.first_steps = array("q")
        self.positions: list[int] = []
        self._lines = functools.lru_cache(maxsize=4)(self._read_lines)

    def _read_lines(self, block_index: int) -> list[str]:
        with lines.open_text(self._path) as file:
            file.seek(self.positions[block_index])
            block = lines.read_block(file, 1)
        if self._name is None:
            return [line for _, line in block.lines() if line.strip() not in ("", "null")]
        return [line for n, line in block.lines() if _is_of(_checked(n, line), self._name)]

    def __call__(self, index: int) -> Record:
        block_index = bisect_right(self.first_steps, index) - 1
        line = self._lines(block_index)[index - self.first_steps[block_index]]
        record: Record = json.loads(line.strip())
        return record


def read(path: Path, key: str | None) -> Run:
    """`key` picks the steps of one name. Raises ValueError, naming the line, for any damage."""
    key = None if key == "grad_norm" else key
    numbers, norms, limits, losses = array("q"), array("d"), array("f"), array("f")
    clipped, mismatched, skips = bytearray(), bytearray(), array("I")
    reasons, records, nan = {"": 0}, _Records(path, key), math.nan
    names: set[str | None] = set()

    def reason_of(step: _Step) -> int:
        return reasons.setdefault(step.skip_reason or "nonfinite", len(reasons))

    for block in lines.blocks(path):
        steps = _steps(block)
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

    if key is not None and not numbers and names == {None}:
        raise ValueError(f"--key {key!r} fits nothing: this log has one norm, grad_norm")
    if len(names) > 1 if key is None else not numbers:
        listed = ", ".join(sorted(repr(name or "") for name in names))
        raise ValueError(f"its steps have the names {listed}; pick one with --key")
    return Run(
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
    )
