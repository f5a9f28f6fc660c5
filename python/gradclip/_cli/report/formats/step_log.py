"""Reads gradclip's own log. A few numbers are kept for each step; the rest is read on demand."""

import math
from array import array
from pathlib import Path

import numpy as np

from gradclip._cli.report.formats import lines, step_lines
from gradclip._cli.report.formats.step_lines import Fields, Step, StepIndex
from gradclip._cli.report.formats.table import NoNormError
from gradclip._cli.report.run import Floats, Integers, Run

_NO_FIELDS = Fields()
_MOST_GAPS_LISTED = 3


def is_step_log(path: Path) -> bool:
    """Returns whether a step lies within the first 16 MiB. The log's writer checks the same."""
    remaining = 2**24
    with lines.open_text(path) as file:
        while line := file.readline(min(remaining, 2**20)):
            if step_lines.may_hold_a_step(line):
                return True
            remaining -= len(line)
    return False


class _Columns:
    """Compact arrays that grow by one entry for each step."""

    def __init__(self) -> None:
        self.own_steps = array("q")
        self.trainer_steps = array("d")
        self.norms = array("d")
        self.limits = array("f")
        self.losses = array("f")
        self.skips = array("I")
        self.skip_reasons = {"": 0}
        self.clipped = bytearray()
        self.mismatched = bytearray()
        self.blamed = bytearray()
        self.faulty = bytearray()
        self.sketched = bytearray()

    def extend(self, steps: list[Step]) -> None:
        fields = [step.fields or _NO_FIELDS for step in steps]
        self.own_steps.fromlist([int(step.step) for step in steps])
        self.trainer_steps.fromlist(_floats([each.trainer_step for each in fields]))
        self.norms.fromlist(_floats([step.grad_norm for step in steps]))
        self.limits.fromlist([step.limit or math.nan for step in steps])
        self.losses.fromlist(_floats([each.loss for each in fields]))
        self.skips.fromlist([self._reason_index(step) if step.skipped else 0 for step in steps])
        self.clipped.extend([step.clipped for step in steps])
        self.mismatched.extend([bool(step.replica_mismatches) for step in steps])
        self.blamed.extend([bool(step.culprits) for step in steps])
        self.faulty.extend(
            [step.origin is not None and step.began_before_backward() for step in steps]
        )
        self.sketched.extend([step.sketches is not None for step in steps])

    def _reason_index(self, step: Step) -> int:
        return self.skip_reasons.setdefault(step.skip_reason or "nonfinite", len(self.skip_reasons))


def _floats(values: list[object]) -> list[float]:
    return [value if type(value) is float else math.nan for value in values]


def read(path: Path, key: str | None) -> Run:
    """Reads the steps of one Clipper. If several share the log, `key` is that Clipper's name.

    Raises:
        ValueError: If a step has a bad value, or if `key` does not pick exactly one Clipper.
    """
    name = None if key == "grad_norm" else key
    columns, index = _Columns(), StepIndex(path, name)
    all_names: set[str | None] = set()
    passed_over = array("q")
    for block in lines.blocks(path):
        steps = step_lines.steps_in_block(block, passed_over)
        all_names |= {step.name for step in steps}
        if name is not None:
            steps = [step for step in steps if step.belongs_to(name)]
        columns.extend(steps)
        index.add_block(block.position, len(steps))
    _check_name(name, all_names)

    notes = []
    if passed_over:
        notes.append(
            f"lines that hold no step are passed over: {len(passed_over):,}, from line "
            f"{passed_over[0]} on"
        )
    own_steps = np.asarray(columns.own_steps)
    run = Run(
        _step_numbers(own_steps, np.asarray(columns.trainer_steps), notes),
        np.asarray(columns.norms),
        index.record,
        index.named_norms,
        name or "grad_norm",
        limits=np.asarray(columns.limits),
        losses=np.asarray(columns.losses),
        clipped=np.frombuffer(columns.clipped, bool),
        skips=np.asarray(columns.skips),
        skip_reasons=list(columns.skip_reasons),
        mismatched=np.frombuffer(columns.mismatched, bool),
        blamed=np.frombuffer(columns.blamed, bool),
        faulty=np.frombuffer(columns.faulty, bool),
        sketched=np.frombuffer(columns.sketched, bool),
        logs_every_step=True,
        notes=notes,
    )
    if len(all_names) == 1 and _runs_overlap(own_steps):
        run.select(np.argsort(run.steps, kind="stable"))
        notes.append(
            "several runs wrote this log at the same time, and their steps are counted together; "
            "give each its own log= or name="
        )
        return run
    kept = run.drop_abandoned_steps()
    if kept is not None and 2 * len(kept) < len(own_steps):
        notes.append(
            f"only {len(kept):,} of the log's {len(own_steps):,} steps remain after its rollbacks; "
            "if it holds separate runs, give each its own log= or name="
        )
    _note_missing_steps(run, own_steps if kept is None else own_steps[kept])
    return run


