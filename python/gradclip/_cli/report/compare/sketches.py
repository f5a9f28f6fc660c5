"""Compares the gradients themselves, in the steps in which both logs have sketches."""

import math
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from gradclip._cli.report.compare.alignment import Pair
from gradclip._cli.report.compare.matching import Matching, match
from gradclip._cli.report.compare.sketch_logs import SIZE, Sketch, sketched_steps, sketches_of
from gradclip._cli.report.compare.tolerances import Tolerances

_MOST_NAMES_IN_A_NOTE = 3
# The rounding errors of so many elements are not multiples or opposites of each other by chance.
_FEWEST_FOR_A_PATTERN = 16
_COSINE_OF_OPPOSITES = -0.9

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
    """What the sketches of one step show.

    Attributes:
        open_share: The share of the gradients' elements that may or may not agree, because their
            parameters have no counterpart or their gradients are too small to tell.
    """

    differences: list[ParameterDifference]
    compared: int
    largest_distance: float
    open_share: float


class Sketches:
    """The evidence in the sketches, which show a gradient's direction as well as its norm.

    Attributes:
        steps: What the sketches show at each place at which both runs have some.
        uncompared: The names of A's and of B's parameters that have no counterpart.
        too_small: The names of the parameters whose gradients differ, but are so small that they
            may hold only rounding errors.
        notes: What the user should know about how the sketches were compared.

    Raises:
        ValueError: If the sketches are damaged, or the runs share no parameter.
    """

    description = "sketches"

    def __init__(self, pair: Pair, tolerances: Tolerances) -> None:
        self._tolerances = tolerances
        self.steps: dict[int, _Step] = {}
        self.uncompared: dict[str, list[str]] = {"a": [], "b": []}
        self.too_small: list[str] = []
        self._renamed = 0
        self._reshaped: list[str] = []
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

    def require_coverage(self) -> None:
        """Raises ValueError if the sketches leave most of the model open in every step."""
        open_share = min((step.open_share for step in self.steps.values()), default=0)
        if open_share > 0.5:
            raise ValueError(
                f"{100 * open_share:.0f}% of the gradients' elements could not be compared, so "
                f"the runs may differ although the rest agrees: {'; '.join(self._open_notes())}. "
                "Fuse the weights alike in both runs, and compare in float32, or give both "
                "Clippers only the parameters that can be compared"
            )

    def _compare(self, matching: Matching) -> _Step:
        self._renamed = max(self._renamed, matching.renamed)
        pairs = list(matching.pairs)
        _extend(self._reshaped, [a for a, b in pairs if a.norm and b.norm and a.shape != b.shape])
        unmatched_size = 0
        if matching.only_a and matching.only_b:
            # One run may have fused what the other keeps apart, and sketches cannot tell.
            _extend(self.uncompared["a"], matching.only_a)
            _extend(self.uncompared["b"], matching.only_b)
            unmatched_size = max(_size(matching.only_a), _size(matching.only_b))
        else:
            pairs += [(each, _absent(each)) for each in matching.only_a]
            pairs += [(_absent(each), each) for each in matching.only_b]

        differences, too_small, largest = self._compare_pairs(pairs)
        _extend(self.too_small, too_small)
        size = unmatched_size + _size([a for a, b in pairs if a.norm or b.norm])
        open_share = (unmatched_size + _size(too_small)) / max(size, 1)
        return _Step(differences, len(pairs), largest, open_share)

    def _compare_pairs(
        self, pairs: list[_Both]
    ) -> tuple[list[ParameterDifference], list[Sketch], float]:
        """Returns the differences, the gradients that are too small, and the largest distance.

        A gradient whose true value is zero holds only rounding errors, which differ from run to
        run. The usual case is a bias that a softmax or a normalization cancels, as in attention's
        keys. That bias sums the same terms as its layer's weight, so the weight's gradient gives
        the errors' size. Any other tiny gradient may be such errors, or a real gradient.
        """
        tolerance = self._tolerances.gradients
        noise_in_model = tolerance**2 * _typical_element(pairs)
        differences, too_small, largest = [], [], 0.0
        for (a, b), weight in zip(pairs, _weights_of_layers(pairs), strict=True):
            noise_in_layer = 0.0
            if weight is not None and weight[0] is not a:
                noise_in_layer = tolerance / 2 * _typical_element([weight])
            if _may_be_noise(a, b, noise_in_layer, tolerance):
                continue
            is_normalization = weight is not None and len(weight[0].shape) == 1
            turn_allowed = self._tolerances.normalization if is_normalization else tolerance
            found = _difference(a, b, turn_allowed)
            allowed = tolerance if _is_mostly_scaled(found) else turn_allowed
            if found["distance"] > allowed:
                if _may_be_noise(a, b, noise_in_model, tolerance) and not _has_pattern(found, a):
                    too_small.append(a)
                    continue
                differences.append(found)
            largest = max(largest, found["distance"])
        return differences, too_small, largest

    def _notes(self, *, in_a: bool, in_b: bool) -> list[str]:
        notes = []
        if in_a != in_b:
            notes.append(
                f"only {'A' if in_a else 'B'} has sketches; a run has them if it passes sketch=, "
                "in the steps whose gradients are finite"
            )
        elif in_a and not self.steps:
            notes.append("no compared step has sketches in both logs and a gradient other than 0")
        if self._renamed:
            notes.append(
                "parameters that were matched by their shapes and gradients, since their names "
                f"differ or repeat: {self._renamed:,}"
            )
        if self._reshaped:
            notes.append(
                "parameters that have another shape in B, so their elements may be in another "
                f"order: {_counted(self._reshaped)}"
            )
        return notes + self._open_notes()

    def _open_notes(self) -> list[str]:
        notes = [
            f"parameters that only {run.upper()} has are not compared: {_counted(names)}"
            for run, names in self.uncompared.items()
            if names
        ]
        if self.too_small:
            notes.append(
                "gradients that differ, but are too small to tell from rounding errors: "
                + _counted(self.too_small)
            )
        return notes


def _counted(names: list[str]) -> str:
    return f"{len(names):,}, such as {', '.join(names[:_MOST_NAMES_IN_A_NOTE])}"


def _extend(names: list[str], sketches: list[Sketch]) -> None:
    """Appends the sketches' names, each only once."""
    names[:] = dict.fromkeys([*names, *(each.name for each in sketches)])


def _size(sketches: list[Sketch]) -> int:
    return sum(each.size for each in sketches)


def _absent(like: Sketch) -> Sketch:
    return like._replace(values=np.zeros(SIZE), norm=0.0)


def _weights_of_layers(pairs: list[_Both]) -> list[_Both | None]:
    """Returns, for each weight and each bias, the weight of the same layer."""
    by_name = {a.name: (a, b) for a, b in pairs if "weight" in a.name}
    return [by_name.get("weight".join(a.name.rsplit("bias", 1))) for a, _ in pairs]


def _may_be_noise(a: Sketch, b: Sketch, error: float, tolerance: float) -> bool:
    """Returns whether an error of this size in each element explains the gap between A and B."""
    gap, floor = float(np.linalg.norm(a.values - b.values)), error * math.sqrt(a.size)
    return gap == 0 or (gap <= floor and tolerance * max(a.norm, b.norm) <= floor)


def _has_pattern(found: ParameterDifference, sketch: Sketch) -> bool:
    """Returns whether a gradient is missing, scaled or negated, which rounding does not do."""
    if sketch.size < _FEWEST_FOR_A_PATTERN:
        return False
    cosine = found["cosine"]
    return cosine is None or cosine <= _COSINE_OF_OPPOSITES or found["kind"] == "factor"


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
