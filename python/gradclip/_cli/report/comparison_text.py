"""Words a comparison for a terminal."""

import math
from collections.abc import Iterator

from gradclip._cli.report.run import Record
from gradclip._cli.report.text import shown

_MOST_LAYERS = 10


def _both(difference: Record) -> str:
    a, b = ("non-finite" if difference[run] is None else f"{difference[run]:.5g}" for run in "ab")
    ratio = "" if difference["ratio"] is None else f" ({difference['ratio']:.4g}x)"
    return f"{a} in A, {b} in B{ratio}"


def _meaning(factor: float) -> str:
    larger, size = ("B", factor) if factor > 1 else ("A", 1 / factor)
    if size < 1e7 and round(size) > 1 and math.isclose(size, round(size), rel_tol=0.01):
        return (
            f"; this happens when {larger} sums over {round(size):,} ranks or micro-batches "
            "where the other takes their mean, or keeps a loss scale"
        )
    if size < 10 and round(size**2) > 1 and math.isclose(size**2, round(size**2), rel_tol=0.005):
        return f"; this happens when {larger} counts each gradient {round(size**2)} times"
    return ""


def _distance(difference: Record) -> float:
    return abs(math.log(difference["ratio"])) if difference["ratio"] else math.inf


def lines(result: Record) -> Iterator[str]:
    for name in "ab":
        run = result[name]
        yield f"{name.upper()}: {shown(run['source'])} ({run['format']}, {shown(run['key'])})"
    yield from (f"note: {shown(note)}" for note in result["notes"])
    what = "norms and layers" if result["layers_compared"] else "norms only; they share no layers"
    span = f"{result['first_step']} to {result['last_step']}"
    yield f"steps compared: {result['steps']:,}, from {span} ({what})"
    within = f"{100 * result['tolerance']:.3g}%"
    if result["agree"]:
        largest = f"{100 * result['largest_difference']:.2g}%"
        yield f"the runs agree within {within}; their norms differ by {largest} at most"
        return
    parting = result["parting"]
    yield f"the runs part at step {parting['step']}: {_both(parting)}"
    layers = sorted(parting["layers"].items(), key=lambda item: -_distance(item[1]))
    for name, difference in layers[:_MOST_LAYERS]:
        yield f"  {shown(name)}: {_both(difference)}"
    if len(layers) > _MOST_LAYERS:
        yield f"  and {len(layers) - _MOST_LAYERS:,} more layers; see --json"
    yield f"steps whose norms differ by more than {within}: {result['parted_steps']:,}"
    if factor := result["factor"]:
        yield (
            f"constant factor: B is {factor['value']:g} times A, in the first {factor['steps']:,} "
            f"of the {factor['of_steps']:,} steps from there on{_meaning(factor['value'])}"
        )
    else:
        yield "constant factor: none"
