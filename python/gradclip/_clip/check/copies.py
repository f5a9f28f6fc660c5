"""Inside a call that communicates, copies must be equal, and pieces must not be.

Before the call's collective, each rank offers its tensors' norms under a key that it shares with
the ranks that should hold the same. The first to write sets the value, and the others compare
theirs with it. A rank that sees a difference refuses through the collective, so nothing is written
anywhere.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip._backend.local_norm import local_norm_now
from gradclip._clip.check import advice
from gradclip._clip.check.store import Store
from gradclip._layout.plan import Plan
from gradclip._layout.resolved import ResolvedSharding
from gradclip._torch.groups import ReduceGroup

NEGLIGIBLE = 1e-3  # Of a rank's norm. A gradient that should be zero is all rounding noise.

Place = tuple[tuple[int, ...], ...]  # For each cut: its parts, its stride, and this rank's part.
_SAME_WEIGHTS = 1e-5


class Offer(NamedTuple):
    rank: int
    counts: bool  # Its copies go into the norm, so none may be absent.
    whole: float  # The norm of all that it holds.
    copies: list[float]
    pieces: list[float]  # The norm and the sum of all that the caller says are cut.


class Comparison:
    """Of one call's tensors. Each method returns a refusal's text, or nothing.

    Attributes:
        written: The keys that this rank was first to write.
    """

    def __init__(
        self,
        grads: list[Tensor | None],
        plan: Plan,
        tolerance: float,
        names: Callable[[], list[str]],
        store: Store,
    ) -> None:
        self._grads, self._plan, self._tolerance = grads, plan, tolerance
        self._names, self._store = names, store
        self._norm_of = functools.cache(lambda i: local_norm_now([grads[i]]))
        self._whole = local_norm_now(grads)
        self._kinds: dict[int, list[int]] = defaultdict(list)
        for i, sharding in enumerate(plan.shardings):
            self._kinds[id(sharding)].append(i)
        self.written: list[str] = []

    def _first(self, key: str, mine: Offer) -> Offer | None:
        """None if that is this rank's."""
        first = Offer(*self._store.first_written(key, mine))
        if first.rank != mine.rank:
            return first
        self.written.append(key)
        return None

    def of_gradients(self, group: ReduceGroup, key: str, directions: set[float]) -> str:
        """`directions` has what the pieces have looked like while they were equal. It is
        updated."""
        copies: dict[Place, list[int]] = defaultdict(list, {(): []})
        pieces: list[Tensor | None] = []
        for members in self._kinds.values():
            sharding = self._plan.shardings[members[0]]
            if (place := _place_in(group, sharding, self._plan)) is not None:
                copies[place] += members
            if _is_cut_by_caller(group, sharding, self._plan):
                pieces += [self._grads[i] for i in members]
        rank = dist.get_rank()
        for place, members in copies.items():
            marks = [local_norm_now(pieces), sum(map(_sum, pieces))] if pieces and not place else []
            counts = bool(place) or rank == group.ranks[0]
            mine = Offer(rank, counts, self._whole, [*map(self._norm_of, members)], marks)
            first = self._first(f"{key}/{place}/{members[0]}" if place else key, mine)
            if first is None:
                continue
            if seen := self._unequal_copies(members, mine, first):
                return seen
            if marks and marks == first.pieces and self._keep_turning(pieces, directions):
                reason = (
                    "all are equal to the last bit, in step after step (shards are so only if they "
                    "start from the same seed; give them different ones)"
                )
                return advice.counted_twice((first.rank, rank), reason)
        return ""

    def of_weights(self, group: ReduceGroup, key: str, parameters: list[Tensor]) -> str:
        """Gradients that are yet to be averaged differ anyway, so the weights must tell."""
        shardings = enumerate(self._plan.shardings)
        members = [
            i for i, kind in shardings if any(g.ranks == group.ranks for g in kind.averaged_over)
        ]
        members = [i for i in members if parameters[i].requires_grad]
        if not members:
            return ""
        weights = (getattr(parameters[i], "_local_tensor", parameters[i]) for i in members)
        mine = Offer(dist.get_rank(), True, 0, [local_norm_now([each]) for each in weights], [])
        first = self._first(f"{key}/weights", mine)
        is_close = functools.partial(math.isclose, rel_tol=_SAME_WEIGHTS)
        if first is None or not math.isfinite(sum(mine.copies)):
            return ""
        differing = self._differing(members, mine, first, is_close)
        if differing or len(mine.copies) != len(first.copies):
            return advice.different_weights((mine.rank, first.rank), differing)
        return ""

    def _unequal_copies(self, members: list[int], mine: Offer, first: Offer) -> str:
        if not math.isfinite(mine.whole + first.whole):
            return ""  # The step is skipped on all ranks.
        floor = NEGLIGIBLE * max(mine.whole, first.whole)
        is_close = functools.partial(math.isclose, rel_tol=self._tolerance, abs_tol=floor)
        for part, whole in ((mine, first), (first, mine)):
            present = [norm for norm in part.copies if norm > floor]
            has_all = len(present) >= sum(norm > 2 * floor for norm in whole.copies)
            if _are_among(present, whole.copies, is_close) and (has_all or not part.counts):
                return ""
        differing = self._differing(members, mine, first, is_close)
        return advice.different_copies((mine.rank, first.rank), differing)

    def _differing(self, members: list[int], mine: Offer, first: Offer, is_close: Any) -> list[str]:
        if len(mine.copies) != len(first.copies):
            return []
        triples = zip(members, mine.copies, first.copies, strict=True)
        differing = [i for i, a, b in triples if not is_close(a, b)]
        names = self._names() if differing else []
        return [names[i] for i in differing]

    def _keep_turning(self, pieces: list[Tensor | None], directions: set[float]) -> bool:
        """Made-up gradients may be equal by design. Real ones change direction in every step.

        Single tensors prove nothing: two biases that add to one sum have the same gradient.
        """
        norm = local_norm_now(pieces)
        if not 0 < norm < math.inf:
            return False
        directions.add(local_norm_now(pieces, math.inf) / norm)
        return max(directions) > (1 + self._tolerance) * min(directions)


