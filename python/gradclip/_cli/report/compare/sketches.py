"""Compares the gradients themselves, in the steps in which both logs have sketches."""

import math
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from gradclip._cli.report.compare.alignment import Pair
from gradclip._cli.report.compare.matching import Matching, match
from gradclip._cli.report.compare.sketch_logs import SIZE, Sketch, sketched_steps, sketches_of
from gradclip._cli.report.compare.tolerances import Tolerances

_MOST_NAMES_IN_A_NOTE = 3

_Both = tuple[Sketch, Sketch]  # One parameter in A and in B.


class ParameterDifference(TypedDict):
    """How one parameter's gradient in B differs from that in A. docs/report.md has the keys."""

    name: str
    name_in_b: str
    kind: Literal["factor", "direction", "missing"]
    distance: float
    cosine: float | None
    factor: float | None
    a: float
    b: float


class _Step(NamedTuple):
    """What the sketches of one step show."""

    differences: list[ParameterDifference]
    compared: int
    largest_distance: float


class Sketches:
    """The evidence in the sketches, which show a gradient's direction as well as its norm.

    Attributes:
        steps: What the sketches show at each place at which both runs have some.
        uncompared: The names of A's and of B's parameters that have no counterpart.
        notes: What the user should know about how the sketches were compared.

    Raises:
        ValueError: If the sketches are damaged, or the runs share no parameter.
    """

    description = "sketches"

    def __init__(self, pair: Pair, tolerances: Tolerances) -> None:
        self._tolerances = tolerances
        self.steps: dict[int, _Step] = {}
        self.uncompared: dict[str, list[str]] = {"a": [], "b": []}
        self._renamed = 0
        in_a, in_b = sketched_steps(pair.a), sketched_steps(pair.b)
        for place in np.flatnonzero(np.isin(pair.in_a, in_a) & np.isin(pair.in_b, in_b)):
            a, b = sketches_of(pair.a, pair.in_a[place]), sketches_of(pair.b, pair.in_b[place])
            if any(each.norm for each in (*a, *b)):  # Equal zeros would prove nothing.
                self.steps[int(place)] = self._compare(match(a, b))
        self.notes = self._notes(in_a=bool(len(in_a)), in_b=bool(len(in_b)))

    def is_available(self) -> bool:
        """Returns whether any step's sketches have been compared."""
        return bool(self.steps)

    def first_difference(self, stop: int) -> int | None:
        """Returns the first place before `stop` at which a gradient differs, or None."""
        places = (place for place, step in self.steps.items() if step.differences)
        return next((place for place in places if place < stop), None)

    def differences(self, place: int) -> list[ParameterDifference]:
        """Returns the parameters that differ at a place, the most distant first."""
        if place not in self.steps:
            return []
        return sorted(self.steps[place].differences, key=lambda each: -each["distance"])

    def _compare(self, matching: Matching) -> _Step:
        self._renamed = max(self._renamed, matching.renamed)
        pairs = list(matching.pairs)
        if matching.only_a and matching.only_b:
            # One run may have fused what the other keeps apart, and sketches cannot tell.
            for run, sketches in (("a", matching.only_a), ("b", matching.only_b)):
                names = [*self.uncompared[run], *(each.name for each in sketches)]
                self.uncompared[run] = list(dict.fromkeys(names))
        else:
            pairs += [(each, _absent(each)) for each in matching.only_a]
            pairs += [(_absent(each), each) for each in matching.only_b]

        tolerance = self._tolerances.gradients
        weights = _weights_of_layers(pairs)
        floors = _noise_floors(pairs, weights, tolerance)
        differences, largest = [], 0.0
        for (a, b), weight, floor in zip(pairs, weights, floors, strict=True):
            gap = np.linalg.norm(a.values - b.values)
            if gap == 0 or (gap <= floor and tolerance * max(a.norm, b.norm) <= floor):
                continue
            found = _difference(a, b, tolerance)
            largest = max(largest, found["distance"])
            is_normalization = weight is not None and len(weight[0].shape) == 1
            if is_normalization and not _is_mostly_scaled(found):
                is_parted = found["distance"] > self._tolerances.normalization
            else:
                is_parted = found["distance"] > tolerance
            if is_parted:
                differences.append(found)
        return _Step(differences, len(pairs), largest)

    def _notes(self, *, in_a: bool, in_b: bool) -> list[str]:
        notes = []
        if in_a != in_b:
            notes.append(f"only {'A' if in_a else 'B'} has sketches; pass sketch= in both runs")
        elif in_a and not self.steps:
            notes.append("no compared step has sketches in both logs and a gradient other than 0")
        if self._renamed:
            notes.append(
                "parameters that were matched by their shapes and gradients, since their names "
                f"differ or repeat: {self._renamed:,}"
            )
        for run, names in self.uncompared.items():
            if names:
                listed = ", ".join(names[:_MOST_NAMES_IN_A_NOTE])
                notes.append(
                    f"parameters that only {run.upper()} has are not compared: {len(names):,}, "
                    f"such as {listed}"
                )
        return notes


