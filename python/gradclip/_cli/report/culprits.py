"""The ranks, micro-batches and samples that a traced run has blamed."""

import math
from collections import Counter
from typing import Any

import numpy as np

from gradclip._cli.report import blame
from gradclip._cli.report.run import Record, Run

_CHANCE = 1e-3
_FEWEST_STEPS = 4
_MOST_COUNTED = 5000  # Steps. Each one's line is read from the file again.


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2**53


def _noted(value: Any, depth: int = 8) -> Any:
    """As JSON can hold it, whatever another tool has made of the log."""
    if isinstance(value, list):
        return [_noted(each, depth - 1) for each in value] if depth else None
    is_odd = isinstance(value, dict) or (type(value) is float and not math.isfinite(value))
    return None if is_odd else value


def _fields(record: Record, key: str) -> Record:
    return {name: _noted(value) for name, value in blame.part(record, key).items()}


def of_step(record: Record) -> Record:
    """What a step's line says of whose values and data these are."""
    found: Record = {}
    if _is_count(record.get("fields_rank")):
        found["fields_rank"] = int(record["fields_rank"])
    if only_batch := _fields(record, "only_batch"):
        found["only_batch"] = only_batch
    if "culprits" in record:
        listed = (each for each in blame.part(record, "culprits", list) if isinstance(each, dict))
        found["culprits"] = [
            _culprit(each)
            for each in listed
            if _is_count(each.get("rank")) and _is_count(each.get("micro_batch"))
        ]
    return found


def _culprit(entry: Record) -> Record:
    numbers = blame.numbers({"entry": entry}, "entry")
    return {
        "rank": int(entry["rank"]),
        "micro_batch": int(entry["micro_batch"]),
        "norm": numbers.get("norm"),
        "ratio": numbers.get("ratio"),
        "fields": _fields(entry, "fields"),
    }


def blamed_steps(run: Run, window: slice) -> list[int]:
    places = [] if run.blamed is None else window.start + np.flatnonzero(run.blamed[window])
    return [int(place) for place in places]


def suspect_rank(run: Run, places: list[int]) -> Record | None:
    """The rank that alone is to blame far more often than chance would have it, if there is one.
    Bad data falls on any rank."""
    alone: Counter[int] = Counter()
    ranks = 1
    for place in places[-_MOST_COUNTED:]:
        record = run.record(place)
        blamed = {each["rank"] for each in of_step(record).get("culprits", ())}
        if len(blamed) == 1 and _is_count(record.get("traced_ranks")):
            alone.update(blamed)
            ranks = max(ranks, int(record["traced_ranks"]))
    if ranks == 1:
        return None
    ((rank, count),) = alone.most_common(1)
    steps = alone.total()
    if count < _FEWEST_STEPS or ranks * _at_least(count, steps, 1 / ranks) > _CHANCE:
        return None
    return {"rank": rank, "steps": count, "of_steps": steps, "ranks": ranks}


def _at_least(count: int, tries: int, chance: float) -> float:
    """The binomial distribution's upper tail."""

    def exactly(hits: int) -> float:
        ways = math.lgamma(tries + 1) - math.lgamma(hits + 1) - math.lgamma(tries - hits + 1)
        return math.exp(ways + hits * math.log(chance) + (tries - hits) * math.log1p(-chance))

    return sum(map(exactly, range(count, tries + 1)))
