"""Resolves Shardings into this rank's groups, which src/plan/layout.hpp then works with."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from gradclip._layout.sharding import Sharding
from gradclip._torch.groups import (
    Ranks,
    ReduceGroup,
    dimension_group,
    fused,
    is_mesh,
    named_groups,
    ranks_of,
    reduce_group,
    root_ranks,
)

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh


@dataclass(slots=True)
class ResolvedSharding:
    """How one kind of gradient is spread, as this rank sees it.

    Attributes:
        mesh: The ranks of the gradient's mesh, if it has one.
        mesh_groups: One group for each dimension of that mesh.
        mesh_shards: The dimensions along which the gradient is sharded.
        is_first_replica: Whether this rank holds the first replica in the mesh.
        sharded_over: As in `Sharding`. So are `replicated_over`, `averaged_over` and `whole`.
        partial: The groups over which the ranks' terms must be summed to give the gradient.
        divisor: The number by which that sum must be divided.
        is_first_term: Whether this rank comes first along all the dimensions that sum.
        is_outside_mesh: Whether the mesh leaves this rank out.
        error: What is wrong with the description, or nothing.
    """

    mesh: Ranks = ()
    mesh_groups: list[ReduceGroup] = field(default_factory=list)
    mesh_shards: list[ReduceGroup] = field(default_factory=list)
    is_first_replica: bool = True
    sharded_over: list[ReduceGroup] = field(default_factory=list)
    replicated_over: list[ReduceGroup] = field(default_factory=list)
    averaged_over: list[ReduceGroup] = field(default_factory=list)
    whole: bool = False
    partial: list[ReduceGroup] = field(default_factory=list)
    divisor: int = 1
    is_first_term: bool = True
    is_outside_mesh: bool = False
    error: str = ""


class ResolvedShardings:
    """The few kinds of sharding that a model's parameters have. Each is resolved only once.

    Attributes:
        kinds: The kinds so far. The first is that of a tensor about which nothing is said.
    """

    def __init__(self, device_type: str = "") -> None:
        """`device_type` is used in place of the mesh's, if the mesh is a bare process group."""
        self.kinds = [ResolvedSharding()]
        self._device_type = device_type
        self._indices: dict[object, int] = {(None, id(None), (), (), (), False): 0}
        self._kept_alive: list[Sharding] = []  # The keys hold ids of objects inside these.

    def index_of(self, shardings: Sequence[Sharding | None]) -> int:
        """Returns the index in `kinds` of what several layouts together say about one parameter.

        Of several device meshes the last one counts. A process group in the place of a mesh shards
        whatever the device mesh has left on this rank.
        """
        given = [sharding for sharding in shardings if sharding is not None]
        self._kept_alive += given
        flat_group, placed, placed_key = None, None, None
        for sharding in given:
            if sharding.mesh is None:
                continue
            if isinstance(sharding.mesh, dist.ProcessGroup):
                flat_group = sharding.mesh
            else:
                placed = sharding
                placed_key = id(sharding.mesh), tuple(sharding.placements or ())
        sharded = [each.sharded_over for each in given if each.sharded_over is not None]
        replicated = [each.replicated_over for each in given if each.replicated_over is not None]
        averaged = [each.averaged_over for each in given if each.averaged_over is not None]
        whole = any(each.whole for each in given)
        key = (placed_key, id(flat_group), _ids(sharded), _ids(replicated), _ids(averaged), whole)
        if key in self._indices:
            return self._indices[key]

        resolved, mesh = ResolvedSharding(), None
        if placed is not None:
            mesh = _checked_mesh(placed)
            resolved = _resolve_placements(mesh, placed.placements or ())
        if flat_group is not None:
            _add_flat_shards(resolved, reduce_group(flat_group, self._device_type), mesh)
        resolved.sharded_over = named_groups(sharded, "sharded_over")
        resolved.replicated_over = named_groups(replicated, "replicated_over")
        resolved.whole = whole
        _add_averaging(resolved, named_groups(averaged, "averaged_over"))
        self._indices[key] = len(self.kinds)
        self.kinds.append(resolved)
        return self._indices[key]


