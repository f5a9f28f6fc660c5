"""Sums up any number of steps in bounded memory."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass

from gradclip._history.read import Step

_SPIKES = 5
_BINS_PER_DOUBLING = 128  # Percentiles come out within 0.3%.
_SUGGESTED = 0.95
_MOST_SPANS = 2000
_MOST_NAMES = 1000


@dataclass(slots=True)
class Span:
    """Consecutive steps, drawn as one point."""

    step: int
    least: float = math.inf
    greatest: float = 0.0
    limit: float | None = None
    skipped: bool = False

    def join(self, later: "Span") -> "Span":
        least, greatest = min(self.least, later.least), max(self.greatest, later.greatest)
        return Span(self.step, least, greatest, self.limit, self.skipped or later.skipped)


class Summary:
    def __init__(self) -> None:
        self.steps = 0
        self.spans: list[Span] = []
        self._span_length = 1
        self._clipped = 0
        self._skipped = 0
        self._from_trainer = False
        self._bins: Counter[float] = Counter()
        self._spikes: list[tuple[float, int, Step]] = []
        self._culprits: Counter[str] = Counter()

    def add(self, step: Step) -> None:
        if self.steps % self._span_length == 0:
            if len(self.spans) == _MOST_SPANS:
                self.spans = list(map(Span.join, self.spans[::2], self.spans[1::2]))
                self._span_length *= 2
            self.spans.append(Span(step.step, limit=step.limit))
        self.steps += 1
        self._from_trainer = step.clipped is None
        self._clipped += bool(step.clipped)
        span, norm = self.spans[-1], step.norm
        if step.skipped:
            self._skipped += 1
            span.skipped = True
            for name in map(str, step.nonfinite or ()):
                if name in self._culprits or len(self._culprits) < _MOST_NAMES:
                    self._culprits[name] += 1
        if norm is None:
            return
        self._bins[round(math.log2(norm) * _BINS_PER_DOUBLING) if norm else -math.inf] += 1
        span.least, span.greatest = min(span.least, norm), max(span.greatest, norm)
        if len(self._spikes) < _SPIKES:
            heapq.heappush(self._spikes, (norm, -self.steps, step))
        elif norm > self._spikes[0][0]:
            heapq.heapreplace(self._spikes, (norm, -self.steps, step))

    def _percentile(self, share: float) -> float:
        left = share * self._bins.total()
        for key in sorted(self._bins):
            left -= self._bins[key]
            if left <= 0:
                break
        return float(2 ** min(key / _BINS_PER_DOUBLING, 1023))

    def lines(self) -> list[str]:
        def share(count: int) -> str:
            return f"{count:,} ({count / self.steps:.1%})"

        lines = [f"steps: {self.steps:,}"]
        if self._from_trainer:
            lines += [
                "clipped: not recorded in a trainer state",
                f"non-finite: {share(self._skipped)}",
            ]
        else:
            lines += [f"clipped: {share(self._clipped)}", f"skipped: {share(self._skipped)}"]
        if self._culprits:
            names = (f"{_shown(name)} ({n:,})" for name, n in self._culprits.most_common(3))
            lines.append(f"most often non-finite: {', '.join(names)}")
        if not self._bins:
            return lines
        lines.append(f"median norm: {self._percentile(0.5):.3g}")
        if suggested := self._percentile(_SUGGESTED):
            lines.append(
                f"suggested limit: {suggested:.3g} ({_SUGGESTED:.0%} of norms lie below it)"
            )
        lines.append("worst spikes:")
        for norm, _, step in sorted(self._spikes, reverse=True):
            largest = sorted((step.largest or {}).items(), key=lambda item: -item[1])[:3]
            layers = [f"{_shown(name)} {n:.3g}" for name, n in largest]
            behind = f" ({', '.join(layers)})" if layers else ""
            lines.append(f"  step {step.step}: {norm:.4g}{behind}")
        if not self._from_trainer and not any(step.largest for _, _, step in self._spikes):
            lines.append("per_parameter=True records the layers behind them")
        return lines


def _shown(name: str) -> str:
    """A name cannot start a line of its own, or steer the terminal."""
    return name if name.isprintable() else repr(name)
