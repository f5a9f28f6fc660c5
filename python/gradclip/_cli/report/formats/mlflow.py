"""Reads MLflow's metrics, from its SQLite database or from its folders of text files."""

import math
import re
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from gradclip._cli.report.formats import lines, names
from gradclip._cli.report.formats.table import NoNormError, Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Record, Run

# A line has a time in milliseconds, a value and a step. A dataset's name may follow.
LINE = re.compile(r"\s*\d{12,14}\s+(\S+)\s+(\d+)(?!\S)")
_SQLITE_HEADER = "SQLite format 3\0"


def is_database(path: Path) -> bool:
    """Returns whether the file is an SQLite database."""
    return lines.head(path, len(_SQLITE_HEADER)) == _SQLITE_HEADER


def folder_of(file: Path) -> Path:
    """Returns the folder of a run's metrics. The metric "train/loss" is metrics/train/loss."""
    for folder in file.parents[:4]:
        if folder.name == "metrics":
            return folder
    return file.parent


def read_files(path: Path, key: str | None) -> Run:
    """Reads one metric's file, or a run's folder of such files."""
    if path.is_dir():
        folder, files = path, sorted(filter(Path.is_file, path.rglob("*")))
    else:
        folder, files = folder_of(path), [path]
    table = Table(key)
    for file in files:
        name = file.relative_to(folder).as_posix()
        if table.declare(name) is not None:
            table.add_rows(_rows_in_file(file, name))
    return run_from(table)


def _rows_in_file(file: Path, name: str) -> Iterator[tuple[int, Record]]:
    for number, line in lines.lines(file):
        if found := LINE.match(line):
            yield number, {name: found[1], "step": found[2]}
        elif line.strip() and line.endswith("\n"):
            raise ValueError(f"line {number} of {name!r} is not a time, a value and a step")


def read_database(path: Path, key: str | None) -> Run:
    """Reads the runs in a database such as mlflow.db. If there are several, --key picks one."""
    table = Table(key, "row")
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            table.add_rows(_rows_in_database(database))
    except sqlite3.Error as error:
        raise NoNormError(f"this SQLite database cannot be read as MLflow's: {error}") from None
    return run_from(table)


def _rows_in_database(database: sqlite3.Connection) -> Iterator[tuple[int, Record]]:
    labels = _run_labels(database)
    metrics = database.execute(
        'SELECT run_uuid, "key", value, step, is_nan FROM metrics ORDER BY timestamp, step'
    )
    for number, (run, name, value, step, is_nan) in enumerate(metrics, start=1):
        if run not in labels:
            continue
        # MLflow stores NaN as a flag, and infinity as the largest float.
        if is_nan or value == sys.float_info.max:
            value = math.nan
        row: Record = {name: value, "step": step}
        if len(labels) > 1:
            row = names.in_run(labels[run], row)
        yield number, row


def _run_labels(database: sqlite3.Connection) -> dict[str, str]:
    """Returns a distinct name for each run that has not been deleted, by the run's ID."""
    query = "SELECT run_uuid, name FROM runs WHERE lifecycle_stage IS NOT 'deleted'"
    labels: dict[str, str] = dict(database.execute(query).fetchall())
    uses = Counter(labels.values())
    return {run: name if name and uses[name] == 1 else run for run, name in labels.items()}
