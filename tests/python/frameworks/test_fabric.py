"""Lightning Fabric."""

import math

import pytest
import torch
import torch.distributed as dist
from lightning import Fabric
from lightning.fabric.plugins import MixedPrecision
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from lightning.fabric.strategies import ModelParallelStrategy
from torch.distributed.fsdp import fully_shard

import cpu_strategies
import gradclip
import zero
from models import gathered
from ranks import on_ranks
from training import LIMIT, Net, adaptive, assert_matches, batches, reference, sgd


def train(fabric, handle, model, optimizer, steps=slice(None), **clip):
    norms = []
    for batch in batches(fabric.global_rank, fabric.world_size)[steps]:
        fabric.backward(model(**batch)["loss"])
        if clip:
            norm = fabric.clip_gradients(model, optimizer, **clip)
            assert norm is None or norm is handle.report.norm
        optimizer.step()
        optimizer.zero_grad()
        norms.append(handle.report.grad_norm)
    return norms


def strategy_for(name):
    if name == "fsdp2":
        return ModelParallelStrategy(
            lambda m, mesh: fully_shard(m, mesh=mesh["data_parallel"]), 2, 1
        )
    if name == "zero3":
        return cpu_strategies.FabricDeepSpeed(config=zero.config(3))
    return cpu_strategies.FabricFSDP() if name == "fsdp" else name


@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "fsdp2", "zero3"])
@on_ranks(2, pool="deepspeed")
def test_strategies(strategy):
    for algorithm, order in (("norm", 2), ("norm", math.inf), ("value", 2)):
        fabric = Fabric(
            accelerator="cpu",
            strategy=strategy_for(strategy),
            devices=2,
            plugins=[TorchElasticEnvironment()],
        )
        fabric.launch()
        handle, net = gradclip.attach(fabric), Net()
        if strategy == "zero3":
            model, optimizer = fabric.setup(net, sgd(net.parameters()))
        else:
            model = fabric.setup_module(net)
            optimizer = fabric.setup_optimizers(sgd(model.parameters()))
        clip = {"max_norm" if algorithm == "norm" else "clip_val": LIMIT, "norm_type": order}
        norms = train(fabric, handle, model, optimizer, **clip)
        local = sum(getattr(p, "_local_tensor", p).numel() for p in model.parameters())
        assert (local < 57) == (strategy != "ddp") and dist.get_world_size() == 2
        weights = zero.weights(net) if strategy == "zero3" else gathered(model._forward_module)
        assert_matches(norms, weights, reference(algorithm, order))


@pytest.mark.parametrize("fused", [False, True])
def test_16_mixed(fused):
    scaler, net = torch.amp.GradScaler("cpu", init_scale=64), Net()
    fabric = Fabric(accelerator="cpu", plugins=MixedPrecision("16-mixed", "cpu", scaler))
    model, optimizer = fabric.setup(net, sgd(net.parameters(), fused=fused))
    norms = train(fabric, gradclip.attach(fabric), model, optimizer, max_norm=LIMIT)
    assert_matches(norms, gathered(net), reference(), 0.01)
    assert scaler.get_scale() == 32


def test_a_rule_needs_no_call_and_travels_in_checkpoints(tmp_path):
    rule, paper = adaptive()
    norms = []
    for steps in (slice(5), slice(5, None)):
        fabric, net = Fabric(accelerator="cpu"), Net()
        handle = gradclip.attach(fabric, rule=rule)
        model, optimizer = fabric.setup(net, sgd(net.parameters()))
        state = {"model": model, "optimizer": optimizer}
        assert not norms or fabric.load(tmp_path / "state", state) == {}
        norms += train(fabric, handle, model, optimizer, steps)
        fabric.save(tmp_path / "state", state)
    assert_matches(norms, gathered(net), reference(paper))
