"""Reads JSON Lines, and JSON documents such as Transformers' trainer_state.json."""

import json
import math
from pathlib import Path
from typing import Any

from gradclip._cli.report.formats import lines
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Record, Run

_LARGEST_DOCUMENT = 2**29  # It is parsed at once, so all of it is held in memory.


def _flat(record: Record, prefix: str = "") -> Record:
    """{"train": {"loss": 1}} gives {"train/loss": 1}."""
    row = {}
    for name, value in record.items():
        if isinstance(value, dict):
            row.update(_flat(value, f"{prefix}{name}/"))
        else:
            row[prefix + name] = value
    return row


def read_lines(path: Path, key: str | None) -> Run:
    table = Table(key)
    for number, line in lines.lines(path):
        if isinstance(record := lines.json_line(number, line), dict):
            table.add(number, _flat(record))
        elif record is not None:
            raise ValueError(f"line {number} is not a JSON object")
    return run_from(table)


def _entries(path: Path) -> list[Any]:
    if path.stat().st_size > _LARGEST_DOCUMENT:
        raise ValueError("it is larger than the limit of 512 MiB for a JSON document")
    try:
        with lines.open_text(path) as file:
            document = json.load(file)
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno} is not valid JSON: {error.msg}") from None
    except ValueError:
        raise ValueError("it has a number with too many digits") from None
    entries = document.get("log_history", [document]) if isinstance(document, dict) else document
    if not isinstance(entries, list):
        raise ValueError("its log_history is not a list")
    return entries


def read_document(path: Path, key: str | None) -> Run:
    """A trainer state, or a list of entries like its log_history."""
    table = Table(key, "entry")
    for number, entry in enumerate(_entries(path), start=1):
        if not isinstance(entry, dict):
            raise ValueError(f"entry {number} is not a JSON object")
        if entry.get("grad_norm", 0) is None:  # Strict JSON has no other way to write NaN.
            entry["grad_norm"] = math.nan
        table.add(number, _flat(entry))
    return run_from(table)
