"""Finds the step that each row of another tool's log is about, and one row for each step."""

import numpy as np

from gradclip._report.formats import names
from gradclip._report.formats.table import Table
from gradclip._report.run import Array


def _is_whole(steps: Array) -> Array:
    return np.asarray((steps >= 0) & (steps <= 2**53) & (steps == np.floor(steps)))


def _across_epochs(table: Table, norm: str, steps: Array, rows: Array) -> Array:
    """Steps that start again with each epoch are counted through."""
    columns = table.beside(norm, ("epoch",))
    if not columns:
        return steps
    epochs = np.floor(table.by_row(columns[0]))
    turns = np.diff(epochs[rows]) > 0
    restarts = np.count_nonzero(np.diff(steps[rows])[turns] < 0)
    if np.isnan(epochs[rows]).any() or restarts <= np.count_nonzero(turns) / 2:
        return steps
    length = np.nanmax(steps[rows]) + (np.nanmin(steps[rows]) == 0)
    if names.COUNTER_END in table.filled():
        length = np.nanmax(table.by_row(names.COUNTER_END)[rows], initial=length)
    table.notes.append("its steps start again in each epoch, and are counted through")
    return np.asarray(steps + (epochs - min(1, epochs[rows].min())) * length)


def _may_be_steps(name: str, steps: Array, norms: Array) -> bool:
    """In free text, a number of that name may also be a time, a setting or another loop's count."""
    known = ~np.isnan(steps)
    if known.mean() <= 0.5 or not _is_whole(steps[known]).all():
        return False
    moves = np.diff(steps[known])[np.diff(norms[known]) != 0]
    if name in (names.STEP_ABOVE, names.BAR_ABOVE):
        # Lines of two streams may reach a file out of order.
        return bool((moves != 0).all() and (moves < 0).sum() <= len(moves) // 10)
    return name != names.COUNTER or int(np.count_nonzero(moves)) >= len(moves) // 3


def step_of_each_row(table: Table, norm: str, rows: Array) -> tuple[Array, str]:
    """Also gives the column. `rows` have a norm; in free text, a few may be left without a step."""
    norms = table.by_row(norm)[rows]

    def order(name: str) -> tuple[bool, bool, int, bool]:
        absent = bool(np.isnan(table.by_row(name)[rows]).mean() > 0.5)
        logger_own = name.startswith("_")  # W&B's _step counts calls to its logger.
        place = names.STEP.index(names.last_word(name))
        return absent, bool(names.run_of(name)), place, logger_own

    for name in sorted(table.beside(norm, names.STEP), key=order):
        steps = table.by_row(name, strict=not table.is_free_text)
        if not table.is_free_text:
            table.refuse(name, rows, steps[rows], ~_is_whole(steps[rows]))
        elif not _may_be_steps(name, steps[rows], norms):
            continue
        if np.nanmin(steps[rows]) == np.nanmax(steps[rows]) and len(np.unique(norms)) > 2:
            continue  # Loggers write 0 where they are given no step.
        if name in (names.STEP_ABOVE, names.BAR_ABOVE):
            table.notes.append("each norm's step is the last one that was printed above it")
        return _across_epochs(table, norm, steps, rows), name
    table.notes.append("the log has no step numbers, so its norms are counted from 1")
    is_new = np.append(True, np.diff(norms) != 0)
    lengths = np.diff(np.flatnonzero(is_new), append=len(rows))
    copies = int(np.gcd.reduce(lengths)) if len(lengths) > 5 else 1
    if copies > 1:
        table.notes.append(f"each row is there {copies} times, and counts once")
    steps = np.full(len(table.row_numbers), np.nan)
    steps[rows] = np.arange(len(rows)) // copies + 1
    return steps, ""


def without_repeats(table: Table, rows: Array, steps: Array, norms: Array, column: str) -> Array:
    """The rows that are left once those that several ranks wrote are one.

    A run that resumes repeats rows too, but few of them, and not at once.
    """
    if (np.diff(steps) > 0).all():
        return rows
    sizes = np.nan_to_num(norms, nan=np.inf, posinf=np.inf)
    order = np.lexsort((sizes, steps))
    is_last_of_step = np.append(np.diff(steps[order]) != 0, True)
    is_last_of_kind = is_last_of_step | np.append(sizes[order][1:] != sizes[order][:-1], True)
    distinct = np.count_nonzero(is_last_of_step)
    if np.count_nonzero(~is_last_of_kind) > distinct / 2:
        kept = np.sort(order[is_last_of_kind])
    else:
        kept = np.flatnonzero(np.append((np.diff(steps) != 0) | (sizes[1:] != sizes[:-1]), True))
    is_repeated = np.diff(steps[kept]) == 0
    if column == names.COUNTER:  # A bar is drawn again when its numbers change.
        kept = kept[np.append(~is_repeated, True)]
    elif np.count_nonzero(is_repeated) > distinct / 2:
        table.notes.append(
            "most steps have several different norms, of which the largest is shown; they may "
            "be those of several models or updates, or of ranks that disagree"
        )
        kept = order[is_last_of_step]
    return np.asarray(rows[kept])
