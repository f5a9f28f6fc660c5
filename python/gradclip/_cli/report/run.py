"""A training run as the report sees it, whichever file it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

# One step's line of gradclip's log. Other tools may have edited the log, so no value's type is
# known until it has been checked.
Record: TypeAlias = dict[str, object]

_COLUMNS = (
    "steps",
    "norms",
    "limits",
    "losses",
    "clipped",
    "skips",
    "mismatched",
    "blamed",
    "faulty",
    "sketched",
)


class Rollback(TypedDict):
    """A place where the run loaded a checkpoint."""

    after_step: int
    resumed_at: int


@dataclass
class Run:
    """The logged steps of a run. Each array has one entry for each logged step.

    Layers and fields would take too much memory, so they are read from the file on demand.

    Attributes:
        steps: The step numbers. They are the trainer's own wherever the log has those.
        norms: The gradient norms, with NaN for a norm that was not finite.
        read_record: Reads the step at a position in the file, with the keys of gradclip's log.
        read_norms: Reads the norms under the key "layers" or "largest" for many positions.
        key: The name of the norm's column.
        limits: The clipping limits. Like the next arrays, it is None if the log lacks it.
        losses: The losses.
        clipped: Whether each step was clipped.
        skips: An index into `skip_reasons` for each step, or 0 if the step was not skipped.
        skip_reasons: The reasons for which steps were skipped.
        mismatched: Whether replicas differed in each step.
        blamed: Whether tracing found culprits in each step.
        faulty: Whether tracing found in each step a NaN that began before the backward pass.
        sketched: Whether each step's line has sketches of the gradients.
        has_steps: False if the log has no step numbers, so that `steps` only counts the norms.
        logs_every_step: True if the format never samples, whatever the distance between steps.
        format: The name of the file's format.
        source: The file or folder that was read.
        notes: What the user should know about how the file was read.
        rollbacks: The places where the step number went back.
    """

    steps: Integers
    norms: Floats
    read_record: Callable[[int], Record]
    read_norms: Callable[[str, Integers], list[dict[str, float]]]
    key: str
    limits: Floats | None = None
    losses: Floats | None = None
    clipped: Flags | None = None
    skips: Integers | None = None
    skip_reasons: list[str] = field(default_factory=list)
    mismatched: Flags | None = None
    blamed: Flags | None = None
    faulty: Flags | None = None
    sketched: Flags | None = None
    has_steps: bool = True
    logs_every_step: bool = False
    format: str = ""
    source: Path = Path()
    notes: list[str] = field(default_factory=list)
    rollbacks: list[Rollback] = field(default_factory=list)
    _positions: Integers | None = None  # Each step's position in the file, once some are dropped.

    def record(self, index: int) -> Record:
        """Returns everything that the log says about one step."""
        if self._positions is not None:
            index = self._positions[index]
        return self.read_record(int(index))

    def named_norms(self, key: str, indices: Integers) -> list[dict[str, float]]:
        """Returns the finite norms under "layers" or "largest", for each of many steps."""
        if self._positions is not None:
            indices = self._positions[indices]
        return self.read_norms(key, indices)

    def skip_reason(self, index: int) -> str | None:
        """Returns the reason for which a step was skipped, or None."""
        if self.skips is None:
            return None
        return self.skip_reasons[self.skips[index]] or None

    def drop_abandoned_steps(self) -> Integers | None:
        """Drops the steps that the run repeated after it had loaded a checkpoint.

        Returns:
            The former indices of the steps that remain, or None if no step was dropped.
        """
        ends = np.flatnonzero(self.steps[1:] <= self.steps[:-1])
        if not len(ends):
            return None
        self.rollbacks = [
            {"after_step": int(self.steps[end]), "resumed_at": int(self.steps[end + 1])}
            for end in ends
        ]
        self.select(np.flatnonzero(survives_rollbacks(self.steps)))
        return self._positions

    def select(self, indices: Integers) -> None:
        """Keeps only these steps, in this order. A reader may call this once."""
        for name in _COLUMNS:
            column = getattr(self, name)
            if column is not None:
                setattr(self, name, column[indices])
        self._positions = indices

    def between(self, first: int | None, last: int | None) -> slice:
        """Returns the indices of the steps from `first` to `last`, both included.

        Raises:
            ValueError: If no step lies between them.
        """
        start, stop = 0, len(self.steps)
        if first is not None:
            start = int(np.count_nonzero(self.steps < first))
        if last is not None:
            stop = int(np.count_nonzero(self.steps <= last))
        if start >= stop:
            raise ValueError(
                f"no step lies between --from and --to: the log has steps {self.steps[0]} to "
                f"{self.steps[-1]}"
            )
        return slice(start, stop)


def survives_rollbacks(steps: Integers) -> Flags:
    """Returns whether each step's number is below the numbers of all the steps after it."""
    least_of_the_later = np.minimum.accumulate(steps[:0:-1])[::-1]
    return np.append(steps[:-1] < least_of_the_later, True)


def usual_stride(steps: Integers) -> int:
    """Returns the usual distance between logged steps, which is at least 1."""
    if len(steps) < 2:
        return 1
    return max(1, int(np.median(np.diff(steps[:10_000]))))
