"""Implements the Executor of include/gradclip/executor.hpp, which documents each pass."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from gradclip._backend.portable import checks, devices, measuring, partial_norm, rows, writing

# The fields of each `rows.RowPiece`, as the engine passes them.
_RowPieces = Sequence[tuple[int, int, int, int, int]]


class TorchExecutor:
    """Makes the engine's passes over the tensors that lie on one device.

    The engine names each tensor by its index in the call's list. The methods ignore an index whose
    tensor this executor does not hold. python/bindings/portable_executor.cpp calls them by name,
    with positional arguments.

    Args:
        tensors: The tensors on `device`, by index.
        device: Their device.
        writable: Whether the tensors may be written.

    Raises:
        TypeError: A tensor has an unsupported type, dtype or layout.
        RuntimeError: A tensor's memory has been freed, or tensors to be written overlap. No method
            fails for any of these reasons later.
    """

    def __init__(self, tensors: dict[int, Tensor], device: torch.device, writable: bool) -> None:
        on_lazy_device = devices.is_lazy(device)
        for tensor in tensors.values():
            checks.check_readable(tensor, on_lazy_device=on_lazy_device)
        dtypes = {tensor.dtype for tensor in tensors.values()}
        self.has_float64 = not dtypes.isdisjoint(writing.FLOAT64_TYPES)
        self.has_complex = any(dtype.is_complex for dtype in dtypes)
        self.has_float16 = not dtypes.isdisjoint(writing.FLOAT16_TYPES)
        self._device = device
        self._reads = {index: tensor for index, tensor in tensors.items() if tensor.numel() > 0}
        self._writes = checks.distinct_for_writing(self._reads, device) if writable else {}

    def measure(
        self,
        indices: list[int],
        order: float,
        peak: float | Tensor,
        flags_only: bool,
        total: Tensor,
        parts: Tensor | None,
        alone: bool,
    ) -> None:
        """Adds the tensors to the partial norm `total`. MeasureRequest describes the arguments.

        `alone` promises that nothing but `decide` will read `total`, and that it is told so too.
        """
        tensors = [self._reads.get(index) for index in indices]
        summary = None
        if any(tensor is not None for tensor in tensors):
            summary = measuring.measure(tensors, order, peak, parts, self._device)
        if partial_norm.is_private(order, self._device, alone=alone):
            partial_norm.write_private(total, summary, flags_only=flags_only)
        else:
            partial_norm.add(total, summary, order, flags_only=flags_only)

    def scale(self, indices: list[int], factor: float | Tensor) -> None:
        """Multiplies the tensors by a number, or by a pair from `decide` or `factor_for_norm`."""
        tensors = self._tensors_to_write(indices)
        if tensors:
            with self._write_mode():
                writing.scale(tensors, factor, self._device)

    def clamp(self, indices: list[int], limit: float) -> None:
        """Clamps the tensors to [-limit, limit]. The caller has checked that none is complex."""
        with self._write_mode():
            writing.clamp(self._tensors_to_write(indices), limit, self._device)

    def row_squares(self, pieces: _RowPieces, sums: Tensor) -> None:
        """Adds each row's sum of squares to its entry in `sums`."""
        for tensor, piece in _pieces_of(self._reads, pieces):
            rows.add_squares(tensor, piece, sums)

    def scale_rows(self, pieces: _RowPieces, factors: Tensor) -> None:
        """Multiplies each row by its entry in `factors`."""
        factors_for = functools.cache(lambda dtype: writing.factor_for(dtype, factors))
        with self._write_mode():
            for tensor, piece in _pieces_of(self._writes, pieces):
                rows.scale(tensor, piece, factors_for(tensor.dtype))

    def copy(self, index: int) -> "TorchExecutor | None":
        """Returns an executor over a copy of one tensor, or None if this one does not hold it."""
        if index not in self._reads:
            return None
        return TorchExecutor({index: self._reads[index].clone()}, self._device, writable=True)

    def _write_mode(self) -> AbstractContextManager[object]:
        """Returns inference mode if a tensor needs it. torch writes inference tensors only then."""
        if any(tensor.is_inference() for tensor in self._writes.values()):
            return torch.inference_mode()
        return nullcontext()

    def _tensors_to_write(self, indices: list[int]) -> list[Tensor]:
        return [self._writes[index] for index in indices if index in self._writes]


def _pieces_of(
    tensors: dict[int, Tensor], pieces: _RowPieces
) -> Iterator[tuple[Tensor, rows.RowPiece]]:
    """Yields each non-empty piece that belongs to one of `tensors`, with that tensor."""
    for fields in pieces:
        piece = rows.RowPiece(*fields)
        if piece.tensor in tensors and piece.rows > 0 and piece.begin != piece.end:
            yield tensors[piece.tensor], piece
