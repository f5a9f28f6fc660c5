"""Reads the sketches that `sketch=N` has put into gradclip's log."""

import math
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from gradclip._cli.report import records
from gradclip._cli.report.run import Floats, Integers, Run

SIZE = 64  # The writer has the same number, but importing the writer would import torch.
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class _Logged(msgspec.Struct):
    name: str
    shape: tuple[Annotated[int, msgspec.Meta(ge=0, lt=2**53)], ...]
    values: list[float | None]  # JSON has null for a number that is not finite.


class Sketch(NamedTuple):
    """One parameter's gradient in one step.

    Attributes:
        values: The sketch. It is all zeros if the parameter has no gradient.
        norm: The sketch's length, which estimates the gradient's norm.
    """

    name: str
    shape: tuple[int, ...]
    values: Floats
    norm: float

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def sketched_steps(run: Run) -> Integers:
    """Returns the indices of the steps that have sketches."""
    if run.sketched is None:
        return np.zeros(0, np.int64)
    return np.flatnonzero(run.sketched)


def precisions_of(run: Run) -> set[str]:
    """Returns the number formats in which the sketched steps were computed."""
    logged = (records.mapping(run.record(index), "sketches") for index in sketched_steps(run))
    return {records.text(sketches, "precision") for sketches in logged}


def sketches_of(run: Run, index: int) -> list[Sketch]:
    """Returns the sketches of one step, in the model's order.

    Raises:
        ValueError: If the sketches are damaged.
    """
    problem = f"{run.source} has damaged sketches in step {run.steps[index]}"
    parameters = records.mapping(run.record(index), "sketches").get("parameters")
    try:
        logged = msgspec.convert(parameters, list[_Logged])
    except msgspec.ValidationError as error:
        raise ValueError(f"{problem}: {error}") from None
    sketches = []
    for each in logged:
        values = np.array(each.values or [0] * SIZE, np.float64)
        # The writer's numbers are float32, so their squares cannot overflow here.
        if len(values) != SIZE or not (np.abs(values) <= _LARGEST_FLOAT32).all():
            raise ValueError(f"{problem}: {each.name!r} does not have {SIZE} finite numbers")
        sketches.append(Sketch(each.name, each.shape, values, float(np.linalg.norm(values))))
    return sketches
