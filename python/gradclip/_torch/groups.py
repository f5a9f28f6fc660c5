"""Process groups and device meshes, in the form in which a plan reduces over them."""

import functools
import math
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import torch
import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily

from gradclip import _native
from gradclip._torch.tensors import is_capturing

if TYPE_CHECKING:
    from torch.distributed.device_mesh import DeviceMesh

Ranks = tuple[int, ...]

# Within these limits, each rank may as well send its whole message to every other rank.
_MOST_RANKS_FOR_ALL_TO_ALL = 8
_MOST_WORDS_FOR_ALL_TO_ALL = 8192


class ReduceGroup(NamedTuple):
    """A process group that this rank reduces over. It does not keep the process group alive.

    Attributes:
        ranks: The group's ranks. If the group comes from a mesh, they are in the mesh's order.
        group: A weak reference to the process group.
        device_type: The type of device that the messages must be on. NCCL carries no CPU tensors.
        communicator: The engine's handle on the group.
        root: The ranks of the mesh from which the group's own mesh was sliced, if there is one.
    """

    ranks: Ranks
    group: "weakref.ref[Any]"
    device_type: str
    communicator: _native.Communicator
    root: Ranks

    def all_reduce(self, tensor: Tensor, largest: bool = False) -> None:
        """Replaces the tensor with the sum over the ranks, or with the maximum."""
        _all_reduce(self.group, self.device_type, tensor, largest, is_borrowed=False)

    def can_be_read(self) -> bool:
        """Returns whether the host may wait for a message now, and would find real values in it."""
        is_fake = _facts(self.group()).backends[self.device_type] == "fake"
        return not is_fake and not is_capturing()

    def shared_ranks(self, other: "ReduceGroup") -> int:
        """Returns the number of ranks that are in both groups. It is 1 for orthogonal groups."""
        return len(set(self.ranks).intersection(other.ranks))


class _GroupFacts(NamedTuple):
    ranks: Ranks
    backends: dict[str, str]  # By device type.
    # By device type. They are kept because they remember on which calls the ranks have agreed.
    communicators: dict[str, _native.Communicator]


_known_groups: "weakref.WeakKeyDictionary[Any, _GroupFacts]" = weakref.WeakKeyDictionary()


def _all_reduce(
    reference: "weakref.ref[Any]",
    device_type: str,
    tensor: Tensor,
    largest: bool,
    is_borrowed: bool,
) -> None:
    """All-reduces a tensor in place.

    A borrowed tensor views the engine's memory, which may be freed while a failed collective still
    holds the tensor. So the collective is given a clone.
    """
    group: Any = reference()
    ranks, backends, _ = _known_groups[group]
    if is_borrowed and backends[device_type] == "fake":
        return  # Nothing would change, and FakeTensorMode refuses a tensor with real memory.
    if device_type == "cpu" and backends["cpu"] == "gloo" and _is_short(tensor, len(ranks)):
        # Gloo's all-reduce takes a round for each rank, and its all-to-all takes only one.
        outgoing = torch.stack([tensor.cpu()] * len(ranks))
        incoming = torch.empty_like(outgoing)
        dist.all_to_all_single(incoming, outgoing, group=group)
        tensor.copy_(incoming.amax(0) if largest else incoming.sum(0))
        return

    sent = tensor
    if largest and tensor.is_floating_point():
        sent = tensor.nan_to_num(math.inf, math.inf)  # Gloo's MAX loses NaN.
    elif is_borrowed:
        sent = tensor.clone()
    bound_device = group.bound_device_id
    if bound_device is not None and bound_device.type == device_type:
        sent = sent.to(bound_device)
    elif sent.device.type != device_type or sent.is_cuda:
        sent = sent.to(device_type)  # This is the current device, which `on_own_gpu` has set.
    dist.all_reduce(sent, dist.ReduceOp.MAX if largest else dist.ReduceOp.SUM, group)
    if sent is not tensor:
        tensor.copy_(sent)


def _is_short(tensor: Tensor, group_size: int) -> bool:
    if tensor.dtype != torch.int64 or tensor.dim() != 1:
        return False
    return group_size <= _MOST_RANKS_FOR_ALL_TO_ALL and len(tensor) <= _MOST_WORDS_FOR_ALL_TO_ALL


def _facts(group: Any) -> _GroupFacts:
    # slime wraps each process group, and patches torch's collectives to unwrap it.
    inner = getattr(group, "group", group)
    if inner not in dist.distributed_c10d._world.pg_map:
        raise ValueError("A process group of these gradients has been destroyed. Pass the new one.")
    if group not in _known_groups:
        entries = (entry.partition(":") for entry in dist.get_backend_config(inner).split(","))
        backends = {device: backend for device, _, backend in entries}
        ranks = tuple(dist.get_process_group_ranks(inner))
        _known_groups[group] = _GroupFacts(ranks, backends, {})
    return _known_groups[group]


