"""Gathers the rows of another tool's log by column, and picks the norm's column."""

import math
from array import array
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gradclip._cli.report.formats import names
from gradclip._cli.report.run import Array

_MOST_NAMES_SHOWN = 40
_EMPTY = ("", "-", "na", "n/a", "#n/a", "null", "none")


class NoNormError(ValueError):
    """The file is sound, but no column of it is a gradient norm."""


class BadNumberError(ValueError):
    """Its message says more than that a cell is not a number."""


def listed(columns: Iterable[str]) -> str:
    shown = [f"{name!r:.120}" for name in columns]
    rest = len(shown) - _MOST_NAMES_SHOWN
    return ", ".join(shown[:_MOST_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


class Column:
    def __init__(self) -> None:
        self.rows, self.values = array("q"), array("d")
        self.nulls = 0
        self.damage = ""  # It matters only if the column is used.


def _sums_up(columns: Mapping[str, Column], name: str, other: str) -> bool:
    """Whether it is the same norm, but given only now and then, as for each epoch."""
    is_rare = 5 * len(columns[name].rows) < len(columns[other].rows)
    return is_rare and names.owner_of(name) == names.owner_of(other)


class Table:
    """`place` is the word for a row in messages. `parse` reads a number that is written as text.

    Free text also holds lines that are about something else.
    """

    def __init__(self, key: str | None, place: str = "line", is_free_text: bool = False) -> None:
        self.is_free_text = is_free_text
        self.parse: Callable[[str], float] = float
        self.notes: list[str] = []
        self._key, self._place = key, place
        self._columns: dict[str, Column | None] = {}  # None for those that are of no use.
        self.row_numbers = array("q")

    def declare(self, name: str) -> Column | None:
        if name not in self._columns:
            asked = self._key is not None and self._key.lower() in name.lower()
            self._columns[name] = Column() if asked or names.matters(name) else None
        return self._columns[name]

    def add(self, number: int, row: Mapping[str, Any]) -> None:
        for name, cell in row.items():
            if (column := self.declare(name)) is None:
                continue
            column.nulls += cell is None
            try:
                if (value := cell if type(cell) is float else self._number(name, cell)) is not None:
                    column.values.append(value)
                    column.rows.append(len(self.row_numbers))
            except ValueError as error:
                cause = f" ({error})" if isinstance(error, BadNumberError) else ""
                damage = f"{self._place} {number} has a bad {name!r}: {cell!r:.40}{cause}"
                column.damage = column.damage or damage
        self.row_numbers.append(number)

    def _number(self, name: str, cell: Any) -> float | None:
        try:  # Nearly all cells.
            if type(cell) is str and math.isfinite(value := self.parse(cell)):
                return value
        except ValueError:
            pass
        text = str(cell).strip().lower()
        if text in _EMPTY:
            return None
        if text in ("true", "false") and names.last_word(name) in names.FLAGS:
            return text == "true"
        if "/" in text and names.is_step(name):  # As in "12/40".
            text = text.partition("/")[0]
        value = self.parse(text)
        if math.isinf(value) and "inf" not in text:
            raise BadNumberError("it is too large")
        return value

    def filled(self) -> dict[str, Column]:
        return {name: c for name, c in self._columns.items() if c and (c.rows or c.damage)}

    def norm_name(self) -> str:
        """Notes the other norms. Raises NoNormError if none fits, and ValueError if several do."""

        def fit(name: str) -> int:
            if self._key is None:
                return names.norm_fit(name)
            key, lower = self._key.lower(), name.lower()
            if key in (lower, names.metric_of(lower)):
                return names.OURS + 2 + (name == self._key)
            return key in lower and 1 + names.norm_fit(name)

        filled = self.filled()
        fits = {name: fit(name) for name in filled}
        if self.is_free_text:  # A name that stands once or twice among many steps is a setting.
            most = max((len(filled[name].rows) for name in fits if fits[name]), default=0)
            fits = {n: f for n, f in fits.items() if most < 10 or len(filled[n].rows) > 2}
        best = max(fits.values(), default=0)
        if not best:
            what = "a gradient norm" if self._key is None else f"numbers for --key {self._key!r}"
            columns = [name for name in self._columns if not name.startswith("(")]
            seen = "; it has no named number" if self.is_free_text else ""
            if columns:
                word = "named numbers" if self.is_free_text else "columns"
                seen = f"; its {word} are {listed(columns)}"
            way = "; --key picks one" if columns and self._key is None else ""
            raise NoNormError(f"it holds no step with {what}{seen}{way}")
        norms = [name for name in filled if names.norm_fit(name) and not names.layer_of(name)]
        chosen = [name for name, value in fits.items() if value == best]
        fullest = max(chosen, key=lambda name: len(filled[name].rows))
        chosen = [name for name in chosen if not _sums_up(filled, name, fullest)]
        if self._key is None and best < names.OURS and (owner := names.owner_of(chosen[0])):
            # The critic's norm does not win over the actor's by the form of its name.
            rivals = [name for name in norms if fits.get(name, 0) >= names.AFTER_CLIPPING]
            rivals = [name for name in rivals if not names.owner_of(name).startswith(owner)]
            chosen += [name for name in rivals if name not in chosen]
        if len(chosen) > 1 and self._are_copies(chosen):
            del chosen[1:]
        if len(chosen) > 1:
            raise ValueError(f"several columns fit: {listed(chosen)}; pick one with --key")
        if others := [name for name in norms if name != chosen[0]]:
            self.notes.append(f"it also has {listed(others)}; --key picks another norm")
        if names.norm_fit(chosen[0]) == names.AFTER_CLIPPING:
            self.notes.append("by its name, this norm is from after clipping, which hides spikes")
        return chosen[0]

    def _are_copies(self, columns: list[str]) -> bool:
        """As when ranks print into one line, or a progress bar repeats the norm."""
        first = self.by_row(columns[0])
        for name in columns[1:]:
            rows = np.asarray(self.filled()[name].rows)
            is_same = np.array_equal(first[rows], self.by_row(name)[rows], equal_nan=True)
            if not (self.is_free_text and name.startswith(f"{columns[0]} (") and is_same):
                return False
        return True

    def beside(self, norm: str, words: tuple[str, ...]) -> list[str]:
        """The columns with one of these names that belong to the norm's run.

        Those with the norm's own prefix come first, and then the fullest.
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
        return sorted(
            found, key=lambda name: (not name.startswith(prefix), -len(filled[name].rows))
        )

    def by_row(self, name: str, strict: bool = False) -> Array:
        """NaN where a row has no value. With `strict`, a damaged cell raises ValueError."""
        column = self.filled()[name]
        if strict and column.damage:
            raise ValueError(column.damage)
        values = np.full(len(self.row_numbers), np.nan)
        values[np.asarray(column.rows)] = column.values
        return values

    def refuse(self, name: str, rows: Array, values: Array, bad: Array) -> None:
        """Raises ValueError for the first of the rows whose value is bad, if any is."""
        if bad.any():
            place = f"{self._place} {self.row_numbers[rows[bad][0]]}"
            raise ValueError(f"{place} has a missing or bad {name!r}: {values[bad][0]:g}")
