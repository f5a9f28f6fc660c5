"""Works out which rows of a parameter this rank's weight and gradient cover, for AGC."""

import math
from typing import Any

from torch import Tensor

from gradclip._layout.layouts import dtensor_layout
from gradclip._layout.resolved import ResolvedShardings
from gradclip._native import RowBlock, RowMap
from gradclip._torch.names import NamedParameter
from gradclip._torch.tensors import is_dtensor, local_tensor

_ONE_ROW = RowBlock(0, 1)


def row_map(
    named: NamedParameter,
    weight: Tensor,
    grad: Tensor | None,
    shardings: ResolvedShardings,
    kind: int,
) -> RowMap:
    """Returns the rows of one parameter. `kind` is the gradient's index in `shardings.kinds`.

    Raises:
        ValueError: Nothing says which rows this rank holds.
    """
    sharding = shardings.kinds[kind]
    is_sharded_by_hand = bool(sharding.sharded_over) and not sharding.whole
    has_offsets = is_dtensor(weight) or is_dtensor(grad) or named.run is not None
    if is_sharded_by_hand or (sharding.mesh_shards and not has_offsets) or weight.is_sparse:
        raise ValueError(
            f"AGC cannot tell the rows of {named.name!r}. The weight is sparse, or a sharded_over= "
            "mapping or a layout does not say along which dimension it is sharded."
        )
    if named.run is not None:
        return _fsdp1_row_map(named, named.run, kind, is_sharded=bool(sharding.mesh_shards))

    if grad is None:
        grad = weight
    weight_shards, grad_shards = _shard_placements(weight), _shard_placements(grad)
    weight_kind = shardings.index_of([dtensor_layout(weight)])
    if len(named.shape) < 2:
        return RowMap(1, bool(weight_shards or grad_shards), _ONE_ROW, _ONE_ROW, weight_kind)
    if weight_shards == grad_shards and all(shard.dim == 0 for _, shard in weight_shards):
        rows = len(local_tensor(weight))  # This rank has whole rows, and needs no other rank.
        block = RowBlock(0, rows)
        return RowMap(rows, shared=False, gradient=block, weight=block, weight_sharding=weight_kind)
    grad_rows, weight_rows = _local_rows(grad, named.name), _local_rows(weight, named.name)
    return RowMap(
        named.shape[0],
        shared=True,
        gradient=grad_rows,
        weight=weight_rows,
        weight_sharding=weight_kind,
    )


def _fsdp1_row_map(
    named: NamedParameter, run: tuple[int, int], kind: int, *, is_sharded: bool
) -> RowMap:
    if len(named.shape) < 2:
        return RowMap(1, is_sharded, _ONE_ROW, _ONE_ROW, kind)
    start, size = run
    row_length = max(math.prod(named.shape[1:]), 1)
    if named.spec is not None and is_sharded:
        _, offset = _shape_and_offset(named.spec)
        start += offset[0] * row_length
    block = RowBlock(start, size, row_length)
    return RowMap(named.whole_shape[0], is_sharded, block, block, kind)


def _shard_placements(tensor: Tensor) -> list[tuple[int, Any]]:
    """Returns the mesh dimensions that shard the tensor, each with its placement."""
    if not is_dtensor(tensor):
        return []
    return [
        (dim, placement)
        for dim, placement in enumerate(tensor._spec.placements)
        if hasattr(placement, "dim") and tensor._spec.mesh.size(dim) > 1
    ]


def _local_rows(tensor: Tensor, name: str) -> RowBlock:
    if not is_dtensor(tensor):
        return RowBlock(0, len(tensor))
    row_shards = [shard for _, shard in _shard_placements(tensor) if shard.dim == 0]
    if row_shards and hasattr(row_shards[-1], "split_factor"):
        raise ValueError(
            f"AGC cannot tell the rows of {name!r}. This rank's rows are not consecutive, and the "
            "gradient is placed differently from the weight. Redistribute the gradient to the "
            "weight's placements."
        )
    shape, offset = _shape_and_offset(tensor._spec)
    return RowBlock(offset[0], shape[0] if math.prod(shape) else 0)


def _shape_and_offset(spec: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    return compute_local_shape_and_global_offset(spec.shape, spec.mesh, spec.placements)
