"""Suggests a clipping limit, and says whether one limit suits the run."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gradclip._cli.report.run import Floats, Run
from gradclip._cli.report.spikes import Findings

PERCENTILE = 95
FEWEST_STEPS = 20
_WIDEST_RANGE = 2.5  # One limit serves levels that differ by less than this factor.
_HEALTH_NOTES_AGAINST_A_LIMIT = ("pinned", "loss_scaled", "collapse")


class Advice(NamedTuple):
    """A limit, the share of all steps that it would clip, and any reason not to suggest it."""

    limit: float | None
    clipped_share: float | None
    doubt: str | None


def percentile(values: Floats, percent: int) -> float | None:
    """Returns the value at a percentile, or None if there are no values. It reorders `values`."""
    if not len(values):
        return None
    rank = (len(values) * percent + 99) // 100 - 1
    values.partition(rank)
    return float(values[rank])


def advise(run: Run, findings: Findings, window: slice, health_notes: Collection[str]) -> Advice:
    """Suggests a limit from the steps in `window`, leaving out zeros, spikes and the warm-up."""
    is_ordinary = run.norms > 0
    is_ordinary[list(findings.spikes)] = False
    if is_ordinary[max(window.start, findings.warm_up) : window.stop].any():
        is_ordinary[: findings.warm_up] = False
    norms = run.norms[window][is_ordinary[window]]
    doubt = _doubt(norms, findings, health_notes)
    limit, share = percentile(norms, PERCENTILE), None
    if limit is not None:
        limit = min(float(f"{limit:.3g}"), 1e308)  # Rounding up must not give infinity.
        share = float((run.norms[window] > limit).mean())
    return Advice(limit, share, doubt)


def _doubt(norms: Floats, findings: Findings, health_notes: Collection[str]) -> str | None:
    """Returns the name of the reason for which no limit should be suggested, or None."""
    if len(norms) < FEWEST_STEPS:
        return "too_few_steps"
    for name in _HEALTH_NOTES_AGAINST_A_LIMIT:
        if name in health_notes:
            return name
    if findings.second_level:
        return "two_levels"
    stretches = np.array_split(np.log(norms), min(10, len(norms) // FEWEST_STEPS + 1))
    if np.ptp([np.median(stretch) for stretch in stretches]) >= np.log(_WIDEST_RANGE):
        return "level_changes"
    return None
