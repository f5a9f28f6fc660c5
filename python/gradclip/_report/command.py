"""Runs `gradclip report`, from its arguments to its output."""

import json
import math
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from gradclip._report import spikes, text
from gradclip._report.load import load
from gradclip._report.summary import summarize


@contextmanager
def _rereadable(path: Path) -> Iterator[Path]:
    """A log is read more than once, so what comes through a pipe is kept in a temporary file."""
    if not path.is_fifo():
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        with path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


def report(arguments: Namespace) -> None:
    """Raises ValueError or OSError for what the user can put right."""
    picture, limit = arguments.plot, arguments.limit
    if picture and find_spec("matplotlib") is None:
        raise ValueError("--plot needs matplotlib: pip install 'gradclip[plot]'")
    if limit is not None and not 0 <= limit < math.inf:
        raise ValueError(f"--limit must be a finite number, 0 or more, but it is {limit}")
    if arguments.rule is not None:
        from gradclip._report import replay

        rules = replay.rules_of(arguments.rule, limit)
    with _rereadable(arguments.log) as path:
        run = load(path, arguments.key)
        if picture and picture.exists() and picture.samefile(run.source):
            raise ValueError("--plot names the log itself")
        if path != arguments.log:
            run.source = arguments.log
        window = run.between(arguments.first, arguments.last)
        summary = summarize(run, spikes.find(run.norms), window, limit)
        replayed = None
        if arguments.rule is not None:
            summary["replay"], replayed = replay.replayed(rules, run, window, summary["spikes"])
        if picture:
            from gradclip._report.plot import plot

            plot(run, window, summary, replayed, picture)
    if arguments.json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        print("\n".join(text.lines(summary)))
