"""DeepSpeed's engine."""

import math
import runpy

import pytest
import torch
import torch.distributed as dist

import gradclip
import papers
import zero
from ranks import on_ranks
from scripts import ROOT
from training import (
    BAD_STEP,
    LIMIT,
    Net,
    adaptive,
    assert_matches,
    batches,
    reference,
    samples,
    sgd,
)

on_two_ranks = on_ranks(2, pool="deepspeed")
WIDE_SUMS = {"bf16": True, "data_types": {"grad_accum_dtype": "fp32"}}


def engine_for(stage, **options):
    import deepspeed

    model = Net()
    groups = [{"params": list(layer.parameters())} for layer in (model.first, model.second)]
    config = zero.config(stage, **{"gradient_clipping": LIMIT, **options})
    return deepspeed.initialize(model=model, optimizer=sgd(groups), config=config)[0]


def train(engine, handle, steps=slice(None), scale=1.0):
    norms = []
    for batch in batches(dist.get_rank(), 2)[steps]:
        engine.backward(engine(**batch)["loss"] * scale)
        engine.step()
        assert type(engine.get_global_grad_norm()) is float
        assert handle.report.grad_norm in (None, engine.get_global_grad_norm())
        norms.append(handle.report.grad_norm)
    return norms


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize(
    ("stage", "offload"), [(0, False), *((s, o) for s in (1, 2, 3) for o in (False, True))]
)
@on_two_ranks
def test_every_stage(stage, offload, bf16):
    for clip, order in (("norm", 2), ("norm", 1), ("norm", math.inf), ("value", 2)):
        engine = engine_for(stage, offload=offload, bf16=bf16)
        options = {"norm_type": order} if clip == "norm" else {"rule": gradclip.Value(LIMIT)}
        norms = train(engine, gradclip.attach(engine, **options))
        assert engine.skipped_steps == 1
        assert stage < 3 or engine.module.first.weight.numel() == 0
        assert_matches(
            norms, zero.weights(engine.module), reference(clip, order), 0.05 if bf16 else 1e-4
        )


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", [1, 2, 3])
@on_two_ranks
def test_bf16_with_float32_accumulation(stage, offload):
    engine = engine_for(stage, offload=offload, **WIDE_SUMS)
    assert_matches(
        train(engine, gradclip.attach(engine)), zero.weights(engine.module), reference(), 0.05
    )


@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", [2, 3])
@on_two_ranks
def test_huge_gradients_the_loss_scale_and_padding(stage, offload):
    engine = engine_for(stage, offload=offload)
    norms = train(engine, gradclip.attach(engine), scale=1e20)
    assert_matches([n and n / 1e20 for n in norms], zero.weights(engine.module), reference())

    engine = engine_for(stage, offload=offload)
    engine.optimizer.loss_scaler.cur_scale = 1024.0
    assert_matches(train(engine, gradclip.attach(engine)), zero.weights(engine.module), reference())

    engine = engine_for(stage, offload=offload, gradient_clipping=0)
    norms = train(engine, gradclip.attach(engine, norm_type=-math.inf), slice(1))
    assert norms[0] == pytest.approx(reference(None, -math.inf)[0][0], rel=1e-3)


@pytest.mark.parametrize("precision", [{}, WIDE_SUMS], ids=["fp32", "bf16"])
@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("stage", [1, 2, 3])
@on_two_ranks
def test_no_float64_copy(stage, offload, precision):
    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            assert "_to_copy" not in str(operator) or result.dtype != torch.float64
            return result

    engine = engine_for(stage, offload=offload, **precision)
    handle = gradclip.attach(engine)
    with Watch():
        assert train(engine, handle, slice(1))[0] > LIMIT


