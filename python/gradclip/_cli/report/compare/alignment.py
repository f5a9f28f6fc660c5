"""Pairs the steps of two logs, or says why they cannot be lined up."""

import math
from typing import NamedTuple

import numpy as np

from gradclip._cli.report.compare.differences import differ, rounding_errors
from gradclip._cli.report.run import Flags, Floats, Integers, Run, usual_stride

_FIRST_PAIRS = 20  # This many pairs decide between two ways of lining up the logs.
_FEWEST_FOR_A_MATCH = 5
_MOST_SHIFTS_TRIED = 1000


class Pair(NamedTuple):
    """Two runs, and the steps that they share. A "place" is an index into these steps.

    Attributes:
        a: The first run.
        b: The second run.
        steps: The numbers of the shared steps.
        in_a: The index of each shared step in A.
        in_b: The index of each shared step in B.
        slack: How far rounding in the logs may have moved each step's norms apart.
        notes: What the user should know about how the logs were read and lined up.
    """

    a: Run
    b: Run
    steps: Integers
    in_a: Integers
    in_b: Integers
    slack: Floats
    notes: list[str]

    def norms(self) -> tuple[Floats, Floats]:
        """Returns A's and B's norms at the shared steps."""
        return self.a.norms[self.in_a], self.b.norms[self.in_b]

    def ratios(self) -> Floats:
        """Returns B's norms divided by A's."""
        a, b = self.norms()
        with np.errstate(all="ignore"):
            return b / a

    def parted(self, tolerance: float) -> Flags:
        """Returns whether the global norms differ at each shared step."""
        return differ(*self.norms(), tolerance, self.slack)


def align(a: Run, b: Run, first: int | None, last: int | None, tolerance: float) -> Pair:
    """Pairs the steps from `first` to `last`, which are A's numbers if A has step numbers.

    Raises:
        ValueError: If there is nothing to compare, or the logs cannot be lined up.
    """
    for run in (a, b):
        if not (np.diff(run.steps) > 0).all():
            raise ValueError(f"several runs wrote {run.source}; give each its own log= or name=")
    if not ((a.norms > 0).any() or (b.norms > 0).any()):
        raise ValueError("the logs have no norm but 0 or NaN, so nothing can be compared")
    aligner = _Aligner(a, b, tolerance)
    if a.has_steps and b.has_steps:
        pair = aligner.by_step_numbers(first, last)
    else:
        pair = aligner.without_step_numbers(first, last)
    if not any((norms > 0).any() for norms in pair.norms()):
        raise ValueError("the shared steps have no norm but 0 or NaN, so nothing can be compared")

    notes = [f"A: {note}" for note in a.notes] + [f"B: {note}" for note in b.notes] + pair.notes
    if first is None and last is None:
        for name, run in (("A", a), ("B", b)):
            if unpaired := len(run.steps) - len(pair.steps):
                notes.append(f"steps that only {name} has are left out: {unpaired:,}")
    return pair._replace(notes=notes)


