"""Process groups as this rank sees them, and the chains of them that span a mesh."""

import functools
import math
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import unset_fake_temporarily

from gradclip import _native
from gradclip._torch.parameters import ParamsAndGrads
from gradclip._torch.tensors import is_capturing

Ranks = tuple[int, ...]

_MOST_RANKS_FOR_ALL_TO_ALL = 8
_MOST_WORDS = 8192


class ReduceGroup(NamedTuple):
    """It does not keep its process group alive."""

    ranks: Ranks  # In the order of their mesh, where they come from one.
    group: "weakref.ref[Any]"
    device_type: str  # Where its messages must lie. NCCL carries no CPU tensors.
    communicator: _native.Communicator
    root: Ranks  # Those of the mesh that its own was sliced from, in order; or none.

    def all_reduce(self, tensor: Tensor, largest: bool = False) -> None:
        _all_reduce(self.group, self.device_type, tensor, largest, borrowed=False)

    def can_be_read(self) -> bool:
        """Whether the host may wait for a message now, and would find real numbers in it."""
        is_fake = _facts(self.group()).backends[self.device_type] == "fake"
        return not is_fake and not is_capturing()


class _GroupFacts(NamedTuple):
    ranks: Ranks
    backends: dict[str, str]  # By device type.
    communicators: dict[str, _native.Communicator]  # The same; they remember earlier calls.


_known: "weakref.WeakKeyDictionary[Any, _GroupFacts]" = weakref.WeakKeyDictionary()


def on_own_gpu(found: ParamsAndGrads) -> AbstractContextManager[Any]:
    """Makes the parameters' card the current one, which is where CUDA messages are sent from. NCCL
    hangs if a rank uses another card for a group than before."""
    if found.distributed and torch.cuda.is_initialized():
        wrappers = (handle.device for handle in found.handles)  # FSDP1 may offload its parameters.
        tensors = chain(found.tensors.parameters, found.tensors.grads)
        for device in chain(wrappers, (t.device for t in tensors if t is not None)):
            if device.type == "cuda":
                return torch.cuda.device(device)
    return nullcontext()


def _all_reduce(
    reference: "weakref.ref[Any]", device_type: str, tensor: Tensor, largest: bool, borrowed: bool
) -> None:
    """In place. A `borrowed` tensor's memory may be gone before a failed collective lets go."""
    group: Any = reference()
    ranks, backends, _ = _known[group]
    if borrowed and backends[device_type] == "fake":
        return  # Nothing would change, and FakeTensorMode refuses a tensor with real memory.
    if device_type == "cpu" and backends["cpu"] == "gloo" and _is_short(tensor, len(ranks)):
        # Gloo's all-reduce takes a round for each rank, and its all-to-all only one.
        copies = torch.stack([tensor.cpu()] * len(ranks))
        everyones = torch.empty_like(copies)
        dist.all_to_all_single(everyones, copies, group=group)
        tensor.copy_(everyones.amax(0) if largest else everyones.sum(0))
        return
    sent = tensor.clone() if borrowed else tensor
    if largest and tensor.is_floating_point():
        sent = tensor.nan_to_num(math.inf, math.inf)  # Gloo's MAX loses NaN.
    bound = group.bound_device_id
    if bound is not None and bound.type == device_type:
        sent = sent.to(bound)
    elif sent.device.type != device_type or sent.is_cuda:
        sent = sent.to(device_type)  # The current one; see on_own_gpu.
    dist.all_reduce(sent, dist.ReduceOp.MAX if largest else dist.ReduceOp.SUM, group)
    if sent is not tensor:
        tensor.copy_(sent)


def _is_short(tensor: Tensor, ranks: int) -> bool:
    """Whether these are a few words, which each rank may as well send to every other."""
    words = tensor.dtype == torch.int64 and tensor.dim() == 1
    return words and ranks <= _MOST_RANKS_FOR_ALL_TO_ALL and len(tensor) <= _MOST_WORDS


def _facts(group: Any) -> _GroupFacts:
    inner = getattr(group, "group", group)  # slime wraps each, and has torch's calls unwrap it.
    if inner not in dist.distributed_c10d._world.pg_map:
        raise ValueError("a process group of these gradients has been destroyed; pass the new one")
    if group not in _known:
        entries = (entry.partition(":") for entry in dist.get_backend_config(inner).split(","))
        backends = {device: backend for device, _, backend in entries}
        _known[group] = _GroupFacts(tuple(dist.get_process_group_ranks(inner)), backends, {})
    return _known[group]


