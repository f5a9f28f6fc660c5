"""The passes with one result, or one factor, for each row."""

from typing import NamedTuple

from torch import Tensor

from gradclip._backend.portable import pieces, writing
from gradclip._backend.portable.measuring import magnitudes_of

_WHOLE_TENSOR = -1


class RowPiece(NamedTuple):
    """As in executor.hpp."""

    tensor: int
    first: int
    rows: int
    begin: int
    end: int


def _as_rows(tensor: Tensor, piece: RowPiece) -> tuple[Tensor, Tensor | None]:
    """The piece with its rows along dimension 0, and the copy that it is a view of, if any."""
    whole = piece.end == _WHOLE_TENSOR or piece.end - piece.begin == tensor.numel()
    if whole and tensor.dim() > 0 and len(tensor) == piece.rows:
        return tensor, None
    if whole and piece.rows == 1:
        return tensor.unsqueeze(0), None
    copy = None if tensor.is_contiguous() or tensor.dim() == 1 else tensor.contiguous()
    flat = (tensor if copy is None else copy).view(-1)
    return (flat if whole else flat[piece.begin : piece.end]).view(piece.rows, -1), copy


def add_squares(tensor: Tensor, piece: RowPiece, sums: Tensor) -> None:
    for start, rows in pieces.cut(_as_rows(tensor, piece)[0]):
        first = piece.first + start
        sums[first : first + len(rows)].add_(_squares(rows))


def _squares(rows: Tensor) -> Tensor:
    squares = magnitudes_of([rows]).square_()
    return pieces.unwrapped(squares.sum(list(range(1, rows.dim()))) if rows.dim() > 1 else squares)


def scale(tensor: Tensor, piece: RowPiece, factors: Tensor) -> None:
    rows, copy = _as_rows(tensor, piece)
    writing.multiply(rows, factors[piece.first : piece.first + piece.rows])
    if copy is not None:
        tensor.copy_(copy)