def _absent(like: Sketch) -> Sketch:
    return like._replace(values=np.zeros(SIZE), norm=0.0)


def _weights_of_layers(pairs: list[_Both]) -> list[_Both | None]:
    """Returns, for each weight and each bias, the weight of the same layer."""
    by_name = {a.name: (a, b) for a, b in pairs if "weight" in a.name}
    return [by_name.get("weight".join(a.name.rsplit("bias", 1))) for a, _ in pairs]


def _noise_floors(pairs: list[_Both], weights: list[_Both | None], tolerance: float) -> list[float]:
    """Returns, for each parameter, the gap that rounding may cause however small its gradient is.

    A gradient whose true value is zero holds only rounding errors, which differ from run to run.
    The usual case is a bias that a softmax or a normalization cancels, as in attention's keys. That
    bias sums the same terms as its layer's weight, so the weight's gradient gives the errors' size.
    """
    in_model = _typical_element(pairs)
    floors = []
    for (a, _), weight in zip(pairs, weights, strict=True):
        floor = tolerance**2 * in_model
        if weight is not None and weight[0] is not a:
            floor = max(floor, tolerance / 2 * _typical_element([weight]))
        floors.append(floor * math.sqrt(a.size))
    return floors


def _typical_element(pairs: list[_Both]) -> float:
    """Returns the root mean square of these gradients' elements, in the run where it is larger."""
    norm = math.hypot(*(max(a.norm, b.norm) for a, b in pairs))
    return norm / math.sqrt(max(sum(a.size for a, _ in pairs), 1))


def _is_mostly_scaled(found: ParameterDifference) -> bool:
    """Returns whether the norms alone account for half of the squared distance."""
    change = abs(found["a"] - found["b"]) / max(found["a"], found["b"])
    return 2 * change**2 >= found["distance"] ** 2


def _difference(a: Sketch, b: Sketch, tolerance: float) -> ParameterDifference:
    gap = float(np.linalg.norm(a.values - b.values))
    result: ParameterDifference = {
        "name": a.name,
        "name_in_b": b.name,
        "kind": "missing",
        "distance": gap / max(a.norm, b.norm),
        "cosine": None,
        "factor": 0.0 if a.norm else None,
        "a": a.norm,
        "b": b.norm,
    }
    if a.norm and b.norm:
        cosine = float(np.clip((a.values / a.norm) @ (b.values / b.norm), -1, 1))
        factor = cosine * b.norm / a.norm  # This multiple of A's gradient is nearest to B's.
        unexplained = float(np.linalg.norm(b.values - factor * a.values))
        is_factor = unexplained <= min(tolerance * b.norm, gap / 2)
        result["kind"] = "factor" if is_factor else "direction"
        result["cosine"], result["factor"] = cosine, factor
    return result
