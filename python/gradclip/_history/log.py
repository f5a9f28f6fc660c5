"""Writes the step log: one JSON object a line, each with its version."""

import json
import os
from pathlib import Path
from typing import Any

import torch.distributed as dist

from gradclip._flow.find import is_distributed

VERSION = 1
LONGEST_LINE = 2**20
_START = b'{"version"'
_MOST_NAMES = 20  # After a NaN loss every parameter is non-finite.


class StepLog:
    """No file stays open, so each line is on disk when `write` returns."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self._mended = False
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a+b") as file:
            file.seek(0)
            start = file.read(4096).removeprefix(b"\xef\xbb\xbf").lstrip()
        if not _START.startswith(start[: len(_START)]):
            raise ValueError(f"{self._path} exists and is not a gradclip log; choose another file")

    def write(self, report: dict[str, Any]) -> None:
        if is_distributed() and dist.get_rank() != 0:
            return
        record = {"version": VERSION, **report, "nonfinite": report["nonfinite"][:_MOST_NAMES]}
        line = json.dumps(record, allow_nan=False).encode() + b"\n"
        if not self._mended:
            self._mend()
        with self._path.open("ab") as file:
            file.write(line)

    def _mend(self) -> None:
        """Ends a last line that lacks only its line end, and drops one that a crash cut off."""
        with self._path.open("a+b") as file:
            size = file.tell()
            file.seek(max(0, size - LONGEST_LINE))
            last = file.read().rpartition(b"\n")[2]
            try:
                json.loads(last)
                file.write(b"\n")
            except ValueError:
                file.truncate(size - len(last))
        self._mended = True