def _note_missing_steps(run: Run, own_steps: Integers) -> None:
    """Notes the steps whose lines were lost, as on a full disk. A Clipper logs every step."""
    if own_steps[0] > 1:
        run.notes.append(
            f"the log begins at step {run.steps[0]}, and lacks the {own_steps[0] - 1:,} steps "
            "that the Clipper took before"
        )
    # A trainer with two optimizers may count in twos, so the Clipper's count shows the gaps.
    gaps = np.flatnonzero((np.diff(own_steps) != 1) & (np.diff(run.steps) > 1))
    if not len(gaps):
        return
    own_moves = own_steps[gaps + 1] - own_steps[gaps]
    moves = run.steps[gaps + 1] - run.steps[gaps]
    count = np.sum(np.where((own_moves > 1) & (own_moves < moves), own_moves, moves) - 1)
    places = ", ".join(
        f"between {run.steps[gap]} and {run.steps[gap + 1]}" for gap in gaps[:_MOST_GAPS_LISTED]
    )
    if len(gaps) > _MOST_GAPS_LISTED:
        places += f", and in {len(gaps) - _MOST_GAPS_LISTED:,} more places"
    run.notes.append(f"steps that are missing from the log: {count:,}, {places}")


def _check_name(name: str | None, all_names: set[str | None]) -> None:
    """Raises ValueError unless `name` picks the steps of exactly one Clipper."""
    if not all_names:
        raise NoNormError("it holds no step")
    if name is None and len(all_names) == 1:
        return
    known = {each or "" for each in all_names}
    if name in known:
        return
    if all_names == {None}:
        raise ValueError(f"--key {name!r} fits nothing: this log has one norm, grad_norm")
    listed = ", ".join(sorted(map(repr, known)))
    raise ValueError(f"its steps have the names {listed}; pick one with --key")


def _step_numbers(own_steps: Integers, trainer_steps: Floats, notes: list[str]) -> Integers:
    """Returns the trainer's step numbers if they tell all steps apart, or else the Clipper's own.

    The Clipper counts from 1 whenever it starts without a saved state, so its count differs from
    the trainer's in a run that resumed from a checkpoint without that state.
    """
    if np.isnan(trainer_steps).all():
        return own_steps
    is_whole = (trainer_steps >= 0) & (trainer_steps <= 2**53) & (trainer_steps % 1 == 0)
    moves = np.diff(trainer_steps)
    clipper_goes_on = np.diff(own_steps) == 1
    if not is_whole.all():
        problem = "is missing from some steps"
    elif np.count_nonzero(clipper_goes_on & (moves == 0)) > max(1, len(moves) / 10):
        problem = "is the same in several steps"
    elif (clipper_goes_on & (moves < 0) & (trainer_steps[1:] <= 1)).any():
        problem = "starts again while the Clipper goes on"
    else:
        return trainer_steps.astype(np.int64)
    notes.append(f"trainer_step {problem}, so the steps have the Clipper's own numbers")
    return own_steps


def _runs_overlap(steps: Integers) -> bool:
    """Returns whether several runs took turns at writing the log.

    Then a step repeatedly continues from an earlier line than the line before it. After a
    rollback, the abandoned steps never continue.
    """
    if np.all(steps[1:] > steps[:-1]):
        return False
    interrupted_at: set[int] = set()
    turns = 0
    for index in np.flatnonzero(steps[1:] != steps[:-1] + 1):
        before, after = int(steps[index]), int(steps[index + 1])
        if after - 1 in interrupted_at:
            interrupted_at.remove(after - 1)
            turns += 1
        if turns == 2:
            return True
        interrupted_at.add(before)
    return False
