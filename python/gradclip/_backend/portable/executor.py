"""The Executor of include/gradclip/executor.hpp, which documents each pass."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from gradclip._backend.portable import checks, devices, measuring, partial_norm, rows, writing

_Pieces = Sequence[tuple[int, int, int, int, int]]


class TorchExecutor:
    """Some of a list's tensors, by index, all on `device`. Methods pass over other indices.

    Raises TypeError or RuntimeError if a tensor cannot be read, or written where that is asked. No
    method fails for such a reason afterwards.
    """

    def __init__(self, tensors: dict[int, Tensor], device: torch.device, writable: bool) -> None:
        lazy = devices.is_lazy(device)
        for tensor in tensors.values():
            checks.check_readable(tensor, lazy)
        dtypes = {tensor.dtype for tensor in tensors.values()}
        self.has_float64 = not dtypes.isdisjoint(writing.FLOAT64_TYPES)
        self.has_complex = any(dtype.is_complex for dtype in dtypes)
        self.has_float16 = not dtypes.isdisjoint(writing.FLOAT16_TYPES)
        self._device = device
        self._reads = {i: tensor for i, tensor in tensors.items() if tensor.numel() > 0}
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
        """`alone` promises that only `decide`, told the same, will read `total`."""
        tensors = [self._reads.get(i) for i in indices]
        summary = None
        if any(tensor is not None for tensor in tensors):
            summary = measuring.measure(tensors, order, peak, parts, self._device)
        if partial_norm.is_private(alone, order, self._device):
            partial_norm.write_private(total, summary, flags_only)
        else:
            partial_norm.add(total, summary, order, flags_only)

    def scale(self, indices: list[int], factor: float | Tensor) -> None:
        """A tensor `factor` is a pair from `decide` or `factor_for_norm`."""
        if tensors := self._to_write(indices):
            with self._writing():
                writing.scale(tensors, factor, self._device)

    def clamp(self, indices: list[int], limit: float) -> None:
        """The caller has checked `has_complex`."""
        with self._writing():
            writing.clamp(self._to_write(indices), limit, self._device)

    def row_squares(self, pieces: _Pieces, sums: Tensor) -> None:
        for tensor, piece in _held(pieces, self._reads):
            rows.add_squares(tensor, piece, sums)

    def scale_rows(self, pieces: _Pieces, factors: Tensor) -> None:
        rounded = functools.cache(lambda dtype: writing.factor_for(dtype, factors))
        with self._writing():
            for tensor, piece in _held(pieces, self._writes):
                rows.scale(tensor, piece, rounded(tensor.dtype))

    def copy(self, index: int) -> "TorchExecutor | None":
        if index not in self._reads:
            return None
        return TorchExecutor({index: self._reads[index].clone()}, self._device, writable=True)

    def _writing(self) -> AbstractContextManager[object]:
        """torch writes to an inference tensor only in inference mode."""
        needed = any(tensor.is_inference() for tensor in self._writes.values())
        return torch.inference_mode() if needed else nullcontext()

    def _to_write(self, indices: list[int]) -> list[Tensor]:
        return [self._writes[i] for i in indices if i in self._writes]


def _held(pieces: _Pieces, tensors: dict[int, Tensor]) -> Iterator[tuple[Tensor, rows.RowPiece]]:
    for piece in map(rows.RowPiece._make, pieces):
        if piece.tensor in tensors and piece.rows > 0 and piece.begin != piece.end:
            yield tensors[piece.tensor], piece