def _group_on_device(group: "dist.ProcessGroup", device_type: str, order: Ranks) -> ReduceGroup:
    ranks, backends, communicators = _facts(group)
    reference = weakref.ref(group)
    if device_type not in communicators:
        function = functools.partial(_all_reduce, reference, device_type)
        is_fake = backends[device_type] == "fake"
        on_host = device_type == "cpu" and not is_fake  # A FakeTensor's message cannot be read.
        communicators[device_type] = _native.Communicator(function, on_host, is_fake)
    members = set(ranks)
    ordered = tuple(rank for rank in order if rank in members)
    if len(ordered) == len(ranks):
        ranks = ordered
    return ReduceGroup(ranks, reference, device_type, communicators[device_type], order)


def reduce_group(
    group: "dist.ProcessGroup", mesh_device: str = "", order: Ranks = ()
) -> ReduceGroup:
    """Chooses the device for a group's messages.

    The choice follows from the group and the mesh, and never from the tensors that this rank
    holds. So all ranks choose the same backend.
    """
    backends = _facts(group).backends
    device = "cpu"
    if "cpu" not in backends:
        device = mesh_device if mesh_device in backends else next(iter(backends))
    elif mesh_device != "cpu" and len(set(backends.values())) > 1:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is not None and accelerator.type in backends:
            device = accelerator.type
    return _group_on_device(group, device, order)


def is_mesh(value: object) -> TypeGuard["DeviceMesh"]:
    return hasattr(value, "get_coordinate")


def ranks_of(mesh: "DeviceMesh") -> Ranks:
    with unset_fake_temporarily():
        return tuple(mesh.mesh.flatten().tolist())


def root_ranks(mesh: "DeviceMesh") -> Ranks:
    """Returns the ranks of the mesh that this one was sliced from, if torch records it (2.10)."""
    return ranks_of(getattr(mesh, "_root_mesh", None) or mesh)


def dimension_group(mesh: "DeviceMesh", dim: int) -> ReduceGroup:
    return reduce_group(mesh.get_group(dim), mesh.device_type, root_ranks(mesh))


def fused(groups: Sequence[ReduceGroup], ranks: Ranks = ()) -> list[ReduceGroup]:
    """Replaces orthogonal groups with one existing group that has exactly their `ranks`, if any.

    Creating a group is a collective over the whole world, so none is created. All members of a
    group know of it, and list their groups in the same order, so they all choose the same one.
    """
    if len(groups) < 2:
        return list(groups)
    size = math.prod(len(group.ranks) for group in groups)
    device = groups[0].device_type
    backend = _facts(groups[0].group()).backends[device]
    for group, members in dist.distributed_c10d._world.pg_group_ranks.items():
        if len(members) != size or not isinstance(group, dist.ProcessGroup):
            continue
        has_same_ranks = set(members) == set(ranks) or size == dist.get_world_size()
        if has_same_ranks and _facts(group).backends.get(device) == backend:
            return [_group_on_device(group, device, ranks or groups[0].root)]
    return list(groups)


def ranks_in(scope: "str | dist.ProcessGroup | DeviceMesh") -> Sequence[int]:
    """Returns the ranks that train together with this rank, in ascending order."""
    if scope == "global":
        return range(dist.get_world_size())
    if scope == "local":
        return [dist.get_rank()]
    if is_mesh(scope):
        return sorted(ranks_of(scope))
    return sorted(_facts(scope).ranks)


def whole_scope(scope: "str | dist.ProcessGroup | DeviceMesh") -> list[ReduceGroup]:
    """Returns groups that together reach all ranks of a scope."""
    return named_groups(dist.group.WORLD if scope == "global" else scope, "scope")


def named_groups(value: object, argument: str) -> list[ReduceGroup]:
    """Converts a process group, a mesh, or a sequence of these. Groups of one rank are left out.

    `argument` is the keyword that the caller used, for error messages.
    """
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return [group for item in value for group in named_groups(item, argument)]
    is_outside_group = isinstance(value, int) and value == dist.GroupMember.NON_GROUP_MEMBER
    if is_outside_group or (is_mesh(value) and value.get_coordinate() is None):
        raise ValueError(f"Rank {dist.get_rank()} is not a member of the group in {argument}=.")
    if is_mesh(value):
        dims = [dim for dim in range(value.ndim) if value.size(dim) > 1]
        return fused([dimension_group(value, dim) for dim in dims], ranks_of(value))
    if isinstance(value, dist.ProcessGroup):
        group = reduce_group(value)
        return [group] if len(group.ranks) > 1 else []
    raise TypeError(
        f"{argument}= takes process groups or device meshes, but got a {type(value).__name__}."
    )
