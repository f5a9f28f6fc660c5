"""Makes a Run from a Table, by lining up the norm and the other columns with the steps."""

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from gradclip._cli.report.formats import names, norm_column
from gradclip._cli.report.formats.repeats import Reading, one_row_for_each_step
from gradclip._cli.report.formats.steps import counted_steps, step_of_each_row
from gradclip._cli.report.formats.table import Table, listed
from gradclip._cli.report.run import Floats, Integers, Record, Run

_DEEPSPEED_OVERFLOW = -1  # DeepSpeed logs this in place of a norm that is not finite.


class _Steps(NamedTuple):
    of_each_row: Floats  # NaN for a row without a step.
    rows: Integers  # The rows whose norms count.
    are_logged: bool  # False if the norms were only counted.


def run_from(table: Table) -> Run:
    """Returns the run that a table holds.

    Raises:
        ValueError: If the norm's column or its steps are in doubt, or hold a bad value.
    """
    norm = norm_column.pick(table)
    norms, rows = table.by_row(norm, strict=True), table.rows_of(norm)
    is_bad = (norms[rows] < 0) & (norms[rows] != _DEEPSPEED_OVERFLOW)
    table.refuse_bad_values(norm, rows, norms[rows], is_bad)
    norms[norms < 0] = np.nan
    steps = _find_steps(table, norm, norms, rows)

    def at_steps(name: str | None) -> Floats | None:
        return None if name is None else _values_at_steps(table, name, steps)

    loss = next(iter(table.beside(norm, names.LOSS)), None)
    field_names = table.beside(norm, names.FIELDS)
    if loss is not None:
        field_names.insert(0, loss)
        if table.column(loss).damage:
            table.notes.append(table.column(loss).damage)
    layer_columns = {
        layer: name
        for name in table.filled()
        if (layer := names.layer_of(name))
        and name != norm
        and names.run_of(name) == names.run_of(norm)
    }
    field_columns = {names.metric_of(name): name for name in field_names}
    details = _Details(
        fields=_NamedValues.of(table, field_columns, steps),
        layers=_NamedValues.of(table, layer_columns, steps),
    )
    _note_totals(table, norm)
    run = Run(
        steps.of_each_row[steps.rows].astype(np.int64),
        norms[steps.rows],
        details.record,
        details.named_norms,
        norm,
        limits=at_steps(_column_of_steps(table, norm, "limit")),
        losses=at_steps(loss),
        has_steps=steps.are_logged,
        notes=table.notes,
    )
    clipped = at_steps(_flag_column(table, norm, "clipped"))
    if clipped is not None:
        run.clipped = clipped == 1
    skipped = at_steps(_flag_column(table, norm, "skipped"))
    if skipped is not None:
        run.skips = np.where(skipped == 1, 1 + np.isfinite(run.norms), 0)
        run.skip_reasons = ["", "nonfinite", "a rule"]
    run.drop_abandoned_steps()
    return run


def _find_steps(table: Table, norm: str, norms: Floats, rows: Integers) -> _Steps:
    """Finds each row's step, and the rows that count. `rows` are the rows that have a norm."""
    earlier_notes = list(table.notes)
    step_of = step_of_each_row(table, norm, rows)
    are_logged = step_of is not None
    if step_of is None:
        table.notes.append("the log has no step numbers, so its norms are counted from 1")
        step_of = counted_steps(table, norms, rows)

    candidates = _rows_with_steps(table, norm, step_of, rows)
    numbers = step_of[candidates].astype(np.int64)
    reading = one_row_for_each_step(table, candidates, numbers, norms[candidates])
    drops_most = reading.dropped_share > 0.5
    if drops_most and table.key is None:
        raise ValueError(_describe_doubt(table, norm, numbers, reading))
    if drops_most and not reading.has_rank_norms:
        table.notes[:] = earlier_notes
        table.notes.append("most step numbers repeat, so all the norms are counted from 1 instead")
        step_of = counted_steps(table, norms, rows)
        _, first_of_each = np.unique(step_of[rows], return_index=True)
        return _Steps(step_of, rows[first_of_each], are_logged=False)
    table.notes += reading.notes
    return _Steps(step_of, reading.rows, are_logged)


def _describe_doubt(table: Table, norm: str, numbers: Integers, reading: Reading) -> str:
    """Returns the message for a log in which most norms share their step with another norm."""
    message = (
        f"its steps are in doubt: the {len(numbers):,} values of {norm!r} have only "
        f"{len(np.unique(numbers)):,} different step numbers, so most of them would be left out. "
        f"The log has {listed(table.all_names())}. "
    )
    if reading.has_rank_norms:
        return message + f"Pass --key {norm!r} to read the largest norm of each step"
    return message + (
        f"Pass --key {norm!r} to read all the norms in the file's order. If the file holds "
        "several runs, split it"
    )


