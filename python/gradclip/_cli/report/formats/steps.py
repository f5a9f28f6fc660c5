"""Finds the step that each row of another tool's log belongs to."""

import numpy as np

from gradclip._cli.report.formats import names
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.run import Flags, Floats, Integers

_MOST_WITHOUT_A_STEP = 2  # This applies where the steps stand on other lines than the norms.
_MOST_PRINTING_RANKS = 32


def step_of_each_row(table: Table, norm: str, rows: Integers) -> Floats | None:
    """Returns the step of every row in the table, or None if no column holds the steps.

    Args:
        table: The log.
        norm: The name of the norm's column.
        rows: The rows that have a norm. In printed text, a few of them may get NaN for a step.

    Raises:
        ValueError: If a structured log has a missing or bad step.
    """
    norms = table.by_row(norm)[rows]
    columns = [name for name in table.beside(norm, names.STEP) if not names.is_rate(name)]
    missing_share = {name: float(np.isnan(table.by_row(name)[rows]).mean()) for name in columns}
    on_other_lines = {name for name in columns if missing_share[name] > 0.5}

    def preference(name: str) -> tuple[bool, bool, bool, int, bool]:
        has_gaps = table.is_free_text and missing_share[name] > 0.05
        counts_logger_calls = name.startswith("_")  # W&B's _step does.
        rank = names.STEP.index(names.last_word(name))
        return name in on_other_lines, has_gaps, bool(names.run_of(name)), rank, counts_logger_calls

    for name in sorted(columns, key=preference):
        if table.is_free_text:
            steps = _printed_steps(table, name, rows, norms, on_other_lines=name in on_other_lines)
            if steps is None:
                continue
        else:
            steps = table.by_row(name, strict=True)
            table.refuse_bad_values(name, rows, steps[rows], ~_is_whole(steps[rows]))
        if np.nanmin(steps[rows]) == np.nanmax(steps[rows]) and len(np.unique(norms)) > 2:
            continue  # Loggers write 0 in every row if they are given no step.
        if name in on_other_lines:
            table.notes.append("each norm's step is taken from a line next to it")
        if table.column(name).is_rounded:
            table.notes.append("the log rounds its step numbers, as in 12K")
        return _count_across_epochs(table, norm, steps, rows[~np.isnan(steps[rows])])
    return None


def counted_steps(table: Table, norms: Floats, rows: Integers) -> Floats:
    """Numbers the rows that have a norm from 1. A row that several ranks printed counts once."""
    is_new = np.append(True, np.diff(norms[rows]) != 0)
    repeats = np.diff(np.flatnonzero(is_new), append=len(rows))
    ranks = 1
    if len(repeats) > 5:
        ranks = int(np.gcd.reduce(repeats))
    if ranks > 1:
        table.notes.append(f"each row is there {ranks} times, and counts once")
    steps = np.full(len(table.row_numbers), np.nan)
    steps[rows] = np.arange(len(rows)) // ranks + 1
    return steps


def _is_whole(steps: Floats) -> Flags:
    return np.asarray((steps >= 0) & (steps <= 2**53) & (steps == np.floor(steps)))


def _filled_down(values: Floats) -> Floats:
    """Replaces each NaN with the last number before it."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def _most_common(values: Floats) -> tuple[float, int]:
    """Returns the most common number, and how often it occurs."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(counts):
        return np.nan, 0
    return distinct[counts.argmax()], counts.max()


def _printed_steps(
    table: Table, name: str, rows: Integers, norms: Floats, *, on_other_lines: bool
) -> Floats | None:
    """Returns each row's step according to one column, or None if those cannot be steps.

    In printed text, a number called "step" may also be a time, a setting or another loop's count.
    """
    column = table.column(name)
    if column.damage:
        return None
    steps = _from_other_lines(table, name, rows) if on_other_lines else table.by_row(name)
    is_known = ~np.isnan(steps[rows])
    known = steps[rows][is_known]
    if is_known.mean() <= 0.5 or not _is_whole(known).all():
        return None
    moves = np.diff(known)[np.diff(norms[is_known]) != 0]
    if column.is_rounded and (moves == 0).any():  # "1K" then stands for several logged steps.
        return None
    if on_other_lines:
        # The lines of stdout and stderr may reach a file out of order, so a few may go back.
        is_in_order = (moves != 0).all() and (moves < 0).sum() <= len(moves) // 10
        if not is_in_order or (~is_known).sum() > _MOST_WITHOUT_A_STEP:
            return None
    elif np.count_nonzero(moves) < len(moves) // _MOST_PRINTING_RANKS:
        return None
    return steps


def _from_other_lines(table: Table, name: str, rows: Integers) -> Floats:
    """Takes the steps from the lines above the norms or below them, whichever are more regular.

    A progress bar lags behind its loop, but is drawn again below each line that is printed.
    """
    steps = table.by_row(name)
    if name == names.COUNTER:  # Evaluation has progress bars of its own, with another total.
        totals = table.by_row(names.COUNTER_END)
        training_total, _ = _most_common(_filled_down(totals)[rows])
        steps[totals != training_total] = np.nan
    above, below = _filled_down(steps), _filled_down(steps[::-1])[::-1]

    def regularity(candidate: Floats) -> int:
        moves = np.diff(candidate[rows])
        return _most_common(moves[moves > 0])[1]

    if name == names.COUNTER:  # If both are equally regular, the bar below is the fresh one.
        return max(below, above, key=regularity)
    return max(above, below, key=regularity)


def _count_across_epochs(table: Table, norm: str, steps: Floats, rows: Integers) -> Floats:
    """Numbers the steps through the whole run, if they start again in each epoch."""
    own = steps[rows]
    restarts = np.diff(own) < 0
    if not restarts.any():
        return steps
    total = np.nan
    if names.COUNTER_END in table.filled():
        total, _ = _most_common(table.by_row(names.COUNTER_END)[rows])
    epochs = _named_epochs(table, norm, rows)
    if epochs is None:  # An epoch begins where a counter has reached its total and starts again.
        stride = np.diff(own).max()
        starts = rows[1:][restarts & (own[:-1] + stride >= total) & (own[1:] <= stride)]
        epochs = np.searchsorted(starts, np.arange(len(steps)), side="right").astype(float)
    is_new_epoch = np.diff(epochs[rows]) > 0
    if (restarts & is_new_epoch).sum() <= is_new_epoch.sum() / 2:
        return steps
    table.notes.append("its steps start again in each epoch, and are counted through")
    epoch_length = np.fmax(own.max() + (own.min() == 0), total)
    first_epoch = min(1, epochs[rows].min())
    return np.asarray(steps + (epochs - first_epoch) * epoch_length)


def _named_epochs(table: Table, norm: str, rows: Integers) -> Floats | None:
    """Returns each row's epoch, if the log names an epoch on or above every row with a norm."""
    columns = table.beside(norm, ("epoch",))
    if not columns:
        return None
    epochs: Floats = np.floor(_filled_down(table.by_row(columns[0])))
    return None if np.isnan(epochs[rows]).any() else epochs
