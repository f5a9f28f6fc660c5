"""Ranks that differ: in their gradients' copies, their settings, or what they do."""

import json
import math
import warnings

import pytest
import torch
import torch.distributed as dist
from test_layouts import placed, summed
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard

from exact import assert_close, exact_norm, tie, with_grad
from gradclip import AGC, AdaGC, Clipper, Norm, SkipAbove, ZClip, clip_grad_norm_, get_total_norm
from models import spread
from ranks import assert_same_on_all_ranks, collectives, mesh, mine, on_ranks


def sgd(*parameters):
    return torch.optim.SGD(parameters, 1, foreach=False)


@on_ranks(2)
def test_one_rank_edits_its_gradient_after_clip():
    parameter = placed([3, 4], mesh(2), Shard(0))
    clipper = Clipper(parameter, Norm(1))
    clipper.clip()
    if dist.get_rank() == 1:
        parameter.grad.to_local().zero_()
    report = clipper.step(sgd(parameter))
    assert (report.step, report.grad_norm) == (1, pytest.approx(0.6))
    assert_close(parameter, [-0.6, 0])


@on_ranks(2)
def test_a_backward_after_clip_under_fsdp2():
    model, backward = spread("fsdp2")
    clipper = Clipper(model, Norm(0.1))
    backward(0)
    clipper.clip()
    backward(1, 1e6)
    assert clipper.step(sgd(*model.parameters())).step == 1
    assert get_total_norm(model).item() == pytest.approx(0.1)


@pytest.mark.parametrize("bare", [False, True])
@on_ranks(2)
def test_fsdp2_with_gradient_sync_off(bare):
    model, backward = spread("fsdp2")
    parameters = list(model.parameters())
    model.set_requires_gradient_sync(False)
    backward(0)
    with pytest.raises(RuntimeError, match="set_requires_gradient_sync"):
        clip_grad_norm_(parameters if bare else model, 1)


@on_ranks(4)
def test_nan_in_a_copy_that_is_not_counted():
    grid, value = mesh(2, 2), mine(1, 1, 1, math.nan)
    replicated, tied = placed([1, 1], grid, Replicate(), Shard(0)), with_grad([value])
    replicated.grad.to_local().fill_(value)
    told = {"sharded_over": grid["a"], "replicated_over": {tied: grid["a"]}}
    sharded = placed([1, 1], grid["b"], Shard(0))
    for parameters, options in (([replicated], {}), ([tied, sharded], told)):
        assert Clipper(parameters, Norm(1), **options).step(sgd(*parameters)).skipped
        assert clip_grad_norm_(parameters, math.inf, **options).isnan()


@pytest.mark.parametrize("order", [[[0, 3], [1, 2]], [[0, 3], [2, 1]], [[3, 1], [0, 2]]])
@on_ranks(4)
def test_a_tied_weight_on_a_mesh_in_any_order(order):
    grid = DeviceMesh("cpu", order, mesh_dim_names=("stage", "tensor"))
    for stages in (grid["stage"], grid.get_group("stage")):
        for sharded_stages in ([0], [1], [0, 1]):
            tied = with_grad([3])
            parameters = [tied]
            if grid.get_coordinate()[0] in sharded_stages:
                parameters.append(placed([2, 2, 2, 2], grid["tensor"], Shard(0)))
            norm = clip_grad_norm_(
                parameters, 99, sharded_over=stages, replicated_over={tied: stages}
            )
            assert norm.item() == pytest.approx((9 + 16 * len(sharded_stages)) ** 0.5)
    mixed = [
        with_grad([12]),
        placed([3], grid["stage"], Shard(0)),
        placed([4], grid["tensor"], Shard(0)),
    ]
    assert clip_grad_norm_(mixed, 99).item() == 13


@on_ranks(2)
def test_settings_that_differ():
    world = dist.group.WORLD
    parameter = with_grad([8])
    optimizer = sgd(parameter)
    for other in (1, math.inf, 3):
        clip_grad_norm_(parameter, 99, sharded_over=world)
        with pytest.raises(RuntimeError, match="the norm's order"):
            clip_grad_norm_(parameter, 99, mine(2, other), sharded_over=world)
    with pytest.raises(RuntimeError, match="differ in their limit"):
        clip_grad_norm_(parameter, mine(99, 98), sharded_over=world)

    clipper = Clipper(parameter, ZClip(max_norm=99, warmup_steps=99), sharded_over=world)
    for scales, unscale in (((2, 4), False), ((2, 2), True)):
        scaler = torch.amp.GradScaler("cpu", init_scale=mine(*scales))
        scaler.scale(torch.ones(()))
        if unscale and dist.get_rank() == 1:
            scaler.unscale_(optimizer)
        with pytest.raises(RuntimeError, match="differ in their loss scale"):
            clipper.step(optimizer, scaler=scaler)
    if dist.get_rank() == 0:
        clipper.load_state_dict({**clipper.state_dict(), "steps": 500})
    with pytest.raises(RuntimeError, match="Load the saved state on every rank"):
        clipper.clip()
    assert parameter.tolist() == [0]


@on_ranks(2)
def test_a_loop_sends_the_same_in_every_call_but_for_a_near_tie():
    parameter, halfway = with_grad(torch.zeros(9)), torch.zeros(18)
    values = [*tie(2, 2**24 + 1), 2.0**-149]
    halfway[: 2 * len(values) : 2] = torch.tensor(values)
    torch.manual_seed(0)
    for call in range(30):
        whole = {20: halfway, 25: torch.tensor([math.nan] + [1.0] * 17)}.get(call)
        whole = torch.randn(18) * 2.0 ** (8 * call - 140) if whole is None else whole
        parameter.grad.copy_(whole.chunk(2)[dist.get_rank()])
        with collectives() as ran:
            norm = clip_grad_norm_(parameter, math.inf, sharded_over=dist.group.WORLD)
        assert_close(norm, exact_norm([whole]), 0)
        assert ran == ["gloo:all_to_all"] * (2 if call == 20 else 1)


