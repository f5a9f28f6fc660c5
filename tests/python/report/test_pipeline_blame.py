"""Rank 0 writes the log, and the report still names a layer of another pipeline stage."""

import math
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn

import gradclip
from ranks import mine, on_ranks


@on_ranks(2)
def train(log, options):
    names = mine("ab", "cd")
    stage = nn.ModuleDict({name: nn.Linear(1, 1, bias=False) for name in names})
    clipper = gradclip.Clipper(stage, sharded_over=dist.group.WORLD, log=log, **options)
    for step in range(1, 41):
        values = {"a": 2.0, "b": 1.0, "c": 0.25, "d": 1.0}
        values.update({20: {"c": 20.0}, 30: dict.fromkeys("abc", math.nan)}.get(step, {}))
        for name in names:
            stage[name].weight.grad = torch.full((1, 1), values[name])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            clipper.clip()


@pytest.mark.parametrize(
    ("options", "layer"), [({"layers": 1}, "c"), ({"per_parameter": True}, "c.weight")]
)
def test_a_spike_and_a_nan_on_the_second_stage(tmp_path, summary, options, layer):
    train(log=tmp_path / "log", options=options)
    found = summary(tmp_path / "log")
    assert [(s["step"], s["layers"]) for s in found["spikes"]] == [(20, {layer: pytest.approx(80)})]
    [lost] = found["lost_steps"]
    assert (lost["step"], lost["last_nonfinite"]) == (30, "c.weight")
    assert (lost["nonfinite_count"], lost["parameter_count"]) == (3, 4)


def test_without_layers_no_innocent_layer_is_blamed(tmp_path, summary):
    train(log=tmp_path / "log", options={})
    found = summary(tmp_path / "log")
    assert [(spike["step"], spike["layers"]) for spike in found["spikes"]] == [(20, {})]
    assert found["lost_steps"][0].get("last_nonfinite") in ("c.weight", None)
