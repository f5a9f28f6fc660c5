"""The native CUDA kernels. They are opt-in, since they have never run on a GPU."""

import functools
import math
import os
import warnings

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backends.base import Question, Reading, Scalar, Verdict, as_tensor
from gradclip._backends.portable import Portable

SWITCH = "GRADCLIP_CUDA_KERNELS"
_ORDERS = (1.0, 2.0, math.inf, -math.inf)


def switched_on() -> bool:
    value = os.environ.get(SWITCH) or "0"
    if value not in ("0", "1"):
        raise ValueError(f"{SWITCH} must be 0 or 1, but it is {value!r}")
    return value == "1"


@functools.cache
def _runs_on(index: int) -> bool:
    obstacle = _native.cuda_obstacle(index)
    if obstacle:
        warnings.warn(
            f"gradclip's kernels cannot run on cuda:{index} ({obstacle}); it takes the slower, "
            "portable path there",
            stacklevel=1,
        )
    return not obstacle


def serves(device: torch.device) -> bool:
    return device.type == "cuda" and switched_on() and _runs_on(device.index)


def finishes(device: torch.device, question: Question) -> bool:
    return question.order in _ORDERS and not question.float64 and serves(device)


def _index(device: torch.device) -> int:
    """The CPU stands for a simulated grid, through which tests run this module without a GPU."""
    return device.index if device.type == "cuda" else -1


def _stream(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else 0


class Cuda:
    has_float64 = False
    has_complex = False

    def __init__(self, tensors: list[Tensor | None], device: torch.device, writable: bool) -> None:
        self.device = device
        self.views = _native.Views(tensors, writable, _index(device), for_cuda=True)
        self._tensors = tensors

    def measure(self, question: Question, exact: bool, parts: bool) -> Reading:
        length = len(self._tensors)
        if question.order not in _ORDERS:
            rest = set(self.views.rest)
            mine = {i: t for i, t in enumerate(self._tensors) if t is not None and i not in rest}
            return Portable(mine, length, self.device, False).measure(question, exact, parts)
        # One allocation and one fill serve the message, the workspace and the parts.
        workspace = _native.SLOT_WORDS * (length if parts else 1)
        sizes = [_native.WORDS, workspace, length if parts else 0]
        zeros = torch.zeros(sum(sizes), dtype=torch.int64, device=self.device)
        message, slots, tail = zeros.split_with_sizes(sizes)
        each = tail.view(torch.float64) if parts else None
        self.views.cuda_measure(_stream(self.device), message, question.order, slots, each)
        return Reading(message, each)

    def scale(self, factor: Scalar) -> None:
        self.views.cuda_scale(_stream(self.device), as_tensor(factor, self.device))

    def clamp(self, limit: float) -> None:
        self.views.cuda_clamp(_stream(self.device), limit)


def finish(message: Tensor, question: Question) -> Verdict:
    device = message.device
    outcome = torch.empty(3, dtype=torch.float64, device=device)
    norm = torch.empty((), dtype=torch.float32, device=device)
    asked = _native.Question(question.order, question.max_norm, question.eps, 1.0, False)
    _native.Views([], False, _index(device)).cuda_finish(
        _stream(device), message, asked, outcome, norm
    )
    wide, factor, skip = outcome.unbind()
    return Verdict(norm, wide, (factor,), skip)
