"""Chooses the differences that still count as equal."""

from typing import NamedTuple

from gradclip._cli.report.compare.sketch_logs import precisions_of
from gradclip._cli.report.run import Run

_FOR_NORMS = 0.01
# The relative distance that rounding may put between two sound gradients, from the finest number
# format to the coarsest. "mixed" stands for float32 gradients that were computed in 16 bits.
FOR_GRADIENTS = {
    "float32": 0.001,
    "tfloat32": 0.01,
    "float16": 0.01,
    "mixed": 0.025,
    "bfloat16": 0.025,
}
# On the CPU, torch sums a LayerNorm's gradient over the tokens in the 16-bit format itself. In
# bfloat16 that turns the gradient by 2.5% for 256 tokens, and by 5% for 1,024.
_NORMALIZATION_LEEWAY = 4


class Tolerances(NamedTuple):
    """The relative differences that still count as equal.

    Attributes:
        norms: The tolerance for norms, both global and of layers.
        gradients: The tolerance for the distance between two sketched gradients.
        normalization: The same for a normalization layer's gradient that has only turned, and has
            not been scaled.
        precision: The coarser of the runs' number formats, or None if neither run has sketches.
    """

    norms: float
    gradients: float
    normalization: float
    precision: str | None


def tolerances_for(a: Run, b: Run, given: float | None) -> Tolerances:
    """Returns the given tolerance, or else those that suit the coarser of the runs' precisions.

    Raises:
        ValueError: If the given tolerance is so wide that a missing gradient would pass.
    """
    if given is not None and given >= 1:
        raise ValueError(
            f"--tolerance is a fraction below 1, but it is {given:g}; for {given:g}%, "
            f"write {given / 100:g}"
        )
    logged = precisions_of(a) | precisions_of(b)
    precision = next((each for each in reversed(FOR_GRADIENTS) if each in logged), None)
    if given is not None:
        return Tolerances(given, given, given, precision)
    for_gradients = FOR_GRADIENTS.get(precision or "", _FOR_NORMS)
    for_normalization = for_gradients
    if precision in ("float16", "mixed", "bfloat16"):
        for_normalization *= _NORMALIZATION_LEEWAY
    return Tolerances(max(_FOR_NORMS, for_gradients), for_gradients, for_normalization, precision)
