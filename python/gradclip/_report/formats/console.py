"""Reads what Megatron-LM and torchtitan print. Their lines look like these:

[date] iteration  30/ 1000 | consumed samples: 120 | lm loss: 2.6E+00 | grad norm: 0.734 | ...
[titan] date - root - INFO - step: 14  loss:  3.2440  grad_norm:  0.8319  memory: ...
"""

import math
import re
from collections import deque
from pathlib import Path

from gradclip._report.formats import lines
from gradclip._report.formats.table import Table
from gradclip._report.formats.table_run import run_from
from gradclip._report.run import Record, Run

_COLOUR = re.compile(r"\x1b?\[[\d;]*m")
_STEP = re.compile(r"\biteration\s+(\d+)\s*/\s*\d+\s*\||\bstep:\s*(\d+) ", re.I)
_VALUE = re.compile(
    r"\b(grad[ _]norm|(?:lm )?loss|learning rate|consumed samples|number of skipped iterations)"
    r":\s*([^\s|]+)",
    re.I,
)


def row_of(line: str) -> Record | None:
    """The numbers of a training step, if the line reports one."""
    line = " ".join(_COLOUR.sub("", line).split())
    if not (step := _STEP.search(line)):
        return None
    row: Record = {"step": step[1] or step[2]}
    for name, value in _VALUE.findall(line, step.end()):
        row.setdefault(name.lower(), value)
    # Megatron prints no norm for a step that overflowed, and some of its forks print 0.
    skipped = row.pop("number of skipped iterations", "0") != "0"
    if skipped and not row.get("grad norm", "").strip("0."):
        row["grad norm"] = math.nan
    # Beside Megatron's "lm loss" it is an auxiliary one. torchtitan prints -1 on an early stage.
    if "lm loss" in row or row.get("loss", "").rstrip("0") == "-1.":
        row.pop("loss", None)
    return row if "grad norm" in row or "grad_norm" in row else None


def read(path: Path, key: str | None) -> Run:
    table = Table(key)
    recent: deque[tuple[str, object]] = deque(maxlen=2)
    for number, line in lines.lines(path):
        if row := row_of(line):
            name = "grad norm" if "grad norm" in row else "grad_norm"
            if (row["step"], row[name]) in recent:  # Another rank's line for the same step.
                del row[name]
            else:
                recent.append((row["step"], row[name]))
            table.add(number, row)
    return run_from(table)
