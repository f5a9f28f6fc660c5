"""Runs `gradclip report` and `gradclip compare`, from their arguments to their output.

Both commands raise ValueError or OSError for a problem that the user can fix.
"""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from pathlib import Path

from gradclip._cli.report import spikes, text
from gradclip._cli.report.compare import alignment, comparison
from gradclip._cli.report.compare import text as comparison_text
from gradclip._cli.report.compare.tolerances import tolerances_for
from gradclip._cli.report.load import loaded
from gradclip._cli.report.run import Run
from gradclip._cli.report.summary import summarize


def _check_number(option: str, value: float | None) -> None:
    if value is not None and not 0 <= value < math.inf:
        raise ValueError(f"{option} must be a finite number, 0 or more, but it is {value}")


def _check_picture(picture: Path | None, *runs: Run) -> None:
    if picture is None:
        return
    if find_spec("matplotlib") is None:
        raise ValueError("--plot needs matplotlib: pip install 'gradclip[plot]'")
    if picture.exists() and any(picture.samefile(run.source) for run in runs):
        raise ValueError("--plot names the log itself")


def _print(result: Mapping[str, object], lines: Iterable[str], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))
        return
    # A field may hold characters that the terminal's encoding lacks.
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))


def report(arguments: Namespace) -> int:
    """Prints the report on a log, and returns the exit status."""
    picture, limit = arguments.plot, arguments.limit
    _check_number("--limit", limit)
    if arguments.rule is not None:
        from gradclip._cli.report import replay

        rules = replay.rules_of(arguments.rule, limit)
    with loaded(arguments.log, arguments.key) as run:
        _check_picture(picture, run)
        window = run.between(arguments.first, arguments.last)
        summary = summarize(run, spikes.find(run.norms), window, limit)
        replayed_limits = None
        if arguments.rule is not None:
            summary["replay"], replayed_limits = replay.replayed(
                rules, run, window, summary["spikes"]
            )
        if picture:
            from gradclip._cli.report.plot import plot

            plot(run, window, summary, replayed_limits, picture)
    _print(summary, text.lines(summary), as_json=arguments.json)
    return 0


def compare(arguments: Namespace) -> int:
    """Prints the comparison of two logs. Returns 0 if the runs agree, and 1 if they differ."""
    _check_number("--tolerance", arguments.tolerance)
    keys = arguments.key or [None]
    if len(keys) > 2:
        raise ValueError("give --key once for both logs, or twice: for A, then for B")
    with loaded(arguments.a, keys[0]) as a, loaded(arguments.b, keys[-1]) as b:
        _check_picture(arguments.plot, a, b)
        tolerances = tolerances_for(a, b, arguments.tolerance)
        pair = alignment.align(a, b, arguments.first, arguments.last, tolerances.norms)
        result = comparison.compare(pair, tolerances)
        if arguments.plot:
            from gradclip._cli.report.plot import plot_comparison

            plot_comparison(pair, result, arguments.plot)
    _print(result, comparison_text.lines(result), as_json=arguments.json)
    return 0 if result["agree"] else 1
