"""Measures locally, combines across ranks, and decides."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backends import cuda, host, portable_message
from gradclip._backends.base import CPU, Backend, Question, Reading, Scalar, Verdict
from gradclip._flow.gradients import Gradients
from gradclip._flow.layout import Layout
from gradclip._flow.partial import ELSEWHERE


@dataclass(slots=True)
class Job:
    """One norm over some gradients."""

    gradients: Sequence[Gradients]
    question: Question
    parts: bool = False  # Keep each tensor's part, for `Meter.reading`.


class Meter:
    """Takes norms of gradients that do not change meanwhile. Jobs that share gradients share the
    pass over them, and jobs that reduce alike share the collective."""

    def __init__(self, gradients: Sequence[Gradients], layout: Layout, on_host: bool) -> None:
        self._layout = layout
        self._axes = layout.axes
        for each in gradients:
            _ = each.sums  # Comes first on every rank, and may bring news of a refusal.
        self._refusal = next((each.refusal for each in gradients if each.refusal), None)
        self._readings: dict[tuple[Backend, float, bool], Reading] = {}
        self.device = self._decides_on(gradients, on_host)
        # A rank that decides on an accelerator cannot see that a second round is due.
        self._exact = any(axis.device_type != "cpu" for axis in self._axes)

    def _decides_on(self, gradients: Sequence[Gradients], on_host: bool) -> torch.device:
        """The host, if it has to wait anyway; or else the accelerator, with no sync."""
        devices = [backend.device for each in gradients for backend in each.tensors.backends]
        if on_host or CPU in devices or any(axis.device_type == "cpu" for axis in self._axes):
            return CPU
        return devices[0] if devices else gradients[0].found.device

    def run(self, jobs: list[Job]) -> list[Verdict]:
        """Raises if a rank refused its gradients, on every rank that decides on the host."""
        general = [job for job in jobs if _needs_peak(job.question.order)]
        if general:
            scouts = [
                Job(
                    job.gradients,
                    Question(math.copysign(math.inf, job.question.order), float64=True),
                )
                for job in general
            ]
            for job, verdict in zip(general, self._round(scouts, self._exact), strict=True):
                job.question = job.question._replace(peak=verdict.wide)
        verdicts = self._round(jobs, self._exact)
        if any(verdict.unsettled for verdict in verdicts):
            verdicts = self._round(jobs, exact=True)
        if self._refusal is not None:
            raise self._refusal
        if verdicts[0].refused:
            raise RuntimeError(ELSEWHERE)
        return verdicts

    def afresh(self) -> "Meter":
        """A meter for the same gradients, after they have changed."""
        meter = copy.copy(self)
        meter._readings = {}
        return meter

    def reading(self, backend: Backend, question: Question, parts: bool) -> Reading:
        """The first pass over a back end's tensors. It is not repeated."""
        return self._read(backend, question, self._exact, parts)

    def _read(self, backend: Backend, question: Question, exact: bool, parts: bool) -> Reading:
        if _needs_peak(question.order):
            return backend.measure(question, exact, False)
        key = (backend, question.order, exact)
        reading = self._readings.get(key)
        if reading is None or (parts and reading.parts is None):
            reading = self._readings[key] = backend.measure(question, exact, parts)
        return reading

    def _round(self, jobs: list[Job], exact: bool) -> list[Verdict]:
        messages = [self._message(job, exact) for job in jobs]
        for largest in (False, True) if self._axes else ():
            alike = [i for i, job in enumerate(jobs) if math.isinf(job.question.order) == largest]
            if alike:
                joined = torch.stack([messages[i] for i in alike])
                combined = self._layout.combine(joined, largest).to(self.device)
                for i, message in zip(alike, combined.unbind(), strict=True):
                    messages[i] = message
        return [self._finish(m, job.question) for m, job in zip(messages, jobs, strict=True)]

    def _message(self, job: Job, exact: bool) -> Tensor:
        question = job.question
        messages = [
            self._read(backend, question, exact, job.parts).message
            for gradients in job.gradients
            for source in gradients.sources(question.order)
            for backend in source.backends
        ]
        if self._axes and self.device != CPU and not cuda.finishes(self.device, question):
            # Tells the other ranks to round as this one will.
            messages.append(portable_message.encode(None, question, self.device))
        if self._refusal is not None or not messages:
            messages = [torch.zeros(_native.WORDS, dtype=torch.int64, device=self.device)]
            messages[0][_native.REFUSED_WORD].fill_(int(self._refusal is not None))
        total = messages[0].to(self.device)
        for message in messages[1:]:
            merge = torch.maximum if math.isinf(question.order) else torch.add
            total = merge(total, message.to(self.device))
        return total

    def _finish(self, message: Tensor, question: Question) -> Verdict:
        if message.is_cpu and type(message) is Tensor and not torch._is_functional_tensor(message):
            return host.finish(message, question)
        if cuda.finishes(message.device, question):
            return cuda.finish(message, question)
        return portable_message.finish(message, question)


def _needs_peak(order: float) -> bool:
    return order not in (2.0, 1.0, 0.0, math.inf, -math.inf)


def keeps_float64(gradients: Sequence[Gradients], layout: Layout) -> bool:
    """Across ranks the norm is always float32, since no rank knows the others' dtypes."""
    backends = (backend for each in gradients for backend in each.tensors.backends)
    return not layout.axes and any(backend.has_float64 for backend in backends)


def clip_factor(norm: Scalar, limit: float, eps: float) -> Scalar:
    if not isinstance(norm, Tensor):
        return _native.clip_factor(norm, limit, eps)
    if limit == math.inf:
        return 1.0
    bound = norm + eps
    top = torch.full_like(bound, min(limit, torch.finfo(bound.dtype).max))
    return torch.where(bound <= top, 1.0, top / bound)
