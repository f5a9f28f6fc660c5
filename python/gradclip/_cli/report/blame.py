"""Names the layers that grew, or are not finite. What a step's line does not say is left out."""

import statistics
import sys

from gradclip._cli.report import records
from gradclip._cli.report.results import NonfiniteGradients
from gradclip._cli.report.run import Record, Run
from gradclip._cli.report.spikes import NEIGHBOURS

_LEAST_GROWTH = 2.0
_MOST_BLAMED = 5
_MOST_NAMES_LOGGED = 20


def grown_layers(run: Run, index: int) -> dict[str, float]:
    """Returns the layers that grew most, each with the ratio of its norm to its recent norms."""
    ratios = (
        records.norms(run.record(index), "grew")
        or _growth(run, index, "layers")
        or _growth(run, index, "largest")
    )
    grown = [name for name in ratios if ratios[name] >= _LEAST_GROWTH]
    grown.sort(key=lambda name: -ratios[name])
    return {name: min(ratios[name], sys.float_info.max) for name in grown[:_MOST_BLAMED]}


def _growth(run: Run, index: int, key: str) -> dict[str, float]:
    """Divides each norm under `key` by the median of the same norm in the steps before."""
    current = records.norms(run.record(index), key)
    if not current:
        return {}
    neighbours = range(max(0, index - NEIGHBOURS), index)
    if index == 0:
        neighbours = range(1, min(NEIGHBOURS, len(run.steps)))
    recent = [norms for each in neighbours if (norms := records.norms(run.record(each), key))]
    ratios = {}
    for name, norm in current.items():
        if key == "largest":
            # A parameter that is not among a step's largest was no larger than any of them.
            history = [norms.get(name, min(norms.values())) for norms in recent]
        else:
            history = [norms.get(name, 0) for norms in recent]
        history = [value for value in history if value > 0]
        if history:
            ratios[name] = norm / statistics.median(history)
    return ratios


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
