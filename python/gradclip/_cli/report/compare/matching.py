"""Finds out which of B's parameters is which of A's."""

from collections import Counter, defaultdict
from itertools import product
from typing import NamedTuple

import numpy as np

from gradclip._cli.report.compare.sketch_logs import Sketch

# The sketches of unrelated gradients have a cosine of about 1/8.
_LEAST_COSINE_OF_A_TWIN = 0.9


class Matching(NamedTuple):
    """The parameters of two runs in one step.

    Attributes:
        pairs: Each parameter that both runs have, as A's and B's sketch.
        renamed: The number of pairs that were matched by their gradients, and not by their names.
        only_a: The parameters that have a gradient in A, and no counterpart in B.
        only_b: The same for B.
    """

    pairs: list[tuple[Sketch, Sketch]]
    renamed: int
    only_a: list[Sketch]
    only_b: list[Sketch]


def match(a: list[Sketch], b: list[Sketch]) -> Matching:
    """Matches parameters by their names, and the remaining ones by their shapes and gradients.

    Raises:
        ValueError: If the runs share no parameter.
    """
    names_a, names_b = [each.name for each in a], [each.name for each in b]
    # Pipeline stages that each number their layers from 0 have names that say little.
    names_repeat = len(set(names_a)) < len(a) or len(set(names_b)) < len(b)
    partners: dict[int, int] = {}
    if names_a == names_b:
        partners = {index: index for index in range(len(a))}
    elif not names_repeat:
        partners = _by_name(names_a, names_b)
    twins: dict[int, int] = {}
    if partners or names_repeat:
        twins = _by_gradient(a, b, partners)
    if not partners and not twins:
        raise ValueError(
            f"the runs share no parameter: A has names such as {_some(names_a)}, and B has "
            f"{_some(names_b)}. Give the model itself to the Clipper, or to attach() as model=, or "
            "pass (name, parameter) pairs with the same names in both runs"
        )
    partners |= twins
    matched_in_b = set(partners.values())
    a, b = _numbered(a), _numbered(b)
    return Matching(
        [(a[i], b[partners[i]]) for i in sorted(partners)],
        len(twins),
        [each for i, each in enumerate(a) if each.norm and i not in partners],
        [each for j, each in enumerate(b) if each.norm and j not in matched_in_b],
    )


def _by_name(a: list[str], b: list[str]) -> dict[int, int]:
    """Matches equal names, without the prefix that a wrapper such as a LightningModule adds."""
    best: dict[int, int] = {}
    for short_a, short_b in product(_without_prefixes(a), _without_prefixes(b)):
        in_b = {name: j for j, name in enumerate(short_b)}
        partners = {i: in_b[name] for i, name in enumerate(short_a) if name in in_b}
        # Cutting both runs' names would make "encoder.weight" the same as "decoder.weight".
        if len(partners) > len(best) and (short_a == a or short_b == b):
            best = partners
    return best


def _without_prefixes(names: list[str]) -> list[list[str]]:
    """Returns the names as they are, and without each dotted prefix that all of them have."""
    versions = [names]
    while len({name.partition(".")[0] for name in names}) == 1 and all("." in n for n in names):
        names = [name.partition(".")[2] for name in names]
        versions.append(names)
    return versions


def _by_gradient(a: list[Sketch], b: list[Sketch], partners: dict[int, int]) -> dict[int, int]:
    """Matches the remaining parameters of equal shape, the most similar gradients first."""
    by_shape: dict[tuple[int, ...], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, (sketches, taken) in enumerate(((a, set(partners)), (b, set(partners.values())))):
        for index, sketch in enumerate(sketches):
            if index not in taken:
                by_shape[sketch.shape][side].append(index)

    twins: dict[int, int] = {}
    for in_a, in_b in by_shape.values():
        if not in_a or not in_b:
            continue
        units_a = np.array([a[i].values / (a[i].norm or 1) for i in in_a])
        units_b = np.array([b[j].values / (b[j].norm or 1) for j in in_b])
        cosines = np.abs(units_a @ units_b.T)
        # If both runs have equally many left, each has a counterpart, however wrong its gradient.
        least = 0.0 if len(in_a) == len(in_b) else _LEAST_COSINE_OF_A_TWIN
        for row in np.argsort(-cosines.max(axis=1), kind="stable"):
            column = int(cosines[row].argmax())
            if cosines[row, column] >= least:
                twins[in_a[row]] = in_b[column]
                cosines[:, column] = -1
    return twins


def _numbered(sketches: list[Sketch]) -> list[Sketch]:
    """Tells repeated names apart, as in "0.weight" and "0.weight#2"."""
    uses: Counter[str] = Counter()
    result = []
    for sketch in sketches:
        uses[sketch.name] += 1
        suffix = f"#{uses[sketch.name]}" if uses[sketch.name] > 1 else ""
        result.append(sketch._replace(name=sketch.name + suffix))
    return result


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:2])) or "none"
