"""Ranks that train together get the same norm, by the same rule, whether or not they communicate.

Each rank posts the outcomes of its first calls, and reads those of a few peers. One outcome without
a counterpart proves nothing: the peer may be late, or this may be a call that one rank alone makes.
But if two ranks, over the same stretch of the run, each make several calls in a row that the other
has not made, then they do not hold copies.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch.distributed as dist

from gradclip._clip.check import advice
from gradclip._clip.check.copies import NEGLIGIBLE
from gradclip._clip.check.store import Store
from gradclip._torch.parameters import process_groups

_MOST_SERIES = 32  # On a rank's board.
_SAME_BITS = 1e-5  # Between paths, or orders of summing.


class Outcome(NamedTuple):
    clock: int  # See `clock`.
    position: int  # In its series.
    norm: float
    parts: list[float]  # Some tensors' own norms, if this rank holds all the gradients.
    tolerance: float  # For gradients that each rank has worked out by itself.
    rule: int  # A digest.
    learned: float


@dataclass(slots=True)
class Series:
    """One rank's calls on one set of parameters."""

    shapes: int  # A digest.
    clips: bool  # Otherwise it only measures.
    outcomes: list[Outcome] = field(default_factory=list)


def clock(scope: Sequence[int]) -> int:
    """The number of collectives so far that all these ranks had to join."""
    count = 0
    for group in process_groups():
        if group.size() >= len(scope) and set(scope) <= set(dist.get_process_group_ranks(group)):
            with contextlib.suppress(RuntimeError):  # Not every backend counts.
                count += group._get_sequence_number_for_group()  # type: ignore[attr-defined]
    return count


class Board:
    """This rank's latest series, as its peers can read them."""

    def __init__(self, store: Store) -> None:
        self._store, self._rank = store, dist.get_rank()
        self._series: list[Series] = []
        self._has_overflowed = False

    def post(self, series: Series, outcome: Outcome) -> None:
        if not any(each is series for each in self._series):
            # With more series than fit, a counterpart may have been pushed off the board.
            self._has_overflowed |= bool(series.outcomes)
            self._series = [*self._series[1 - _MOST_SERIES :], series]
        series.outcomes.append(outcome)
        posted = [(each.shapes, each.clips, each.outcomes) for each in self._series]
        self._store.write(f"board/{self._rank}", [] if self._has_overflowed else posted)

    def contradiction(
        self, series: Series, scope: Sequence[int], names: Callable[[], list[str]]
    ) -> str:
        """A refusal's text, or nothing. `names` gives those of an outcome's parts."""
        if len(series.outcomes) < 2 or self._has_overflowed:
            return ""
        if series.outcomes[0].clock == series.outcomes[-1].clock != clock(scope):
            return ""  # Dry runs, perhaps, before the ranks began to train together.
        # Neighbours link all ranks. With the one opposite, most see a difference at the same time.
        place = scope.index(self._rank)
        peers = {scope[(place + step) % len(scope)] for step in (1, -1, len(scope) // 2)}
        for peer in sorted(peers - {self._rank}):
            theirs = [_series_from(each) for each in self._store.read(f"board/{peer}") or ()]
            for other in _counterparts(series, theirs):
                if _are_apart(series, self._series, other, theirs):
                    return _explained((self._rank, peer), series, other, names())
        return ""


def _series_from(posted: list[Any]) -> Series:
    shapes, clips, outcomes = posted
    return Series(shapes, clips, [Outcome(*each) for each in outcomes])


def _counterparts(series: Series, theirs: list[Series]) -> list[Series]:
    """The peer's series that should have had the same outcomes: the closest that there are."""
    start = series.outcomes[1].clock
    recent = [other for other in theirs if other.outcomes and other.outcomes[-1].clock >= start]
    alike = [other for other in recent if other.shapes == series.shapes]
    same_use = [other for other in alike or recent if other.clips == series.clips]
    return same_use or alike


def _are_apart(series: Series, mine: list[Series], other: Series, theirs: list[Series]) -> bool:
    my_run, their_run = _unmatched(series, theirs), _unmatched(other, mine)
    never_matched = my_run == series.outcomes and their_run == other.outcomes
    needed = 2 if never_matched and series.shapes == other.shapes else 3
    if not my_run or not their_run:
        return False
    start, end = (
        max(my_run[0].clock, their_run[0].clock),
        min(my_run[-1].clock, their_run[-1].clock),
    )
    counts = (sum(start <= each.clock <= end for each in run) for run in (my_run, their_run))
    return min(counts) >= needed


def _unmatched(series: Series, board: list[Series]) -> list[Outcome]:
    """Its outcomes since the last one that is also on the other rank's board."""
    others = [outcome for each in board for outcome in each.outcomes]
    run: list[Outcome] = []
    for outcome in series.outcomes:
        run = [] if any(_is_same(outcome, other) for other in others) else [*run, outcome]
    return run


def _is_same(a: Outcome, b: Outcome) -> bool:
    learned_alike = math.isclose(a.learned, b.learned, rel_tol=4 * a.tolerance)
    return _has_same_norm(a, b) and a.rule == b.rule and learned_alike


def _has_same_norm(a: Outcome, b: Outcome) -> bool:
    """Unrelated norms are often within the wide tolerance by chance. So that holds only for the
    same step, and for each part too."""
    if math.isclose(a.norm, b.norm, rel_tol=_SAME_BITS):
        return True
    is_close = math.isclose(a.norm, b.norm, rel_tol=max(a.tolerance, b.tolerance))
    return is_close and a.position == b.position and not any(_parts_differ(a, b))


def _parts_differ(a: Outcome, b: Outcome) -> list[bool]:
    floor = NEGLIGIBLE * math.hypot(*a.parts)
    pairs = zip(a.parts, b.parts, strict=False)
    return [not math.isclose(x, y, rel_tol=a.tolerance, abs_tol=floor) for x, y in pairs]


def _explained(ranks: tuple[int, int], series: Series, other: Series, names: list[str]) -> str:
    last = min(len(series.outcomes), len(other.outcomes)) - 1
    mine, theirs = series.outcomes[last], other.outcomes[last]
    if _has_same_norm(mine, theirs):
        is_rule = mine.rule != theirs.rule
        return advice.different_rules(ranks) if is_rule else advice.different_states(ranks)
    differ = _parts_differ(mine, theirs) if series.shapes == other.shapes else []
    differing = [name for name, differs in zip(names, differ, strict=False) if differs]
    return advice.different_norms(ranks, (mine.norm, theirs.norm), differing)
