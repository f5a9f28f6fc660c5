"""Finds the step that each row of another tool's log is about."""

import numpy as np

from gradclip._cli.report.formats import names
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.run import Array

_MOST_WITHOUT_A_STEP = 2  # Where steps stand on other lines than the norms.


def step_of_each_row(table: Table, norm: str, rows: Array) -> Array | None:
    """`rows` are those with a norm. In free text, a few of them may be left with NaN."""
    norms = table.by_row(norm)[rows]

    columns = table.beside(norm, names.STEP)
    missing = {name: float(np.isnan(table.by_row(name)[rows]).mean()) for name in columns}
    absent = {name for name in columns if missing[name] > 0.5}

    def order(name: str) -> tuple[bool, bool, bool, int, bool]:
        has_gaps = table.is_free_text and missing[name] > 0.05
        logger_own = name.startswith("_")  # W&B's _step counts calls to its logger.
        place = names.STEP.index(names.last_word(name))
        return name in absent, has_gaps, bool(names.run_of(name)), place, logger_own

    for name in sorted(columns, key=order):
        steps = table.by_row(name, strict=not table.is_free_text)
        if not table.is_free_text:
            table.refuse(name, rows, steps[rows], ~_is_whole(steps[rows]))
        elif table.filled()[name].damage:
            continue
        elif name in absent:
            steps = _from_other_lines(table, name, rows)
        if table.is_free_text and not _may_be_steps(steps[rows], norms, name in absent):
            continue
        if np.nanmin(steps[rows]) == np.nanmax(steps[rows]) and len(np.unique(norms)) > 2:
            continue  # Loggers write 0 where they are given no step.
        if name in absent:
            table.notes.append("each norm's step is taken from a line next to it")
        return _across_epochs(table, norm, steps, rows[~np.isnan(steps[rows])])
    return None


def counted_steps(table: Table, norms: Array, rows: Array) -> Array:
    """For a log without steps. A row that each of several ranks has printed counts once."""
    table.notes.append("the log has no step numbers, so its norms are counted from 1")
    is_new = np.append(True, np.diff(norms[rows]) != 0)
    lengths = np.diff(np.flatnonzero(is_new), append=len(rows))
    copies = int(np.gcd.reduce(lengths)) if len(lengths) > 5 else 1
    if copies > 1:
        table.notes.append(f"each row is there {copies} times, and counts once")
    steps = np.full(len(table.row_numbers), np.nan)
    steps[rows] = np.arange(len(rows)) // copies + 1
    return steps


def _is_whole(steps: Array) -> Array:
    return np.asarray((steps >= 0) & (steps <= 2**53) & (steps == np.floor(steps)))


def _filled_down(values: Array) -> Array:
    """Each NaN gives way to the last number above it."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def _commonest(values: Array) -> tuple[float, int]:
    """The value, and how often it comes."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(counts):
        return np.nan, 0
    return distinct[counts.argmax()], counts.max()


def _from_other_lines(table: Table, name: str, rows: Array) -> Array:
    """From the lines above the norms, or from those below, whichever are more regular.

    A progress bar lags behind its loop, but is drawn afresh below what is printed through it.
    """
    steps = table.by_row(name)
    if name == names.COUNTER:  # Evaluation has bars of its own.
        ends = table.by_row(names.COUNTER_END)
        steps[ends != _commonest(_filled_down(ends)[rows])[0]] = np.nan
    above, below = _filled_down(steps), _filled_down(steps[::-1])[::-1]

    def regularity(each: Array) -> int:
        moves = np.diff(each[rows])
        return _commonest(moves[moves > 0])[1]

    return max(above, below, key=regularity)


def _may_be_steps(steps: Array, norms: Array, is_from_other_lines: bool) -> bool:
    """In free text, a number of that name may also be a time, a setting or another loop's count."""
    known = ~np.isnan(steps)
    if known.mean() <= 0.5 or not _is_whole(steps[known]).all():
        return False
    moves = np.diff(steps[known])[np.diff(norms[known]) != 0]
    if not is_from_other_lines:  # Up to some tens of ranks may print their own norms.
        return int(np.count_nonzero(moves)) >= len(moves) // 32
    # Lines of two streams may reach a file out of order.
    is_in_order = (moves != 0).all() and (moves < 0).sum() <= len(moves) // 10
    return bool(is_in_order and (~known).sum() <= _MOST_WITHOUT_A_STEP)


def _across_epochs(table: Table, norm: str, steps: Array, rows: Array) -> Array:
    """Steps that start again with each epoch are counted through."""
    own = steps[rows]
    restarts = np.diff(own) < 0
    if not restarts.any():
        return steps
    length, end = own.max() + (own.min() == 0), np.nan
    if names.COUNTER_END in table.filled():
        end = _commonest(table.by_row(names.COUNTER_END)[rows])[0]
    if columns := table.beside(norm, ("epoch",)):
        epochs = np.floor(_filled_down(table.by_row(columns[0])))
    else:  # A counter that has reached its end, and starts again, begins an epoch.
        stride = np.diff(own).max()
        starts = rows[1:][restarts & (own[:-1] + stride >= end) & (own[1:] <= stride)]
        epochs = np.searchsorted(starts, np.arange(len(steps)), side="right").astype(float)
    turns = np.diff(epochs[rows]) > 0
    if np.isnan(epochs[rows]).any() or (restarts & turns).sum() <= turns.sum() / 2:
        return steps
    table.notes.append("its steps start again in each epoch, and are counted through")
    return np.asarray(steps + (epochs - min(1, epochs[rows].min())) * np.fmax(length, end))