class _Aligner:
    def __init__(self, a: Run, b: Run, tolerance: float) -> None:
        self._a, self._b = a, b
        self._tolerance = tolerance
        self._errors_a, self._errors_b = rounding_errors(a.norms), rounding_errors(b.norms)

    def _pair(self, steps: Integers, in_a: Integers, in_b: Integers, *notes: str) -> Pair:
        slack = self._errors_a[in_a] + self._errors_b[in_b]
        return Pair(self._a, self._b, steps, in_a, in_b, slack, list(notes))

    def _shifted(self, shift: int) -> Pair:
        """Pairs each step of B with the step of A whose number is greater by `shift`."""
        steps_a, steps_b = self._a.steps, self._b.steps + shift
        in_a = np.searchsorted(steps_a, steps_b).clip(max=len(steps_a) - 1)
        in_b = np.flatnonzero(steps_a[in_a] == steps_b)
        pair = self._pair(steps_b[in_b], in_a[in_b], in_b)
        if shift:
            pair.notes.append(
                f"B's step {self._b.steps[0]} is taken for A's step {steps_b[0]}, and so on"
            )
        return pair

    def by_step_numbers(self, first: int | None, last: int | None) -> Pair:
        """Pairs equal numbers, allowing for one trainer that counts from 0 and one from 1."""
        a, b = self._a, self._b
        expected, other = _possible_shifts(a.steps, b.steps)
        pair = self._shifted(expected)
        if other != expected and self._fits_better(candidate := self._shifted(other), pair):
            pair = candidate
        if len(pair.steps):
            self._refuse_other_numbering(_select(pair, slice(_FIRST_PAIRS)))

        steps_a = a.steps[a.between(first, last)]
        pair = _between(pair, first, last)
        if not len(pair.steps):
            raise ValueError(
                f"the logs cannot be lined up, since they share no step: A has {steps_a[0]} to "
                f"{steps_a[-1]}, and B has {b.steps[0]} to {b.steps[-1]}"
            )
        return pair

    def _fits_better(self, pair: Pair, other: Pair) -> bool:
        if not len(pair.steps):
            return False
        roughness, other_roughness = _roughness(pair), _roughness(other)
        if max(roughness, other_roughness) > 2 * min(roughness, other_roughness):
            return roughness < other_roughness
        return self._agreeing_steps(pair) > self._agreeing_steps(other)

    def _agreeing_steps(self, pair: Pair) -> int:
        """Counts the first pairs, up to the first one whose norms differ."""
        parted = _select(pair, slice(_FIRST_PAIRS)).parted(self._tolerance)
        return int(np.append(parted, True).argmax())

    def _refuse_other_numbering(self, start: Pair) -> None:
        """Raises ValueError if equal step numbers have unrelated norms, but other steps match."""
        if start.parted(self._tolerance).mean() <= 0.5 or _roughness(start) <= self._tolerance:
            return
        a, b = self._a, self._b
        in_order = np.arange(min(len(a.steps), len(b.steps), _FIRST_PAIRS))
        candidates = [(in_order, in_order)]
        candidates += _shifts_that_match(a, b, self._tolerance)
        candidates += [(in_a, in_b) for in_b, in_a in _shifts_that_match(b, a, self._tolerance)]
        for in_a, in_b in candidates:
            if len(in_a) < _FEWEST_FOR_A_MATCH or np.ptp(np.nan_to_num(a.norms[in_a])) == 0:
                continue
            if not self._pair(a.steps[in_a], in_a, in_b).parted(self._tolerance).any():
                raise ValueError(
                    "the logs cannot be lined up, since they have the same norms under different "
                    f"step numbers: A's steps {_some(a.steps[in_a])} match B's steps "
                    f"{_some(b.steps[in_b])}. Log the trainer's step in both runs; a Clipper takes "
                    "it as fields={'trainer_step': step}"
                )

    def without_step_numbers(self, first: int | None, last: int | None) -> Pair:
        """Pairs the norms by their order, if the norms themselves confirm that order."""
        a, b = self._a, self._b
        numbered = b if b.has_steps else a
        numbered.between(first, last)  # This raises if the range is empty.
        in_order = np.arange(min(len(a.steps), len(b.steps)))
        note = "the logs' norms are paired in their order"
        candidates = [self._pair(numbered.steps[in_order], in_order, in_order, note)]

        # Transformers prints no step numbers, and prints the steps that logging_steps divides.
        other_count = len(a.steps if numbered is b else b.steps)
        stride = round(len(numbered.steps) / other_count)
        if stride > 1:
            sampled = np.flatnonzero(numbered.steps % stride == 0)[:other_count]
            in_a, in_b = sampled, np.arange(len(sampled))
            if numbered is b:
                in_a, in_b = in_b, in_a
            note = f"the log without step numbers is taken to hold one step in every {stride}"
            candidates.append(self._pair(numbered.steps[sampled], in_a, in_b, note))

        for candidate in candidates:
            pair = _between(candidate, first, last)
            if len(pair.steps) and not pair.parted(self._tolerance).any():
                return pair
        whole = candidates[0]
        is_confirmed = self._agreeing_steps(whole) > 0 or _roughness(whole) <= self._tolerance
        if len(a.steps) == len(b.steps) and is_confirmed:
            return _between(whole, first, last)
        unnumbered = a if numbered is b else b
        raise ValueError(
            f"the logs cannot be lined up: {unnumbered.source} has no step numbers, and A's "
            f"{len(a.steps):,} norms do not match B's {len(b.steps):,} in their order. Use logs "
            "with step numbers, such as Transformers' trainer_state.json"
        )


def _first_step_number(steps: Integers) -> int | None:
    """Returns the trainer's first step number, 0 or 1, or None if the log does not show it."""
    stride = usual_stride(steps)
    if steps[0] in (0, stride - 1):  # Lightning logs the steps 49, 99 and so on.
        return 0
    if steps[0] in (1, stride):
        return 1
    return None


def _possible_shifts(a: Integers, b: Integers) -> tuple[int, int]:
    """Returns what probably has to be added to B's step numbers, and the one alternative."""
    origin_a, origin_b = _first_step_number(a), _first_step_number(b)
    if origin_a is not None and origin_b is not None and origin_a != origin_b:
        return origin_a - origin_b, 0
    if abs(a[0] - b[0]) == 1:
        return 0, int(a[0] - b[0])
    if origin_a is not None and origin_b is None:
        return 0, 2 * origin_a - 1
    if origin_b is not None and origin_a is None:
        return 0, 1 - 2 * origin_b
    return 0, 0


def _roughness(pair: Pair) -> float:
    """Returns how much the ratio of the first norms changes from step to step.

    The roughness is small if the same steps are paired, even if the runs differ by a factor.
    """
    with np.errstate(all="ignore"):
        changes = np.abs(np.diff(np.log(_select(pair, slice(_FIRST_PAIRS)).ratios())))
    changes = changes[np.isfinite(changes)]
    return float(np.median(changes)) if len(changes) else math.inf


def _shifts_that_match(run: Run, other: Run, tolerance: float) -> list[tuple[Integers, Integers]]:
    """Returns the indices of paired steps, for each shift at which `other`'s first norm fits."""
    first_steps = other.steps[:_FIRST_PAIRS]
    distances = np.nan_to_num(np.abs(run.norms - other.norms[0]), nan=np.inf)
    nearest = np.argsort(distances)[:_MOST_SHIFTS_TRIED]
    found = []
    for start in nearest[distances[nearest] <= tolerance * other.norms[0]]:
        wanted = first_steps + (run.steps[start] - first_steps[0])
        indices = np.searchsorted(run.steps, wanted).clip(max=len(run.steps) - 1)
        is_logged = run.steps[indices] == wanted
        found.append((indices[is_logged], np.flatnonzero(is_logged)))
    return found


def _select(pair: Pair, places: slice) -> Pair:
    return pair._replace(
        steps=pair.steps[places],
        in_a=pair.in_a[places],
        in_b=pair.in_b[places],
        slack=pair.slack[places],
    )


def _between(pair: Pair, first: int | None, last: int | None) -> Pair:
    start = None if first is None else np.count_nonzero(pair.steps < first)
    stop = None if last is None else np.count_nonzero(pair.steps <= last)
    return _select(pair, slice(start, stop))


def _some(steps: Integers) -> str:
    return ", ".join(map(str, steps[:3])) + " and so on"
