"""Compares two runs' norms step by step. docs/report.md lists the result's keys."""

import math
from typing import NamedTuple

import numpy as np

from gradclip._cli.report import blame
from gradclip._cli.report.run import Array, Record, Run

_STEPS_FOR_A_FACTOR = 10
_FEWEST_FOR_A_FACTOR = 3  # Where the logs end sooner.
_LEEWAY = 0.05
_MOST_DECIMALS = 6


class Pair(NamedTuple):
    """Two runs, and where each has the steps that they share. These go by A's numbers."""

    a: Run
    b: Run
    steps: Array
    in_a: Array
    in_b: Array
    notes: list[str]

    def norms(self) -> tuple[Array, Array]:
        return self.a.norms[self.in_a], self.b.norms[self.in_b]

    def ratios(self) -> Array:
        a, b = self.norms()
        with np.errstate(all="ignore"):
            return np.asarray(b / a)


def _offset(a: Run, b: Run) -> int:
    """What to add to B's steps, where one log counts from 0 and the other from 1."""
    offset = int(a.steps[0] - b.steps[0])
    if abs(offset) != 1:
        offset = int(b.steps[0] == 0) - int(a.steps[0] == 0)

    def roughness(shift: int) -> float:
        """Of the ratio of the first norms. It is least where the same steps are side by side."""
        _, in_a, in_b = np.intersect1d(a.steps[:9999], b.steps[:9999] + shift, return_indices=True)
        with np.errstate(all="ignore"):
            changes = np.abs(np.diff(np.log(b.norms[in_b[:20]] / a.norms[in_a[:20]])))
        changes = changes[np.isfinite(changes)]
        return float(np.median(changes)) if len(changes) else math.inf

    return offset if roughness(offset) < roughness(0) / 2 else 0


def align(a: Run, b: Run, first: int | None, last: int | None) -> Pair:
    """Raises ValueError if there is nothing to compare."""
    notes = []
    for name, run in (("A", a), ("B", b)):
        notes += [f"{name}: {note}" for note in run.notes]
        if not (np.diff(run.steps) > 0).all():
            raise ValueError(f"several runs wrote {run.source}; give each its own log= or name=")
    if not ((a.norms > 0).any() or (b.norms > 0).any()):
        raise ValueError("the logs have no norm but 0 or NaN, so nothing can be compared")
    steps_of_b = b.steps
    if not (a.has_steps and b.has_steps):
        notes.append("the logs' norms are paired in their order")
        steps_of_b = a.steps[: len(b.steps)]
    elif offset := _offset(a, b):
        notes.append(
            f"B's step {b.steps[0]} is taken for A's step {b.steps[0] + offset}, and so on"
        )
        steps_of_b = b.steps + offset
    window = a.between(first, last)
    steps, in_a, in_b = np.intersect1d(a.steps[window], steps_of_b, return_indices=True)
    if not len(steps):
        raise ValueError(
            f"the logs share no step: A has {a.steps[window][0]} to {a.steps[window][-1]}, and B "
            f"has {b.steps[0]} to {b.steps[-1]}"
        )
    if first is None and last is None:
        for name, run in (("A", a), ("B", b)):
            if alone := len(run.steps) - len(steps):
                notes.append(f"steps that only {name} has are left out: {alone:,}")
    return Pair(a, b, steps, in_a + window.start, in_b, notes)


def _rounding(norms: Array) -> float:
    """How far printing with few decimals may have moved each norm."""
    norms = norms[norms < 1e9]
    if len(np.unique(norms[:1000])) < 2:  # A lone 0.5 does not show that it was rounded.
        return 0.0
    for decimals in range(1, _MOST_DECIMALS + 1):
        if np.allclose(np.round(norms, decimals), norms, rtol=1e-12, atol=0):
            return 0.5 * 10.0**-decimals
    return 0.0


def _differ(a: Array, b: Array, tolerance: float, slack: float) -> Array:
    """Two norms that are not finite agree."""
    is_far = np.abs(a - b) > tolerance * np.maximum(a, b) + slack
    return np.asarray(is_far | (np.isnan(a) != np.isnan(b)))