@on_ranks(2)
def test_ranks_that_list_different_sharded_parameters_all_raise():
    parameters = [placed([3, 4], mesh(2), Shard(0)) for _ in range(2)]
    with pytest.raises(RuntimeError, match="sharded parameters that they list"):
        Clipper(parameters[: mine(1, 2)], Norm(1), per_parameter=True).clip()


@on_ranks(2)
def test_a_fault_on_one_rank_raises_on_all():
    world, errors = dist.group.WORLD, (ValueError, TypeError, RuntimeError)
    parameter, partial = with_grad([3, 4]), summed([3, 4], mesh(2))
    sparse = nn.Parameter(torch.ones(2, 2).to_sparse())
    calls = [
        lambda: clip_grad_norm_(parameter, mine(1, math.nan), sharded_over=world),
        lambda: clip_grad_norm_(parameter, 1, sharded_over=mine({parameter: world}, {})),
        lambda: clip_grad_norm_(mine([partial], ["weight", partial]), 1),
        lambda: Clipper(mine([parameter], [parameter, sparse]), AGC(), sharded_over=world).clip(),
        lambda: Clipper(parameter, sharded_over=world).clip(fields=mine({}, {"batch": []})),
    ]
    for call in calls:
        with pytest.raises(errors, match=r"another rank|max_norm|is empty|str|rows|field"):
            call()
    assert parameter.grad.tolist() == partial.grad.to_local().tolist() == [3, 4]
    assert clip_grad_norm_(parameter, 9, sharded_over={}).item() == 5


@on_ranks(4)
def test_hand_made_shards_inside_pipeline_stages():
    grid = mesh(2, 2)
    shard, copy = with_grad([mine(3, 4, 6, 8)]), with_grad([mine(1, 1, 2, 2)])
    names = mine("ab", "ab", "cd", "cd")
    clipper = Clipper(
        zip(names, (shard, copy), strict=True),
        AdaGC(warmup_norm=99),
        sharded_over=[grid["a"], {shard: grid["b"]}],
        per_parameter=True,
    )
    report = clipper.clip().as_dict()
    assert report["grad_norm"] == pytest.approx(130**0.5)
    expected = mine(*[{"a": 5, "b": 1}] * 2, *[{"c": 10, "d": 2}] * 2)
    assert report["norms"] == expected
    assert report["largest"] == {"c": 10, "a": 5, "d": 2, "b": 1}


@pytest.mark.parametrize("same_names", [False, True])
@on_ranks(2)
def test_a_spike_or_nan_on_another_stage_is_named(same_names, tmp_path):
    warnings.filterwarnings("ignore", "gradclip skipped")
    parameter, name = with_grad([1]), "0" if same_names else mine("first", "last")
    last, world = "stage1/0" if same_names else "last", dist.group.WORLD
    model = {f"{name}.weight": parameter}
    clipper = Clipper(model, SkipAbove(9), sharded_over=world, layers=1, log=tmp_path / "log")
    plain = Clipper(model, sharded_over=world)
    for value in (1, 1, 50, math.nan):
        parameter.grad.fill_(mine(1, value))
        assert_same_on_all_ranks(clipper.clip().as_dict())
    assert plain.clip().nonfinite == [f"{last}.weight"]
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert (lines[2]["grew"], lines[2]["layers"][last]) == ({last: pytest.approx(50)}, 50)
    assert lines[3]["nonfinite"] == [f"{last}.weight"]


def flip_a_bit(parameter):
    local = getattr(parameter.grad, "_local_tensor", parameter.grad)
    local.view(torch.int32).view(-1)[-1] ^= 1


@pytest.mark.parametrize(
    "layout", ["ddp", "hsdp", "fsdp1 hybrid zero2", "fsdp2 over tp", "forgotten"]
)
@on_ranks(4)
def test_check_replicas(layout):
    model, backward = spread(None if layout in ("ddp", "forgotten") else layout)
    model = nn.parallel.DistributedDataParallel(model) if layout == "ddp" else model
    clipper = Clipper(model, check_replicas=2)
    backward(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with collectives() as ran:
            clipper.clip()
        assert len(ran) <= 2 and "replica_mismatches" not in clipper.clip().as_dict()
    if dist.get_rank() == 3:
        flip_a_bit(list(model.parameters())[-1])
    peers = {"hsdp": [1, 3], "fsdp1 hybrid zero2": [1, 3], "fsdp2 over tp": [2, 3]}.get(layout)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [clipper.clip().as_dict().get("replica_mismatches") for _ in range(2)]
    sees = peers is None or dist.get_rank() in peers
    assert found == [None, [{"name": "3.bias", "ranks": peers or [3]}] if sees else None]
    assert ["'3.bias' differ" in str(warning.message) for warning in caught] == [True] * sees


@on_ranks(2)
def test_check_replicas_of_a_tied_weight():
    world, tied = dist.group.WORLD, with_grad([mine(1, -1)], torch.bfloat16)
    model = {"own": with_grad([mine(1, 2)]), "tied": tied}
    clipper = Clipper(model, sharded_over=world, replicated_over={tied: world}, check_replicas=1)
    with pytest.warns(UserWarning, match="'tied' differ among ranks 0, 1"):
        assert clipper.clip().as_dict()["replica_mismatches"] == [{"name": "tied", "ranks": [0, 1]}]
