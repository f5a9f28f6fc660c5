"""What ranks send over a group that carries only CUDA tensors, and from which card."""

import math
import warnings

import gpu_sim
import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard

import gradclip
from exact import with_grad
from ranks import mesh, mine, on_ranks


def fused_sgd(*parameters):
    return torch.optim.SGD(parameters, 1, fused=True)


def sharded(values, grid):
    parameter = torch.nn.Parameter(
        DTensor.from_local(torch.zeros(len(values), device="cuda"), grid, [Shard(0)])
    )
    parameter.grad = DTensor.from_local(torch.tensor(values, device="cuda"), grid, [Shard(0)])
    return parameter


@on_ranks(2)
def test_after_the_first_calls_a_step_sends_one_message_and_never_waits():
    parameter, world = with_grad([mine(3, 4)]), dist.group.WORLD
    optimizer = fused_sgd(parameter)
    clipper = gradclip.Clipper([parameter], gradclip.Norm(1), sharded_over=world)

    def step():
        clipper.step(optimizer)
        gradclip.clip_grad_norm_(parameter, 1, sharded_over=world)
        gradclip.get_total_norm([parameter.grad], sharded_over={parameter: world})

    for _ in range(7):  # The first calls check the layout.
        step()
    with gpu_sim.counted() as cost:
        for _ in range(3):
            step()
    assert cost.named("collective") == ["all_reduce"] * 9
    assert cost.waits == 0 and cost.launches <= 3 * (8 + 1 + 6 + 6)


@on_ranks(2)
def test_the_message_goes_to_the_groups_own_card():
    own, other = dist.get_rank(), 1 - dist.get_rank()
    group = dist.new_group(device_id=torch.device("cuda", own))
    parameters = [with_grad(torch.tensor([x], device=d)) for x, d in ((1.0, other), (1.0, own))]
    assert gradclip.clip_grad_norm_(parameters, 1, sharded_over=group).item() == 2


@on_ranks(2)
def test_a_model_on_another_card_than_the_current_one():
    world, card = dist.group.WORLD, torch.device("cuda", dist.get_rank())
    parameter, idle = (with_grad(torch.tensor([3.0], device=card)) for _ in range(2))
    idle.grad = mine(idle.grad, None)
    with torch.cuda.device(0), gpu_sim.counted() as cost:
        assert gradclip.clip_grad_norm_(idle, 9, sharded_over=world).item() == 3
        assert gradclip.Clipper([idle], sharded_over=world).clip().grad_norm == 3
        assert gradclip.Clipper([parameter], check_replicas=1).clip().grad_norm == 3
        pieces = gradclip.Clipper([parameter], sharded_over={parameter: world}, per_parameter=True)
        assert pieces.clip().grad_norm == pytest.approx(18**0.5)
        assert torch.cuda.current_device() == 0
    assert {call.device for call in cost.calls if call.kind != "query"} == {card.index}


@on_ranks(2)
def test_ranks_that_differ_all_raise_in_the_first_call():
    parameters = [sharded([3.0], mesh(2)), sharded([4.0], mesh(2))]
    calls = [
        *(
            lambda order=order: gradclip.clip_grad_norm_(parameters, 1, mine(2, order))
            for order in (1, 3, math.inf)
        ),
        *(
            gradclip.Clipper(parameters, mine("norm(1)", rule)).clip
            for rule in (gradclip.Norm(1, norm_type=3), "value(1)", "agc", "adagc")
        ),
        gradclip.Clipper(parameters[: mine(1, 2)], "norm(1)").clip,
    ]
    for call in calls:
        with pytest.raises(RuntimeError, match="ranks differ"):
            call()
    assert gradclip.Clipper(parameters, "norm(1)").clip().grad_norm == pytest.approx(50**0.5)


@on_ranks(4)
def test_one_stage_whose_ranks_differ_stops_all_stages():
    grid = mesh(2, 2)
    parameters = [sharded([1.0], grid["b"]) for _ in range(3)]
    unequal = gradclip.Clipper(parameters[: mine(1, 1, 2, 3)], "norm(1)", sharded_over=grid["a"])
    with pytest.raises(RuntimeError, match="sharded parameters that they list"):
        unequal.clip()
    equal = gradclip.Clipper(parameters[: mine(1, 1, 3, 3)], "norm(1)", sharded_over=grid["a"])
    assert equal.clip().grad_norm == pytest.approx(8**0.5)


@pytest.mark.parametrize("max_skips", [1, 2, 3, 7])
@on_ranks(2)
def test_ranks_whose_cards_lag_differently_give_up_in_the_same_step(max_skips):
    warnings.filterwarnings("ignore", "gradclip skipped")
    parameter = with_grad([1])
    optimizer = fused_sgd(parameter)
    clipper = gradclip.Clipper(
        [parameter], "norm(1)", sharded_over=dist.group.WORLD, max_skips=max_skips
    )
    for value in [1, *[math.nan] * (max_skips - 1), 1, 1, *[math.nan] * (max_skips - 1)]:
        parameter.grad.fill_(value)
        clipper.step(optimizer)
        if dist.get_rank() == 0:
            torch.cuda.synchronize()
    parameter.grad.fill_(math.nan)
    with pytest.raises(RuntimeError, match=f"{max_skips} steps in a row"):
        clipper.step(optimizer)
