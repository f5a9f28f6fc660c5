"""Formats the result of a comparison as text for a terminal."""

import math
from collections.abc import Iterator

from gradclip._cli.report.compare.comparison import Comparison, Factor, Parting, SketchSummary
from gradclip._cli.report.compare.layer_norms import LayerDifference
from gradclip._cli.report.compare.sketches import ParameterDifference
from gradclip._cli.report.text import shown

_MOST_LAYERS = 10


def lines(result: Comparison) -> Iterator[str]:
    """Yields the lines that `gradclip compare` prints."""
    for name, run in (("A", result["a"]), ("B", result["b"])):
        yield f"{name}: {shown(run['source'])} ({run['format']}, {shown(run['key'])})"
    for note in result["notes"]:
        yield f"note: {shown(note)}"
    *others, last = result["compared"]
    compared = "norms only; they share no layers"
    if others:
        compared = f"{', '.join(others)} and {last}"
    span = f"{result['first_step']} to {result['last_step']}"
    yield f"steps compared: {result['steps']:,}, from {span} ({compared})"
    if sketches := result["sketches"]:
        inferred = ", as their low bits suggest" if sketches["precision"] == "mixed" else ""
        yield (
            f"steps with sketches: {sketches['steps']:,}, of {sketches['parameters']:,} parameters "
            f"in {sketches['precision']} precision{inferred}"
        )
    yield from _verdict(result)
    if not result["directions_compared"]:
        yield "only norms were compared, so a gradient that points in another direction can pass"


def _verdict(result: Comparison) -> Iterator[str]:
    tolerance = f"{100 * result['tolerance']:.3g}%"
    parting, sketches = result["parting"], result["sketches"]
    if parting is None and sketches is not None:
        yield _agreement(sketches)
        if sketches["steps"] < result["steps"]:
            yield f"in the other steps, the norms agree within {tolerance}"
        return
    if parting is not None and sketches is not None and parting["parameters"]:
        yield from _differing_gradients(parting, sketches)
        if result["factor"] is not None:
            yield f"constant factor: {_factor(result['factor'])}"
        return
    if parting is None:
        largest = f"{100 * result['largest_difference']:.2g}%"
        yield f"the runs agree within {tolerance}; their norms differ by {largest} at most"
        return
    norms: LayerDifference = {"a": parting["a"], "b": parting["b"], "ratio": parting["ratio"]}
    yield f"the runs part at step {parting['step']}: {_both_norms(norms)}"
    layers = sorted(parting["layers"].items(), key=lambda item: -_distance(item[1]))
    for name, layer in layers[:_MOST_LAYERS]:
        yield f"  {shown(name)}: {_both_norms(layer)}"
    if len(layers) > _MOST_LAYERS:
        yield f"  and {len(layers) - _MOST_LAYERS:,} more layers; see --json"
    yield f"steps whose norms differ by more than {tolerance}: {result['parted_steps']:,}"
    yield f"constant factor: {_factor(result['factor'])}"


def _agreement(sketches: SketchSummary) -> str:
    text = f"the runs agree within {100 * sketches['tolerance']:.3g}%"
    if sketches["normalization_tolerance"] > sketches["tolerance"]:
        text += f" ({100 * sketches['normalization_tolerance']:.3g}% for normalization layers)"
    if any(sketches["uncompared"].values()):
        text += ", as far as their parameters match"
    if sketches["too_small"]:
        text += ", apart from the gradients that are too small"
    return f"{text}; their gradients differ by {100 * sketches['largest_distance']:.2g}% at most"


def _differing_gradients(parting: Parting, sketches: SketchSummary) -> Iterator[str]:
    parameters = parting["parameters"]
    yield (
        f"the runs part at step {parting['step']}; gradients that differ by more than "
        f"{100 * sketches['tolerance']:.3g}%: {len(parameters):,} of {sketches['parameters']:,}"
    )
    for parameter in parameters[:_MOST_LAYERS]:
        name = shown(parameter["name"])
        # A prefix that a wrapper has added in B is not worth showing.
        if not f".{parameter['name_in_b']}".endswith(f".{parameter['name']}"):
            name += f" ({shown(parameter['name_in_b'])} in B)"
        yield f"  {name}: {_kind_of_difference(parameter)}"
    if len(parameters) > _MOST_LAYERS:
        yield f"  and {len(parameters) - _MOST_LAYERS:,} more parameters; see --json"


def _kind_of_difference(parameter: ParameterDifference) -> str:
    if parameter["kind"] == "missing":
        return f"no gradient in {'B' if parameter['a'] else 'A'}"
    if parameter["kind"] == "factor":
        return f"B is {parameter['factor']:.4g} times A"
    return (
        f"another direction, {100 * parameter['distance']:.3g}% away "
        f"(cosine {parameter['cosine']:.4g})"
    )


def _both_norms(layer: LayerDifference) -> str:
    unlisted_in = layer.get("unlisted_in")
    a = _norm(layer["a"], is_bound=unlisted_in == "a")
    b = _norm(layer["b"], is_bound=unlisted_in == "b")
    text = f"{a} in A, {b} in B"
    if layer["ratio"] is not None and unlisted_in is None:
        text += f" ({layer['ratio']:.4g}x)"
    return text


def _norm(value: float | None, *, is_bound: bool) -> str:
    if value is None:
        return "non-finite"
    if not is_bound:
        return f"{value:.5g}"
    return f"at most {value:.5g}" if value else "no gradient"


def _distance(layer: LayerDifference) -> float:
    return abs(math.log(layer["ratio"])) if layer["ratio"] else math.inf


def _factor(factor: Factor | None) -> str:
    if factor is None:
        return "none"
    return (
        f"B is {factor['value']:g} times A, in the first {factor['steps']:,} of the "
        f"{factor['of_steps']:,} steps from there on{_usual_cause(factor['value'])}"
    )


def _usual_cause(factor: float) -> str:
    """Returns the bug that typically gives this factor, or an empty string."""
    larger, size = "B", factor
    if factor < 1:
        larger, size = "A", 1 / factor
    if size < 1e7 and round(size) > 1 and math.isclose(size, round(size), rel_tol=0.01):
        return (
            f"; this happens when {larger} sums over {round(size):,} ranks or micro-batches "
            "where the other takes their mean, or keeps a loss scale"
        )
    if size < 10 and round(size**2) > 1 and math.isclose(size**2, round(size**2), rel_tol=0.005):
        return f"; this happens when {larger} counts each gradient {round(size**2)} times"
    return ""
