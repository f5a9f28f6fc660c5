"""Decodes the lines of gradclip's own log, which other output may share."""

import functools
import json
import re
from array import array
from bisect import bisect_right
from collections.abc import MutableSequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from gradclip._cli.report import records
from gradclip._cli.report.formats import lines
from gradclip._cli.report.run import Integers, Record

VERSION = 1
_MOST_OBJECTS_IN_A_LINE = 16
_Norm = Annotated[float, msgspec.Meta(ge=0)]


class Fields(msgspec.Struct, gc=False):
    """The fields that are needed for every step. A user may have logged text under these names."""

    loss: float | str | bool | None = None
    trainer_step: float | str | bool | None = None


class Unread(msgspec.Struct, gc=False):
    """A JSON object of which only the presence matters here."""


class Step(msgspec.Struct, gc=False):
    """The values that are needed for every step. Other tools write 3 as 3.0, so all are floats."""

    version: Annotated[float, msgspec.Meta(ge=VERSION, le=VERSION)]
    step: Annotated[float, msgspec.Meta(ge=0, le=2**53, multiple_of=1)]
    grad_norm: _Norm | None
    clipped: bool
    skipped: bool
    limit: _Norm | None = None
    name: str | None = None  # This is the Clipper's name, where several share the log.
    skip_reason: str | None = None
    fields: Fields | None = None
    replica_mismatches: list[object] | None = None
    culprits: list[object] | None = None
    origin: object = None
    sketches: Unread | None = None

    def began_before_backward(self) -> bool:
        """Returns whether tracing has found a NaN or infinity that no loss scale can have made."""
        return isinstance(self.origin, dict) and self.origin.get("phase", "backward") != "backward"

    def belongs_to(self, name: str | None) -> bool:
        """Returns whether the Clipper of this name wrote the step. None stands for any Clipper."""
        return name is None or (self.name or "") == name


class _LayerNorms(msgspec.Struct, gc=False):
    norms: dict[str, _Norm] = msgspec.field(name="layers", default_factory=dict)
    name: str | None = None


class _LargestNorms(msgspec.Struct, gc=False):
    norms: dict[str, _Norm] = msgspec.field(name="largest", default_factory=dict)
    name: str | None = None


_STEP_DECODER = msgspec.json.Decoder(Step)
_NORM_DECODERS: dict[str, msgspec.json.Decoder[_LayerNorms] | msgspec.json.Decoder[_LargestNorms]]
_NORM_DECODERS = {
    "layers": msgspec.json.Decoder(_LayerNorms),
    "largest": msgspec.json.Decoder(_LargestNorms),
}
_LENIENT_DECODER = json.JSONDecoder(parse_constant=lambda name: None)  # It reads a bare NaN.


def may_hold_a_step(line: str) -> bool:
    """Returns whether the line has the keys that only gradclip's log has together."""
    return '"version"' in line and '"clipped"' in line and '"skipped"' in line


def steps_in_block(block: lines.Block, passed_over: MutableSequence[int]) -> list[Step]:
    """Returns a block's steps, and appends the numbers of all other lines to `passed_over`.

    Raises:
        ValueError: If a step has a missing or bad value.
    """
    with suppress(msgspec.DecodeError, RecursionError):
        steps: list[Step] = _STEP_DECODER.decode_lines(block.text)
        if len(steps) == block.line_ends:
            return steps
    steps = []
    for number, line in block.lines():
        found = _steps_in_line(number, line)
        steps += [step for step, _ in found]
        is_complete = line.endswith("\n")  # The run may still be writing the last line.
        if not found and is_complete and not line.isspace():
            passed_over.append(number)
    return steps


def _steps_in_line(number: int, line: str) -> list[tuple[Step, str]]:
    """Returns each step in a line, with the step's JSON text.

    A step may share its line with NUL bytes, other programs' output or a step that was cut off.
    """
    with suppress(msgspec.DecodeError, RecursionError):
        return [(_STEP_DECODER.decode(line), line)]
    if not may_hold_a_step(line):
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
            found.append((_validated(number, value), line[start:end]))
        start = line.find('{"version"', end)
        if start < 0:
            break
    return found


def _validated(number: int, record: Record) -> Step:
    if record["version"] != VERSION:
        raise ValueError(
            f"line {number} has version {record['version']!r:.40}, and this gradclip reads "
            f"version {VERSION}"
        )
    try:
        return msgspec.convert(record, Step)
    except msgspec.ValidationError as error:
        key = re.findall(r"`(?:\$\.)?(\w+)[\w.]*`$|$", str(error))[0]
        fault = "missing or bad"
        if key in record and key not in ("clipped", "skipped"):
            fault = "bad"
        raise ValueError(f"line {number} has a {fault} {key}: {error}") from None


class StepIndex:
    """Finds a step's line in the file again, from the position of the block that holds it.

    Args:
        path: The log.
        name: The name of the Clipper whose steps are counted, or None for all steps.
    """

    def __init__(self, path: Path, name: str | None) -> None:
        self._path = path
        self._name = name
        self._positions: list[int] = []
        self._first_steps = array("q", [0])  # It has one entry more than there are blocks.
        self._texts = functools.lru_cache(maxsize=4)(self._read_texts)
        self._norms = functools.lru_cache(maxsize=2)(self._read_norms)

    def add_block(self, position: int, step_count: int) -> None:
        """Registers the next block of the file."""
        self._positions.append(position)
        self._first_steps.append(self._first_steps[-1] + step_count)

    def record(self, index: int) -> Record:
        """Returns the whole line of the step at this position in the file."""
        block = bisect_right(self._first_steps, index) - 1
        record: Record = lines.decode_json(self._texts(block)[index - self._first_steps[block]])
        return record

    def named_norms(self, key: str, indices: Integers) -> list[dict[str, float]]:
        """Returns the finite norms under "layers" or "largest", for the steps at `indices`."""
        blocks = np.searchsorted(self._first_steps, indices, side="right") - 1
        starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        found = []
        for block, in_block in zip(blocks[starts], np.split(indices, starts[1:]), strict=True):
            norms = self._norms(key, int(block))
            found += [norms[offset] for offset in (in_block - self._first_steps[block]).tolist()]
        return found

    def _read_block(self, block: int) -> lines.Block:
        with lines.open_text(self._path) as file:
            file.seek(self._positions[block])
            return lines.read_block(file, 1)

    def _read_texts(self, block: int) -> list[str]:
        return [
            text
            for number, line in self._read_block(block).lines()
            for step, text in _steps_in_line(number, line)
            if step.belongs_to(self._name)
        ]

    def _read_norms(self, key: str, block: int) -> list[dict[str, float]]:
        step_count = self._first_steps[block + 1] - self._first_steps[block]
        with suppress(msgspec.DecodeError, RecursionError):
            decoded = _NORM_DECODERS[key].decode_lines(self._read_block(block).text)
            norms = [line.norms for line in decoded if self._name in (None, line.name or "")]
            if len(norms) == step_count:
                return norms
        # The block also holds other output, or a norm that is not finite.
        return [records.norms(lines.decode_json(text), key) for text in self._texts(block)]