def _finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _difference(a: float, b: float) -> Record:
    ratio = _finite_or_none(float(b) / float(a)) if a > 0 else None
    return {"a": _finite_or_none(a), "b": _finite_or_none(b), "ratio": ratio}


def _shared_layers(pair: Pair, place: int) -> dict[str, tuple[float, float]]:
    """Without layers, a log may still have its largest parameters."""
    of_a, of_b = pair.a.record(pair.in_a[place]), pair.b.record(pair.in_b[place])
    for key in ("layers", "largest"):
        a, b = blame.numbers(of_a, key), blame.numbers(of_b, key)
        if shared := {name: (a[name], b[name]) for name in a if name in b}:
            return shared
    return {}


def _parted_layers(pair: Pair, place: int, tolerance: float) -> Record:
    """A layer whose true gradient is zero holds only rounding, so tiny differences pass."""
    slack = tolerance**2 * np.nan_to_num(pair.a.norms[pair.in_a[place]])
    return {
        name: _difference(a, b)
        for name, (a, b) in _shared_layers(pair, place).items()
        if abs(a - b) > tolerance * max(a, b) + slack
    }


def _factor(pair: Pair, place: int, tolerance: float, slack: float) -> Record | None:
    """The ratio at the first parted step, if the next steps have it too, or all layers do."""
    a, b = (norms[place:] for norms in pair.norms())
    ratios = pair.ratios()[place:]
    if not 0 < ratios[0] < math.inf or not _differ(a[:1], b[:1], tolerance, slack)[0]:
        return None
    factor = float(ratios[0])
    # A slow drift is no factor, so the ratio must vary by far less than it differs from 1.
    leeway = min(max(tolerance, _LEEWAY), abs(math.log(factor)) / 10)
    misses = _differ(a * factor, b, leeway, 2 * slack * max(1, factor))
    count = int(np.append(misses[1:], True).argmax()) + 1
    holds_in_next_steps = count >= max(_FEWEST_FOR_A_FACTOR, min(_STEPS_FOR_A_FACTOR, len(misses)))
    of_a, of_b = np.array([*_shared_layers(pair, place).values()]).reshape(-1, 2).T
    holds_in_all_layers = len(of_a) > 1 and not _differ(of_a * factor, of_b, leeway, 0).any()
    if not (holds_in_next_steps or holds_in_all_layers):
        return None
    value = float(f"{np.nanmedian(ratios[:count]):.4g}")
    return {"value": value, "steps": count, "of_steps": len(misses)}


def compare(pair: Pair, tolerance: float) -> Record:
    a, b = pair.norms()
    slack = _rounding(pair.a.norms) + _rounding(pair.b.norms)
    parted = _differ(a, b, tolerance, slack)
    place = int(parted.argmax()) if parted.any() else len(parted)
    has_layers = bool(_shared_layers(pair, int((a + b > 0).argmax())))
    if has_layers:  # A small layer may part while the whole norm still agrees.
        place = next((i for i in range(place) if _parted_layers(pair, i, tolerance)), place)
    with np.errstate(invalid="ignore"):
        largest = np.fmax.reduce(np.abs(a - b) / np.maximum(a, b), initial=0)
    result = {
        "a": {"source": str(pair.a.source), "format": pair.a.format, "key": pair.a.key},
        "b": {"source": str(pair.b.source), "format": pair.b.format, "key": pair.b.key},
        "notes": pair.notes,
        "steps": len(pair.steps),
        "first_step": int(pair.steps[0]),
        "last_step": int(pair.steps[-1]),
        "tolerance": tolerance,
        "layers_compared": has_layers,
        "agree": place == len(parted),
        "largest_difference": float(largest),
        "parted_steps": int(np.count_nonzero(parted)),
        "parting": None,
        "factor": None,
    }
    if place < len(parted):
        result["parting"] = {
            "step": int(pair.steps[place]),
            **_difference(a[place], b[place]),
            "layers": _parted_layers(pair, place, tolerance),
        }
        result["factor"] = _factor(pair, place, tolerance, slack)
    return result
