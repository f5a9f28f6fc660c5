"""Runs real rules over the recorded norms. Importing this imports torch."""

import numpy as np

from gradclip._cli.report.run import Floats, Record, Run
from gradclip._rules import Rule, replay
from gradclip._rules.text import parse_rules, wants_limit


def rules_of(text: str, limit: float | None) -> list[Rule]:
    """Raises ValueError for text that names no rule, or one that a log cannot replay."""
    if wants_limit(text) and limit is None:
        raise ValueError("`auto` in --rule stands for --limit, which is not given")
    rules = parse_rules(text, limit)
    replay(rules, [])
    return rules


def replayed(
    rules: list[Rule], run: Run, window: slice, spikes: list[Record]
) -> tuple[Record, Floats]:
    """The summary's `replay`, and each step's limit. The rules also learn from earlier steps."""
    outcome = np.array(replay(rules, run.norms[: window.stop].tolist()))[window]
    limits, skipped = outcome[:, 0], outcome[:, 1] > 0
    steps, clipped = run.steps[window], (run.norms[window] > limits) & ~skipped
    caught = np.isin([spike["step"] for spike in spikes], steps[clipped | skipped])
    return {
        "rule": " + ".join(map(repr, rules)),
        "clipped": int(clipped.sum()),
        "skipped": int(skipped.sum()),
        "clipped_steps": steps[clipped].tolist(),
        "skipped_steps": steps[skipped].tolist(),
        "spikes_caught": int(caught.sum()),
    }, limits
