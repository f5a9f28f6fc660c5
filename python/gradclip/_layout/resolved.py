"""Resolves Shardings into this rank's ranks and groups, for src/plan/layout.hpp."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist

from gradclip._layout.sharding import Sharding
from gradclip._torch.groups import (
    Ranks,
    ReduceGroup,
    dimension_group,
    fused,
    named_groups,
    ranks_of,
    reduce_group,
    root_ranks,
)


@dataclass(slots=True)
class ResolvedSharding:
    mesh: Ranks = ()
    mesh_groups: list[ReduceGroup] = field(default_factory=list)
    mesh_shards: list[ReduceGroup] = field(default_factory=list)
    first_copy: bool = True
    sharded_over: list[ReduceGroup] = field(default_factory=list)
    replicated_over: list[ReduceGroup] = field(default_factory=list)
    averaged_over: list[ReduceGroup] = field(default_factory=list)
    whole: bool = False
    partial: list[ReduceGroup] = field(default_factory=list)  # The gradient is a sum over these...
    divisor: int = 1  # ...divided by this.
    first_term: bool = True  # This rank comes first along all dimensions that sum.
    outside: bool = False  # This rank is no part of the mesh.
    error: str = ""


class ResolvedShardings:
    """Parameters fall into a few kinds, and each kind is worked out once."""

    def __init__(self, device_type: str = "") -> None:
        """`device_type` stands for the mesh's, where that is a process group."""
        self.kinds = [ResolvedSharding()]
        self._device_type = device_type
        self._places: dict[object, int] = {(None, id(None), (), (), (), False): 0}
        self._kept: list[object] = []  # So that the ids in the keys stay in use.

    def place_of(self, shardings: Sequence[Sharding | None]) -> int:
        """The position in `kinds` of all that these say together. Of device meshes the last counts;
        a process group cuts what that mesh leaves on this rank."""
        given = [sharding for sharding in shardings if sharding is not None]
        self._kept += given
        meshes = [each for each in reversed(given) if each.mesh is not None]
        flat = next((m.mesh for m in meshes if isinstance(m.mesh, dist.ProcessGroup)), None)
        placed = next((m for m in meshes if not isinstance(m.mesh, dist.ProcessGroup)), None)
        pieces = [each.sharded_over for each in given if each.sharded_over is not None]
        copies = [each.replicated_over for each in given if each.replicated_over is not None]
        terms = [each.averaged_over for each in given if each.averaged_over is not None]
        whole = any(each.whole for each in given)
        on_mesh = placed and (id(placed.mesh), tuple(placed.placements or ()))
        key = (on_mesh, id(flat), _ids(pieces), _ids(copies), _ids(terms), whole)
        if key not in self._places:
            resolved = ResolvedSharding() if placed is None else _on_mesh(placed)
            if flat is not None:
                _cut_flat(resolved, reduce_group(flat, self._device_type), placed and placed.mesh)
            resolved.sharded_over = named_groups(pieces, "sharded_over")
            resolved.replicated_over = named_groups(copies, "replicated_over")
            resolved.whole = whole
            _add_averaging(resolved, named_groups(terms, "averaged_over"))
            self._places[key] = len(self.kinds)
            self.kinds.append(resolved)
        return self._places[key]


def _on_mesh(sharding: Sharding) -> ResolvedSharding:
    mesh = sharding.mesh
    if not hasattr(mesh, "get_coordinate") or len(sharding.placements or ()) != mesh.ndim:
        raise TypeError("a Sharding needs a device mesh, and a placement for each dimension")
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return ResolvedSharding(first_copy=False, outside=True)
    resolved = ResolvedSharding(ranks_of(mesh))
    for dim, placement in enumerate(sharding.placements or ()):
        if mesh.size(dim) > 1:
            _add_dimension(resolved, dimension_group(mesh, dim), placement, coordinate[dim] == 0)
    whole_mesh = len(resolved.partial) == len(resolved.mesh_groups)
    resolved.partial = fused(resolved.partial, resolved.mesh if whole_mesh else ())
    return resolved


def _add_averaging(resolved: ResolvedSharding, groups: list[ReduceGroup]) -> None:
    """As a Partial average. A tensor that is cut over such a group, as an expert is, is whole."""
    taken = [*resolved.mesh_shards, *resolved.sharded_over, *resolved.partial]
    for group in groups:
        shared = max((len(set(group.ranks) & set(each.ranks)) for each in taken), default=1)
        if shared == 1:
            resolved.averaged_over.append(group)
            resolved.partial = [*resolved.partial, group]
            resolved.divisor *= len(group.ranks)
            taken.append(group)
        elif shared < len(group.ranks):
            resolved.error = (
                "a gradient is sharded over some of the ranks in averaged_over=; name there only "
                "those that hold the same piece of it"
            )


def _cut_flat(resolved: ResolvedSharding, group: ReduceGroup, mesh: Any) -> None:
    """Adds the group as one more dimension of the mesh, if there is one."""
    if len(group.ranks) > 1:
        resolved.mesh_groups.insert(0, group)
        resolved.mesh_shards.append(group)
    if mesh is None:
        resolved.mesh = group.ranks
        return
    order: Sequence[int] = root_ranks(mesh)
    if not set(group.ranks) <= set(order):
        order = range(dist.get_world_size())
    # In the mesh that both were sliced from, moves along different dimensions add up.
    mine = order.index(dist.get_rank())
    places = (order.index(a) + order.index(b) - mine for a in group.ranks for b in resolved.mesh)
    resolved.mesh = tuple(order[place] for place in sorted(places))


def _ids(groups: Any) -> Any:
    return tuple(map(_ids, groups)) if isinstance(groups, list | tuple) else id(groups)


def _add_dimension(
    resolved: ResolvedSharding, group: ReduceGroup, placement: Any, first: bool
) -> None:
    resolved.mesh_groups.append(group)
    if hasattr(placement, "dim"):  # Shard, or the strided shard of FSDP2 over TP.
        resolved.mesh_shards.append(group)
        return
    resolved.first_copy = resolved.first_copy and first
    if placement.is_replicate():
        return
    if type(placement).__name__ != "Partial" or placement.reduce_op not in ("sum", "avg"):
        resolved.error = (
            f"a gradient has the placement {placement!r}; redistribute it to Shard, Replicate, or "
            "a Partial sum or average"
        )
        return
    resolved.partial.append(group)
    if placement.reduce_op == "avg":
        resolved.divisor *= len(group.ranks)
    else:
        resolved.first_term = resolved.first_term and first
