"""Checks, within a call that communicates, that replicas are equal and that shards are not.

Before the call's collective, each rank writes its tensors' norms under a key that it shares with
the ranks that should hold the same tensors. The first rank sets the value, and the others compare
theirs with it. A rank that sees a difference refuses through the collective, so no rank writes.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip import _native
from gradclip._backend.local_norm import local_norm_now
from gradclip._clip.check import advice
from gradclip._clip.check.store import Store
from gradclip._layout.plan import Plan
from gradclip._layout.resolved import ResolvedSharding
from gradclip._torch.groups import ReduceGroup
from gradclip._torch.tensors import local_tensor

# Which shard a rank holds. For each group that shards the tensor, it has the group's size, the
# distance between its ranks, and this rank's index in it. It is empty for an unsharded tensor.
ShardPosition = tuple[tuple[int, int, int], ...]

_WEIGHT_TOLERANCE = 1e-5


class RankNorms(NamedTuple):
    """What one rank writes to the store. The first four fields are those of `ReplicaNorms`."""

    norms: list[float]
    total_norm: float
    tolerance: float
    is_counted: bool
    rank: int
    # The norm and the sum of all the tensors that the caller says differ among the ranks.
    shards: list[float]

    def native(self) -> _native.ReplicaNorms:
        return _native.ReplicaNorms(self.norms, self.total_norm, self.tolerance, self.is_counted)


class Comparison:
    """Compares one call's tensors with other ranks'. Each method returns a refusal's text, or "".

    Args:
        grads: This rank's gradients, in the plan's order.
        names: A function that gives their names.
        written_keys: The keys that this rank is first to write are appended to this list.
    """

    def __init__(
        self,
        grads: list[Tensor | None],
        plan: Plan,
        tolerance: float,
        names: Callable[[], list[str]],
        store: Store,
        written_keys: list[str],
    ) -> None:
        self._grads = grads
        self._plan = plan
        self._tolerance = tolerance
        self._names = names
        self._store = store
        self._written_keys = written_keys
        self._norm_at = functools.cache(lambda index: local_norm_now([grads[index]]))
        self._total_norm = local_norm_now(grads)
        self._indices_by_kind: dict[int, list[int]] = defaultdict(list)
        for index, sharding in enumerate(plan.shardings):
            self._indices_by_kind[id(sharding)].append(index)

    def of_gradients(self, group: ReduceGroup, key: str, directions: set[float]) -> str:
        """Compares the gradients among a group's ranks.

        `directions` collects, from call to call, how the shards pointed whenever they were equal.
        """
        replicas: dict[ShardPosition, list[int]] = defaultdict(list, {(): []})
        shards: list[Tensor | None] = []
        for indices in self._indices_by_kind.values():
            sharding = self._plan.shardings[indices[0]]
            if (position := _shard_position(group, sharding, self._plan)) is not None:
                replicas[position] += indices
            if _is_sharded_by_caller(group, sharding, self._plan):
                shards += [self._grads[index] for index in indices]

        rank = dist.get_rank()
        for position, indices in replicas.items():
            own = RankNorms(
                norms=list(map(self._norm_at, indices)),
                total_norm=self._total_norm,
                tolerance=self._tolerance,
                is_counted=bool(position) or rank == group.ranks[0],
                rank=rank,
                shards=[],
            )
            if shards and not position:
                own.shards.extend([local_norm_now(shards), sum(map(signed_sum, shards))])
            first = self._first_written(f"{key}/{position}/{indices[0]}" if position else key, own)
            if first is None:
                continue
            if not own.native().agree_with(first.native()):
                names = self._differing_names(indices, own, first)
                return advice.different_replicas((rank, first.rank), names)
            if own.shards and own.shards == first.shards and 0 < own.shards[0] < math.inf:
                directions.add(direction_of(shards))
                if direction_changed_between_steps(directions, self._tolerance):
                    return advice.counted_twice((first.rank, rank), advice.EQUAL_SHARDS)
        return ""

    def of_weights(self, group: ReduceGroup, key: str, parameters: list[Tensor]) -> str:
        """Compares the weights whose gradients have yet to be averaged, and so differ anyway."""
        indices = [
            index
            for index, sharding in enumerate(self._plan.shardings)
            if any(each.ranks == group.ranks for each in sharding.averaged_over)
            and parameters[index].requires_grad
        ]
        if not indices:
            return ""
        norms = [local_norm_now([local_tensor(parameters[index])]) for index in indices]
        own = RankNorms(norms, 0, _WEIGHT_TOLERANCE, True, dist.get_rank(), shards=[])
        first = self._first_written(f"{key}/weights", own)
        if first is None or not math.isfinite(sum(norms)):
            return ""
        names = self._differing_names(indices, own, first)
        if names or len(norms) != len(first.norms):
            return advice.different_weights((own.rank, first.rank), names)
        return ""

    def _first_written(self, key: str, own: RankNorms) -> RankNorms | None:
        """Returns the norms of the first rank to use the key, or None if that is this rank."""
        first = RankNorms(*self._store.write_if_absent(key, own))
        if first.rank != own.rank:
            return first
        self._written_keys.append(key)
        return None

    def _differing_names(self, indices: list[int], own: RankNorms, first: RankNorms) -> list[str]:
        positions = own.native().differing_from(first.native())
        names = self._names() if positions else []
        return [names[indices[position]] for position in positions]


def signed_sum(grad: Tensor | None) -> float:
    """Returns a number that tells a gradient from its negative, which has the same norm."""
    if grad is None or grad.layout != torch.strided:
        return 0.0
    return float(grad.detach().sum().real)


def direction_of(grads: Sequence[Tensor | None]) -> float:
    """Returns a number that changes with the gradients' direction, but not with their size."""
    return local_norm_now(grads, math.inf) / local_norm_now(grads)


def direction_changed_between_steps(directions: set[float], tolerance: float) -> bool:
    """Made-up gradients may be equal on all ranks by design, but real ones turn in every step."""
    return max(directions) > (1 + tolerance) * min(directions)


def _shard_position(
    group: ReduceGroup, sharding: ResolvedSharding, plan: Plan
) -> ShardPosition | None:
    """Returns which shard this rank holds, or None if no other rank of the group holds the same."""
    sharding_groups = [*sharding.mesh_shards, *sharding.sharded_over, *sharding.partial]
    if any(group.ranks == each.ranks for each in sharding.replicated_over):
        # Two stages may each shard a tied weight in their own way.
        return None if sharding_groups else ()
    inside = [each for each in (*sharding_groups, *plan.stages) if group.shared_ranks(each) > 1]
    distinct_shards = math.prod(group.shared_ranks(each) for each in inside)
    if sharding.is_outside_mesh or distinct_shards >= len(group.ranks):
        return None
    rank = dist.get_rank()
    return tuple(
        (len(each.ranks), each.ranks[1] - each.ranks[0], each.ranks.index(rank)) for each in inside
    )


def _is_sharded_by_caller(group: ReduceGroup, sharding: ResolvedSharding, plan: Plan) -> bool:
    is_named = any(group.ranks == each.ranks for each in (*sharding.sharded_over, *plan.stages))
    return is_named and all(group.shared_ranks(each) == 1 for each in sharding.replicated_over)
