"""Inputs that other clippers get wrong, across ranks."""

import math
import random

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from exact import DTYPES, ORDERS, Foreign, assert_close, exact_norm, tie, with_grad
from gradclip import clip_grad_norm_, clip_grad_value_, clip_grads_with_norm_, get_total_norm
from ranks import collectives, mesh, mine, on_ranks


def placed(whole, device_mesh, *placements):
    whole = whole if isinstance(whole, torch.Tensor) else torch.tensor(whole, dtype=torch.float32)
    grad = distribute_tensor(whole.clone(), device_mesh, placements, src_data_rank=None)
    parameter = nn.Parameter(torch.zeros_like(grad))
    parameter.grad = grad
    return parameter


def summed(term, device_mesh, operation="sum"):
    parameter = placed([0] * len(term), device_mesh, Replicate())
    parameter.grad = DTensor.from_local(
        torch.tensor(term).float(), device_mesh, [Partial(operation)]
    )
    return parameter


@pytest.mark.parametrize(
    ("order", "expected"), [(2, 5), (1, 7), (math.inf, 4), (-math.inf, 3), (0, 2)]
)
@on_ranks(2)
def test_shards(order, expected):
    parameter = placed([3, 4], mesh(2), Shard(0))
    with collectives() as ran:
        norm = clip_grad_norm_(parameter, 1, order)
    assert (type(norm), norm.item(), ran) == (torch.Tensor, expected, ["gloo:all_to_all"])
    assert_close(parameter.grad, [3 / expected, 4 / expected])


@on_ranks(4)
def test_several_meshes_take_one_collective():
    grid = mesh(2, 2)
    assert get_total_norm(placed([3, 4], grid, Replicate(), Shard(0)).grad).item() == 5
    replicated = [placed([3], grid["a"], Replicate()), placed([4, 12], grid["a"], Shard(0))]
    assert clip_grad_norm_(replicated, 1).item() == 13
    mixed = [placed([3], grid["a"], Shard(0)), placed([4], grid["b"], Shard(0)), with_grad([12])]
    with collectives() as ran:
        assert clip_grad_norm_(mixed, 1).item() == 13
    assert len(ran) == 1
    assert_close(mixed[2].grad, [12 / 13])


@on_ranks(4)
def test_experts_on_a_mesh_of_their_own():
    dense = placed([3, 0, 0, 0], mesh(4), Shard(0))
    experts = placed([[4, 0], [0, 12]], mesh(2, 2), Shard(1), Shard(0))
    assert clip_grad_norm_([dense, experts], 1).item() == 13
    grid = mesh(2, 2)
    own = placed([0, 4] if grid["b"].get_local_rank() else [12, 0], grid["a"], Shard(0))
    dense = placed([3, 0, 0, 0], mesh(4), Shard(0))
    assert clip_grad_norm_([dense, own], 1, sharded_over={own: grid["b"]}).item() == 13


@on_ranks(4)
def test_stages_of_which_only_one_has_a_mesh():
    grid = mesh(2, 2)
    first = grid["a"].get_local_rank() == 0
    parameter = placed([3, 4], grid["b"], Shard(0)) if first else with_grad([12])
    with collectives() as ran:
        assert clip_grad_norm_(parameter, 1, sharded_over=grid["a"]).item() == 13
    assert len(ran) == 1 + first
    assert get_total_norm(torch.ones(1), sharded_over=[grid["a"], grid.get_group("b")]).item() == 2


@on_ranks(2)
def test_tied_across_stages():
    tied, world = with_grad([3, 4]), dist.group.WORLD
    assert clip_grad_norm_(tied, 1, sharded_over=world, replicated_over={tied: world}).item() == 5
    assert_close(tied.grad, [0.6, 0.8])


@on_ranks(2)
def test_partial_gradients_are_summed_in_one_batch():
    parameters = [summed(mine([3, 0], [-3, 4]), mesh(2)) for _ in range(100)]
    for _ in range(3):  # These first ask whether all ranks have them.
        assert get_total_norm(parameters, grad_attr="grad").item() == 40
    with collectives() as ran:
        assert clip_grad_norm_(parameters, 10).item() == 40
    assert len(ran) == 2
    assert_close(parameters[7].grad, [0, 1])
    for operation in ("sum", "avg"):
        parameter = summed(mine([3, 0], [-3, 4]), mesh(2), operation)
        clip_grad_value_(parameter, 1)
        assert_close(parameter.grad, [0, 1])


