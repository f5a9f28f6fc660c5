"""DeepSpeed's experts, pipeline stages and tensor shards, on four ranks, against one process."""

import copy
import math
from functools import partial

import pytest
import torch
import torch.distributed as dist

import gradclip
import papers
import zero
from ranks import assert_same_on_all_ranks, on_ranks
from training import STEPS, assert_matches, batches, reference, sgd
from zero_parallel import AutoTensor, Experts, Pipeline, forget_groups

on_four_ranks = on_ranks(4, pool="deepspeed")
LAYOUTS = {
    "experts on 2 of 4": Experts,
    "experts on 4": partial(Experts, 4),
    "tensor": AutoTensor,
    "pipeline": Pipeline,
    "pipeline and tensor": partial(Pipeline, 2),
}


def train(plain, engine, handle, steps=slice(None)):
    norms = []
    for step in range(STEPS)[steps]:
        plain.step(engine, step)
        norms.append(handle.report.grad_norm)
    return norms


def check(plain, engine, norms, clip="norm", order=2, tolerance=1e-4):
    expected, weights = reference(clip, order, model=copy.deepcopy(plain))
    found, weights = zero.weights(engine.module), plain.local(weights)
    assert found.keys() == weights.keys()
    assert_matches(norms, {name: found[name] for name in weights}, (expected, weights), tolerance)
    assert_same_on_all_ranks(norms)


@pytest.mark.parametrize(
    ("name", "stage", "offload"),
    [
        *(("experts on 2 of 4", stage, False) for stage in (0, 1, 2)),
        ("experts on 4", 0, False),
        ("experts on 4", 2, True),
        *(("tensor", stage, False) for stage in (0, 1, 2, 3)),
        *((name, stage, False) for name in ("pipeline", "pipeline and tensor") for stage in (0, 1)),
    ],
)
@on_four_ranks
def test_norms_skips_and_weights(name, stage, offload):
    plain = LAYOUTS[name]()
    for order in (2, math.inf):
        engine = plain.engine(stage, offload=offload)
        check(
            plain,
            engine,
            train(plain, engine, gradclip.attach(engine, norm_type=order)),
            order=order,
        )
        assert engine.skipped_steps == 1


@pytest.mark.parametrize(("stage", "half"), [(0, "bf16"), (1, "bf16"), (1, "fp16")])
@pytest.mark.parametrize("name", ["experts on 2 of 4", "tensor", "pipeline"])
@on_four_ranks
def test_half_precision(name, stage, half):
    plain = LAYOUTS[name]()
    engine = plain.engine(stage, **{half: zero.fp16() if half == "fp16" else True})
    norms = train(plain, engine, gradclip.attach(engine))
    check(plain, engine, norms, tolerance=0.01 if half == "fp16" else 0.06)
    assert half == "bf16" or zero.loss_scale(engine) == 32


@pytest.mark.parametrize(
    ("name", "stage"),
    [
        *(("experts on 2 of 4", stage) for stage in (0, 2)),
        ("tensor", 2),
        ("pipeline", 1),
        ("pipeline and tensor", 0),
    ],
)
@on_four_ranks
def test_each_tensors_state_travels_in_checkpoints(name, stage, tmp_path):
    (rule, paper), plain = papers.pairs()["adagc"], LAYOUTS[name]()
    engine = plain.engine(stage)
    norms = train(plain, engine, gradclip.attach(engine, rule=rule), slice(4))
    engine.save_checkpoint(tmp_path)
    engine = plain.engine(stage)
    handle = gradclip.attach(engine, rule=rule)
    engine.load_checkpoint(tmp_path)
    check(plain, engine, norms + train(plain, engine, handle, slice(4, None)), paper)


@pytest.mark.parametrize("stage", [0, 2])
@on_four_ranks
def test_each_expert_has_its_own_name_and_norm(stage):
    plain = Experts()
    engine = plain.engine(stage)
    handle = gradclip.attach(engine, per_parameter=True)
    plain.step(engine, 0)
    plain(**batches()[0])["loss"].backward()
    norms = handle.report.as_dict()["norms"]
    for number, expert in enumerate(plain.moe.experts):
        norm = norms[f"moe.deepspeed_moe.experts.deepspeed_experts.{number}.weight"]
        assert norm == pytest.approx(expert.weight.grad.norm().item(), rel=1e-4)


@pytest.mark.parametrize("name", ["experts on 2 of 4", "pipeline", "tensor"])
@on_four_ranks
def test_agc_needs_whole_gradients(name):
    (rule, paper), plain = papers.pairs()["agc"], LAYOUTS[name]()
    engine = plain.engine(0)
    if name == "tensor":
        with pytest.raises(ValueError, match="AGC needs whole rows"):
            gradclip.attach(engine, rule=rule)
    else:
        check(plain, engine, train(plain, engine, gradclip.attach(engine, rule=rule)), paper)


@pytest.mark.parametrize("name", ["experts on 4", "pipeline and tensor"])
@on_four_ranks
def test_a_nan_on_the_last_rank_alone_skips_on_all(name):
    plain = LAYOUTS[name]()
    engine = plain.engine(0)
    handle, before = gradclip.attach(engine), zero.weights(engine.module)
    if dist.get_rank() == 3:
        own = [p for n, p in engine.named_parameters() if "experts" in n or "tied" in n]
        own[0].register_hook(lambda gradient: gradient * math.nan)
    plain.step(engine, 0)
    assert handle.report.skipped
    torch.testing.assert_close(zero.weights(engine.module), before, rtol=0, atol=0)


@pytest.mark.parametrize("stage", [0, 2, 3])
@on_four_ranks
def test_autoep(stage):
    import deepspeed
    from transformers import MixtralConfig, MixtralForCausalLM

    forget_groups()
    torch.manual_seed(0)
    sizes = dict.fromkeys(["vocab_size", "hidden_size", "intermediate_size"], 16)
    sizes |= dict.fromkeys(["num_attention_heads", "num_key_value_heads"], 2)
    plain = MixtralForCausalLM(MixtralConfig(**sizes, num_hidden_layers=1, initializer_range=0.3))
    config = zero.config(
        stage,
        train_micro_batch_size_per_gpu=1,
        gradient_clipping=0.1,
        optimizer={"type": "SGD", "params": {"lr": 0.5, "momentum": 0.9}},
        expert_parallel={"enabled": True, "autoep_size": 2, "preset_model": "mixtral"},
    )
    config["expert_parallel"]["use_grouped_mm"] = False
    engine = deepspeed.initialize(model=copy.deepcopy(plain), config=config)[0]
    handle, optimizer = gradclip.attach(engine), sgd(plain.parameters())
    for tokens in torch.randint(16, (3, 4, 8)):
        mine = tokens[[dist.get_rank()]]
        with torch.compiler.set_stance("force_eager"):
            engine.backward(engine(input_ids=mine, labels=mine, use_cache=False).loss)
        engine.step()
        plain(input_ids=tokens, labels=tokens).loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.1).item()
        optimizer.step()
        optimizer.zero_grad()
        assert handle.report.clipped and handle.report.grad_norm == pytest.approx(norm, rel=1e-4)
    experts = plain.model.layers[0].mlp.experts.down_proj.chunk(2)[dist.get_rank() % 2]
    torch.testing.assert_close(
        zero.weights(engine.module)["model.layers.0.mlp.experts.w2"], experts
    )
