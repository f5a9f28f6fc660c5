"""Runs that the check of the layout must let through, and what it costs them."""

import math
import subprocess
import textwrap
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from test_layouts import placed
from torch.distributed.tensor import Shard

from exact import with_grad
from gradclip import Clipper, Norm, ZClip, clip_grad_norm_, get_total_norm
from gradclip._clip.check.store import Store
from layout_checks import drawn, parameter, refusals
from models import layouts_on, spread
from ranks import collectives, free_port, mesh, mine, on_ranks
from scripts import TORCHRUN


def train_with_distractions(layout):
    model, backward = spread(layout)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    clipper, probe = Clipper(model, ZClip(max_norm=0.5)), parameter()

    def step(number):
        backward(number, scale={0: math.inf, 1: 0.0}.get(number, 1.0))
        get_total_norm(drawn(number, dist.get_rank()))  # Say, of activations.
        if dist.get_rank() == 0:
            probe.grad = drawn(number)
            clip_grad_norm_(probe, 1)
        get_total_norm(model)
        clipper.step(optimizer)
        optimizer.zero_grad()

    assert not refusals(step, 9)


@pytest.mark.parametrize("layout", layouts_on(2))
@on_ranks(2)
def test_every_layout_on_two_ranks(layout):
    train_with_distractions(layout)


@pytest.mark.parametrize("layout", layouts_on(4))
@on_ranks(4)
def test_every_layout_on_four_ranks(layout):
    train_with_distractions(layout)


@pytest.mark.parametrize("extra_calls", [1, 2, 3, 7])
@on_ranks(2)
def test_one_rank_also_clips_the_same_model_on_other_data(extra_calls):
    weight = parameter()

    def step(number):
        for extra in range(mine(extra_calls, 0)):
            weight.grad = drawn(number, extra)
            clip_grad_norm_(weight, 2)
        dist.barrier()
        weight.grad = drawn(number)
        clip_grad_norm_(weight, 1)

    assert not refusals(step, 9)


@on_ranks(2, pool=None)
def test_each_rank_measures_its_own_micro_batches():
    model, backward = spread("ddp")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step(number):
        with model.no_sync():
            for micro_batch in range(5):
                backward(10 * number + micro_batch)
                get_total_norm(model)
        backward(number)
        clip_grad_norm_(model, 1)
        optimizer.step()
        optimizer.zero_grad()

    assert not refusals(step, 8)


@on_ranks(4)
def test_groups_that_train_apart_and_only_measure():
    group, weight = mesh(2, 2).get_group("b"), parameter()
    for number in range(8):
        weight.grad = drawn(number, dist.get_rank())
        get_total_norm([weight], grad_attr="grad", scope=group)
        dist.all_reduce(weight.grad, group=group)
        get_total_norm([weight], grad_attr="grad", scope=group)
        torch.optim.SGD([weight], 0.1).step()


@pytest.mark.parametrize("models", [3, 40])
@on_ranks(2, pool="several models")
def test_several_models_in_any_order(models):
    weights = [parameter() for _ in range(models)]

    def step(number):
        for i in mine(range(models), reversed(range(models))):
            weights[i].grad = drawn(number, i)
            clip_grad_norm_(weights[i], 1 + i)

    assert not refusals(step, 8)


@on_ranks(2)
def test_one_rank_trains_alone_and_then_the_other_and_then_both():
    weight = parameter()
    for ranks in ([0], [1], [0, 1]):
        for number in range(4 if dist.get_rank() in ranks else 0):
            weight.grad = drawn(number, *ranks)
            assert clip_grad_norm_(weight, 1) > 0
        dist.barrier()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("beside_a_shard", [False, True])
@on_ranks(2)
def test_last_bits_that_differ(dtype, beside_a_shard):
    copy, noise = parameter(dtype=dtype), parameter(dtype=dtype)
    parameters = [copy, noise] + [placed([3, 4], mesh(2), Shard(0))] * beside_a_shard
    clipper = Clipper(parameters, ZClip(warmup_steps=2))

    def step(number):
        gradient = drawn(number, dtype=dtype)
        copy.grad = mine(gradient, gradient.nextafter(2 * gradient))
        noise.grad = 1e-4 * drawn(number, dist.get_rank(), dtype=dtype)
        clipper.clip()

    assert not refusals(step, 8)


