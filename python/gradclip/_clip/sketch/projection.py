"""Projects a gradient onto 64 fixed random directions. It uses only torch's operators.

The gradient is viewed as a matrix G. Number k of its sketch is u_k' G v_k / 8, where u_k and v_k
hold signs that are hashed from k and from the row's or column's index in the whole gradient. The
sketch is linear, so the sketches of the shards add up to the sketch of the whole. The squared
length of a sketch is an unbiased estimate of the gradient's.

Each number has its own pair of vectors. A grid of eight u and eight v would be cheaper, but it
estimates a matrix of low rank badly, and gradients are close to such matrices.

Step logs store sketches, so any change to the signs or to the matrix view needs a new key there.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gradclip._backend.portable import widest_dtype
from gradclip._clip.sketch.places import Place

SIZE = 64

# The gradient is widened one tile at a time, so the memory does not grow with the gradient.
_LONGEST_SIDE = 2**14
_MOST_ELEMENTS = 2**21
_ROW_SEED, _COLUMN_SEED = 0x2545F491, 0x6C078965
_LOW_32_BITS = 2**32 - 1


def sketches_of(shards: Sequence[Tensor], place: Place) -> Tensor:
    """Returns a row for each shard, with this rank's term of that gradient's sketch.

    The shards must have the same place, dtype and device. Their signs are then computed once, and
    small shards are projected together. The result is on their device.
    """
    values = [shard.detach() for shard in shards]
    if shards[0].is_complex():
        start = None if place.run_start is None else 2 * place.run_start
        place = Place((*place.shape, 2), (*place.indices, range(2)), start)
    # A float64 product is also safe from autocast and from TensorFloat-32.
    device = shards[0].device
    totals = torch.zeros(len(shards), SIZE, dtype=widest_dtype(device), device=device)
    if shards[0].numel() == 0:
        return totals

    split = _split_into_matrix(place.shape)
    rows = _Axis(place.shape[:split], place.indices[:split], _ROW_SEED, like=totals)
    columns = _Axis(place.shape[split:], place.indices[split:], _COLUMN_SEED, like=totals)
    batch_size = max(1, _MOST_ELEMENTS // (rows.length * max(columns.length, SIZE)))
    for first in range(0, len(values), batch_size):
        batch = _as_batch(values[first : first + batch_size])
        for matrices, first_row, first_column in _rectangles(
            batch, place.run_start, columns.length
        ):
            width = min(matrices.shape[2], _LONGEST_SIDE)
            height = min(_MOST_ELEMENTS // width, _LONGEST_SIDE)
            for i, stripe in enumerate(matrices.split(width, dim=2)):
                column_signs = columns.signs(first_column + i * width, stripe.shape[2])
                for j, tile in enumerate(stripe.split(height, dim=1)):
                    row_signs = rows.signs(first_row + j * height, tile.shape[1])
                    products = tile.to(totals.dtype) @ column_signs * row_signs
                    totals[first : first + batch_size] += products.sum(1)
    return totals / math.sqrt(SIZE)


def _as_batch(shards: list[Tensor]) -> Tensor:
    """Returns the shards as one real, dense tensor. A single dense shard is not copied."""
    dense = [each if each.layout is torch.strided else each.to_dense() for each in shards]
    batch = dense[0].unsqueeze(0) if len(dense) == 1 else torch.stack(dense)
    if batch.is_complex():
        return torch.view_as_real(batch.resolve_conj())
    return batch


def _split_into_matrix(shape: tuple[int, ...]) -> int:
    """Returns how many leading dimensions form the rows. The squarest view needs fewest signs."""
    return min(range(len(shape) + 1), key=lambda k: math.prod(shape[:k]) + math.prod(shape[k:]))


def _rectangles(
    batch: Tensor, run_start: int | None, row_length: int
) -> Iterator[tuple[Tensor, int, int]]:
    """Yields the shards as batches of matrices, each with its first row and column in the block.

    A run may begin and end in the middle of a row, so it takes up to three matrices.
    """
    if run_start is None:
        yield batch.reshape(len(batch), -1, row_length), 0, 0
        return
    rest, position = batch.reshape(len(batch), -1), run_start
    while length := rest.shape[1]:
        row, column = divmod(position, row_length)
        width = min(row_length - column, length)
        size = width
        if width == row_length:
            size = length // row_length * row_length
        yield rest[:, :size].reshape(len(batch), -1, width), row, column
        rest, position = rest[:, size:], position + size


class _Axis:
    """The rows or the columns of this rank's block, which may span several dimensions."""

    def __init__(
        self, shape: tuple[int, ...], indices: tuple[Sequence[int], ...], seed: int, like: Tensor
    ) -> None:
        self.length = math.prod(map(len, indices))
        self._dimensions = list(zip(shape, indices, strict=True))
        self._seed = seed
        self._device, self._dtype = like.device, like.dtype
        # The latest arguments and result of `signs`. Each batch of small shards asks for the same.
        self._latest: tuple[int, int, Tensor] | None = None

    def signs(self, first: int, count: int) -> Tensor:
        """Returns 64 signs for each of `count` consecutive rows or columns of the block."""
        if self._latest is None or self._latest[:2] != (first, count):
            self._latest = first, count, self._new_signs(first, count)
        return self._latest[2]

    def _new_signs(self, first: int, count: int) -> Tensor:
        indices = self._whole_indices(torch.arange(first, first + count, device=self._device))
        bit_numbers = torch.arange(SIZE // 2, device=self._device)
        words = _hashed(2 * indices[:, None] + bit_numbers[:2] + self._seed)
        bits = (words[:, :, None] >> bit_numbers) & 1
        return 2 * bits.reshape(count, SIZE).to(self._dtype) - 1

    def _whole_indices(self, positions: Tensor) -> Tensor:
        result, stride = torch.zeros_like(positions), 1
        for size, indices in reversed(self._dimensions):
            within = positions % len(indices)
            if isinstance(indices, range):
                result += stride * (within + indices.start)
            else:
                result += stride * torch.tensor(indices, device=self._device)[within]
            positions, stride = positions // len(indices), stride * size
        return result


def _hashed(numbers: Tensor) -> Tensor:
    """Mixes the low 32 bits of each number. No product overflows int64."""
    numbers = numbers & _LOW_32_BITS
    for multiplier in (0x5BD1E995, 0x27D4EB2F, 0x165667B1):
        numbers = ((numbers ^ (numbers >> 15)) * multiplier) & _LOW_32_BITS
    return numbers ^ (numbers >> 16)
