"""Gathers the rows of another tool's log, picks the norm's column, and makes a Run of them."""

import math
from array import array
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gradclip._report.formats import names
from gradclip._report.run import Array, Record, Run

_MOST_NAMES_SHOWN = 40
_EMPTY = ("", "-", "na", "n/a", "#n/a", "null", "none")
_DEEPSPEED_OVERFLOW = -1


class NoNormError(ValueError):
    """The file is sound, but no column of it is a gradient norm."""


class BadNumberError(ValueError):
    """Its message says more than that a cell is not a number."""


def _listed(columns: Iterable[str]) -> str:
    shown = [f"{name!r:.120}" for name in columns]
    rest = len(shown) - _MOST_NAMES_SHOWN
    return ", ".join(shown[:_MOST_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


class _Column:
    def __init__(self) -> None:
        self.rows, self.values = array("q"), array("d")
        self.nulls = 0
        self.damage = ""  # It matters only if the column is used.


class Table:
    """`place` is the word for a row in messages. `parse` reads a number that is written as text."""

    def __init__(self, key: str | None, place: str = "line") -> None:
        self.parse: Callable[[str], float] = float
        self.notes: list[str] = []
        self._key, self._place = key, place
        self._columns: dict[str, _Column | None] = {}  # None for those that are of no use.
        self._row_numbers = array("q")

    def declare(self, name: str) -> _Column | None:
        if name not in self._columns:
            asked = self._key is not None and self._key.lower() in name.lower()
            self._columns[name] = _Column() if asked or names.matters(name) else None
        return self._columns[name]

    def add(self, number: int, row: Mapping[str, Any]) -> None:
        for name, cell in row.items():
            if (column := self.declare(name)) is None:
                continue
            column.nulls += cell is None
            try:
                if (value := cell if type(cell) is float else self._number(name, cell)) is not None:
                    column.values.append(value)
                    column.rows.append(len(self._row_numbers))
            except ValueError as error:
                cause = f" ({error})" if isinstance(error, BadNumberError) else ""
                damage = f"{self._place} {number} has a bad {name!r}: {cell!r:.40}{cause}"
                column.damage = column.damage or damage
        self._row_numbers.append(number)

    def _number(self, name: str, cell: Any) -> float | None:
        text = str(cell).strip().lower()
        if text in _EMPTY:
            return None
        if text in ("true", "false") and names.last_word(name) in names.FLAGS:
            return text == "true"
        value = self.parse(text)
        if math.isinf(value) and "inf" not in text:
            raise BadNumberError("it is too large")
        return value

    def _filled(self) -> dict[str, _Column]:
        return {name: c for name, c in self._columns.items() if c and (c.rows or c.damage)}

    def _norm_name(self) -> str:
        def fit(name: str) -> int:
            if self._key is None:
                return names.norm_fit(name)
            key, lower = self._key.lower(), name.lower()
            part = key in lower and 1 + names.norm_fit(name)
            return 7 if name == self._key else 6 if key in (lower, names.metric_of(lower)) else part

        fits = {name: fit(name) for name in self._filled()}
        best = max(fits.values(), default=0)
        if not best:
            what = "a gradient norm" if self._key is None else f"numbers for --key {self._key!r}"
            seen = f"; its columns are {_listed(self._columns)}" if self._columns else ""
            way = "; --key picks one" if self._columns and self._key is None else ""
            raise NoNormError(f"it holds no step with {what}{seen}{way}")
        chosen = [name for name, value in fits.items() if value == best]
        if len(chosen) > 1:
            raise ValueError(f"several columns fit: {_listed(chosen)}; pick one with --key")
        return chosen[0]

    def _beside(self, norm: str, words: tuple[str, ...]) -> list[str]:
        """The columns with one of these names that belong to the norm's run, fullest first."""
        filled = self._filled()
        found = [
            name
            for name in filled
            if names.last_word(name) in words
            and names.run_of(name) in ("", names.run_of(norm))
            and not (names.is_held_out(name) or names.layer_of(name))
        ]
        return sorted(found, key=lambda name: -len(filled[name].rows))

    def _by_row(self, name: str, strict: bool = False) -> Array:
        column = self._filled()[name]
        if strict and column.damage:
            raise ValueError(column.damage)
        values = np.full(len(self._row_numbers), np.nan)
        values[np.asarray(column.rows)] = column.values
        return values

    def _refuse(self, name: str, rows: Array, values: Array, bad: Array) -> None:
        if bad.any():
            place = f"{self._place} {self._row_numbers[rows[bad][0]]}"
            raise ValueError(f"{place} has a missing or bad {name!r}: {values[bad][0]:g}")

    def _step_of_each_row(self, norm: str, rows: Array) -> Array:
        def order(name: str) -> tuple[bool, bool, int, bool]:
            absent = bool(np.isnan(self._by_row(name)[rows]).mean() > 0.5)
            logger_own = name.startswith("_")  # W&B's _step counts calls to its logger.
            return (
                absent,
                bool(names.run_of(name)),
                names.STEP.index(names.last_word(name)),
                logger_own,
            )

        if name := min(self._beside(norm, names.STEP), key=order, default=None):
            steps = self._by_row(name, strict=True)
            own = steps[rows]
            self._refuse(name, rows, own, ~((own >= 0) & (own <= 2**53) & (own == np.floor(own))))
            return steps
        self.notes.append("the log has no step numbers, so its norms are counted from 1")
        steps = np.full(len(self._row_numbers), np.nan)
        steps[rows] = np.arange(1, len(rows) + 1)
        return steps

    def run(self) -> Run:
        """Raises ValueError if no column or several fit, or if a norm or a step is damaged."""
        norm, filled = self._norm_name(), self._filled()
        norms, rows = self._by_row(norm, strict=True), np.asarray(filled[norm].rows)
        self._refuse(
            norm, rows, norms[rows], (norms[rows] < 0) & (norms[rows] != _DEEPSPEED_OVERFLOW)
        )
        norms[norms < 0] = np.nan
        step_of = self._step_of_each_row(norm, rows)
        if skipped := self._beside(norm, ("skipped",)):  # A logger leaves out a NaN norm.
            others = (self._by_row(skipped[0]) == 1) & (step_of >= 0)
            rows = np.union1d(rows, np.flatnonzero(others & ~np.isin(step_of, step_of[rows])))
        elif filled[norm].nulls:
            self.notes.append(f"rows whose norm is null are left out: {filled[norm].nulls:,}")
        steps = step_of[rows]

        def at_steps(name: str) -> Array:
            """Loggers spread a step over several rows. Its latest value counts."""
            column = filled[name]
            known, latest = np.unique(step_of[np.asarray(column.rows)][::-1], return_index=True)
            values = np.append(np.asarray(column.values)[::-1][latest], np.nan)
            return values[np.where(np.isin(steps, known), np.searchsorted(known, steps), -1)]

        def first_of(*words: str) -> Array | None:
            return next(map(at_steps, self._beside(norm, words)), None)

        shown = [*self._beside(norm, names.LOSS)[:1], *self._beside(norm, names.FIELDS)]
        self.notes += [filled[name].damage for name in shown[:1] if filled[name].damage]
        parts = {
            "fields": {names.metric_of(name): at_steps(name) for name in shown},
            "layers": {
                layer: at_steps(name)
                for name in filled
                if (layer := names.layer_of(name))
                and name != norm
                and names.run_of(name) == names.run_of(norm)
            },
        }

        def record(index: int) -> Record:
            return {
                part: {name: float(v[index]) for name, v in each.items() if not np.isnan(v[index])}
                for part, each in parts.items()
            }

        run = Run(steps.astype(np.int64), norms[rows], record, norm, notes=self.notes)
        run.losses, run.limits = first_of(*names.LOSS), first_of("limit")
        if (clipped := first_of("clipped")) is not None:
            run.clipped = clipped == 1
        if (skips := first_of("skipped")) is not None:
            run.skips = np.where(skips == 1, 1 + np.isfinite(run.norms), 0)
            run.skip_reasons = ["", "nonfinite", "a rule"]
        return run