@pytest.mark.parametrize("stage", [2, 3])
@on_two_ranks
def test_per_tensor_rules_and_names(stage):
    rule, paper = papers.pairs()["adagc"]
    engine = engine_for(stage)
    with pytest.raises(ValueError, match="flat partitions"):
        gradclip.attach(engine, rule=gradclip.AGC())
    handle = gradclip.attach(engine, rule=rule, per_parameter=True)
    norms = train(engine, handle, slice(BAD_STEP + 1))
    assert "second.bias" in handle.report.as_dict()["nonfinite"]
    norms += train(engine, handle, slice(BAD_STEP + 1, None))
    assert_matches(norms, zero.weights(engine.module), reference(paper))


@on_two_ranks
def test_state_travels_in_checkpoints(tmp_path):
    rule, paper = adaptive()
    first, second = engine_for(2), engine_for(2)
    first.save_checkpoint(tmp_path, "plain")
    norms = train(first, gradclip.attach(first, rule=rule), slice(5))
    first.save_checkpoint(tmp_path, "attached")
    handle = gradclip.attach(second, rule=rule)
    with pytest.warns(UserWarning, match="afresh"):
        second.load_checkpoint(tmp_path, "plain")
    second.load_checkpoint(tmp_path, "attached")
    norms += train(second, handle, slice(5, None))
    assert_matches(norms, zero.weights(second.module), reference(paper))


@on_two_ranks
def test_a_missing_hook_is_named_and_nothing_stays_patched():
    engine = engine_for(2)
    del engine.optimizer.averaged_gradients
    with pytest.raises(RuntimeError, match="averaged_gradients"):
        gradclip.attach(engine)
    assert "check_overflow" not in vars(engine.optimizer)


@on_two_ranks
def test_an_unknown_version_and_a_replaced_clip_are_refused():
    engine = engine_for(3)
    engine.optimizer.unscale_and_clip_grads = lambda *args: pytest.fail("it has run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("deepspeed.__version__", "0.21.0")
        with pytest.raises(RuntimeError, match=r"deepspeed 0.15 to 0.20"):
            gradclip.attach(engine)
        with pytest.raises(RuntimeError, match="unscale_and_clip_grads has been replaced"):
            gradclip.attach(engine, check_version=False)
        handle = gradclip.attach(engine, check_version=False, replace_clip=True)
    assert_matches(train(engine, handle), zero.weights(engine.module), reference())


@on_two_ranks
def test_a_clip_that_is_replaced_after_attaching_is_refused_before_the_step():
    engine = engine_for(3)
    handle, before = gradclip.attach(engine), zero.weights(engine.module)
    engine.optimizer.unscale_and_clip_grads = lambda *args: pytest.fail("it has run")
    with pytest.raises(RuntimeError, match="unscale_and_clip_grads has been replaced"):
        train(engine, handle)
    torch.testing.assert_close(zero.weights(engine.module), before, rtol=0, atol=0)


@on_two_ranks
def test_zenflow_is_refused():
    import deepspeed

    model, config = Net(), zero.config(3, offload=True)
    config["zero_optimization"]["zenflow"] = {
        "select_strategy": "step",
        "select_interval": 4,
        "update_interval": 2,
    }
    engine = deepspeed.initialize(model=model, optimizer=sgd(model.parameters()), config=config)[0]
    with pytest.raises(RuntimeError, match="with ZenFlow"):
        gradclip.attach(engine)


@pytest.mark.parametrize(("stage", "offload"), [(0, False), (1, False), (2, True), (3, False)])
@on_two_ranks
def test_accumulation(stage, offload):
    engine = engine_for(stage, offload=offload, gradient_accumulation_steps=2)
    handle, norms = gradclip.attach(engine), {}
    for sample in samples()[dist.get_rank() :: 2]:
        engine.backward(engine(**sample)["loss"])
        engine.step()
        norms.update({handle.report.step: handle.report.grad_norm} if handle.report else {})
    assert_matches(list(norms.values()), zero.weights(engine.module), reference())


@on_two_ranks
def test_the_example():
    zero.use_gloo_alone()
    names = runpy.run_path(ROOT / "examples/frameworks/with_deepspeed.py")
    assert names["handle"].report.as_dict()["clipped"]
