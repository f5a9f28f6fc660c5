"""Finds where this rank's shard of a gradient lies in the whole gradient."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from torch import Tensor

from gradclip._layout.resolved import ResolvedSharding
from gradclip._layout.sharding import Layout
from gradclip._torch import fsdp
from gradclip._torch.names import NamedParameter
from gradclip._torch.parameters import has_peers
from gradclip._torch.tensors import is_dtensor

if TYPE_CHECKING:
    from torch.distributed.tensor._dtensor_spec import DTensorSpec


class Place(NamedTuple):
    """The elements of a gradient that this rank holds.

    Attributes:
        shape: The shape of the whole gradient.
        indices: For each dimension, the indices that this rank's block covers.
        run_start: If this is not None, the rank holds only a run of the flattened block, and the
            run starts at this element.
    """

    shape: tuple[int, ...]
    indices: tuple[Sequence[int], ...]
    run_start: int | None = None

    def fits(self, local: Tensor) -> bool:
        """Returns whether a rank's tensor has the size that this place says."""
        block = tuple(map(len, self.indices))
        if self.run_start is None:
            return tuple(local.shape) == block or local.numel() == math.prod(block) == 0
        return local.numel() == 0 or self.run_start + local.numel() <= math.prod(block)


@runtime_checkable
class FlatLayout(Protocol):
    """An adapter's layout for a framework that shards flattened gradients, as ZeRO does."""

    def flat_run(self, parameter: Tensor) -> tuple[tuple[int, ...], int] | None:
        """Returns the whole shape, and the element at which this rank's run starts, if known."""


class _Split(NamedTuple):
    """One mesh dimension that shards a tensor's dimension. `stripes` is 1 for a plain Shard."""

    ranks: int
    own_rank: int
    stripes: int


def place_of(
    named: NamedParameter,
    parameter: Tensor,
    grad: Tensor | None,
    sharding: ResolvedSharding,
    layout: Layout | None,
) -> Place | None:
    """Returns the place of this rank's gradient, or None if nothing says where it lies."""
    if layout is not None and isinstance(layout, FlatLayout):
        run = layout.flat_run(parameter)
        if run is not None:
            shape, start = run
            return _whole(shape)._replace(run_start=start)
    if sharding.sharded_over and not sharding.whole:
        return None
    if named.run is not None:
        place = _whole(named.shape) if named.spec is None else _place_in_mesh(named.spec)
        return place._replace(run_start=named.run[0])
    for tensor in (grad, parameter):
        if is_dtensor(tensor):
            return _place_in_mesh(tensor._spec)
    marks = fsdp.marks(has_peers=has_peers())
    if sharding.mesh_shards or any(getattr(parameter, mark, None) is True for mark in marks):
        return None
    return _whole(named.shape)


def _whole(shape: tuple[int, ...]) -> Place:
    return Place(shape, tuple(map(range, shape)))


def _place_in_mesh(spec: "DTensorSpec") -> Place:
    splits: list[list[_Split]] = [[] for _ in spec.shape]
    for mesh_dim, own_rank in enumerate(spec.mesh.get_coordinate() or ()):
        placement = spec.placements[mesh_dim]
        if hasattr(placement, "dim"):
            stripes = getattr(placement, "split_factor", 1)
            splits[placement.dim].append(_Split(spec.mesh.size(mesh_dim), own_rank, stripes))
    shape = tuple(spec.shape)
    return Place(shape, tuple(map(_own_indices, map(range, shape), splits)))


def _own_indices(indices: Sequence[int], splits: list[_Split]) -> Sequence[int]:
    """Returns the indices that remain on this rank after each split in turn."""
    if not splits:
        return indices
    (ranks, own_rank, stripes), *later = splits
    if stripes == 1:
        return _own_indices(_chunk(indices, ranks, own_rank), later)
    if stripes == math.prod(split.ranks for split in later):
        # This is how FSDP2 says that it has split what tensor parallelism had left on this rank.
        return _chunk(_own_indices(indices, later), ranks, own_rank)
    chunks = (_chunk(_chunk(indices, stripes, each), ranks, own_rank) for each in range(stripes))
    return _own_indices([index for chunk in chunks for index in chunk], later)


def _chunk(indices: Sequence[int], count: int, which: int) -> Sequence[int]:
    """Returns one of `count` chunks, with the sizes that `torch.chunk` gives them."""
    size = -(-len(indices) // count)
    return indices[which * size : (which + 1) * size]
