"""Looks for a weight that is tied across pipeline stages, but is not named in `replicated_over`.

Such a weight would count once on each stage. It shows itself because its gradient is the same on
both stages, to the last bit, in call after call. Only matrices are looked at, since two biases that
are added to one sum also have the same gradient.
"""

import math
import struct
import zlib
from collections import defaultdict
from typing import NamedTuple

import torch.distributed as dist
from torch import Tensor

from gradclip._backend.local_norm import local_norm_now
from gradclip._clip.check.copies import direction_changed_between_steps, direction_of, signed_sum
from gradclip._clip.check.store import Store
from gradclip._layout.plan import Plan
from gradclip._torch.groups import ReduceGroup
from gradclip._torch.tensors import local_tensor

_MOST_MATRICES = 64  # Each rank looks at its largest ones.


class Tie(NamedTuple):
    parameter: int  # Its index in the plan.
    peer: int


class TieSearch:
    """The search among one group of stages, over the calls on one set of parameters.

    In each call every rank publishes a digest of each matrix. It reads the digests of the previous
    call, which are complete because that call's collective has ended.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._previous_key = ""
        self._previous: dict[int, tuple[int, float]] = {}  # An index and a direction, by digest.
        self._directions: dict[Tie, set[float]] = defaultdict(set)

    def find(self, tolerance: float) -> Tie | None:
        """Returns a tie, if the calls so far have shown one."""
        if not self._previous:
            return None
        for peer, digests in self._store.read_all(self._previous_key):
            if peer == dist.get_rank():
                continue
            for digest in self._previous.keys() & set(digests):
                index, direction = self._previous[digest]
                directions = self._directions[Tie(index, peer)]
                directions.add(direction)
                if direction_changed_between_steps(directions, tolerance):
                    return Tie(index, peer)
        return None

    def publish(
        self,
        key: str,
        stages: ReduceGroup,
        plan: Plan,
        weights: list[Tensor],
        grads: list[Tensor | None],
    ) -> None:
        """Publishes this call's digests under a key that all the stages use."""
        self._previous_key, self._previous = key, {}
        for index, grad in _matrices_to_compare(stages, plan, grads):
            norm = local_norm_now([grad])
            if 0 < norm < math.inf:
                weight_norm = local_norm_now([local_tensor(weights[index])])
                numbers = struct.pack("<q3d", grad.numel(), norm, signed_sum(grad), weight_norm)
                self._previous[zlib.crc32(numbers)] = index, direction_of([grad])
        if self._previous:
            self._store.append(key, [dist.get_rank(), list(self._previous)])


def _matrices_to_compare(
    stages: ReduceGroup, plan: Plan, grads: list[Tensor | None]
) -> list[tuple[int, Tensor]]:
    """Returns the largest gradients that the layout counts on every one of the stages."""
    kinds = {id(kind): kind for kind in plan.shardings}.values()
    for kind in kinds:
        within_stage = (*kind.mesh_groups, *kind.sharded_over, *kind.partial)
        if any(stages.shared_ranks(group) > 1 for group in within_stage):
            return []  # Some of these ranks belong to one stage, whose replicas count only once.
    matrices = [
        (index, grad)
        for index, grad in enumerate(grads)
        if grad is not None and grad.dim() >= 2 and not plan.shardings[index].replicated_over
    ]
    return sorted(matrices, key=lambda entry: -entry[1].numel())[:_MOST_MATRICES]
