"""Reads MLflow's metric files. Each line has a time in milliseconds, a value and a step."""

import re
from pathlib import Path

from gradclip._cli.report.formats import lines
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Run

LINE = re.compile(r"\s*\d{12,14}\s+(\S+)\s+(\d+)(?!\S)")  # A dataset's name may follow.


def folder_of(file: Path) -> Path:
    """The metric "train/loss" is the file metrics/train/loss."""
    return next((folder for folder in file.parents[:4] if folder.name == "metrics"), file.parent)


def read(path: Path, key: str | None) -> Run:
    """`path` is one metric's file, or a run's folder of them."""
    table = Table(key)
    folder = path if path.is_dir() else folder_of(path)
    for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
        name = file.relative_to(folder).as_posix()
        if not table.declare(name):
            continue
        for number, line in lines.lines(file):
            if found := LINE.match(line):
                table.add(number, {name: found[1], "step": found[2]})
            elif line.strip() and line.endswith("\n"):
                raise ValueError(f"line {number} of {name!r} is not a time, a value and a step")
    return run_from(table)
