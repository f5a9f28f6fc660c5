"""The native CPU kernels."""

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backends.base import CPU, Question, Reading, Scalar, Verdict


class Host:
    device = CPU

    def __init__(self, views: _native.Views, length: int) -> None:
        self._views = views
        self._length = length
        self.has_float64 = views.has_float64
        self.has_complex = views.has_complex
        torch.get_num_threads()  # On a new thread, this sizes its OpenMP team.

    def measure(self, question: Question, exact: bool, parts: bool) -> Reading:
        message = torch.empty(_native.WORDS, dtype=torch.int64, device=CPU)
        each = torch.empty(self._length, dtype=torch.float64, device=CPU) if parts else None
        self._views.measure(message, question.order, float(question.peak), exact, each)
        return Reading(message, each)

    def scale(self, factor: Scalar) -> None:
        self._views.scale(float(factor))

    def clamp(self, limit: float) -> None:
        self._views.clamp(limit)


def finish(message: Tensor, question: Question) -> Verdict:
    order, max_norm, eps, peak, float64 = question
    norm = torch.empty((), dtype=torch.float64 if float64 else torch.float32, device=CPU)
    wide, factor, nonfinite, refused, unsettled = _native.finish(
        message, _native.Question(order, max_norm, eps, float(peak), float64), norm
    )
    return Verdict(norm, wide, (factor,), nonfinite or refused, refused, unsettled)


def clip_norm(grads: list[Tensor | None], question: Question) -> Tensor | None:
    """A whole local call in one trip to the core; None if the CPU kernels cannot take it all."""
    if not next((grad.is_cpu for grad in grads if grad is not None), False):
        return None
    norm = torch.empty((), dtype=torch.float32, device=CPU)
    torch.get_num_threads()
    factor = _native.clip_norm(grads, question.max_norm, question.order, question.eps, norm)
    if factor is not None and factor != 1:
        torch.autograd.graph.increment_version([grad for grad in grads if grad is not None])
    return None if factor is None else norm
