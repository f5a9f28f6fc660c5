"""`sketch=N` knows where ZeRO's flat shards lie in each gradient."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

import gradclip
import zero
from ranks import on_ranks
from sketches import assert_sketches_of, logged

on_two_ranks = on_ranks(2, pool="deepspeed")


def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3), nn.Tanh(), nn.Linear(3, 1))


@pytest.mark.parametrize(
    ("stage", "offload"), [(0, False), (1, False), (2, False), (2, True), (3, False), (3, True)]
)
@on_two_ranks
def test_sketches_are_those_of_the_whole_gradients(stage, offload, tmp_path):
    import deepspeed

    whole, model = net(), net()
    inputs = torch.randn(2, 4, 5)
    whole(inputs).square().mean().backward()
    groups = [{"params": list(layers.parameters())} for layers in (model[:2], model[2:])]
    config = zero.config(stage, offload=offload, gradient_clipping=0.01)
    optimizer = torch.optim.AdamW(groups)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    handle = gradclip.attach(engine, log=tmp_path / "log", sketch=1)
    engine.backward(engine(inputs[dist.get_rank()]).square().mean())
    engine.step()
    assert handle.report.clipped
    if dist.get_rank() == 0:
        grads = {name: parameter.grad for name, parameter in whole.named_parameters()}
        assert_sketches_of(logged(tmp_path / "log")[0], grads, tmp_path)
