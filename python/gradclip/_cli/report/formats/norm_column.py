"""Picks the column that holds the gradient norm, or asks for --key where that is in doubt."""

import numpy as np

from gradclip._cli.report.formats import names
from gradclip._cli.report.formats.names import Fit
from gradclip._cli.report.formats.table import NoNormError, Table, listed


def pick(table: Table) -> str:
    """Returns the name of the norm's column, and notes which other norms the table has.

    Raises:
        NoNormError: If no column is known to be the norm of the whole gradient.
        ValueError: If several columns fit.
    """
    scores = _scores(table)
    if not scores:
        raise NoNormError(_describe_columns(table))
    best = max(scores.values())
    chosen = [name for name, score in scores.items() if score == best]
    fullest = max(chosen, key=lambda name: _length(table, name))
    chosen = [name for name in chosen if not _is_summary_of(table, name, fullest)]

    norms = [name for name in table.filled() if names.norm_fit(name) and not names.layer_of(name)]
    is_guess = table.key is None and best < Fit.GRADCLIPS_OWN
    if is_guess:
        remaining = scores.keys() - chosen
        chosen += [name for name in norms if name in remaining and _is_rival(table, name, fullest)]
    if len(chosen) > 1 and not _are_repeats_within_lines(table, chosen):
        raise ValueError(f"several columns fit: {listed(chosen)}; pick one with --key")
    norm = chosen[0]
    if is_guess and names.may_be_partial_norm(norm):
        raise NoNormError(
            f"{norm!r} may be the norm of only a part of the model, or of something other than "
            f"the gradient. The log has {listed(table.all_names())}; pick one with --key"
        )

    others = [name for name in norms if name != norm]
    if others:
        table.notes.append(f"it also has {listed(others)}; --key picks another norm")
    if names.norm_fit(norm) == Fit.AFTER_CLIPPING:
        table.notes.append("by its name, this norm is from after clipping, which hides spikes")
    return norm


def _length(table: Table, name: str) -> int:
    return len(table.column(name).rows)


def _scores(table: Table) -> dict[str, int]:
    """Returns the columns that may be the norm. The higher a column's score, the better it fits."""
    filled = table.filled()
    scores = {name: score for name in filled if (score := _score(name, table.key))}
    if table.key is None and "grad_norm" in scores and "gradclip/clipped" in filled:
        scores["grad_norm"] = Fit.GRADCLIPS_OWN  # The Lightning adapter logs these two together.
    if table.is_free_text and any(_length(table, name) >= 10 for name in scores):
        # A name that is printed only once or twice among many steps is a setting.
        return {name: score for name, score in scores.items() if _length(table, name) > 2}
    return scores


def _score(name: str, key: str | None) -> int:
    if key is None:
        return names.norm_fit(name)
    if key == name:
        return max(Fit) + 3
    if key.lower() in (name.lower(), names.metric_of(name.lower())):
        return max(Fit) + 2
    if key.lower() in name.lower():
        return names.norm_fit(name) + 1
    return 0


def _describe_columns(table: Table) -> str:
    """Returns the message for a table without a norm."""
    message = "it holds no step with a gradient norm"
    if table.key is not None:
        message = f"it holds no step with numbers for --key {table.key!r}"
    columns = table.all_names()
    if not columns:
        return f"{message}; it has no named number" if table.is_free_text else message
    word = "named numbers" if table.is_free_text else "columns"
    message += f"; its {word} are {listed(columns)}"
    if table.key is None:
        message += "; --key picks one"
    return message


def _is_much_shorter(table: Table, name: str, other: str) -> bool:
    return 2 * _length(table, name) < _length(table, other)


def _is_summary_of(table: Table, name: str, other: str) -> bool:
    """Returns whether a column gives the other column's norm only now and then, as per epoch."""
    return (
        _is_much_shorter(table, name, other)
        and names.run_of(name) == names.run_of(other)
        and names.owner_of(name) == names.owner_of(other)
    )


def _is_rival(table: Table, name: str, favorite: str) -> bool:
    """Returns whether a norm with a less fitting name still puts the favorite in doubt."""
    if _is_much_shorter(table, favorite, name):  # Reading the favorite would drop most norms.
        return True
    # The form of a name does not decide between an actor's norm and a critic's.
    owner = names.owner_of(favorite)
    has_other_owner = bool(owner) and not names.owner_of(name).startswith(owner)
    return has_other_owner and names.norm_fit(name) >= Fit.AFTER_CLIPPING


def _are_repeats_within_lines(table: Table, columns: list[str]) -> bool:
    """Returns whether the columns repeat the first one, as when two ranks print into one line."""
    if not table.is_free_text:
        return False
    first = table.by_row(columns[0])
    for name in columns[1:]:
        rows = table.rows_of(name)
        if not name.startswith(f"{columns[0]} ("):
            return False
        if not np.array_equal(first[rows], table.by_row(name)[rows], equal_nan=True):
            return False
    return True