@on_ranks(2)
def test_no_rank_hangs_on_what_it_holds():
    world = dist.group.WORLD
    sparse = with_grad(torch.tensor([0.0, 4.0]).to_sparse())
    others = [nn.Parameter(torch.ones(1)), with_grad([]), sparse, with_grad([4], torch.float64)]
    others.append(with_grad(torch.tensor([4.0]).as_subclass(Foreign)))
    for other, expected in zip(others, [3, 3, 5, 5, 5], strict=True):
        norm = clip_grad_norm_(mine(with_grad([3]), other), 9, sharded_over=world)
        assert (norm.dtype, norm.item()) == (torch.float32, expected)
    for order in (math.inf, -math.inf, 3):
        assert (
            clip_grad_norm_(mine([], [with_grad([-4])]), 9, order, sharded_over=world).item() == 4
        )
    parameter = placed([3, 4], mesh(2), Shard(0))
    parameter.grad = mine(parameter.grad, None)
    assert clip_grad_norm_(parameter, 9).item() == 3


@on_ranks(2)
def test_nan_is_seen_on_every_rank():
    for order in (*ORDERS, 0, 3, -1):
        for values in ([1, math.nan], [math.nan, math.inf]):
            assert clip_grad_norm_(placed(values, mesh(2), Shard(0)), 1, order).isnan()


@on_ranks(2)
def test_a_tie_takes_the_exact_pass_on_all_ranks():
    values = torch.tensor([*tie(2, 2**24 + 1), 2.0**-149])
    with collectives() as ran:
        norm = get_total_norm(mine(values[:-1], values[-1:]), sharded_over=dist.group.WORLD)
    assert (norm.item(), len(ran)) == (1 + 2**-23, 2)


@on_ranks(2)
def test_calls_that_need_no_collective():
    clamped, local, given = (placed([-3, 0.5], mesh(2), Shard(0)) for _ in range(3))
    with collectives() as ran:
        clip_grad_value_(clamped, 1)
        assert clip_grad_norm_(local, 1, scope="local").item() == mine(3, 0.5)
        clip_grads_with_norm_(given, 1, torch.tensor(2.0))
        assert clip_grad_norm_(with_grad([3, 4]), 1).item() == 5
    assert ran == []
    assert_close(clamped.grad, [-1, 0.5])
    assert_close(local.grad, [-1, 0.5])
    assert_close(given.grad, [-1.5, 0.25])


@on_ranks(2)
def test_a_large_shard_needs_little_scratch():
    parameter = nn.Parameter(DTensor.from_local(torch.ones(2**24), mesh(2), [Shard(0)]))
    parameter.grad = parameter.detach()
    with torch.profiler.profile(profile_memory=True) as profile:
        clip_grad_norm_(parameter, 1)
    assert 0 < sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) < 2**16


@on_ranks(4)
def test_random_layouts_give_the_bits_of_the_gathered_gradients():
    choose = random.Random(0)
    grid = mesh(2, 2)
    for trial in range(60):
        torch.manual_seed(trial)
        parameters, wholes = [], []
        for _ in range(choose.randint(1, 5)):
            whole = torch.randn(choose.randint(1, 6), choose.randint(1, 3)).to(
                choose.choice(DTYPES)
            )
            its = choose.choice([None, mesh(4), grid, grid["a"], grid["b"]])
            kinds = [
                choose.choice([Replicate(), Shard(0), Shard(1)])
                for _ in range(its.ndim if its else 0)
            ]
            parameters.append(placed(whole, its, *kinds) if its else with_grad(whole.clone()))
            wholes.append(whole)
        order = choose.choice(ORDERS)
        norm = clip_grad_norm_(parameters, 1e-3, order).item()
        assert norm == exact_norm(wholes, order), trial
        for parameter, whole in zip(parameters, wholes, strict=True):
            assert_close(
                parameter.grad, (whole.float() * min(1, 1e-3 / (norm + 1e-6))).to(whole.dtype), 0
            )
