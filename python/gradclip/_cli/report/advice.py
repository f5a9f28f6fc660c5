"""Suggests a limit, and says whether one limit suits the run."""

import numpy as np

from gradclip._cli.report.run import Floats, Record, Run
from gradclip._cli.report.spikes import Findings

PERCENTILE = 95
FEWEST_STEPS = 20
_WIDEST_RANGE = 2.5  # Between the highest and the lowest level that one limit can serve.


def percentile(values: Floats, percent: int) -> float | None:
    """One of the values, which it reorders."""
    if not len(values):
        return None
    rank = -(-len(values) * percent // 100) - 1
    values.partition(rank)
    return float(values[rank])


def advise(run: Run, findings: Findings, window: slice, health: dict[str, str]) -> Record:
    ordinary = run.norms > 0
    ordinary[list(findings.spikes)] = False
    if ordinary[max(window.start, findings.warm_up) : window.stop].any():
        ordinary[: findings.warm_up] = False
    norms = run.norms[window][ordinary[window]]
    doubt = None
    if len(norms) < FEWEST_STEPS:
        doubt = "too_few_steps"
    elif ailments := [name for name in ("pinned", "loss_scaled", "collapse") if name in health]:
        doubt = ailments[0]
    elif findings.second_level:
        doubt = "two_levels"
    elif _level_changes(norms):
        doubt = "level_changes"
    limit, share = percentile(norms, PERCENTILE), None
    if limit is not None:
        limit = min(float(f"{limit:.3g}"), 1e308)
        share = float((run.norms[window] > limit).mean())
    return {
        "suggested_limit": limit,
        "suggested_limit_clips": share,
        "suggested_limit_doubt": doubt,
    }


def _level_changes(norms: Floats) -> bool:
    parts = np.array_split(np.log(norms), min(10, len(norms) // FEWEST_STEPS + 1))
    return bool(np.ptp([np.median(part) for part in parts]) >= np.log(_WIDEST_RANGE))