def _ids(groups: object) -> object:
    if isinstance(groups, list | tuple):
        return tuple(map(_ids, groups))
    return id(groups)


def _checked_mesh(sharding: Sharding) -> "DeviceMesh":
    mesh = sharding.mesh
    if not is_mesh(mesh) or len(sharding.placements or ()) != mesh.ndim:
        raise TypeError("A Sharding needs a device mesh, and a placement for each dimension.")
    return mesh


def _resolve_placements(mesh: "DeviceMesh", placements: Sequence[Any]) -> ResolvedSharding:
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return ResolvedSharding(is_first_replica=False, is_outside_mesh=True)
    resolved = ResolvedSharding(ranks_of(mesh))
    for dim, placement in enumerate(placements):
        if mesh.size(dim) > 1:
            group = dimension_group(mesh, dim)
            _add_dimension(resolved, group, placement, is_first=coordinate[dim] == 0)
    is_partial_everywhere = len(resolved.partial) == len(resolved.mesh_groups)
    resolved.partial = fused(resolved.partial, resolved.mesh if is_partial_everywhere else ())
    return resolved


def _add_dimension(
    resolved: ResolvedSharding, group: ReduceGroup, placement: Any, *, is_first: bool
) -> None:
    resolved.mesh_groups.append(group)
    if hasattr(placement, "dim"):  # It is Shard, or the strided shard of FSDP2 over TP.
        resolved.mesh_shards.append(group)
        return
    resolved.is_first_replica = resolved.is_first_replica and is_first
    if placement.is_replicate():
        return
    if type(placement).__name__ != "Partial" or placement.reduce_op not in ("sum", "avg"):
        resolved.error = (
            f"A gradient has the placement {placement!r}. Please redistribute it to Shard, "
            "Replicate, or a Partial sum or average."
        )
        return
    resolved.partial.append(group)
    if placement.reduce_op == "avg":
        resolved.divisor *= len(group.ranks)
    else:
        resolved.is_first_term = resolved.is_first_term and is_first


def _add_flat_shards(
    resolved: ResolvedSharding, group: ReduceGroup, mesh: "DeviceMesh | None"
) -> None:
    """Adds FSDP1's group as one more dimension of the mesh, or as the mesh if there is none."""
    if len(group.ranks) > 1:
        resolved.mesh_groups.insert(0, group)
        resolved.mesh_shards.append(group)
    if mesh is None:
        resolved.mesh = group.ranks
        return
    order: Sequence[int] = root_ranks(mesh)
    if not set(group.ranks) <= set(order):
        order = range(dist.get_world_size())
    # In the mesh that both were sliced from, offsets along different dimensions add up.
    own = order.index(dist.get_rank())
    positions = (order.index(a) + order.index(b) - own for a in group.ranks for b in resolved.mesh)
    resolved.mesh = tuple(order[position] for position in sorted(positions))


def _add_averaging(resolved: ResolvedSharding, groups: list[ReduceGroup]) -> None:
    """Treats the gradient as a Partial average over each group.

    A gradient that is sharded over the whole group, as an expert's is, needs no averaging there.
    """
    taken = [*resolved.mesh_shards, *resolved.sharded_over, *resolved.partial]
    for group in groups:
        shared = max((group.shared_ranks(each) for each in taken), default=1)
        if shared == 1:
            resolved.averaged_over.append(group)
            resolved.partial = [*resolved.partial, group]
            resolved.divisor *= len(group.ranks)
            taken.append(group)
        elif shared < len(group.ranks):
            resolved.error = (
                "A gradient is sharded over some of the ranks in averaged_over=. Name there only "
                "the ranks that hold the same shard."
            )
