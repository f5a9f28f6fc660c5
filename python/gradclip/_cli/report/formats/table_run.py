"""Makes a Run of a Table: lines the norm up with its steps, and the other columns with those."""

import numpy as np

from gradclip._cli.report.formats import names
from gradclip._cli.report.formats.repeats import one_row_for_each_step
from gradclip._cli.report.formats.steps import counted_steps, step_of_each_row
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.run import Array, Record, Run

_DEEPSPEED_OVERFLOW = -1


def _note_totals(table: Table, norm: str) -> None:
    """gradclip's adapters also log what happened between two entries."""
    for name in table.beside(norm, ("skippedsteps",))[:1]:
        if total := np.nansum(table.by_row(name)):
            table.notes.append(f"{name} adds up to {total:,.0f} in the whole log")
    for name in table.beside(norm, ("largestnorm",))[:1]:
        if name != norm:
            table.notes.append(f"--key {name} shows the largest norm since each last entry")


def run_from(table: Table) -> Run:
    """Raises ValueError if no column or several fit, or if a norm or a step is damaged."""
    norm, filled = table.norm_name(), table.filled()
    norms, rows = table.by_row(norm, strict=True), np.asarray(filled[norm].rows)
    table.refuse(norm, rows, norms[rows], (norms[rows] < 0) & (norms[rows] != _DEEPSPEED_OVERFLOW))
    norms[norms < 0] = np.nan
    step_of = step_of_each_row(table, norm, rows)
    has_steps = step_of is not None
    if step_of is None:
        step_of = counted_steps(table, norms, rows)
    if len(stepless := rows[np.isnan(step_of[rows])]):
        table.notes.append(
            f"norms without a step are left out: {len(stepless):,}, from line "
            f"{table.row_numbers[stepless[0]]} on"
        )
        rows = np.setdiff1d(rows, stepless)
    if skipped := table.beside(norm, ("skipped",)):  # A logger leaves out a NaN norm.
        others = (table.by_row(skipped[0]) == 1) & (step_of >= 0)
        rows = np.union1d(rows, np.flatnonzero(others & ~np.isin(step_of, step_of[rows])))
    elif filled[norm].nulls:
        table.notes.append(f"rows whose norm is null are left out: {filled[norm].nulls:,}")
    rows = one_row_for_each_step(table, rows, step_of[rows], norms[rows])
    steps = step_of[rows]

    def at_steps(name: str) -> Array:
        """Loggers spread a step over several rows. Its latest value counts."""
        column = filled[name]
        known, latest = np.unique(step_of[np.asarray(column.rows)][::-1], return_index=True)
        values = np.append(np.asarray(column.values)[::-1][latest], np.nan)
        return values[np.where(np.isin(steps, known), np.searchsorted(known, steps), -1)]

    def first_of(*words: str) -> Array | None:
        return next(map(at_steps, table.beside(norm, words)), None)

    shown = [*table.beside(norm, names.LOSS)[:1], *table.beside(norm, names.FIELDS)]
    table.notes += [filled[name].damage for name in shown[:1] if filled[name].damage]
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

    _note_totals(table, norm)
    run = Run(steps.astype(np.int64), norms[rows], record, norm, notes=table.notes)
    run.has_steps = has_steps
    run.losses, run.limits = first_of(*names.LOSS), first_of("limit")
    if (clipped := first_of("clipped")) is not None:
        run.clipped = clipped == 1
    if (skips := first_of("skipped")) is not None:
        run.skips = np.where(skips == 1, 1 + np.isfinite(run.norms), 0)
        run.skip_reasons = ["", "nonfinite", "a rule"]
    return run
