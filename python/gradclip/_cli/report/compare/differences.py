"""Decides whether two norms differ, and describes their difference."""

import math
from typing import TypedDict

import numpy as np

from gradclip._cli.report.run import Flags, Floats

_ROUNDING_SAMPLE = 10_000


class Difference(TypedDict):
    """A norm in both runs, and the ratio B / A. None stands for a value that is not finite."""

    a: float | None
    b: float | None
    ratio: float | None


def difference(a: float, b: float) -> Difference:
    """Returns the two norms and their ratio, in a form that JSON can hold."""
    ratio = None
    if a > 0:
        ratio = _finite_or_none(float(b) / float(a))
    return {"a": _finite_or_none(a), "b": _finite_or_none(b), "ratio": ratio}


def _finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def differ(a: Floats, b: Floats, tolerance: float, slack: Floats | float) -> Flags:
    """Returns where `a` and `b` differ by more than a relative tolerance plus an absolute slack.

    NaN agrees with NaN, and differs from every number.
    """
    is_far = np.abs(a - b) > tolerance * np.maximum(a, b) + slack
    return np.asarray(is_far | (np.isnan(a) != np.isnan(b)))


def rounding_errors(norms: Floats) -> Floats:
    """Returns how far each norm may have moved when it was printed with few digits."""
    errors = np.zeros(len(norms))
    sample = norms[(norms > 1e-30) & (norms < 1e9)][:_ROUNDING_SAMPLE]
    if len(np.unique(sample)) < 2:  # A lone 0.5 does not show that it was rounded.
        return errors

    def is_rounded(values: Floats, decimals: int) -> bool:
        return np.allclose(np.round(values, decimals), values, rtol=1e-12, atol=0)

    for decimals in range(1, 7):  # The format was "%.4f" or the like.
        if is_rounded(sample, decimals):
            errors += 0.5 * 10.0**-decimals
            break
    for decimals in range(2, 7):  # The format was "%.4g" or "%.3e" or the like.
        if is_rounded(sample / _powers_of_ten(sample), decimals):
            return np.fmax(errors, 0.5 * 10.0**-decimals * _powers_of_ten(norms))
    return errors


def _powers_of_ten(norms: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(10.0 ** np.floor(np.log10(norms)))
