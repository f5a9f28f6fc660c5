"""Gathers a step's fields, and the ranks, micro-batches and samples that tracing has blamed."""

import math
from collections import Counter

import numpy as np

from gradclip._cli.report import records
from gradclip._cli.report.results import Culprit, Origin, StepData, SuspectRank
from gradclip._cli.report.run import Record, Run

_CHANCE = 1e-3  # A rank is suspect if chance would blame it so often in fewer runs than this.
_FEWEST_STEPS = 4
_MOST_STEPS_COUNTED = 5000  # Each counted step's line is read from the file again.
_DEEPEST_LIST = 8


def data_of_step(record: Record) -> StepData:
    """Returns what a step's line says about that step's data."""
    fields = records.mapping(record, "fields")
    scalars = {name: value for name, value in fields.items() if not isinstance(value, dict | list)}
    data: StepData = {"fields": _for_json(scalars)}
    fields_rank = records.count(record, "fields_rank")
    if fields_rank is not None:
        data["fields_rank"] = fields_rank
    if only_batch := records.mapping(record, "only_batch"):
        data["only_batch"] = _for_json(only_batch)
    if "culprits" in record:
        data["culprits"] = _culprits(record)
    if reason := records.text(record, "culprits_unknown"):
        data["culprits_unknown"] = reason
    origin = records.mapping(record, "origin")
    if records.text(origin, "phase"):
        data["origin"] = _origin(origin)
    return data


def _origin(entry: Record) -> Origin:
    module = entry.get("module")  # The empty name is the model itself.
    return {
        "phase": records.text(entry, "phase"),
        "module": module if isinstance(module, str) else None,
        "parameter": records.text(entry, "parameter") or None,
        "rank": records.count(entry, "rank"),
        "micro_batch": records.count(entry, "micro_batch"),
        "fields": _for_json(records.mapping(entry, "fields")),
    }


def _for_json(fields: Record) -> Record:
    """Replaces NaN, infinity and nested objects, which other tools may have added, with None."""
    return {name: _value_for_json(value, _DEEPEST_LIST) for name, value in fields.items()}


def _value_for_json(value: object, depth: int) -> object:
    if isinstance(value, list) and depth > 0:
        return [_value_for_json(item, depth - 1) for item in value]
    if isinstance(value, list | dict) or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value


def _culprits(record: Record) -> list[Culprit]:
    culprits: list[Culprit] = []
    for entry in records.items(record, "culprits"):
        if not isinstance(entry, dict):
            continue
        rank, micro_batch = records.count(entry, "rank"), records.count(entry, "micro_batch")
        if rank is None or micro_batch is None:
            continue
        culprits.append(
            {
                "rank": rank,
                "micro_batch": micro_batch,
                "norm": records.number(entry, "norm"),
                "ratio": records.number(entry, "ratio"),
                "fields": _for_json(records.mapping(entry, "fields")),
            }
        )
    return culprits


def blamed_steps(run: Run, window: slice) -> list[int]:
    """Returns the indices of the steps in `window` that have culprits."""
    if run.blamed is None:
        return []
    return [window.start + int(index) for index in np.flatnonzero(run.blamed[window])]


def suspect_rank(run: Run, blamed: list[int]) -> SuspectRank | None:
    """Returns the rank that is the only culprit far more often than chance explains, or None.

    Bad data falls on any rank, so such a rank points to its hardware.
    """
    times_alone: Counter[int] = Counter()
    ranks = 1
    for index in blamed[-_MOST_STEPS_COUNTED:]:
        record = run.record(index)
        blamed_ranks = {culprit["rank"] for culprit in _culprits(record)}
        traced_ranks = records.count(record, "traced_ranks")
        if len(blamed_ranks) == 1 and traced_ranks is not None:
            times_alone.update(blamed_ranks)
            ranks = max(ranks, traced_ranks)
    if ranks == 1:
        return None
    ((rank, count),) = times_alone.most_common(1)
    steps = times_alone.total()
    if count < _FEWEST_STEPS or ranks * _binomial_tail(count, steps, 1 / ranks) > _CHANCE:
        return None
    return {"rank": rank, "steps": count, "of_steps": steps, "ranks": ranks}


def _binomial_tail(count: int, trials: int, chance: float) -> float:
    """Returns the probability of at least `count` hits in `trials` independent trials."""

    def exactly(hits: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(hits + 1) - math.lgamma(trials - hits + 1)
        return math.exp(ways + hits * math.log(chance) + (trials - hits) * math.log1p(-chance))

    return sum(map(exactly, range(count, trials + 1)))
