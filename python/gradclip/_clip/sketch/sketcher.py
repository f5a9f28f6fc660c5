"""Sketches one step's gradients on all ranks, and puts the sketches into the step's report."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip import _native
from gradclip._backend.gradients import in_plan_order
from gradclip._clip.planner import Planner
from gradclip._clip.sketch.places import Place, place_of
from gradclip._clip.sketch.precision import PRECISIONS, fsdp_dtypes, precisions_of
from gradclip._clip.sketch.projection import SIZE, sketches_of
from gradclip._layout.plan import Plan
from gradclip._layout.resolved import ResolvedSharding
from gradclip._torch.fsdp import fsdp1_error
from gradclip._torch.groups import Ranks, ReduceGroup
from gradclip._torch.names import named_parameters
from gradclip._torch.parameters import ParamsAndGrads


class _Shard(NamedTuple):
    """This rank's shard of one parameter's gradient."""

    plan_index: int
    name: str
    parameter_dtype: torch.dtype
    local: Tensor | None
    place: Place
    sharding: ResolvedSharding


class _Sketch(NamedTuple):
    """One parameter's sketch. `values` is empty if no rank has a gradient."""

    name: str
    shape: tuple[int, ...]
    values: list[float]
    precision: int  # An index into PRECISIONS.


class Sketcher:
    """Sketches a Clipper's first steps.

    Attributes:
        steps_left: The number of steps that have yet to be sketched.
    """

    def __init__(self, steps: int) -> None:
        self.steps_left = steps

    def check(self, planner: Planner, found: ParamsAndGrads, plan: Plan) -> None:
        """Raises ValueError if the place of one of this rank's shards is not known."""
        # The decision reports these other errors, which may leave the shards in any state.
        if not (found.error or plan.error or fsdp1_error(found.handles)):
            _shards(planner, found, plan)

    def add_to_report(
        self,
        planner: Planner,
        found: ParamsAndGrads,
        plan: Plan,
        report: _native.Report,
        loss_scales: list[float],
    ) -> None:
        """Sketches the gradients. It waits for the device, and communicates where the norm does.

        Args:
            loss_scales: The factor that each of the plan's gradients carries.
        """
        shards = _shards(planner, found, plan)
        rows = _own_terms(shards, loss_scales, fsdp_dtypes(found))
        _sum_over_shards(rows, shards)
        own = [
            _sketch_in(row, shard)
            for row, shard in zip(rows.tolist(), shards, strict=True)
            if _is_listed_by_this_stage(shard.sharding, plan.stages)
        ]
        sketches = _gathered_from_stages(own, plan.stages)
        report.set_sketches(
            PRECISIONS[max((each.precision for each in sketches), default=0)],
            [_native.ParameterSketch(each.name, each.shape, each.values) for each in sketches],
        )


def _shards(planner: Planner, found: ParamsAndGrads, plan: Plan) -> list[_Shard]:
    all_named = named_parameters(planner.items, planner.names, found)
    all_locals = in_plan_order(found.locals, plan, cut=True)
    shards = []
    for index, (named, local) in enumerate(zip(all_named, all_locals, strict=True)):
        sharding = plan.shardings[index]
        if named.owner >= found.in_model or sharding.is_outside_mesh:
            continue
        parameter, grad = found.parameters[named.owner], found.grads[named.owner]
        place = place_of(named, parameter, grad, sharding, planner.sharding.layout)
        if sharding.whole and local is not None and local.numel() == 0:
            local = None
        if place is None or (local is not None and not place.fits(local)):
            raise ValueError(
                f"sketch= cannot tell where this rank's shard of {named.name!r} lies in the whole "
                "gradient, so its sketch could not be compared with another layout's. gradclip "
                "knows that for DTensors, FSDP and DeepSpeed's ZeRO. Make the parameter a DTensor, "
                "or leave out sketch= and compare the norms that layers= logs."
            )
        shards.append(_Shard(index, named.name, parameter.dtype, local, place, sharding))
    return shards


