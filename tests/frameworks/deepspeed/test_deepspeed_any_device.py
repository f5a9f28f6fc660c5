"""Each of DeepSpeed's ways to keep gradients, stock beside attached, on the CPU and on CUDA."""

import pytest
import torch
import torch.distributed as dist

import gradclip
import zero
from ranks import on_ranks
from training import BAD_STEP, LIMIT, STEPS, Net, batches, sgd

pytestmark = pytest.mark.any_device
on_two_ranks = on_ranks(2, pool="deepspeed")

SPIKE = STEPS - 1
PRECISIONS = {
    "fp32": dict,
    "bf16": lambda: {"bf16": True},
    "bf16 with float32 sums": lambda: {"bf16": True, "data_types": {"grad_accum_dtype": "fp32"}},
    "fp16": lambda: {"fp16": zero.fp16()},
}


def engine_for(stage, precision, **options):
    import deepspeed

    model = Net()
    config = zero.config(stage, gradient_clipping=LIMIT, **PRECISIONS[precision](), **options)
    return deepspeed.initialize(model=model, optimizer=sgd(model.parameters()), config=config)[0]


def step(engine, batch):
    batch = {name: value.to(engine.device) for name, value in batch.items()}
    for left in reversed(range(engine.gradient_accumulation_steps())):
        zero.backward(engine, engine(**batch)["loss"])
        if left == 0 or engine.config.get("managed_gradient_accumulation", True):
            engine.step()
    return engine.get_global_grad_norm()


def assert_as_stock(stage, precision, **options):
    """The stock engine is spared the two batches that the attached one must skip."""
    stock, engine = (engine_for(stage, precision, **options) for _ in range(2))
    handle = gradclip.attach(engine, rule=[gradclip.SkipAbove(10), gradclip.Norm(LIMIT)])
    tolerance = {"fp32": 1e-5, "fp16": 2e-3}.get(precision, 2e-2)
    for number, batch in enumerate(batches(dist.get_rank(), 2)):
        norm = step(engine, batch)
        assert handle.report.skipped == (number in (BAD_STEP, SPIKE))
        if not handle.report.skipped:
            assert handle.report.as_dict()["clipped"]
            stocks = step(stock, batch)
            # Without ZeRO, DeepSpeed keeps no norm, or one that still has the loss scale.
            assert stage == 0 or norm == pytest.approx(float(stocks), rel=tolerance)
    assert engine.skipped_steps == 2
    weights = (zero.weights(each.module) for each in (engine, stock))
    torch.testing.assert_close(*weights, rtol=tolerance, atol=tolerance / 4)


@pytest.mark.parametrize(
    ("stage", "precision"),
    [(stage, name) for stage in range(4) for name in PRECISIONS if stage or "sums" not in name],
)
@on_two_ranks
def test_each_stage_and_precision(stage, precision):
    assert_as_stock(stage, precision, overlap_comm=False)


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize(("stage", "precision"), [(1, "fp16"), (2, "bf16"), (3, "bf16")])
@on_two_ranks
def test_gradients_that_are_reduced_on_another_stream(stage, precision, offload):
    assert_as_stock(stage, precision, offload=offload, overlap_comm=True)


@pytest.mark.parametrize("managed", [False, True])
@pytest.mark.parametrize("stage", [1, 2, 3])
@on_two_ranks
def test_gradients_that_are_still_on_their_way_to_the_host(stage, managed):
    options = {"gradient_accumulation_steps": 2, "managed_gradient_accumulation": managed}
    assert_as_stock(stage, "bf16", offload=True, overlap_comm=False, **options)
