"""What the back ends have in common."""

import math
from typing import NamedTuple, Protocol, TypeAlias

import torch
from torch import Tensor

CPU = torch.device("cpu")

Scalar: TypeAlias = float | Tensor
"""A number that the host knows, or a 0-dim tensor that it has not waited for."""


class Question(NamedTuple):
    """What is asked of a message; see Question in partial_norm.hpp."""

    order: float
    max_norm: float = math.inf
    eps: float = 0.0
    peak: Scalar = 1.0
    float64: bool = False


class Verdict(NamedTuple):
    norm: Tensor
    wide: Scalar  # The norm again, with float64's range where the device has float64.
    factors: tuple[Scalar, ...]  # Their product clips. Two only where one could underflow.
    skip: bool | Tensor  # An element is not finite, or a rank refused.
    refused: bool = False
    unsettled: bool = False


class Reading(NamedTuple):
    message: Tensor  # The words of a PartialNorm.
    parts: Tensor | None  # One for each entry of the list; see MeasureOptions in cpu.hpp.


class Backend(Protocol):
    """Some of the tensors of a list, all on one device."""

    device: torch.device
    has_float64: bool
    has_complex: bool

    def measure(self, question: Question, exact: bool, parts: bool) -> Reading: ...
    def scale(self, factor: Scalar) -> None: ...
    def clamp(self, limit: float) -> None: ...


def widest_dtype(device: torch.device) -> torch.dtype:
    """Other accelerators have no float64, or emulate it with float32's range."""
    return torch.float64 if device.type in ("cpu", "cuda", "meta") else torch.float32


def as_tensor(value: Scalar, device: torch.device) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(device, widest_dtype(device))
    return torch.full((), value, dtype=widest_dtype(device), device=device)
