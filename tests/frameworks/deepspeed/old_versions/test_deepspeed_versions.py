"""What differs between DeepSpeed's versions. tools/suites.py runs this once for each of
several versions."""

import gc
import math
import os

import pytest
import torch
import torch.distributed as dist

import gradclip
import zero
from ranks import on_ranks
from training import LIMIT, SPIKE, Net, assert_matches, batches, reference, sgd

on_two_ranks = on_ranks(2, pool="deepspeed")
each_layout = pytest.mark.parametrize(
    ("stage", "offload"), [(stage, offload) for stage in (1, 2, 3) for offload in (False, True)]
)


def engine_for(stage, **options):
    import deepspeed

    os.environ["LOCAL_SIZE"] = "2"  # Or older versions would ask numactl.
    gc.freeze()  # They also collect garbage many times, and would scan every imported module.
    model = Net()
    groups = [{"params": list(layer.parameters())} for layer in (model.first, model.second)]
    config = zero.config(stage, gradient_clipping=LIMIT, **options)
    return deepspeed.initialize(model=model, optimizer=sgd(groups), config=config)[0]


def step(engine, batch):
    engine.backward(engine(**batch)["loss"])
    with torch.no_grad():  # 0.18.9 gathers into a tensor that requires grad, which Gloo refuses.
        engine.step()


def train(engine, handle):
    """The norms, and the loss scale after each step."""
    norms, scales = [], []
    for batch in batches(dist.get_rank(), 2):
        step(engine, batch)
        norms.append(handle.report.grad_norm)
        scales.append(getattr(engine.optimizer, "loss_scale", None))
    return norms, scales


@each_layout
@on_two_ranks
def test_float32_by_norm_and_by_value(stage, offload):
    for clip, options in (("norm", {}), ("value", {"rule": gradclip.Value(LIMIT)})):
        engine = engine_for(stage, offload=offload)
        norms, _ = train(engine, gradclip.attach(engine, **options))
        assert_matches(norms, zero.weights(engine.module), reference(clip))
        assert engine.skipped_steps == 1


@each_layout
@on_two_ranks
def test_accumulation_as_stock(stage, offload):
    """Not beside the reference: ZeRO 2 of 0.17.6 loses micro-batches, with or without gradclip."""
    stock, engine = (
        engine_for(stage, offload=offload, gradient_accumulation_steps=2) for _ in range(2)
    )
    handle = gradclip.attach(engine)
    for each in (stock, engine):
        for batch in batches(dist.get_rank(), 2, bad=False):
            step(each, batch)
    assert (handle.report.step, handle.report.clipped) == (3, True)
    assert handle.report.grad_norm == pytest.approx(float(stock.get_global_grad_norm()), rel=1e-5)
    torch.testing.assert_close(zero.weights(engine.module), zero.weights(stock.module))


@each_layout
@on_two_ranks
def test_bf16(stage, offload):
    engine = engine_for(stage, offload=offload, bf16=True)
    norms, _ = train(engine, gradclip.attach(engine))
    assert_matches(norms, zero.weights(engine.module), reference(), 0.05)


@each_layout
@on_two_ranks
def test_only_an_overflow_lowers_the_loss_scale(stage, offload):
    engine = engine_for(stage, offload=offload, fp16=zero.fp16())
    norms, scales = train(engine, gradclip.attach(engine, rule=gradclip.SkipAbove(SPIKE)))
    assert_matches(norms, zero.weights(engine.module), reference(skip_above=SPIKE), 0.003)
    assert scales == [64, 64, 32, 32, 32, 32] and engine.skipped_steps == 2


@pytest.mark.parametrize("stage", [2, 3])
@on_two_ranks
def test_padding_is_no_gradient(stage):
    engine = engine_for(stage)
    norms, _ = train(engine, gradclip.attach(engine, norm_type=-math.inf))
    assert norms[0] == pytest.approx(reference(None, -math.inf)[0][0], rel=1e-3)


@on_two_ranks
def test_without_zero():
    import deepspeed

    engine = engine_for(0)
    norms, _ = train(engine, gradclip.attach(engine))
    assert_matches(norms, zero.weights(engine.module), reference())

    engine = engine_for(0, fp16=zero.fp16(loss_scale=1))
    if tuple(map(int, deepspeed.__version__.split(".")[:3])) < (0, 19, 8):
        with pytest.raises(RuntimeError, match=r"DeepSpeed 0.19.8 or later.*ZeRO stage 1"):
            gradclip.attach(engine)
    else:
        norms, _ = train(engine, gradclip.attach(engine))
        assert_matches(norms, zero.weights(engine.module), reference(), 0.003)
