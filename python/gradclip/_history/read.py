"""Reads a step log, or Transformers' trainer_state.json, one step at a time."""

import json
import math
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from gradclip._history.log import LONGEST_LINE, VERSION

LARGEST_TRAINER_STATE = 2**29  # It is one JSON document, so its text is held in memory.


class Step(NamedTuple):
    step: int
    norm: float | None
    limit: float | None = None
    clipped: bool | None = None  # None where the file does not say.
    skipped: bool = False
    largest: dict[str, float] | None = None
    nonfinite: list[str] | None = None


def read(path: Path, take: Callable[[Step], None]) -> None:
    """Raises ValueError, naming the line, for any damage but a last line that was cut off."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), start=1)
        first = next((entry for entry in lines if entry[1].strip()), None)
        if first is None:
            return
        if first[1].strip() == "{" or '"log_history"' in first[1]:
            if path.stat().st_size > LARGEST_TRAINER_STATE:
                raise ValueError("it is larger than the limit of 512 MiB for a trainer state")
            file.seek(0)
            return _read_trainer_state(file.read(), take)
        for number, line in chain([first], lines):
            if len(line) == LONGEST_LINE:
                raise ValueError(f"line {number} is longer than the limit of 1 MiB")
            if line.isspace():
                continue
            try:
                take(_step(json.loads(line)))
            except (json.JSONDecodeError, RecursionError):
                if line.endswith("\n") or not line.lstrip().startswith(("{", "\0")):
                    raise ValueError(f"line {number} is not valid JSON") from None
            except (ValueError, OverflowError) as error:
                raise ValueError(f"line {number} {error}") from None


def _number(value: Any, key: str) -> float | None:
    if value is not None and (type(value) not in (float, int) or not 0 <= float(value) < math.inf):
        raise ValueError(f"has a bad {key}: {value!r:.40}")
    return None if value is None else float(value)


def _step(record: Any) -> Step:
    if type(record) is not dict or "version" not in record:
        raise ValueError("is not a step of a gradclip log")
    if record["version"] != VERSION:
        raise ValueError(
            f"has version {record['version']!r:.40}, and this gradclip reads version {VERSION}"
        )
    for key, kind in (("step", int), ("clipped", bool), ("skipped", bool), ("nonfinite", list)):
        if type(record.get(key)) is not kind:
            raise ValueError(f"has a missing or bad {key}")
    largest = record.get("largest", {})
    if "grad_norm" not in record or type(largest) is not dict:
        raise ValueError("has a missing grad_norm, or a bad largest")
    if not set(map(type, largest.values())) <= {float, int}:
        raise ValueError("has a bad largest")
    norm, limit = _number(record["grad_norm"], "grad_norm"), _number(record.get("limit"), "limit")
    clipped, skipped, nonfinite = record["clipped"], record["skipped"], record["nonfinite"]
    return Step(record["step"], norm, limit, clipped, skipped, largest, nonfinite)


def _read_trainer_state(text: str, take: Callable[[Step], None]) -> None:
    def entry(record: dict[str, Any]) -> dict[str, Any] | None:
        if "step" not in record:
            return record
        if "grad_norm" in record:
            step, norm = record["step"], record["grad_norm"]
            finite = norm is not None and norm == norm and norm != math.inf
            try:
                take(
                    Step(
                        int(step),
                        _number(norm, "grad_norm") if finite else None,
                        skipped=not finite,
                    )
                )
            except (ValueError, TypeError, OverflowError) as error:
                raise ValueError(f"the entry of step {step!r:.40} is damaged: {error}") from None
        return None  # Entries are not kept.

    try:
        state = json.loads(text, object_hook=entry)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
    if not isinstance(state, dict) or "log_history" not in state:
        raise ValueError("it is neither a gradclip log nor a trainer state with a log_history")