def _rows_with_steps(table: Table, norm: str, step_of: Floats, rows: Integers) -> Integers:
    """Returns the rows that have both a norm and a step, and the rows of skipped steps."""
    lacks_step = np.isnan(step_of[rows])
    if lacks_step.any():
        table.notes.append(
            f"norms without a step are left out: {lacks_step.sum():,}, from "
            f"{table.describe_row(rows[lacks_step][0])} on"
        )
        rows = rows[~lacks_step]
    skipped = _flag_column(table, norm, "skipped")
    if skipped is not None:  # Some loggers leave out the norm of a step in which it was NaN.
        is_skipped = (table.by_row(skipped) == 1) & (step_of >= 0)
        return np.union1d(rows, np.flatnonzero(is_skipped & ~np.isin(step_of, step_of[rows])))
    if table.column(norm).nulls:
        table.notes.append(f"rows whose norm is null are left out: {table.column(norm).nulls:,}")
    return rows


def _column_of_steps(table: Table, norm: str, word: str) -> str | None:
    """Returns the column that `word` names, if that column describes the norm's steps.

    Printed text also has lines such as "skipped 0 samples", so there most of the column's values
    must share their line with a norm.
    """
    for name in table.beside(norm, (word,)):
        rows = table.rows_of(name)
        if not table.is_free_text or 2 * np.isin(rows, table.rows_of(norm)).sum() > len(rows):
            return name
    return None


def _flag_column(table: Table, norm: str, word: str) -> str | None:
    """Returns the column that `word` names, unless it holds counts or shares in place of flags."""
    name = _column_of_steps(table, norm, word)
    if name is None or not np.isin(table.column(name).values, (0, 1)).all():
        return None
    return name


def _values_at_steps(table: Table, name: str, steps: _Steps) -> Floats:
    """Returns a column's last value for each step. Loggers spread a step over several rows."""
    rows, values = table.rows_of(name), table.values_of(name)
    if np.array_equal(rows, steps.rows):
        return values
    wanted = steps.of_each_row[steps.rows]
    known, last = np.unique(steps.of_each_row[rows][::-1], return_index=True)
    last_values = np.append(values[::-1][last], np.nan)
    return last_values[np.where(np.isin(wanted, known), np.searchsorted(known, wanted), -1)]


def _note_totals(table: Table, norm: str) -> None:
    """Notes the columns in which gradclip's adapters log what happened between two entries."""
    for name in table.beside(norm, ("skippedsteps",))[:1]:
        total = np.nansum(table.by_row(name))
        if total:
            table.notes.append(f"{name} adds up to {total:,.0f} in the whole log")
    for name in table.beside(norm, ("largestnorm",))[:1]:
        if name != norm:
            table.notes.append(f"--key {name} shows the largest norm since each last entry")


class _NamedValues(NamedTuple):
    """Some columns' values. The array has a row for each step, with NaN for a missing value."""

    labels: list[str]
    values: Floats

    @classmethod
    def of(cls, table: Table, columns: dict[str, str], steps: _Steps) -> "_NamedValues":
        """Takes the values from a table. `columns` has the column's name for each label."""
        values = np.empty((len(columns), len(steps.rows)))
        for position, name in enumerate(columns.values()):
            values[position] = _values_at_steps(table, name, steps)
        return cls(list(columns), values.T)

    def at(self, index: int) -> dict[str, float]:
        pairs = zip(self.labels, self.values[index].tolist(), strict=True)
        return {label: value for label, value in pairs if not math.isnan(value)}


class _Details(NamedTuple):
    """The fields and the layers' norms at each step."""

    fields: _NamedValues
    layers: _NamedValues

    def record(self, index: int) -> Record:
        return {"fields": self.fields.at(index), "layers": self.layers.at(index)}

    def named_norms(self, key: str, indices: Integers) -> list[dict[str, float]]:
        labels = self.layers.labels
        if key != "layers" or not labels:
            return [{} for _ in indices]
        values = self.layers.values[indices]
        is_norm = (values >= 0) & (values < np.inf)
        return [
            dict(compress(zip(labels, row, strict=True), flags))
            for row, flags in zip(values.tolist(), is_norm.tolist(), strict=True)
        ]
