"""Six steps with a spike and a NaN in them, and what a run of them must come to."""

import json
import warnings
from contextlib import contextmanager

import pytest
import torch

import papers

RULE = "skipabove(100), adagc(warmup_steps=2)"
STEPS, SPIKE, NAN = 6, 3, 4  # Steps count from 1.
SKIP_REASONS = [None, None, "SkipAbove", "nonfinite", None, None]


def on_any_device(layouts, *chosen):
    """Marks the layouts that also run on CUDA tensors. All of them would take too long."""
    return [
        pytest.param(layout, marks=[pytest.mark.any_device] if layout in chosen else [])
        for layout in layouts
    ]


class Reference:
    """The rule's formula, for one process's whole gradients. It records their norms."""

    def __init__(self):
        self.rule, self.norms = papers.adagc(2), {}

    def skips(self, step, gradients):
        if step in (SPIKE, NAN):
            return True
        self.norms[step] = {name: papers.norm_of([grad]) for name, grad in gradients.items()}
        self.rule(list(gradients.values()), None)
        return False


def assert_norms(report, expected, names):
    """`names` are those that this rank knows of; `expected` has all stages' too."""
    total = papers.norm_of([torch.tensor(list(expected.values()))])
    assert report.grad_norm == pytest.approx(total, rel=1e-4)
    norms = report.as_dict()["norms"]
    assert set(names) <= set(norms) <= set(expected)
    mine = {name: expected[name] for name in norms}
    assert norms == pytest.approx(mine, rel=1e-3, abs=1e-6)


def assert_weights(actual, expected, tolerance=5e-5):
    assert actual
    torch.testing.assert_close(
        actual, {name: expected[name] for name in actual}, rtol=0, atol=tolerance
    )


def lines_of(log, handle):
    """The steps in a log, once the rank that writes it has done so."""
    handle.detach()  # On a GPU, the log lags until then.
    torch.distributed.barrier()
    lines = map(json.loads, log.read_text().splitlines())
    return [line for line in lines if "grad_norm" in line]


@contextmanager
def our_warnings():
    """Afterwards, the list holds gradclip's warnings. The frameworks have many of their own."""
    ours = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield ours
    ours += [
        str(w.message)
        for w in caught
        if "gradclip" in f"{w.message} {w.filename}".lower() and "site-packages" not in w.filename
    ]