def _own_terms(shards: list[_Shard], loss_scales: list[float], dtypes: set[torch.dtype]) -> Tensor:
    """Returns a row for each shard: this rank's term of the sketch, then a flag for each precision.

    The row is zero if this rank adds nothing, so a sum without a flag means that no rank has a
    gradient.
    """
    rows = torch.zeros(len(shards), SIZE + len(PRECISIONS), dtype=torch.float32, device="cpu")
    # Gradients that are alike are sketched together. A model has few kinds of them.
    kinds: dict[Hashable, dict[int, Tensor]] = defaultdict(dict)
    for index, shard in enumerate(shards):
        if shard.local is not None and _adds_its_term(shard.sharding):
            kinds[_kind_of(shard, shard.local)][index] = shard.local
    for members in kinds.values():
        indices, tensors = list(members), list(members.values())
        first = shards[indices[0]]
        sketches = sketches_of(tensors, first.place).cpu()
        divisors = [loss_scales[shards[i].plan_index] * shards[i].sharding.divisor for i in indices]
        rows[indices, :SIZE] = (sketches / sketches.new_tensor(divisors)[:, None]).float()
        known_dtypes = {*dtypes, first.parameter_dtype}
        precisions = precisions_of(tensors, len(first.place.shape), known_dtypes)
        rows[indices, [SIZE + PRECISIONS.index(each) for each in precisions]] = 1
    return rows


def _kind_of(shard: _Shard, local: Tensor) -> Hashable:
    """Returns a key that is equal for shards whose gradients differ only in their values."""
    shape, indices, run_start = shard.place
    hashable_indices = tuple(each if isinstance(each, range) else tuple(each) for each in indices)
    form = type(local), local.shape, local.dtype, local.layout, local.device
    return shape, hashable_indices, run_start, shard.parameter_dtype, form


def _groups_of(sharding: ResolvedSharding) -> list[ReduceGroup]:
    """Returns the groups over which a sketch is summed.

    They include a mesh's replicated dimensions. A rank without a gradient does not know the other
    ranks' placements, and must still choose the same groups.
    """
    return [*sharding.mesh_groups, *sharding.sharded_over, *sharding.averaged_over]


def _adds_its_term(sharding: ResolvedSharding) -> bool:
    """Returns whether this rank comes first along each dimension on which ranks hold replicas."""
    summed = [set(group.ranks) for group in (*sharding.mesh_shards, *sharding.partial)]
    return all(
        group.ranks[0] == dist.get_rank() or any(ranks.issuperset(group.ranks) for ranks in summed)
        for group in sharding.mesh_groups
    )


def _sum_over_shards(rows: Tensor, shards: list[_Shard]) -> None:
    """All-reduces the rows, in one batch for each set of groups."""
    batches: dict[tuple[Ranks, ...], list[int]] = defaultdict(list)
    for index, shard in enumerate(shards):
        batches[tuple(group.ranks for group in _groups_of(shard.sharding))].append(index)
    for members in batches.values():
        message = rows[members]
        for group in _groups_of(shards[members[0]].sharding):
            group.all_reduce(message)
        rows[members] = message


def _sketch_in(row: list[float], shard: _Shard) -> _Sketch:
    precisions = [index for index, count in enumerate(row[SIZE:]) if count]
    values = []
    if precisions:
        values = [float(f"{value:.7g}") for value in row[:SIZE]]  # More digits only fill the log.
    return _Sketch(shard.name, shard.place.shape, values, max(precisions, default=0))


def _is_listed_by_this_stage(sharding: ResolvedSharding, stages: list[ReduceGroup]) -> bool:
    """Returns False if an earlier stage has the same sketch, as it has for a tied weight."""
    for group in (*_groups_of(sharding), *sharding.replicated_over):
        for stage in stages:
            if next(rank for rank in group.ranks if rank in stage.ranks) != dist.get_rank():
                return False
    return True


def _gathered_from_stages(own: list[_Sketch], stages: list[ReduceGroup]) -> list[_Sketch]:
    if not stages:
        return own
    by_rank = {dist.get_rank(): own}
    for stage in stages:
        gathered: list[dict[int, list[_Sketch]]] = [{} for _ in stage.ranks]
        dist.all_gather_object(gathered, by_rank, stage.group())
        by_rank = {rank: sketches for each in gathered for rank, sketches in each.items()}
    return [sketch for sketches in by_rank.values() for sketch in sketches]
