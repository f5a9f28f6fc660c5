"""One group's gradients on their way through its rules, in one step."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gradclip._backends.base import CPU, Question, Scalar, Verdict
from gradclip._clipper.parts import parts_of, roots
from gradclip._clipper.source import Entry
from gradclip._flow.gradients import Gradients
from gradclip._flow.layout import Layout
from gradclip._flow.measure import Job, Meter, clip_factor, keeps_float64


@dataclass
class Group:
    """Factors are kept back in `pending`, so that unscaling and all rules share one write.

    The true gradients are those in memory, times `pending`, over `scale`. Which collectives run
    never depends on a value that one rank may know on its host and another only on its device.
    """

    gradients: Gradients
    entries: list[Entry]
    names: list[str]
    layout: Layout
    meter: Meter
    scale: Scalar
    unsplit: bool
    skip: bool | Tensor = False
    verdicts: dict[float, Verdict] = field(default_factory=dict)
    pending: Scalar = 1.0
    # What the report will say.
    limit: float = math.inf
    factor: Scalar = 1.0
    clipped: bool | Tensor = False

    @property
    def unit(self) -> Scalar:
        return self.pending / self.scale

    def job(self, order: float) -> Job:
        float64 = keeps_float64([self.gradients], self.layout)
        return Job([self.gradients], Question(order, float64=float64))

    def norm(self, order: float) -> Scalar:
        if order not in self.verdicts:
            (self.verdicts[order],) = self.meter.run([self.job(order)])
        return self.verdicts[order].wide * (1.0 if order == 0 else self.unit)

    def norms_each(self) -> list[float]:
        parts = parts_of(self.meter, self.layout, [self.gradients], 2.0, self.names)
        return roots(parts.tolist(), 2.0, float(self.unit))

    def clip_norm(self, limit: float, order: float, eps: float) -> None:
        if limit == math.inf:
            return
        factor = clip_factor(self.norm(order), limit, eps)
        if isinstance(factor, Tensor):
            factor = torch.where(torch.as_tensor(self.skip), 1.0, factor)
        elif self.skip:
            factor = 1.0
        self.pending = self.pending * factor
        self.limit = min(self.limit, limit)
        self._note(factor)

    def clip_value(self, limit: float) -> None:
        if limit == math.inf:
            return
        over = self.norm(math.inf) > limit
        self.limit = min(self.limit, limit)
        self.clipped = self.clipped | over
        self.write(unscale=isinstance(self.scale, Tensor))
        _ = self.gradients.sums  # Communicates, so it may not depend on the test below.
        if isinstance(over, Tensor) or (over and not self.skip):
            self.gradients.clamp(limit * float(self.scale))
        self._changed()

    def scaled_apart(self, least: float) -> None:
        """After a rule has written a factor of its own to each tensor or row."""
        if self.layout.axes:
            inverse = torch.tensor([1 / max(least, 1e-38)], dtype=torch.float32, device=CPU)
            least = 1 / float(self.layout.combine(inverse, largest=True))
        self._note(least)
        if least < 1:
            self._changed()

    def write(self, unscale: bool) -> None:
        self.gradients.scale(self.unit if unscale else self.pending)
        self.pending, self.scale = 1.0, 1.0 if unscale else self.scale

    def _note(self, factor: Scalar) -> None:
        self.factor = self.factor * factor
        self.clipped = self.clipped | (factor < 1)

    def _changed(self) -> None:
        self.gradients.forget_sums()
        self.verdicts = {}
        self.meter = self.meter.afresh()
