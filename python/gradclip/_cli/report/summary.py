"""Sums a run up as plain values. `--json` prints them, and docs/report.md lists the keys."""

from collections import Counter

import numpy as np

from gradclip._cli.report import advice, blame, culprits, health
from gradclip._cli.report.run import Record, Run, usual_stride
from gradclip._cli.report.spikes import Findings, SecondLevel

_LARGEST_SHOWN = 3
MOST_DETAILED = 500  # Of each kind of event. Each one's line is read from the file again.


def summarize(run: Run, findings: Findings, window: slice, limit: float | None) -> Record:
    """Only the steps in `window` count, though a spike's neighbours may lie outside it."""
    steps, norms = run.steps[window], run.norms[window]
    inside = range(window.start, window.stop)
    every = 1 if run.logs_every_step else usual_stride(steps)
    spikes = sorted((i for i in findings.spikes if i in inside), key=lambda i: -findings.spikes[i])
    skips = None if run.skips is None else np.bincount(run.skips[window][run.skips[window] > 0])
    findings = findings._replace(second_level=_second_level_in(window, findings))
    health_notes = health.notes(run, findings, window, limit)
    summary = {
        "source": str(run.source),
        "format": run.format,
        "key": run.key,
        "steps": len(steps),
        "first_step": int(steps[0]),
        "last_step": int(steps[-1]),
        "logged_every": every,
        "steps_covered": int(steps[-1] - steps[0]) + min(every, max(1, int(steps[0]))),
        "rollbacks": run.rollbacks,
        "clipped": None if run.clipped is None else int(np.count_nonzero(run.clipped[window])),
        "skipped": None if skips is None else int(skips.sum()),
        "skip_reasons": {
            run.skip_reasons[i]: int(count)
            for i, count in enumerate([] if skips is None else skips)
            if count
        },
        "nonfinite": int(np.count_nonzero(np.isnan(norms))),
        "median_norm": advice.percentile(norms[~np.isnan(norms)], 50),
        "warm_up_until": int(run.steps[findings.warm_up - 1]) if findings.warm_up else None,
        **advice.advise(run, findings, window, health_notes),
        "trend": findings.trend and findings.trend._asdict(),
        "second_level": _second_level(run, findings),
        "largest_steps": _largest_steps(run, findings, window),
        "shifts": [
            {"step": int(run.steps[shift.at]), "before": shift.before, "after": shift.after}
            for shift in findings.shifts
            if shift.at in inside
        ],
        "spikes": [
            _spike(run, i, findings.spikes[i], detailed=rank < MOST_DETAILED)
            for rank, i in enumerate(spikes)
        ],
        **_lost_steps(run, window),
        **_blamed_steps(run, window),
        "replica_mismatches": _mismatches(run, window),
        "notes": run.notes,
        "health": health_notes,
    }
    if limit is not None:
        above = int(np.count_nonzero(norms > limit))
        summary["above_limit"] = {"limit": limit, "steps": above, "share": above / len(steps)}
    return summary


def _second_level_in(window: slice, findings: Findings) -> SecondLevel | None:
    if not (level := findings.second_level):
        return None
    places = level.places[(level.places >= window.start) & (level.places < window.stop)]
    return level._replace(places=places) if len(places) > 1 else None


def _second_level(run: Run, findings: Findings) -> Record | None:
    if not (level := findings.second_level):
        return None
    first, last = (int(run.steps[place]) for place in level.places[[0, -1]])
    return {"low": level.low, "high": level.high, "first_step": first, "last_step": last}


def _largest_steps(run: Run, findings: Findings, window: slice) -> list[Record]:
    """After the warm-up, which would hold them all."""
    start = window.start
    if start < findings.warm_up < window.stop:
        start = findings.warm_up
    norms = np.nan_to_num(run.norms[start : window.stop])
    largest: list[Record] = []
    while len(largest) < _LARGEST_SHOWN and norms[place := int(norms.argmax())] > 0:
        largest.append({"step": int(run.steps[start + place]), "grad_norm": float(norms[place])})
        norms[place] = 0
    return largest


def _event(run: Run, index: int) -> Record:
    norm = None if np.isnan(run.norms[index]) else float(run.norms[index])
    return {"step": int(run.steps[index]), "grad_norm": norm, "skip_reason": run.skip_reason(index)}


def _data(record: Record) -> Record:
    return {"fields": blame.fields(record), **culprits.of_step(record)}


def _blamed_steps(run: Run, window: slice) -> Record:
    places = culprits.blamed_steps(run, window)
    return {
        "blamed_step_count": len(places),
        "blamed_steps": [
            {**_event(run, i), **_data(run.record(i))} for i in places[:MOST_DETAILED]
        ],
        "suspect_rank": culprits.suspect_rank(run, places),
    }


def _spike(run: Run, index: int, ratio: float, detailed: bool) -> Record:
    spike = {**_event(run, index), "ratio": ratio}
    if detailed:
        spike.update(layers=blame.grown_layers(run, index), **_data(run.record(index)))
    return spike


def _lost_steps(run: Run, window: slice) -> Record:
    """The steps that were skipped or not finite, apart from a loss scale's ordinary overflows."""
    lost = np.isnan(run.norms[window])
    if run.skips is not None:
        lost |= run.skips[window] > 0
        if "overflow" in run.skip_reasons:
            lost &= run.skips[window] != run.skip_reasons.index("overflow")
    events = []
    for index in window.start + np.flatnonzero(lost)[:MOST_DETAILED]:
        record = run.record(index)
        origin = blame.nonfinite_origin(record)
        events.append({**_event(run, index), **origin, **_data(record)})
    origins = Counter(event["last_nonfinite"] for event in events if "last_nonfinite" in event)
    return {
        "lost_step_count": int(np.count_nonzero(lost)),
        "lost_steps": events,
        "nonfinite_origins": dict(origins.most_common(3)),
    }


def _mismatches(run: Run, window: slice) -> list[Record]:
    if run.mismatched is None:
        return []
    places = np.flatnonzero(run.mismatched[window])
    return [
        {
            "step": int(run.steps[window][place]),
            "name": blame.part(found, "name", str),
            "ranks": [rank for rank in blame.part(found, "ranks", list) if type(rank) is int],
        }
        for place in places[:MOST_DETAILED]
        for found in run.record(window.start + place)["replica_mismatches"]
        if isinstance(found, dict)
    ]
