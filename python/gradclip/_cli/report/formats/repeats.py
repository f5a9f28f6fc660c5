"""Tells the rows that repeat a step from a run that has gone back to a checkpoint."""

import numpy as np

from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.run import Array

_FEWEST_AFTER_A_ROLLBACK = 3
_FEWEST_TURNS_OF_RANKS = 3


def one_row_for_each_step(table: Table, rows: Array, steps: Array, norms: Array) -> Array:
    """Gives those of `rows` that count. Steps repeat among them only after a rollback."""
    if (np.diff(steps) > 0).all():
        return rows
    if (np.diff(steps) < 0).all():  # A spreadsheet with the newest on top.
        return rows[::-1]
    sizes = np.nan_to_num(norms, nan=np.inf, posinf=np.inf)
    order = np.lexsort((sizes, steps))
    is_largest = np.append(np.diff(steps[order]) != 0, True)
    is_last_copy = is_largest | np.append(sizes[order][1:] != sizes[order][:-1], True)
    distinct = np.count_nonzero(is_largest)
    # Ranks repeat most rows, maybe late. A run that resumes repeats few, and not at once.
    if np.count_nonzero(~is_last_copy) > distinct / 2:
        kept = np.sort(order[is_last_copy])
    else:
        kept = np.flatnonzero(np.append((np.diff(steps) != 0) | (sizes[1:] != sizes[:-1]), True))
    turns = (np.diff(steps[kept]) <= 0) & (steps[kept][1:] > steps.min())
    if len(kept) > 1.5 * distinct and np.count_nonzero(turns) >= _FEWEST_TURNS_OF_RANKS:
        table.notes.append(
            "most steps have several different norms, of which the largest is shown; they may "
            "be those of several models or updates, or of ranks that disagree"
        )
        kept = order[is_largest]
    if table.is_free_text and (is_stray := _strays(steps[kept])).any():
        table.notes.append(
            f"lines that name an earlier step, but are no rollback, are left out: "
            f"{is_stray.sum():,}, from line {table.row_numbers[rows[kept[is_stray][0]]]} on"
        )
        kept = kept[~is_stray]
    return np.asarray(rows[kept])


def _strays(steps: Array) -> Array:
    """Summaries, evaluations and late lines go back too. But only after a rollback does the run
    work its way forward again, step by step."""
    moves = np.diff(steps)
    stride = np.median(moves[moves > 0]) if (moves > 0).any() else 1
    is_behind = np.append(False, steps[1:] <= np.maximum.accumulate(steps)[:-1])
    edges = np.flatnonzero(np.diff(is_behind, prepend=False, append=False))
    is_stray = np.zeros(len(steps), bool)
    for start, stop in edges.reshape(-1, 2):
        is_short = stop - start < _FEWEST_AFTER_A_ROLLBACK
        jumps_ahead = stop < len(steps) and steps[stop] - steps[stop - 1] > 2 * stride
        is_stray[start:stop] = is_short or jumps_ahead
    return is_stray