def _shared(group: ReduceGroup, other: ReduceGroup) -> int:
    return len(set(group.ranks).intersection(other.ranks))


def _place_in(group: ReduceGroup, sharding: ResolvedSharding, plan: Plan) -> Place | None:
    """The group's ranks that have the same place hold copies. None if no other rank does."""
    cuts = [*sharding.mesh_shards, *sharding.sharded_over, *sharding.partial]
    if any(group.ranks == each.ranks for each in sharding.replicated_over):
        return None if cuts else ()  # Two stages may each cut a tied weight in their own way.
    inside = [each for each in (*cuts, *plan.stages) if _shared(group, each) > 1]
    if sharding.is_outside_mesh or math.prod(_shared(group, each) for each in inside) >= len(
        group.ranks
    ):
        return None
    rank = dist.get_rank()
    return tuple((len(g.ranks), g.ranks[1] - g.ranks[0], g.ranks.index(rank)) for g in inside)


def _is_cut_by_caller(group: ReduceGroup, sharding: ResolvedSharding, plan: Plan) -> bool:
    is_named = any(group.ranks == each.ranks for each in (*sharding.sharded_over, *plan.stages))
    return is_named and all(_shared(group, each) == 1 for each in sharding.replicated_over)


def _are_among(norms: list[float], others: Sequence[float], is_close: Any) -> bool:
    """Whether each has a partner of its own. Ranks may list their parameters in any order."""
    remaining = iter(sorted(others))
    return all(any(is_close(norm, other) for other in remaining) for norm in sorted(norms))


def _sum(grad: Tensor | None) -> float:
    """It tells a tensor from its negative, as the rows for two classes are."""
    return 0.0 if grad is None or grad.layout != torch.strided else float(grad.detach().sum().real)
