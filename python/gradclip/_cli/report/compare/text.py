"""Words a comparison for a terminal."""

import math
from collections.abc import Iterator

from gradclip._cli.report.compare.comparison import Comparison, Factor
from gradclip._cli.report.compare.layer_norms import LayerDifference
from gradclip._cli.report.text import shown

_MOST_LAYERS = 10


def lines(result: Comparison) -> Iterator[str]:
    """Yields the lines that `gradclip compare` prints."""
    for name, run in (("A", result["a"]), ("B", result["b"])):
        yield f"{name}: {shown(run['source'])} ({run['format']}, {shown(run['key'])})"
    for note in result["notes"]:
        yield f"note: {shown(note)}"
    compared = " and ".join(result["compared"])
    if len(result["compared"]) == 1:
        compared = "norms only; they share no layers"
    span = f"{result['first_step']} to {result['last_step']}"
    yield f"steps compared: {result['steps']:,}, from {span} ({compared})"
    yield from _verdict(result)
    if not result["directions_compared"]:
        yield "only norms were compared, so a gradient that points in another direction can pass"


def _verdict(result: Comparison) -> Iterator[str]:
    tolerance = f"{100 * result['tolerance']:.3g}%"
    parting = result["parting"]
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
