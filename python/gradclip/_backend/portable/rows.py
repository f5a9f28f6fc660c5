"""The passes that have one result, or one factor, for each row of a gradient."""

from typing import NamedTuple

from torch import Tensor

from gradclip._backend.portable import pieces, writing
from gradclip._backend.portable.measuring import magnitudes_of

_WHOLE_TENSOR = -1


class RowPiece(NamedTuple):
    """A range of a tensor's elements, taken as rows of equal length. See executor.hpp.

    Attributes:
        tensor: The tensor's index.
        first: The position of the first row's entry in the array of sums or of factors.
        rows: The number of rows.
        begin: The first element, in row-major order.
        end: The element after the last, or -1 for the whole tensor.
    """

    tensor: int
    first: int
    rows: int
    begin: int
    end: int


def add_squares(tensor: Tensor, piece: RowPiece, sums: Tensor) -> None:
    """Adds each row's sum of squares to its entry in `sums`."""
    all_rows, _ = _as_rows(tensor, piece)
    for start, rows in pieces.split(all_rows):
        first = piece.first + start
        sums[first : first + len(rows)].add_(_sums_of_squares(rows))


def scale(tensor: Tensor, piece: RowPiece, factors: Tensor) -> None:
    """Multiplies each row by its entry in `factors`."""
    rows, copy = _as_rows(tensor, piece)
    writing.multiply(rows, factors[piece.first : piece.first + piece.rows])
    if copy is not None:
        tensor.copy_(copy)


def _as_rows(tensor: Tensor, piece: RowPiece) -> tuple[Tensor, Tensor | None]:
    """Returns a view with the piece's rows along dimension 0.

    If the tensor's strides allow no such view, it is a view of a copy, which is the second result.
    """
    is_whole = piece.end == _WHOLE_TENSOR or piece.end - piece.begin == tensor.numel()
    if is_whole and tensor.dim() > 0 and len(tensor) == piece.rows:
        return tensor, None
    if is_whole and piece.rows == 1:
        return tensor.unsqueeze(0), None
    if tensor.is_contiguous() or tensor.dim() == 1:
        copy = None
        flat = tensor.view(-1)
    else:
        copy = tensor.contiguous()
        flat = copy.view(-1)
    if not is_whole:
        flat = flat[piece.begin : piece.end]
    return flat.view(piece.rows, -1), copy


def _sums_of_squares(rows: Tensor) -> Tensor:
    squares = magnitudes_of([rows]).square_()
    if rows.dim() > 1:
        squares = squares.sum(list(range(1, rows.dim())))
    return pieces.as_plain_tensor(squares)
