"""Names the layers that grew, or are not finite. What a step's line does not say is left out."""

import sys
from itertools import repeat

import numpy as np

from gradclip._cli.report import records
from gradclip._cli.report.results import NonfiniteGradients
from gradclip._cli.report.run import Floats, Record, Run
from gradclip._cli.report.spikes import NEIGHBOURS

_LEAST_GROWTH = 2.0
_MOST_BLAMED = 5
_MOST_NAMES_LOGGED = 20


def grown_layers(run: Run, index: int) -> dict[str, float]:
    """Returns the layers that grew most, each with the ratio of its norm to its recent norms."""
    record = run.record(index)
    ratios = (
        records.norms(record, "grew")
        or _growth(run, index, record, "layers")
        or _growth(run, index, record, "largest")
    )
    grown = [name for name in ratios if ratios[name] >= _LEAST_GROWTH]
    grown.sort(key=lambda name: -ratios[name])
    return {name: min(ratios[name], sys.float_info.max) for name in grown[:_MOST_BLAMED]}


def _growth(run: Run, index: int, record: Record, key: str) -> dict[str, float]:
    """Divides each norm under `key` by the median of the same norm in the steps before."""
    current = records.norms(record, key)
    neighbours = np.arange(max(0, index - NEIGHBOURS), index)
    if index == 0:
        neighbours = np.arange(1, min(NEIGHBOURS, len(run.steps)))
    if not current or not len(neighbours):
        return {}
    history = []
    for norms in run.named_norms(key, neighbours):
        # A parameter that is not among a step's largest was no larger than any of them.
        unlisted = min(norms.values(), default=0) if key == "largest" else 0
        history.append(list(map(norms.get, current, repeat(unlisted))))
    medians = _medians_above_zero(np.array(history, float)).tolist()
    pairs = zip(current.items(), medians, strict=True)
    return {name: norm / median for (name, norm), median in pairs if median > 0}


def _medians_above_zero(values: Floats) -> Floats:
    """Returns the median of each column's positive values, or 0 if the column has none.

    No value may be negative or NaN.
    """
    descending = np.sort(values, axis=0)[::-1]
    counts = np.maximum(np.count_nonzero(values, axis=0), 1)
    columns = np.arange(values.shape[1])
    upper, lower = descending[(counts - 1) // 2, columns], descending[counts // 2, columns]
    with np.errstate(over="ignore"):
        return np.asarray(np.where(counts % 2, upper, (upper + lower) / 2))


def nonfinite_gradients(record: Record) -> NonfiniteGradients:
    """Returns the parameters whose gradients are not finite, and where the finite layers begin.

    These do not show where the NaN began. Only a traced step's `origin` does.
    """
    found: NonfiniteGradients = {}
    names = [str(name) for name in records.items(record, "nonfinite")]
    if names:
        found["nonfinite"] = names
    if 0 < len(names) < _MOST_NAMES_LOGGED:  # The list is complete.
        found["nonfinite_count"] = len(names)
        found["last_nonfinite"] = names[-1]
    if count := records.count(record, "nonfinite_count"):
        found["nonfinite_count"] = count
    if count := records.count(record, "parameter_count"):
        found["parameter_count"] = count
    if last := records.text(record, "last_nonfinite"):
        found["last_nonfinite"] = last

    layers, finite = list(records.mapping(record, "layers")), records.norms(record, "layers")
    nonfinite_layers = [index for index, name in enumerate(layers) if name not in finite]
    if nonfinite_layers and nonfinite_layers[-1] + 1 < len(layers):
        found["finite_from_layer"] = layers[nonfinite_layers[-1] + 1]
    return found
