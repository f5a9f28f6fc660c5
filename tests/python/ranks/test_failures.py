"""Refusals, contradictions, dead ranks and changing groups."""

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from exact import with_grad
from gradclip import clip_grad_norm_
from ranks import mine, on_ranks


@pytest.mark.parametrize("order", [2, 3, "inf"])
@on_ranks(2)
def test_one_rank_refuses_and_none_writes(order):
    for bad in ("weight", with_grad(torch.ones(1).expand(2))):
        good = with_grad([3, 4])
        with pytest.raises((TypeError, RuntimeError), match=mine("another rank", "str|stride 0")):
            clip_grad_norm_(mine([good], [good, bad]), 1, order, sharded_over=dist.group.WORLD)
        assert good.grad.tolist() == [3, 4]


@on_ranks(2)
def test_contradictions():
    parameter, world = with_grad([3, 4]), dist.group.WORLD
    with pytest.raises(ValueError, match="also sharded"):
        clip_grad_norm_(
            parameter, 1, sharded_over={parameter: world}, replicated_over={parameter: world}
        )
    with pytest.raises(ValueError, match="contradicts"):
        clip_grad_norm_(parameter, 1, sharded_over=world, scope="local")
    first = dist.new_group([0])
    if dist.get_rank() == 1:
        with pytest.raises(ValueError, match="not a member"):
            clip_grad_norm_(parameter, 1, sharded_over=first)
    assert parameter.grad.tolist() == [3, 4]


@on_ranks(2)
def test_groups_destroyed_and_made_again():
    for _ in range(2):
        group = dist.new_group([0, 1])
        assert clip_grad_norm_(with_grad([mine(3, 4)]), 9, sharded_over=group).item() == 5
        dist.barrier()
        dist.destroy_process_group(group)
        with pytest.raises(ValueError, match="destroyed"):
            clip_grad_norm_(with_grad([1]), 9, sharded_over=group)


@on_ranks(2, pool=None, may_die=[1])
def test_a_killed_rank_gives_the_other_an_error():
    group, parameter = dist.new_group([0, 1], timeout=timedelta(seconds=5)), with_grad([3, 4])
    dist.barrier(group)
    if dist.get_rank() == 1:
        os.kill(os.getpid(), 9)
    with pytest.raises(RuntimeError):
        clip_grad_norm_(parameter, 1, sharded_over=group)
    assert parameter.grad.tolist() == [3, 4]
