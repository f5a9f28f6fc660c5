"""Gathers the numbers in another tool's log by column."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from gradclip._cli.report.formats import names
from gradclip._cli.report.run import Flags, Floats, Integers

_MOST_NAMES_SHOWN = 40
_CELLS_AT_ONCE = 2**17
_EMPTY_CELLS = ("", "-", "na", "n/a", "#n/a", "null", "none")
_NUMBER_TYPES = frozenset((str, float, int))

# For each list of names: the indices of the rows that have these names, and all their cells.
_RowsByNames: TypeAlias = dict[tuple[str, ...], tuple[list[int], list[object]]]


class NoNormError(ValueError):
    """The file is sound, but none of its columns is known to be the gradient norm."""


class BadNumberError(ValueError):
    """A cell cannot be read, for a reason that the message gives."""


def listed(columns: Iterable[str]) -> str:
    """Returns the quoted names for a message. A long list is cut short."""
    quoted = [f"{name!r:.120}" for name in columns]
    text = ", ".join(quoted[:_MOST_NAMES_SHOWN])
    if len(quoted) > _MOST_NAMES_SHOWN:
        text += f" and {len(quoted) - _MOST_NAMES_SHOWN:,} more"
    return text


class Column:
    """The numbers under one name, and the rows in which they stand."""

    def __init__(self) -> None:
        self.rows = array("q")
        self.values = array("d")
        self.nulls = 0
        self.is_rounded = False  # True for steps that are printed as in "12K".
        self.damage = ""  # Describes the first bad cell, which matters only if the column is used.
        self.damaged_row = 0  # That cell's row. Cells are not added in the file's order.


class Table:
    """The columns that the report may need. A row is a line, an entry or an event.

    Args:
        key: The value of --key. A column whose name contains it is always kept.
        row_word: What messages call a row.
        is_free_text: True for printed output, in which many lines are about something else.

    Attributes:
        parse: Reads a number that is written as text. A reader may replace it.
        has_decimal_commas: A reader sets this if `parse` reads some text otherwise than `float`.
        notes: What the user should know about how the file was read.
        row_numbers: The number by which messages refer to each row.
    """

    def __init__(
        self, key: str | None, row_word: str = "line", *, is_free_text: bool = False
    ) -> None:
        self.key = key
        self.row_word = row_word
        self.is_free_text = is_free_text
        self.parse: Callable[[str], float] = float
        self.has_decimal_commas = False
        self.notes: list[str] = []
        self.row_numbers = array("q")
        self._columns: dict[str, Column | None] = {}  # None stands for a column of no use.

    def declare(self, name: str) -> Column | None:
        """Returns the column of this name, or None if the report has no use for it."""
        if name not in self._columns:
            is_asked_for = self.key is not None and self.key.lower() in name.lower()
            self._columns[name] = Column() if is_asked_for or names.matters(name) else None
        return self._columns[name]

    def add_rows(self, rows: Iterable[tuple[int, Mapping[str, object]]]) -> None:
        """Appends rows. Each comes with the number by which messages will refer to it.

        Rows that have the same names are gathered, so that their columns are converted at once.
        """
        gathered: _RowsByNames = defaultdict(lambda: ([], []))
        cell_count = 0
        for index, (number, row) in enumerate(rows, start=len(self.row_numbers)):
            self.row_numbers.append(number)
            indices, cells = gathered[tuple(row)]
            indices.append(index)
            cells += row.values()
            cell_count += len(row) + 1
            if cell_count >= _CELLS_AT_ONCE:
                self._add_gathered(gathered)
                gathered.clear()
                cell_count = 0
        self._add_gathered(gathered)

    def _add_gathered(self, gathered: _RowsByNames) -> None:
        for row_names, (indices, cells) in gathered.items():
            for position, name in enumerate(row_names):
                self.add_cells(name, indices, cells[position :: len(row_names)])

    def add_cells(self, name: str, rows: list[int], cells: Sequence[object]) -> None:
        """Fills one column in many existing rows, which may come in any order."""
        column = self.declare(name)
        if column is None:
            return
        values = self._finite_numbers(cells)
        if values is not None:
            column.rows.fromlist(rows)
            column.values.fromlist(values)
            return
        for row, cell in zip(rows, cells, strict=True):
            self._add_cell(name, column, row, cell)

    def _finite_numbers(self, cells: Sequence[Any]) -> list[float] | None:
        """Returns the cells' numbers, or None if any cell needs a closer look."""
        if not _NUMBER_TYPES.issuperset(map(type, cells)):
            return None
        try:
            values = list(map(self.parse if self.has_decimal_commas else float, cells))
        except (ValueError, OverflowError):
            return None
        return values if math.isfinite(sum(values)) else None

    def _add_cell(self, name: str, column: Column, row: int, cell: object) -> None:
        if cell is None:
            column.nulls += 1
        try:
            value = cell if type(cell) is float else self._number(name, cell)
        except ValueError as error:
            if not column.damage or row < column.damaged_row:
                column.damaged_row = row
                column.damage = f"{self.describe_row(row)} has a bad {name!r}: {cell!r:.40}"
                if isinstance(error, BadNumberError):
                    column.damage += f" ({error})"
            return
        if value is not None:
            column.rows.append(row)
            column.values.append(value)

    def _number(self, name: str, cell: object) -> float | None:
        """Returns a cell's number, or None for an empty cell. Raises ValueError for a bad cell."""
        try:  # Nearly all cells take this path.
            if type(cell) is str and math.isfinite(value := self.parse(cell)):
                return value
        except ValueError:
            pass
        text = str(cell).strip().lower()
        if text in _EMPTY_CELLS:
            return None
        if text in ("true", "false") and names.last_word(name) in names.FLAGS:
            return text == "true"
        if "/" in text and names.is_step(name):  # As in "12/40".
            text = text.partition("/")[0]
        value = self.parse(text)
        if math.isinf(value) and "inf" not in text:
            raise BadNumberError("it is too large")
        return value

    def describe_row(self, row: int) -> str:
        """Returns a row's name for a message, such as "line 7"."""
        return f"{self.row_word} {self.row_numbers[row]}"

    def all_names(self) -> list[str]:
        """Returns every name in the file, whether or not the report has a use for it."""
        return [name for name in self._columns if name not in (names.COUNTER, names.COUNTER_END)]

    def filled(self) -> dict[str, Column]:
        """Returns the columns that hold a number or a bad cell."""
        return {
            name: column
            for name, column in self._columns.items()
            if column is not None and (column.rows or column.damage)
        }

    def column(self, name: str) -> Column:
        """Returns one of the filled columns."""
        column = self._columns[name]
        assert column is not None
        return column

    def rows_of(self, name: str) -> Integers:
        """Returns the rows in which a column has a number, in the file's order."""
        return np.sort(np.asarray(self.column(name).rows), kind="stable")

    def values_of(self, name: str) -> Floats:
        """Returns a column's numbers, in the order of `rows_of`."""
        column = self.column(name)
        return np.asarray(column.values)[np.argsort(column.rows, kind="stable")]

    def by_row(self, name: str, *, strict: bool = False) -> Floats:
        """Returns a column's value in every row, with NaN where the row has no value.

        Raises:
            ValueError: If `strict` is set and the column has a bad cell.
        """
        column = self.column(name)
        if strict and column.damage:
            raise ValueError(column.damage)
        values = np.full(len(self.row_numbers), np.nan)
        values[np.asarray(column.rows)] = column.values
        return values

    def beside(self, norm: str, words: tuple[str, ...]) -> list[str]:
        """Returns the columns of the norm's run whose names end in one of `words`.

        Columns with the norm's own prefix come first, and among equals the fullest comes first.
        """
        filled = self.filled()
        found = [
            name
            for name in filled
            if names.last_word(name) in words
            and names.run_of(name) in ("", names.run_of(norm))
            and not (names.is_held_out(name) or names.layer_of(name))
        ]
        prefix = norm.rpartition("/")[0] + "/"
        found.sort(key=lambda name: (not name.startswith(prefix), -len(filled[name].rows)))
        return found

    def refuse_bad_values(self, name: str, rows: Integers, values: Floats, is_bad: Flags) -> None:
        """Raises ValueError for the first of `rows` whose value is bad, if there is such a row."""
        if is_bad.any():
            place = self.describe_row(rows[is_bad][0])
            raise ValueError(f"{place} has a missing or bad {name!r}: {values[is_bad][0]:g}")
