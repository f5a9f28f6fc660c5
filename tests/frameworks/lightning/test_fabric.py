"""Lightning Fabric."""

import math
import pickle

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
from exact import DEVICE
from fitting import ONE_DEVICE, WAYS_TO_CLIP, lines, wait_for_set_up
from models import gathered
from ranks import on_ranks
from training import LIMIT, SPIKE, Net, adaptive, assert_matches, batches, reference, sgd

pytestmark = pytest.mark.any_device


def train(fabric, handle, model, optimizer, steps=slice(None), **clip):
    norms = []
    wait_for_set_up()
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
        # With overlap, stock DeepSpeed prefetches weights with no wait for the step before.
        return cpu_strategies.FabricDeepSpeed(config=zero.config(3, overlap_comm=False))
    return cpu_strategies.FabricFSDP() if name == "fsdp" else name


@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "fsdp2", "zero3"])
@on_ranks(2, pool="deepspeed")
def test_strategies(strategy):
    for algorithm, order, rule in WAYS_TO_CLIP:
        fabric = Fabric(
            accelerator=DEVICE,
            strategy=strategy_for(strategy),
            devices=2,
            plugins=[TorchElasticEnvironment()],
        )
        fabric.launch()
        handle, net = gradclip.attach(fabric, rule=rule), Net()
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
        spike = SPIKE if rule else math.inf
        assert_matches(norms, weights, reference(algorithm, order, skip_above=spike))


@pytest.mark.parametrize("fused", [False, True])
def test_16_mixed(fused):
    scaler, net = torch.amp.GradScaler(DEVICE, init_scale=64), Net()
    fabric = Fabric(**ONE_DEVICE, plugins=MixedPrecision("16-mixed", DEVICE, scaler))
    model, optimizer = fabric.setup(net, sgd(net.parameters(), fused=fused))
    norms = train(fabric, gradclip.attach(fabric), model, optimizer, max_norm=LIMIT)
    assert_matches(norms, gathered(net), reference(), 0.01)
    assert scaler.get_scale() == 32


def test_a_rule_needs_no_call_and_travels_in_checkpoints(tmp_path):
    rule, paper = adaptive()
    norms = []
    for steps in (slice(5), slice(5, None)):
        fabric, net = Fabric(**ONE_DEVICE), Net()
        handle = gradclip.attach(fabric, rule=rule)
        model, optimizer = fabric.setup(net, sgd(net.parameters()))
        state = {"model": model, "optimizer": optimizer}
        assert not norms or fabric.load(tmp_path / "state", state) == {}
        norms += train(fabric, handle, model, optimizer, steps)
        fabric.save(tmp_path / "state", state)
    assert_matches(norms, gathered(net), reference(paper))


def test_two_optimizers_are_named_and_keep_their_state_in_any_order(tmp_path):
    def run(order, resume):
        fabric, net = Fabric(**ONE_DEVICE), Net()
        handle = gradclip.attach(fabric, rule=adaptive()[0], log=tmp_path / "log")
        model, *both = fabric.setup(net, sgd(net.first.parameters()), sgd(net.second.parameters()))
        state = {"model": model, "first": both[0], "second": both[1]}
        if resume:
            fabric.load(tmp_path / "state", state)
        for name in order:
            model.zero_grad()
            losses.append(model(**batches()[0])["loss"])
            fabric.backward(losses[-1])
            state[name].step()
        fabric.save(tmp_path / "state", state)
        handle.detach()

    losses = []
    run(["second", "second", "first"], resume=False)
    run(["first", "second"], resume=True)
    logged = lines(tmp_path / "log")
    assert [(line["name"][-1], line["step"]) for line in logged] == [
        *[("0", 1), ("0", 2), ("1", 1)],
        *[("1", 2), ("0", 3)],
    ]
    assert [line["fields"]["loss"] for line in logged] == pytest.approx([x.item() for x in losses])


@pytest.mark.parametrize("prepared", [False, True])
def test_a_raw_or_unprepared_optimizer_heeds_the_skip(prepared):
    fabric, net = Fabric(**ONE_DEVICE), Net()
    handle, optimizer = gradclip.attach(fabric), sgd(net.parameters())
    model = fabric.setup(net, optimizer)[0] if prepared else fabric.setup(net)
    norms = train(fabric, handle, model, optimizer, max_norm=LIMIT)
    assert_matches(norms, gathered(net), reference())


def test_an_attached_fabric_is_not_sent_to_spawned_workers_in_silence():
    fabric = Fabric(**ONE_DEVICE)
    gradclip.attach(fabric)
    with pytest.raises(TypeError, match="attach to the copy"):
        pickle.dumps(fabric)


@on_ranks(2, pool="deepspeed")
def test_two_deepspeed_engines_have_their_own_limits():
    plugins = [TorchElasticEnvironment()]
    fabric = Fabric(accelerator=DEVICE, strategy=strategy_for("zero3"), devices=2, plugins=plugins)
    fabric.launch()
    handle, nets, norms = gradclip.attach(fabric), (Net(), Net()), ([], [])
    pairs = [fabric.setup(net, sgd(net.parameters())) for net in nets]
    for batch in batches(fabric.global_rank, 2):
        for (model, optimizer), limit, seen in zip(
            pairs, ("max_norm", "clip_val"), norms, strict=True
        ):
            fabric.backward(model(**batch)["loss"], model=model)
            fabric.clip_gradients(model, optimizer, **{limit: LIMIT})
            optimizer.step()
            seen.append(handle.report.grad_norm)
    assert handle.report.step == 6
    for net, algorithm, seen in zip(nets, ("norm", "value"), norms, strict=True):
        assert_matches(seen, zero.weights(net), reference(algorithm))
