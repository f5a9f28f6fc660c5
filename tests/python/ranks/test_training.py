"""One transformer reaches the same weights under every layout, with clipping active."""

import functools
import math

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecision, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

import gradclip
from exact import ORDERS, exact_norm
from models import FSDP, Block, batch, gathered, layouts_on, loss_of, spread, transformer
from ranks import assert_same_on_all_ranks, collectives, mesh, on_ranks

LIMIT = 0.2


def train(model, backward, clip):
    optimizer, norms = torch.optim.SGD(model.parameters(), 0.5, 0.9, foreach=False), []
    for step in range(4):
        backward(step)
        norms.append(clip(model).item())
        optimizer.step()
        optimizer.zero_grad()
    return norms


@functools.cache
def reference():
    model, backward = spread(None)
    norms = train(model, backward, lambda m: torch.nn.utils.clip_grad_norm_(m.parameters(), LIMIT))
    assert min(norms) > LIMIT
    return norms, gathered(model)


def check_parity(layout):
    model, backward = spread(layout)
    norms = train(model, backward, lambda model: gradclip.clip_grad_norm_(model, LIMIT))
    assert_same_on_all_ranks(norms)
    torch.testing.assert_close((norms, gathered(model)), reference(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("layout", layouts_on(2))
@on_ranks(2)
def test_parity_on_two_ranks(layout):
    check_parity(layout)


@pytest.mark.parametrize("layout", layouts_on(4))
@on_ranks(4)
def test_parity_on_four_ranks(layout):
    check_parity(layout)


@on_ranks(2)
def test_parity_on_two_pipeline_stages():
    rank = dist.get_rank()
    part = transformer()[2 * rank : 2 * rank + 2]
    schedule = ScheduleGPipe(PipelineStage(part, rank, 2, torch.device("cpu")), 2, loss_of)

    def backward(step):
        schedule.step(target=batch(step)) if rank else schedule.step(batch(step))

    norms = train(
        part, backward, lambda m: gradclip.clip_grad_norm_(m, LIMIT, sharded_over=mesh(2))
    )
    expected_norms, weights = reference()
    expected = {name: weights[name] for name, _ in part.named_parameters()}
    torch.testing.assert_close(
        (norms, gathered(part)), (expected_norms, expected), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("original", [False, True])
@pytest.mark.parametrize("option", ["plain", "ignored", "frozen", "mixed precision"])
@on_ranks(2)
def test_fsdp1_gives_the_bits_of_the_gathered_gradients(option, original):
    model, options = transformer(), {}
    if option == "ignored":
        options["ignored_states"] = [model[3]]
    elif option == "frozen":
        (model[1].up if original else model[1]).requires_grad_(False)
    elif option == "mixed precision":
        options["mixed_precision"] = MixedPrecision(torch.bfloat16, keep_low_precision_grads=True)
    ignored = list(model[3].parameters()) if option == "ignored" else []
    policy = ModuleWrapPolicy([Block])
    model = FSDP(
        model,
        device_id=torch.device("cpu"),
        auto_wrap_policy=policy,
        use_orig_params=original,
        **options,
    )
    loss_of(model(batch(0)), batch(0)).backward()
    mine = [
        p.grad
        for p in model.parameters()
        if p.grad is not None and all(p is not q for q in ignored)
    ]
    shards = [None, None]
    dist.all_gather_object(shards, [grad.clone() for grad in mine])
    everything = [*shards[0], *shards[1], *(p.grad for p in ignored)]
    for order in ORDERS[:3]:
        with collectives() as ran:
            assert gradclip.get_total_norm(model, order).item() == exact_norm(everything, order)
        assert len(ran) == 1


@pytest.mark.parametrize("layout", ["fsdp1", "fsdp1 original"])
@on_ranks(2)
def test_fsdp1_is_never_silently_per_rank(layout):
    model, backward = spread(layout)
    backward(0)
    parameters, world = list(model.parameters()), dist.group.WORLD
    for told in (None, {parameters[0]: world}):
        with pytest.raises(ValueError, match="wrapped model itself"):
            gradclip.clip_grad_norm_(parameters, 1, sharded_over=told)
    norm = gradclip.get_total_norm(model)
    assert gradclip.clip_grad_norm_(parameters, math.inf, sharded_over=world) == norm
    assert gradclip.get_total_norm(model, -math.inf) == gradclip.get_total_norm(model, -1e9)
    with model.no_sync():
        backward(1)
        with pytest.raises(RuntimeError, match="no_sync"):
            gradclip.clip_grad_norm_(model, 1)


@on_ranks(2)
def test_a_clipper_follows_a_model_that_is_sharded_frozen_and_grown():
    model, backward = spread(None)
    clipper = gradclip.Clipper(model)

    def check():
        model.zero_grad()
        backward(0)
        grads = [p.grad for p in model.parameters() if p.grad is not None]
        wholes = [g.full_tensor() if hasattr(g, "full_tensor") else g for g in grads]
        assert clipper.clip().grad_norm == exact_norm(wholes)

    check()
    model[1].requires_grad_(False)
    check()
    fully_shard(model[2], mesh=mesh(2))
    check()
    model.append(torch.nn.Linear(13, 13))
    check()