def _over(group: Any, device_type: str, order: Ranks = ()) -> ReduceGroup:
    ranks, backends, communicators = _facts(group)
    reference = weakref.ref(group)
    if device_type not in communicators:
        function = functools.partial(_all_reduce, reference, device_type)
        is_fake = backends[device_type] == "fake"
        on_host = device_type == "cpu" and not is_fake  # A FakeTensor's message cannot be read.
        communicators[device_type] = _native.Communicator(function, on_host, is_fake)
    members = set(ranks)
    ordered = tuple(rank for rank in order if rank in members)
    in_order = ordered if len(ordered) == len(ranks) else ranks
    return ReduceGroup(in_order, reference, device_type, communicators[device_type], order)


def reduce_group(group: Any, mesh_device: str = "", order: Ranks = ()) -> ReduceGroup:
    """The device follows from the group and the mesh, never from what this rank holds."""
    backends = _facts(group).backends
    device = "cpu"
    if device not in backends:
        device = mesh_device if mesh_device in backends else next(iter(backends))
    elif mesh_device != "cpu" and len(set(backends.values())) > 1:
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        if accelerator is not None and accelerator.type in backends:
            device = accelerator.type
    return _over(group, device, order)


def ranks_of(mesh: Any) -> Ranks:
    with unset_fake_temporarily():
        return tuple(mesh.mesh.flatten().tolist())


def root_ranks(mesh: Any) -> Ranks:
    """Before torch 2.10 a mesh does not know its root."""
    return ranks_of(getattr(mesh, "_root_mesh", None) or mesh)


def dimension_group(mesh: Any, dim: int) -> ReduceGroup:
    return reduce_group(mesh.get_group(dim), mesh.device_type, root_ranks(mesh))


def fused(groups: Sequence[ReduceGroup], ranks: Ranks = ()) -> list[ReduceGroup]:
    """One existing group in place of orthogonal ones, if there is one with just their `ranks`.

    Making a group is a collective over the whole world, so none is made. Each member of a group
    knows it, and in the same order, so all of them choose alike.
    """
    if len(groups) < 2:
        return list(groups)
    size = math.prod(len(group.ranks) for group in groups)
    device = groups[0].device_type
    backend = _facts(groups[0].group()).backends[device]
    for group, members in dist.distributed_c10d._world.pg_group_ranks.items():
        if len(members) != size or not isinstance(group, dist.ProcessGroup):
            continue
        same_ranks = set(members) == set(ranks) or size == dist.get_world_size()
        if same_ranks and _facts(group).backends.get(device) == backend:
            return [_over(group, device, ranks or groups[0].root)]
    return list(groups)


def ranks_in(scope: Any) -> Sequence[int]:
    """Those that train together with this one, in rising order."""
    if scope == "global":
        return range(dist.get_world_size())
    if scope == "local":
        return [dist.get_rank()]
    return sorted(ranks_of(scope) if hasattr(scope, "get_coordinate") else _facts(scope).ranks)


def whole_scope(scope: Any) -> list[ReduceGroup]:
    return named_groups(dist.group.WORLD if scope == "global" else scope, "scope")


def named_groups(value: Any, argument: str) -> list[ReduceGroup]:
    """Those of a group, a mesh, or a sequence of them, as a caller names them."""
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return [group for item in value for group in named_groups(item, argument)]
    is_mesh = hasattr(value, "get_coordinate")
    outside = isinstance(value, int) and value == dist.GroupMember.NON_GROUP_MEMBER
    if outside or (is_mesh and value.get_coordinate() is None):
        raise ValueError(f"rank {dist.get_rank()} is not a member of the group in {argument}=")
    if is_mesh:
        dims = (dim for dim in range(value.ndim) if value.size(dim) > 1)
        return fused([dimension_group(value, dim) for dim in dims], ranks_of(value))
    if isinstance(value, dist.ProcessGroup):
        group = reduce_group(value)
        return [group] if len(group.ranks) > 1 else []
    raise TypeError(
        f"{argument}= takes process groups or device meshes, but got a {type(value).__name__}"
    )
