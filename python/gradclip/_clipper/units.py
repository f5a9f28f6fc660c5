"""A sum or a factor for each unit: a row, as in AGC, or a whole tensor."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backends.base import CPU, widest_dtype
from gradclip._backends.portable import multiply
from gradclip._flow.axes import Axis
from gradclip._flow.gradients import local_tensors
from gradclip._flow.placements import FLAT, WHOLE

if TYPE_CHECKING:
    from gradclip._clipper.group import Group


@dataclass(slots=True)
class Block:
    """A tensor that holds all or part of the units `first` to `first + count`."""

    tensor: Tensor
    first: int
    count: int
    rows: Tensor | None = None  # If it is the values of a sparse tensor: the unit of each.

    @property
    def units(self) -> slice:
        return slice(self.first, self.first + self.count)


class Blocks:
    """The kernels take CPU blocks whose units follow each other in memory; torch takes the rest."""

    def __init__(self, blocks: list[Block], writable: bool = False) -> None:
        self._blocks = blocks
        native = [b.rows is None and (b.count == 1 or b.tensor.is_contiguous()) for b in blocks]
        tensors = [
            block.tensor if fits else None for block, fits in zip(blocks, native, strict=True)
        ]
        self._views = _native.Views(tensors, writable)
        self._rest = [*self._views.rest, *(i for i, fits in enumerate(native) if not fits)]
        self._rows = [(block.first, block.count) for block in blocks]

    def squares(self, out: Tensor) -> None:
        self._views.row_squares(self._rows, out)
        by_device: dict[torch.device, list[Block]] = defaultdict(list)
        for i in self._rest:
            by_device[self._blocks[i].tensor.device].append(self._blocks[i])
        for device, blocks in by_device.items():
            sums = torch.zeros(len(out), dtype=widest_dtype(device), device=device)
            for block in blocks:
                tensor, rows = block.tensor, block.rows
                matrix = tensor.reshape(block.count if rows is None else len(rows), -1)
                wide = sums.dtype.to_complex() if tensor.is_complex() else sums.dtype
                each = torch.linalg.vector_norm(matrix, dim=1, dtype=wide).square()
                target = sums[block.units]
                target.copy_(each) if rows is None else target.index_add_(0, rows, each)
            out += sums.to(CPU)

    def scale(self, factors: Tensor) -> None:
        self._views.scale_rows(self._rows, factors)
        devices = {self._blocks[i].tensor.device for i in self._rest}
        copies = {device: factors.to(widest_dtype(device)).to(device) for device in devices}
        written = set()
        for i in self._rest:
            block = self._blocks[i]
            tensor, rows = block.tensor, block.rows
            if id(tensor) not in written and float(factors[block.units].min()) < 1:
                written.add(id(tensor))
                its = copies[tensor.device][block.units]
                its = its if rows is None else its[rows]
                multiply(tensor, its.reshape([-1, *[1] * (tensor.dim() - 1)][: tensor.dim()]))


def scale_each(group: "Group", factors: Tensor) -> None:
    dense = group.gradients.tensors.dense
    blocks = [Block(t, i, 1) for i, t in enumerate(dense) if t is not None and t.numel()]
    _write(group, blocks, factors)


def _write(group: "Group", blocks: list[Block], factors: Tensor) -> float:
    least = float(factors.min()) if len(factors) else 1.0
    if least < 1:
        Blocks(blocks, writable=True).scale(factors)
        group.gradients.written()
    return least


@dataclass(slots=True)
class _Rows:
    index: int
    count: int  # Rows that this rank keeps a sum for.
    length: int  # Of one row, if FSDP1 may cut rows anywhere; else 0.
    axes: tuple[Axis, ...]  # Their ranks hold other parts of the same rows.


def _rows_of(group: "Group", index: int, weight: Tensor) -> _Rows:
    shape = group.entries[index].shape
    share = group.gradients.shares[index] if group.gradients.shares else None
    if (share and share.split_by and not group.unsplit) or weight.layout != torch.strided:
        raise ValueError(
            f"AGC cannot tell the rows of {group.names[index]!r}: it is sparse, or a sharded_over= "
            "mapping does not say how it is cut"
        )
    sharded = (share.placement if share else WHOLE).sharded
    if len(shape) < 2:
        return _Rows(index, 1, 0, tuple(axis for _, axis in sharded))
    axes = tuple(axis for dim, axis in sharded if dim != 0)
    if weight.dim() < 2 or any(dim == FLAT for dim, _ in sharded):
        return _Rows(index, shape[0], math.prod(shape[1:]), axes)
    return _Rows(index, weight.shape[0], 0, axes)


def _cut(tensor: Tensor | None, rows: _Rows, start: int, first: int) -> list[Block]:
    if tensor is None or tensor.numel() == 0:
        return []
    if not rows.length:
        return [Block(tensor, first, rows.count)]
    # The end of one row, some whole rows, and the start of another.
    head = min(-start % rows.length, tensor.numel())
    whole, tail = divmod(tensor.numel() - head, rows.length)
    pieces = tensor.view(-1).split([head, whole * rows.length, tail])
    row = first + (start + head) // rows.length
    blocks = [
        Block(pieces[0], first + start // rows.length, 1),
        Block(pieces[1].view(whole, rows.length), row, whole),
        Block(pieces[2], row + whole, 1),
    ]
    return [block for block in blocks if block.tensor.numel()]


def clip_rows(group: "Group", rule: _native.AGC) -> float:
    """AGC. Returns the least factor on this rank."""
    gradients = group.gradients
    values, dense = gradients.values, gradients.tensors.dense
    weights, grads = local_tensors(gradients.found.parameters), local_tensors(gradients.found.grads)
    batches: dict[tuple[frozenset[int], ...], list[tuple[_Rows, Tensor]]] = defaultdict(list)
    for i, (entry, weight) in enumerate(zip(group.entries, weights, strict=True)):
        assert weight is not None
        weight = weight if entry.cut is None else weight[entry.cut]
        rows = _rows_of(group, i, weight)
        batches[tuple(axis.ranks for axis in rows.axes)].append((rows, weight))

    weight_blocks, read_blocks, write_blocks, spans, total = [], [], [], [], 0
    for batch in batches.values():
        begin = total
        for rows, weight in batch:
            i, start = rows.index, group.entries[rows.index].start
            if (grad := grads[i]) is not None and grad.is_sparse and rows.count > 1:
                units = grad.coalesce().indices()[0]
                reads = writes = [replace(b, rows=units) for b in _cut(dense[i], rows, 0, total)]
            else:
                writes = _cut(dense[i], rows, start, total)
                reads = writes if values[i] is dense[i] else _cut(values[i], rows, start, total)
            if writes or rows.axes:
                weight_blocks += _cut(weight, rows, start, total)
            read_blocks += reads
            write_blocks += writes
            total += rows.count
        spans.append((slice(begin, total), batch[0][0].axes))

    sums = torch.zeros(2, total, dtype=torch.float64, device=CPU)
    Blocks(weight_blocks).squares(sums[0])
    Blocks(read_blocks).squares(sums[1])
    for span, axes in spans:
        for axis in axes:
            sums[:, span] = axis.all_reduce(sums[:, span].contiguous())
    sums[1] *= float(group.unit) ** 2
    factors = torch.empty(total, dtype=torch.float64, device=CPU)
    rule.factors(sums[0], sums[1], factors)
    return _write(group, write_blocks, factors)
