"""Gathers everything that the report says about a run into a Summary."""

from collections import Counter

import numpy as np

from gradclip._cli.report import advice, blame, culprits, health, records
from gradclip._cli.report.results import (
    Event,
    LargeStep,
    ReplicaMismatch,
    Spike,
    Summary,
    Trend,
    TwoLevels,
)
from gradclip._cli.report.run import Run, usual_stride
from gradclip._cli.report.spikes import Findings, SecondLevel

_LARGEST_SHOWN = 3
MOST_DETAILED = 500  # This limits each kind of event, since each event's line is read again.


def summarize(run: Run, findings: Findings, window: slice, limit: float | None) -> Summary:
    """Sums up the steps in `window`. The neighbours of a spike may lie outside the window."""
    steps, norms = run.steps[window], run.norms[window]
    stride = 1 if run.logs_every_step else usual_stride(steps)
    findings = findings._replace(second_level=_second_level_in(window, findings))
    health_notes = health.notes(run, findings, window, limit)
    suggestion = advice.advise(run, findings, window, health_notes)
    skip_reasons = _skip_reasons(run, window)
    lost, blamed = _lost_steps(run, window), culprits.blamed_steps(run, window)
    lost_events = [_lost_event(run, index) for index in lost[:MOST_DETAILED]]
    origins = Counter(event["last_nonfinite"] for event in lost_events if "last_nonfinite" in event)

    clipped = skipped = warm_up_until = None
    if run.clipped is not None:
        clipped = int(np.count_nonzero(run.clipped[window]))
    if run.skips is not None:
        skipped = sum(skip_reasons.values())
    if findings.warm_up:
        warm_up_until = int(run.steps[findings.warm_up - 1])

    summary: Summary = {
        "source": str(run.source),
        "format": run.format,
        "key": run.key,
        "steps": len(steps),
        "first_step": int(steps[0]),
        "last_step": int(steps[-1]),
        "logged_every": stride,
        "steps_covered": int(steps[-1] - steps[0]) + min(stride, max(1, int(steps[0]))),
        "rollbacks": run.rollbacks,
        "clipped": clipped,
        "skipped": skipped,
        "skip_reasons": skip_reasons,
        "nonfinite": int(np.count_nonzero(np.isnan(norms))),
        "median_norm": advice.percentile(norms[~np.isnan(norms)], 50),
        "warm_up_until": warm_up_until,
        "suggested_limit": suggestion.limit,
        "suggested_limit_clips": suggestion.clipped_share,
        "suggested_limit_doubt": suggestion.doubt,
        "trend": _trend(findings),
        "second_level": _two_levels(run, findings),
        "largest_steps": _largest_steps(run, findings, window),
        "shifts": [
            {"step": int(run.steps[shift.at]), "before": shift.before, "after": shift.after}
            for shift in findings.shifts
            if window.start <= shift.at < window.stop
        ],
        "spikes": _spikes(run, findings, window),
        "lost_step_count": len(lost),
        "lost_steps": lost_events,
        "nonfinite_origins": dict(origins.most_common(3)),
        "blamed_step_count": len(blamed),
        "blamed_steps": [_detailed_event(run, index) for index in blamed[:MOST_DETAILED]],
        "suspect_rank": culprits.suspect_rank(run, blamed),
        "replica_mismatches": _replica_mismatches(run, window),
        "notes": run.notes,
        "health": health_notes,
    }
    if limit is not None:
        above = int(np.count_nonzero(norms > limit))
        summary["above_limit"] = {"limit": limit, "steps": above, "share": above / len(steps)}
    return summary


def _skip_reasons(run: Run, window: slice) -> dict[str, int]:
    if run.skips is None:
        return {}
    skips = run.skips[window]
    counts = np.bincount(skips[skips > 0])
    return {run.skip_reasons[index]: int(counts[index]) for index in np.flatnonzero(counts)}


def _trend(findings: Findings) -> Trend | None:
    if findings.trend is None:
        return None
    return {"start": findings.trend.start, "end": findings.trend.end}


def _second_level_in(window: slice, findings: Findings) -> SecondLevel | None:
    level = findings.second_level
    if level is None:
        return None
    indices = level.indices[(level.indices >= window.start) & (level.indices < window.stop)]
    return level._replace(indices=indices) if len(indices) > 1 else None


def _two_levels(run: Run, findings: Findings) -> TwoLevels | None:
    level = findings.second_level
    if level is None:
        return None
    first, last = run.steps[level.indices[[0, -1]]].tolist()
    return {"low": level.low, "high": level.high, "first_step": first, "last_step": last}


def _largest_steps(run: Run, findings: Findings, window: slice) -> list[LargeStep]:
    """Returns the steps with the largest norms. The warm-up is left out, or it would hold them."""
    start = window.start
    if start < findings.warm_up < window.stop:
        start = findings.warm_up
    norms = np.nan_to_num(run.norms[start : window.stop])
    largest: list[LargeStep] = []
    for _ in range(_LARGEST_SHOWN):
        index = int(norms.argmax())
        if norms[index] == 0:
            break
        largest.append({"step": int(run.steps[start + index]), "grad_norm": float(norms[index])})
        norms[index] = 0
    return largest


def _event(run: Run, index: int) -> Event:
    norm = None if np.isnan(run.norms[index]) else float(run.norms[index])
    return {"step": int(run.steps[index]), "grad_norm": norm, "skip_reason": run.skip_reason(index)}


def _detailed_event(run: Run, index: int) -> Event:
    return {**_event(run, index), **culprits.data_of_step(run.record(index))}


def _lost_event(run: Run, index: int) -> Event:
    return {**_detailed_event(run, index), **blame.nonfinite_gradients(run.record(index))}


def _spikes(run: Run, findings: Findings, window: slice) -> list[Spike]:
    """Returns the spikes, worst first."""
    ratios = findings.spikes
    indices = [index for index in ratios if window.start <= index < window.stop]
    indices.sort(key=lambda index: -ratios[index])
    spikes: list[Spike] = []
    for index in indices[:MOST_DETAILED]:
        layers = blame.grown_layers(run, index)
        spikes.append({**_detailed_event(run, index), "ratio": ratios[index], "layers": layers})
    for index in indices[MOST_DETAILED:]:
        event = _event(run, index)
        spikes.append(
            {
                "step": event["step"],
                "grad_norm": event["grad_norm"],
                "skip_reason": event["skip_reason"],
                "ratio": ratios[index],
            }
        )
    return spikes


def _lost_steps(run: Run, window: slice) -> list[int]:
    """Returns the indices of skipped or non-finite steps, apart from ordinary overflows."""
    is_lost = np.isnan(run.norms[window])
    if run.skips is not None:
        is_lost |= run.skips[window] > 0
        if "overflow" in run.skip_reasons:
            is_lost &= run.skips[window] != run.skip_reasons.index("overflow")
    if run.faulty is not None:
        is_lost |= run.faulty[window]
    return [window.start + int(index) for index in np.flatnonzero(is_lost)]


def _replica_mismatches(run: Run, window: slice) -> list[ReplicaMismatch]:
    if run.mismatched is None:
        return []
    mismatches: list[ReplicaMismatch] = []
    for index in window.start + np.flatnonzero(run.mismatched[window])[:MOST_DETAILED]:
        for entry in records.items(run.record(index), "replica_mismatches"):
            if isinstance(entry, dict):
                name = records.text(entry, "name")
                ranks = [rank for rank in records.items(entry, "ranks") if type(rank) is int]
                mismatches.append({"step": int(run.steps[index]), "name": name, "ranks": ranks})
    return mismatches
