"""Says which layers are behind a spike or a NaN. What a log's line lacks is left out."""

import math
import statistics
import sys
from typing import Any

from gradclip._cli.report.run import Record, Run
from gradclip._cli.report.spikes import NEIGHBOURS

_LEAST_GROWTH = 2.0
_MOST_BLAMED = 5
_MOST_NAMES_LOGGED = 20


def part(record: Record, key: str, kind: type[Any] = dict) -> Any:
    return record[key] if isinstance(record.get(key), kind) else kind()


def numbers(record: Record, key: str) -> dict[str, float]:
    """The finite numbers in one of the record's mappings."""
    items = part(record, key).items()
    return {
        k: float(v) for k, v in items if type(v) in (int, float) and 0 <= v < sys.float_info.max
    }


def fields(record: Record) -> Record:
    items = part(record, "fields").items()
    plain = {k: v for k, v in items if not isinstance(v, dict | list)}
    return {k: None if type(v) is float and not math.isfinite(v) else v for k, v in plain.items()}


def grown_layers(run: Run, index: int) -> dict[str, float]:
    """The layers that grew most, each with the ratio of its norm to its own recent norms."""
    record = run.record(index)
    ratios = (
        numbers(record, "grew") or _growth(run, index, "layers") or _growth(run, index, "largest")
    )
    grown = sorted(
        (item for item in ratios.items() if item[1] >= _LEAST_GROWTH), key=lambda x: -x[1]
    )
    return {name: min(ratio, sys.float_info.max) for name, ratio in grown[:_MOST_BLAMED]}


def _growth(run: Run, index: int, key: str) -> dict[str, float]:
    if not (now := numbers(run.record(index), key)):
        return {}
    earlier = range(max(0, index - NEIGHBOURS), index) or range(1, min(NEIGHBOURS, len(run.steps)))
    recent = [norms for i in earlier if (norms := numbers(run.record(i), key))]
    ratios = {}
    for name, norm in now.items():
        # A name that is not among a step's largest was no larger than the least of them.
        known = (n.get(name, min(n.values()) if key == "largest" else 0) for n in recent)
        if history := [value for value in known if value > 0]:
            ratios[name] = norm / statistics.median(history)
    return ratios


def nonfinite_origin(record: Record) -> Record:
    """A NaN born in a layer's backward reaches all earlier layers, so the last one tells most."""
    names = [str(name) for name in part(record, "nonfinite", list)]
    whole = 0 < len(names) < _MOST_NAMES_LOGGED
    layers, finite = list(part(record, "layers")), numbers(record, "layers")
    last_layer = max(
        (i for i, name in enumerate(layers) if name not in finite), default=len(layers)
    )
    found = {
        "nonfinite": names,
        "nonfinite_count": _count(record, "nonfinite_count") or (whole and len(names)),
        "parameter_count": _count(record, "parameter_count"),
        "last_nonfinite": part(record, "last_nonfinite", str) or (whole and names[-1]),
        "finite_from_layer": next(iter(layers[last_layer + 1 :]), None),
    }
    return {key: value for key, value in found.items() if value}


def _count(record: Record, key: str) -> int:
    value = record.get(key)
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else 0
