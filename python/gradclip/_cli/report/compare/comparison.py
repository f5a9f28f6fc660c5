"""Compares two runs step by step. `--json` prints the result, and docs/report.md lists its keys."""

import math
from typing import Protocol, TypedDict

import numpy as np

from gradclip._cli.report.compare.alignment import Pair
from gradclip._cli.report.compare.differences import Difference, differ, difference
from gradclip._cli.report.compare.layer_norms import LayerDifference, LayerNorms
from gradclip._cli.report.compare.sketches import ParameterDifference, Sketches
from gradclip._cli.report.compare.tolerances import Tolerances
from gradclip._cli.report.run import Run

_STEPS_FOR_A_FACTOR = 10
_FEWEST_FOR_A_FACTOR = 3  # This applies where the logs end sooner.
_FACTOR_LEEWAY = 0.05


class Evidence(Protocol):
    """Something in both logs that can show a difference which the global norms hide.

    A new kind of evidence goes into the list in `compare`, and gets its own key in `Parting`.
    """

    description: str

    def is_available(self) -> bool:
        """Returns whether both logs hold this evidence."""

    def first_difference(self, stop: int) -> int | None:
        """Returns the first of the pair's places before `stop` at which the runs differ."""


class Source(TypedDict):
    """What was read for one of the runs."""

    source: str
    format: str
    key: str


class Parting(Difference):
    """The first step at which the runs differ."""

    step: int
    layers: dict[str, LayerDifference]
    parameters: list[ParameterDifference]


class Factor(TypedDict):
    """A constant ratio B / A, and in how many of the remaining steps it holds."""

    value: float
    steps: int
    of_steps: int


class SketchSummary(TypedDict):
    """What the sketches have covered."""

    steps: int
    parameters: int
    precision: str | None
    tolerance: float
    normalization_tolerance: float
    largest_distance: float
    uncompared: dict[str, list[str]]
    too_small: list[str]


class Comparison(TypedDict):
    """The result of `gradclip compare`."""

    a: Source
    b: Source
    notes: list[str]
    steps: int
    first_step: int
    last_step: int
    tolerance: float
    compared: list[str]
    layers_compared: bool
    directions_compared: bool
    sketches: SketchSummary | None
    agree: bool
    largest_difference: float
    parted_steps: int
    parting: Parting | None
    factor: Factor | None


def compare(pair: Pair, tolerances: Tolerances) -> Comparison:
    """Finds the first shared step at which the global norms or any other evidence differ.

    Raises:
        ValueError: If both logs have sketches, but those are damaged or share no parameter, or if
            they show no difference and leave most of the model open.
    """
    tolerance = tolerances.norms
    a, b = pair.norms()
    parted = pair.parted(tolerance)
    place = int(np.append(parted, True).argmax())

    layers = LayerNorms(pair, tolerance)
    sketches = Sketches(pair, tolerances)
    all_evidence: list[Evidence] = [layers, sketches]
    available = [evidence for evidence in all_evidence if evidence.is_available()]
    for evidence in available:
        earlier = evidence.first_difference(place)
        if earlier is not None:
            place = earlier

    parting: Parting | None = None
    factor = None
    if place < len(pair.steps):
        parting = {
            "step": int(pair.steps[place]),
            **difference(a[place], b[place]),
            "layers": layers.differences(place),
            "parameters": sketches.differences(place),
        }
        # Norms that differ by a factor may belong to gradients that point elsewhere.
        if parted[place] and all(each["kind"] == "factor" for each in parting["parameters"]):
            factor = _constant_factor(pair, layers, place, tolerance)
    else:
        sketches.require_coverage()
    with np.errstate(invalid="ignore"):
        largest = np.fmax.reduce(np.abs(a - b) / np.maximum(a, b), initial=0)
    return {
        "a": _source(pair.a),
        "b": _source(pair.b),
        "notes": pair.notes + sketches.notes,
        "steps": len(pair.steps),
        "first_step": int(pair.steps[0]),
        "last_step": int(pair.steps[-1]),
        "tolerance": tolerance,
        "compared": ["norms", *(evidence.description for evidence in available)],
        "layers_compared": layers.is_available(),
        "directions_compared": sketches.is_available(),
        "sketches": _sketch_summary(sketches, tolerances),
        "agree": parting is None,
        "largest_difference": float(largest),
        "parted_steps": int(np.count_nonzero(parted)),
        "parting": parting,
        "factor": factor,
    }


def _source(run: Run) -> Source:
    return {"source": str(run.source), "format": run.format, "key": run.key}


def _sketch_summary(sketches: Sketches, tolerances: Tolerances) -> SketchSummary | None:
    if not sketches.is_available():
        return None
    steps = sketches.steps.values()
    return {
        "steps": len(steps),
        "parameters": max(step.compared for step in steps),
        "precision": tolerances.precision,
        "tolerance": tolerances.gradients,
        "normalization_tolerance": tolerances.normalization,
        "largest_distance": max(step.largest_distance for step in steps),
        "uncompared": sketches.uncompared,
        "too_small": sketches.too_small,
    }


def _constant_factor(pair: Pair, layers: LayerNorms, place: int, tolerance: float) -> Factor | None:
    """Returns the ratio at the parting, if the next steps or all the layers have it too."""
    a, b = (norms[place:] for norms in pair.norms())
    ratios = pair.ratios()[place:]
    factor = float(ratios[0])
    if not 0 < factor < math.inf:
        return None
    # A slow drift is not a factor, so the ratio must vary far less than it differs from 1.
    leeway = min(max(tolerance, _FACTOR_LEEWAY), abs(math.log(factor)) / 10)
    misses = differ(a * factor, b, leeway, 2 * pair.slack[place:] * max(1, factor))
    count = int(np.append(misses[1:], True).argmax()) + 1
    holds_in_next_steps = count >= max(_FEWEST_FOR_A_FACTOR, min(_STEPS_FOR_A_FACTOR, len(misses)))

    layers_a, layers_b = layers.shared_norms(place)
    layers_miss = differ(layers_a * factor, layers_b, leeway, 0)
    holds_in_all_layers = len(layers_a) > 1 and not layers_miss.any()
    if not (holds_in_next_steps or holds_in_all_layers):
        return None
    value = float(f"{np.nanmedian(ratios[:count]):.4g}")
    return {"value": value, "steps": count, "of_steps": len(misses)}
