"""Tells rows that only repeat a step apart from a run that has gone back to a checkpoint."""

from typing import NamedTuple

import numpy as np

from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.run import Flags, Floats, Integers, survives_rollbacks

_FEWEST_AFTER_A_ROLLBACK = 3
_FEWEST_TURNS_OF_RANKS = 3


class Reading(NamedTuple):
    """The rows that count as steps.

    Attributes:
        rows: The rows. A step number repeats among them only after a rollback.
        notes: What was left out, for the user.
        dropped_share: The share of the norms that is left out, abandoned steps included. A norm
            that several ranks printed for the same step counts once.
        has_rank_norms: Whether each step has several norms, of which the largest was taken.
    """

    rows: Integers
    notes: list[str]
    dropped_share: float = 0.0
    has_rank_norms: bool = False


def one_row_for_each_step(table: Table, rows: Integers, steps: Integers, norms: Floats) -> Reading:
    """Chooses among `rows`, whose step numbers and norms are `steps` and `norms`."""
    if (np.diff(steps) > 0).all():
        return Reading(rows, [])
    if (np.diff(steps) < 0).all():  # This is a spreadsheet with the newest row on top.
        return Reading(rows[::-1], [])

    sizes = np.nan_to_num(norms, nan=np.inf, posinf=np.inf)
    order = np.lexsort((sizes, steps))
    is_largest_of_step = np.append(np.diff(steps[order]) != 0, True)
    is_distinct = is_largest_of_step | np.append(sizes[order][1:] != sizes[order][:-1], True)
    step_count = np.count_nonzero(is_largest_of_step)

    # Ranks repeat most rows, maybe with a delay. A resumed run repeats few rows, and not at once.
    if np.count_nonzero(~is_distinct) > step_count / 2:
        kept = np.sort(order[is_distinct])
    else:
        kept = np.flatnonzero(np.append((np.diff(steps) != 0) | (sizes[1:] != sizes[:-1]), True))

    notes = []
    turns = np.count_nonzero((np.diff(steps[kept]) <= 0) & (steps[kept][1:] > steps.min()))
    has_rank_norms = bool(len(kept) > 1.5 * step_count and turns >= _FEWEST_TURNS_OF_RANKS)
    if has_rank_norms:
        notes.append(
            "most steps have several different norms, of which the largest is shown; they may "
            "be those of several models or updates, or of ranks that disagree"
        )
        kept = order[is_largest_of_step]
    if table.is_free_text and (is_stray := _find_strays(steps[kept])).any():
        notes.append(
            "lines that name an earlier step, but are no rollback, are left out: "
            f"{is_stray.sum():,}, from {table.describe_row(rows[kept[is_stray][0]])} on"
        )
        kept = kept[~is_stray]
    remaining = np.count_nonzero(survives_rollbacks(steps[kept]))
    dropped_share = float(1 - remaining / np.count_nonzero(is_distinct))
    return Reading(rows[kept], notes, dropped_share, has_rank_norms)


def _find_strays(steps: Integers) -> Flags:
    """Returns which rows name an earlier step without being part of a rollback.

    Summaries, evaluations and late lines go back too. But only after a rollback does the run work
    its way forward again, step by step.
    """
    moves = np.diff(steps)
    stride = 1.0
    if (moves > 0).any():
        stride = float(np.median(moves[moves > 0]))
    is_behind = np.append(False, steps[1:] <= np.maximum.accumulate(steps)[:-1])
    edges = np.flatnonzero(np.diff(is_behind, prepend=False, append=False))
    is_stray = np.zeros(len(steps), bool)
    for start, stop in edges.reshape(-1, 2):
        is_short = stop - start < _FEWEST_AFTER_A_ROLLBACK
        jumps_ahead = stop < len(steps) and steps[stop] - steps[stop - 1] > 2 * stride
        is_stray[start:stop] = is_short or jumps_ahead
    return is_stray
