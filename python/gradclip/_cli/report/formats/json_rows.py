"""Reads JSON Lines, and JSON documents such as Transformers' trainer_state.json."""

import functools
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gradclip._cli.report.formats import lines, names
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Record, Run

_LARGEST_DOCUMENT = 2**29  # A document is parsed at once, so all of it is held in memory.


def read_lines(path: Path, key: str | None) -> Run:
    """Reads a file that has one JSON object in each line."""
    table = Table(key)
    table.add_rows(_rows_in_lines(path))
    return run_from(table)


def _rows_in_lines(path: Path) -> Iterator[tuple[int, Record]]:
    for number, line in lines.lines(path):
        entry = lines.json_line(number, line)
        if isinstance(entry, dict):
            yield number, _row_of(entry)
        elif entry is not None:
            raise ValueError(f"line {number} is not a JSON object")


def read_document(path: Path, key: str | None) -> Run:
    """Reads a trainer state, a list of entries, or an object with each metric's whole history."""
    document = _load(path)
    entries = document
    if isinstance(document, dict):
        if "log_history" in document:
            entries = document["log_history"]
        else:
            entries = _entries_of_histories(document) or [document]
    if not isinstance(entries, list):
        raise ValueError("its log_history is not a list")

    table = Table(key, "entry")
    table.add_rows(_rows_in_entries(entries))
    return run_from(table)


def _rows_in_entries(entries: list[object]) -> Iterator[tuple[int, Record]]:
    for number, entry in enumerate(entries, start=1):
        if not isinstance(entry, dict):
            raise ValueError(f"entry {number} is not a JSON object")
        if entry.get("grad_norm", 0) is None:  # Strict JSON has no other way to write NaN.
            entry["grad_norm"] = math.nan
        yield number, _row_of(entry)


def _load(path: Path) -> object:
    if path.stat().st_size > _LARGEST_DOCUMENT:
        raise ValueError("it is larger than the limit of 512 MiB for a JSON document")
    try:
        with lines.open_text(path) as file:
            return lines.decode_json(file.read())
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
    except ValueError:
        raise ValueError("it has a number with too many digits") from None


def _flattened(entry: Record, prefix: str = "") -> Record:
    """Turns {"train": {"loss": 1}} into {"train/loss": 1}."""
    row = {}
    for name, value in entry.items():
        if isinstance(value, dict):
            row.update(_flattened(value, f"{prefix}{name}/"))
        else:
            row[prefix + name] = value
    return row


def _row_of(entry: Record) -> Record:
    """Flattens an entry. If the entry names its run, the metrics go into that run's columns."""
    row = _flattened(entry) if dict in map(type, entry.values()) else entry
    for name in _names_for_the_run(tuple(entry)):
        if isinstance(entry[name], str | int):
            return names.in_run(str(entry[name]), row)
    return row


@functools.lru_cache(maxsize=16)
def _names_for_the_run(entry_names: tuple[str, ...]) -> list[str]:
    return [name for name in entry_names if names.last_word(name) in names.RUN]


def _entries_of_histories(document: Record) -> list[Record]:
    """Turns {"loss": [3, 2]} or {"loss": {"1": 3, "2": 2}} into one entry for each step.

    Lists of different lengths cannot be about the same steps, so they do not share entries.
    """
    by_position: dict[tuple[int, int], Record] = defaultdict(dict)
    by_step: dict[str, Record] = defaultdict(dict)
    for name, value in _flattened(document).items():
        metric, _, step = name.rpartition("/")
        if isinstance(value, list):
            for position, item in enumerate(value):
                entry = by_position[len(value), position]
                entry.update(item if isinstance(item, dict) else {name: item})
        elif metric and step.isdecimal():
            by_step[step].update({"step": step, metric: value})
    steps = sorted(by_step, key=float)
    return [*by_position.values(), *(by_step[step] for step in steps)]
