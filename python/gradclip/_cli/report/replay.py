"""Runs real clipping rules over the recorded norms. Importing this module imports torch."""

import numpy as np

from gradclip._cli.report.results import Replay, Spike
from gradclip._cli.report.run import Floats, Run
from gradclip._rules import Rule, replay


def rules_of(text: str, limit: float | None) -> list[Rule]:
    """Returns the rules that --rule names.

    Raises:
        ValueError: If the text names no rule, or a rule that needs more than the global norm.
    """
    if Rule.wants_limit(text) and limit is None:
        raise ValueError("`auto` in --rule stands for --limit, which is not given")
    rules = Rule.parse(text, limit)
    replay(rules, [])  # This refuses a rule that cannot be replayed, before the log is read.
    return rules


def replayed(
    rules: list[Rule], run: Run, window: slice, spikes: list[Spike]
) -> tuple[Replay, Floats]:
    """Returns what the rules would have done in `window`, and their limit in each of its steps.

    The rules also learn from the steps before the window.
    """
    decisions = np.array(replay(rules, run.norms[: window.stop].tolist()))[window]
    limits, skipped = decisions[:, 0], decisions[:, 1] > 0
    steps, clipped = run.steps[window], (run.norms[window] > limits) & ~skipped
    caught = np.isin([spike["step"] for spike in spikes], steps[clipped | skipped])
    result: Replay = {
        "rule": " + ".join(map(repr, rules)),
        "clipped": int(clipped.sum()),
        "skipped": int(skipped.sum()),
        "clipped_steps": steps[clipped].tolist(),
        "skipped_steps": steps[skipped].tolist(),
        "spikes_caught": int(caught.sum()),
    }
    return result, limits
