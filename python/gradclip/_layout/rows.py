"""Where this rank's weights and gradients lie among their parameter's rows."""

import math
from typing import Any

from torch import Tensor

from gradclip._layout.layouts import dtensor_layout
from gradclip._layout.resolved import ResolvedShardings
from gradclip._native import RowBlock, RowMap
from gradclip._torch.names import NamedParameter
from gradclip._torch.parameters import is_dtensor
from gradclip._torch.tensors import local_tensor

_ONE = RowBlock(0, 1)


def row_map(
    named: NamedParameter,
    weight: Tensor,
    grad: Tensor | None,
    shardings: ResolvedShardings,
    place: int,
) -> RowMap:
    """`place` is the gradient's in `shardings`. Raises ValueError if the rows are not known."""
    sharding, shape = shardings.kinds[place], named.shape
    unknown_cut = sharding.sharded_over and not sharding.whole
    described = is_dtensor(weight) or is_dtensor(grad) or named.run is not None
    if unknown_cut or (sharding.mesh_shards and not described) or weight.is_sparse:
        raise ValueError(
            f"AGC cannot tell the rows of {named.name!r}: it is sparse, or a sharded_over= mapping "
            "or a layout does not say how it is cut"
        )
    shared = bool(sharding.mesh_shards)
    if named.run is not None:
        if len(shape) < 2:
            return RowMap(1, shared, _ONE, _ONE, place)
        start, size = named.run
        length = max(math.prod(shape[1:]), 1)
        first_row = 0 if named.spec is None or not shared else _shape_and_offset(named.spec)[1][0]
        block = RowBlock(first_row * length + start, size, length)
        return RowMap(named.whole_shape[0], shared, block, block, place)
    grad = weight if grad is None else grad
    weight_cuts, grad_cuts = _cuts(weight), _cuts(grad)
    weight_place = shardings.place_of([dtensor_layout(weight)])
    if len(shape) < 2:
        return RowMap(1, bool(weight_cuts or grad_cuts), _ONE, _ONE, weight_place)
    if weight_cuts == grad_cuts and all(cut.dim == 0 for _, cut in weight_cuts):
        rows = len(local_tensor(weight))
        return RowMap(rows, False, RowBlock(0, rows), RowBlock(0, rows), weight_place)
    return RowMap(
        shape[0], True, _block(grad, named.name), _block(weight, named.name), weight_place
    )


def _cuts(tensor: Any) -> list[tuple[int, Any]]:
    """The mesh's dimensions that cut the tensor, each with its placement."""
    if not is_dtensor(tensor):
        return []
    placed = enumerate(tensor._spec.placements)
    return [(dim, p) for dim, p in placed if hasattr(p, "dim") and tensor._spec.mesh.size(dim) > 1]


def _block(tensor: Any, name: str) -> RowBlock:
    if not is_dtensor(tensor):
        return RowBlock(0, len(tensor))
    across_rows = [cut for _, cut in _cuts(tensor) if cut.dim == 0]
    if across_rows and hasattr(across_rows[-1], "split_factor"):
        raise ValueError(
            f"AGC cannot tell the rows of {name!r}: this rank's rows do not follow each other, and "
            "its gradient is placed otherwise; redistribute the gradient to the weight's placements"
        )
    shape, offset = _shape_and_offset(tensor._spec)
    return RowBlock(offset[0], shape[0] if math.prod(shape) else 0)


def _shape_and_offset(spec: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    return compute_local_shape_and_global_offset(spec.shape, spec.mesh, spec.placements)
