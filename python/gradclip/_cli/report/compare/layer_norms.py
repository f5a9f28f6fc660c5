"""Compares the norms of single layers or parameters, where both logs have them."""

import math
from itertools import chain
from typing import NamedTuple, cast

import numpy as np

from gradclip._cli.report.compare.alignment import Pair
from gradclip._cli.report.compare.differences import Difference, difference
from gradclip._cli.report.run import Flags, Floats, Integers

# The keys under which A and B may list their norms. "largest" holds the five largest parameters.
# A CSV's "layers" are often parameters too, so the two keys are also compared with each other.
_KEY_PAIRS = (
    ("layers", "layers"),
    ("largest", "largest"),
    ("layers", "largest"),
    ("largest", "layers"),
)
_STEPS_AT_ONCE = 256
_SQUARES_PRECISION = 1e-6  # This allows for a global norm that was rounded to float32.
_LARGEST_EXCESS = 1e-3  # This allows for a global norm that torch summed in float32.


class LayerDifference(Difference, total=False):
    """A layer's norm in both runs.

    `unlisted_in` is "a" or "b" if that run's log does not list the layer. That run's value is then
    the largest norm that the layer can have had, which is 0 for a layer without a gradient.
    """

    unlisted_in: str


class _Listed(NamedTuple):
    """The norms that one run lists in some steps. Each array has one entry for each norm."""

    by_step: list[dict[str, float]]
    totals: Floats  # This one has the global norm of each step.
    steps: Integers  # The index into `by_step` of each norm's step.
    norms: Floats
    in_other_run: Floats  # The same layer's norm in the other run, or NaN if that is not listed.

    def sum_of_squares(self, is_included: Flags) -> Floats:
        squares = np.where(is_included, self.norms, 0) ** 2
        return np.asarray(np.bincount(self.steps, squares, len(self.by_step)))


class LayerNorms:
    """The evidence in the layers' norms. A small layer may differ while the global norms agree."""

    description = "layers"

    def __init__(self, pair: Pair, tolerance: float) -> None:
        self._pair = pair
        self._tolerance = tolerance
        a, b = pair.norms()
        place = int(((a > 0) & (b > 0)).argmax())
        self._key_pairs = [keys for keys in _KEY_PAIRS if self._shared(keys, place)]

    def is_available(self) -> bool:
        """Returns whether the logs list any layer or parameter under the same name."""
        return bool(self._key_pairs)

    def first_difference(self, stop: int) -> int | None:
        """Returns the first place before `stop` at which a layer differs, or None."""
        for start in range(0, stop, _STEPS_AT_ONCE):
            places = slice(start, min(start + _STEPS_AT_ONCE, stop))
            sides = self._compare(self._key_pairs[0], places)
            parted = np.concatenate([side.steps[is_parted] for side, _, is_parted in sides])
            if len(parted):
                return start + int(parted.min())
        return None

    def differences(self, place: int) -> dict[str, LayerDifference]:
        """Returns the layers that differ at a place, or else the parameters that do."""
        for keys in self._key_pairs:
            found: dict[str, LayerDifference] = {}
            sides = self._compare(keys, slice(place, place + 1))
            for other_run, (side, others, is_parted) in zip("ba", sides, strict=False):
                names = list(side.by_step[0])
                for index in np.flatnonzero(is_parted):
                    a, b = side.norms[index], others[index]
                    if other_run == "a":
                        a, b = b, a
                    found[names[index]] = cast(LayerDifference, difference(a, b))
                    if np.isnan(side.in_other_run[index]):
                        found[names[index]]["unlisted_in"] = other_run
            if found:
                return found
        return {}

    def shared_norms(self, place: int) -> tuple[Floats, Floats]:
        """Returns A's and B's norms of the layers that both logs list at a place."""
        shared = self._shared(self._key_pairs[0], place) if self._key_pairs else []
        a, b = np.array(shared).reshape(-1, 2).T
        return a, b

    def _read(
        self, keys: tuple[str, str], places: slice
    ) -> tuple[list[dict[str, float]], list[dict[str, float]]]:
        pair = self._pair
        in_a = pair.a.named_norms(keys[0], pair.in_a[places])
        return in_a, pair.b.named_norms(keys[1], pair.in_b[places])

    def _shared(self, keys: tuple[str, str], place: int) -> list[tuple[float, float]]:
        (a,), (b,) = self._read(keys, slice(place, place + 1))
        return [(a[name], b[name]) for name in a if name in b]

    def _compare(self, keys: tuple[str, str], places: slice) -> list[tuple[_Listed, Floats, Flags]]:
        """Compares A's listed norms with B's, and then B's with A's if the names differ.

        Returns:
            For each direction: the listed norms, the most that is known of the same layers' norms
            in the other run, and which of them differ.
        """
        pair = self._pair
        in_a, in_b = self._read(keys, places)
        a = _listed(in_a, in_b, pair.a.norms[pair.in_a[places]])
        if sum(map(len, in_b)) == len(a.norms) and not np.isnan(a.in_other_run).any():
            return [(a, a.in_other_run, self._are_parted(a, a.in_other_run))]

        b = _listed(in_b, in_a, pair.b.norms[pair.in_b[places]])
        sides = []
        for side, other, other_key in ((a, b, keys[1]), (b, a, keys[0])):
            is_unlisted = np.isnan(side.in_other_run)
            bounds = np.minimum(_upper_bounds(side, other, other_key), side.norms)
            others = np.where(is_unlisted, bounds, side.in_other_run)
            sides.append((side, others, self._are_parted(side, others)))
        return sides

    def _are_parted(self, side: _Listed, others: Floats) -> Flags:
        # A layer whose true gradient is zero holds only rounding errors, so tiny differences pass.
        slack = self._tolerance**2 * np.nan_to_num(side.totals)[side.steps]
        allowed = self._tolerance * np.maximum(side.norms, others) + slack
        return np.asarray(np.abs(side.norms - others) > allowed)