@on_ranks(2)
def test_a_copy_that_only_the_counting_rank_has():
    shard, copy = placed([3, 0], mesh(2), Shard(0)), with_grad([4])
    for _ in range(4):
        assert clip_grad_norm_(mine([shard, copy], [shard]), 9).item() == 5


@on_ranks(2)
def test_two_stages_with_a_bias_that_has_the_same_gradient():
    weight, bias = parameter(), parameter()
    for number in range(6):
        weight.grad, bias.grad = drawn(number, dist.get_rank()), drawn(number)
        assert clip_grad_norm_([weight, bias], 1, sharded_over=dist.group.WORLD) > 0


@on_ranks(2)
def test_dry_runs_and_clipped_inputs():
    weight, perturbation = parameter(), torch.zeros(6, requires_grad=True)
    for number in range(10):
        weight.grad, perturbation.grad = (drawn(number, dist.get_rank(), i) for i in range(2))
        if number >= 2:
            assert clip_grad_norm_(perturbation, 1) > 0
            dist.all_reduce(weight.grad)
        assert clip_grad_norm_(weight, 1) > 0


@on_ranks(2)
def test_made_up_shards_may_be_equal():
    weight = parameter(4)
    for number in range(1, 8):
        weight.grad = torch.tensor([3.0, 4, 5, 0]) * number
        assert clip_grad_norm_(weight, 99, sharded_over=dist.group.WORLD).item() == 10 * number


@on_ranks(2, pool=None)
def test_a_store_that_has_failed():
    weight = with_grad([3, 4])
    broken = mock.Mock(**{"set.side_effect": dist.DistNetworkError("its host has finished")})
    with mock.patch.object(dist.distributed_c10d, "_get_default_store", return_value=broken):
        for _ in range(4):
            assert clip_grad_norm_(weight, 9).item() == 5
    assert len(broken.method_calls) == 1


@pytest.mark.parametrize("layout", ["ddp", "fsdp2", "tp"])
@on_ranks(2)
def test_it_sends_no_collective_and_after_six_steps_it_is_over(layout):
    model, backward = spread(layout)
    clipper = Clipper(model, Norm(99))
    for number in range(8):
        backward(number)
        with (
            mock.patch.object(Store, "_call", autospec=True, side_effect=Store._call) as store,
            collectives() as ran,
        ):
            clip_grad_norm_(model, 99)
            clipper.clip()
        assert len(ran) == (0 if layout == "ddp" else 2)
        assert store.called == (number < 6)


def test_an_elastic_restart(tmp_path):
    """In the second attempt one rank trains alone, beside what the other posted in the first.

    A node counts only the restarts that it has caused, so here the count stays at 0.
    """
    script = tmp_path / "train.py"
    script.write_text(
        textwrap.dedent("""
            import os, sys, torch, torch.distributed as dist, gradclip
            attempt, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])
            os.environ["TORCHELASTIC_RESTART_COUNT"] = "0"
            store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
            dist.init_process_group("gloo", store=dist.PrefixStore(str(attempt), store),
                                    rank=rank, world_size=2)
            dist.distributed_c10d._get_default_store = lambda: store  # One for all attempts.
            weight = torch.nn.Parameter(torch.zeros(1))
            for step in range(5):
                weight.grad = torch.full((1,), 1.0 + step + 10 * attempt)
                if not (attempt and rank):
                    gradclip.clip_grad_norm_(weight, 1)
                dist.barrier()
            # The first attempt ends while rank 1 waits for rank 0 in a call that communicates.
            weight.grad = torch.full((1,), 3.0 + attempt)
            if not attempt and rank:
                dist.all_to_all_single = lambda *args, **kwargs: (dist.barrier(), os._exit(1))
            if attempt or rank:
                shard = torch.nn.Parameter(torch.zeros(1))
                gradclip.clip_grad_norm_([weight, shard], 1, sharded_over={shard: dist.group.WORLD})
            dist.barrier()
            os.write(1, f"finished attempt {attempt}".encode())
            os._exit(0 if attempt else 1)
        """)
    )
    options = ["--nproc-per-node=2", "--max-restarts=1", f"--master-port={free_port()}"]
    done = subprocess.run(
        [*TORCHRUN, *options, script], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("finished attempt 1") == 2
