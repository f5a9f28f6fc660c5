"""Axes: process groups, as this rank sees them, and the chains of them that span a mesh."""

import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

Ranks = frozenset[int]

# Both describe their keys alone, which never change, and neither keeps a key alive.
_group_facts: "weakref.WeakKeyDictionary[Any, tuple[Ranks, dict[str, str]]]" = (
    weakref.WeakKeyDictionary()
)
_mesh_ranks: dict[int, Ranks] = {}


class Axis(NamedTuple):
    group: Any
    ranks: Ranks
    device_type: str  # Where its messages must lie. NCCL carries no CPU tensors.

    def all_reduce(self, tensor: Tensor, largest: bool = False) -> Tensor:
        """Overwrites `tensor` if it lies on the right device; returns the result in any case."""
        if tensor.device.type != self.device_type:
            tensor = tensor.to(self.group.bound_device_id or self.device_type)
        dist.all_reduce(tensor, dist.ReduceOp.MAX if largest else dist.ReduceOp.SUM, self.group)
        return tensor


def _facts(group: Any) -> tuple[Ranks, dict[str, str]]:
    if group not in dist.distributed_c10d._world.pg_map:
        raise ValueError("a process group of these gradients has been destroyed; pass the new one")
    if group not in _group_facts:
        backends = (entry.partition(":") for entry in dist.get_backend_config(group).split(","))
        ranks = frozenset(dist.get_process_group_ranks(group))
        _group_facts[group] = ranks, {device: backend for device, _, backend in backends}
    return _group_facts[group]


def group_axis(group: Any, mesh_device: str = "") -> Axis:
    """The device follows from the group and the mesh, never from what this rank holds."""
    ranks, backends = _facts(group)
    device = "cpu"
    if device not in backends:
        device = mesh_device if mesh_device in backends else next(iter(backends))
    elif mesh_device != "cpu" and len(set(backends.values())) > 1:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is not None and accelerator.type in backends:
            device = accelerator.type
    return Axis(group, ranks, device)


def ranks_of(mesh: Any) -> Ranks:
    if id(mesh) not in _mesh_ranks:
        _mesh_ranks[id(mesh)] = frozenset(mesh.mesh.flatten().tolist())
        weakref.finalize(mesh, _mesh_ranks.pop, id(mesh))
    return _mesh_ranks[id(mesh)]


def dim_axes(mesh: Any, dims: Iterable[int]) -> list[Axis]:
    return [group_axis(mesh.get_group(dim), mesh.device_type) for dim in dims if mesh.size(dim) > 1]


def fused(axes: list[Axis], ranks: Ranks | None = None) -> list[Axis]:
    """One existing group in place of orthogonal axes, if there is one with just their `ranks`.

    Making a group is a collective over the whole world, so none is made. Each member of a group
    knows it, and in the same order, so all of them choose alike.
    """
    if len(axes) < 2:
        return axes
    size = math.prod(len(axis.ranks) for axis in axes)
    backends = _facts(axes[0].group)[1]
    for group, members in dist.distributed_c10d._world.pg_group_ranks.items():
        if len(members) != size or not isinstance(group, dist.ProcessGroup):
            continue
        its_ranks, its_backends = _facts(group)
        device = axes[0].device_type
        if its_backends.get(device) == backends[device] and (
            its_ranks == ranks or size == dist.get_world_size()
        ):
            return [Axis(group, its_ranks, device)]
    return axes


def mesh_axes(mesh: Any) -> list[Axis]:
    return fused(dim_axes(mesh, range(mesh.ndim)), ranks_of(mesh))


def spanning(spaces: Sequence[tuple[Ranks, list[Axis]]]) -> list[Axis]:
    """Orthogonal axes that together reach all ranks of some meshes, given each one's dimensions."""
    chain: list[Axis] = []
    covered: list[Ranks] = []
    for ranks, axes in sorted(spaces, key=lambda space: -len(space[0])):
        fresh = [axis for axis in axes if not any(axis.ranks <= other for other in covered)]
        if any(len(axis.ranks & other) > 1 for axis in fresh for other in covered):
            raise ValueError(
                "the gradients' meshes overlap without one containing the other or being "
                "orthogonal to it; slice them from one mesh"
            )
        chain += fresh
        if fresh:
            covered.append(ranks)
    return fused(chain, covered[0] if len(covered) == 1 else None)


def named_axes(value: Any, argument: str) -> list[Axis]:
    """The axes of a group, a mesh, or a sequence of them, as a caller names them."""
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return [axis for item in value for axis in named_axes(item, argument)]
    is_mesh = hasattr(value, "get_coordinate")
    outside = isinstance(value, int) and value == dist.GroupMember.NON_GROUP_MEMBER
    if outside or (is_mesh and value.get_coordinate() is None):
        raise ValueError(f"rank {dist.get_rank()} is not a member of the group in {argument}=")
    if is_mesh:
        return mesh_axes(value)
    if isinstance(value, dist.ProcessGroup):
        axis = group_axis(value)
        return [axis] if len(axis.ranks) > 1 else []
    raise TypeError(
        f"{argument}= takes process groups or device meshes, but got a {type(value).__name__}"
    )


def reaches_first(me: int, axis: Ranks, spreads: Iterable[Ranks]) -> bool:
    """Whether the copy that this rank helps to hold is the one with the axis' first rank in it.

    One copy lies on the product of `spreads`, each of which contains this rank.
    """
    met = {spread & axis for spread in spreads}
    widest = [ranks for ranks in met if not any(ranks < other for other in met)]
    if math.prod(map(len, widest)) >= len(axis):
        return True
    # In a mesh, moves along different dimensions add up.
    return me + sum(min(ranks) - me for ranks in widest) == min(axis)