def _listed(own: list[dict[str, float]], other: list[dict[str, float]], totals: Floats) -> _Listed:
    steps = np.repeat(np.arange(len(own)), list(map(len, own)))
    norms = np.fromiter(chain.from_iterable(map(dict.values, own)), float, len(steps))
    nan = math.nan
    same_names = [b.get(name, nan) for a, b in zip(own, other, strict=True) for name in a]
    return _Listed(own, totals, steps, norms, np.array(same_names, float))


def _upper_bounds(side: _Listed, other: _Listed, other_key: str) -> Floats:
    """Returns the largest norm that each of `side`'s layers can have if `other` does not list it.

    The layer may be frozen in the other run, but it may also have another name there, or be left
    out of the log. In those cases its gradient is in the part of the other run's global norm that
    the shared layers do not account for. The bound is NaN where nothing can be said.
    """
    with np.errstate(all="ignore"):
        squared_totals = other.totals**2
        noise = _SQUARES_PRECISION * squared_totals
        is_shared = ~np.isnan(other.in_other_run)
        unshared = other.sum_of_squares(~is_shared)
        unlisted = squared_totals - other.sum_of_squares(is_shared) - unshared
        # The listed norms exceed the total if the layers overlap, or if the order is not 2.
        unlisted[unlisted < -_LARGEST_EXCESS * squared_totals] = np.nan
        unlisted = np.where(unlisted <= noise, 0, unlisted + noise)
        bounds: Floats = np.sqrt(unshared + unlisted)[side.steps]
        if other_key != "largest":
            return bounds

        # A parameter that is not among the largest is no larger than any of them. It might have
        # been renamed or split, so this counts only if the global norm lacks its share.
        smallest = np.array([min(norms.values(), default=np.inf) for norms in other.by_step])
        has_shared = np.bincount(other.steps, is_shared, len(smallest)) > 0
        shortfall = (side.totals**2 - squared_totals)[side.steps] / side.norms**2
        is_lacking = has_shared[side.steps] & (shortfall > 0.5)
        return np.where(is_lacking, np.fmin(bounds, smallest[side.steps]), bounds)
