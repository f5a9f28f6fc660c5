"""One training loop, stock and attached, over clipped steps, a NaN step and a spike."""

import math
import os
from contextlib import ExitStack
from typing import NamedTuple

import torch

import gradclip
from exact import DEVICE
from training import (
    BAD_STEP,
    BATCH,
    LIMIT,
    SPIKE,
    STEPS,
    assert_matches,
    collated,
    reference,
    samples,
    sgd,
)

COUNTED = STEPS - 2  # The step whose host waits are counted.


class Case(NamedTuple):
    rule: bool = False  # Whether a rule skips the spike. Without it, the limit clips it.
    fp16: bool = False
    fused: bool = False

    def skip_reasons(self):
        reasons = {BAD_STEP: "overflow" if self.fp16 else "nonfinite"}
        if self.rule:
            reasons[STEPS - 1] = "SkipAbove"
        return reasons


CASES = {
    "limit": Case(),
    "limit, fused": Case(fused=True),
    "limit, fused, fp16": Case(fused=True, fp16=True),
    "rule, fused": Case(rule=True, fused=True),
    "rule, fp16": Case(rule=True, fp16=True),
}


class Run:
    """What a loop is given. A stock run is spared the batches that an attached one must skip."""

    def __init__(self, case, attached):
        self.attached, self.rule, self.fp16, self.fused = attached, *case
        self.steps = [step for step in range(STEPS) if attached or step not in case.skip_reasons()]
        self.samples = [x for at, x in enumerate(samples()) if at // BATCH in self.steps]
        self.batches = collated(self.samples, BATCH)
        self.scaler = torch.amp.GradScaler(DEVICE, init_scale=64, enabled=case.fp16)
        self.reports, self.cost = [], None
        self._handle, self._counting = None, ExitStack()

    def optimizer(self, parameters):
        return sgd(parameters, fused=self.fused)

    def autocast(self):
        return torch.autocast(DEVICE, torch.float16, enabled=self.fp16)

    def attach(self, target, limit="auto"):
        if self.attached:
            skip = f"skipabove({SPIKE}) + " if self.rule else ""
            self._handle = gradclip.attach(target, rule=f"{skip}norm({limit})")

    def end_step(self):
        """Keeps the report unread, since reading it would make the host wait."""
        step = self.steps[len(self.reports)]
        self.reports.append(self._handle and self._handle.report)
        self._counting.close()
        if step == COUNTED - 1 and "GPU_SIM_BUILD" in os.environ:
            import gpu_sim

            self.cost = self._counting.enter_context(gpu_sim.counted())


def assert_as_stock(loop, case, added_waits, reads=None):
    """`loop(run)` trains with the limit LIMIT, and returns the model.

    On the stand-in GPU, attaching may add no more than `added_waits` host waits to a step, and
    measures the gradients `reads` times.
    """
    stock, ours = Run(case, attached=False), Run(case, attached=True)
    expected, weights = (dict(loop(run).named_parameters()) for run in (stock, ours))
    assert all(weight.device.type == DEVICE for weight in weights.values())
    tolerance = 2e-3 if case.fp16 else 1e-5
    torch.testing.assert_close(weights, expected, rtol=tolerance, atol=tolerance)
    norms = [report.grad_norm for report in ours.reports]
    spike = SPIKE if case.rule else math.inf
    assert_matches(norms, weights, reference(skip_above=spike), 10 * tolerance)

    for step, report in enumerate(ours.reports):
        assert report.skip_reason == case.skip_reasons().get(step)
        assert report.skipped or (report.clipped and report.limit == LIMIT)
    assert ours.scaler.get_scale() == (32 if case.fp16 else 1)  # A rule's skip leaves the scale.
    if ours.cost is not None:
        assert ours.cost.own_kernels and not stock.cost.own_kernels
        added = ours.cost.waits_for_new_work - stock.cost.waits_for_new_work
        passes = [call for call in ours.cost.own_kernels if "Measure" in call.name]
        assert reads is None or len(passes) == reads
        assert added <= added_waits, ours.cost.calls
