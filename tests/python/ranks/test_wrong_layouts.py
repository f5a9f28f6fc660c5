"""Layouts that contradict the gradients are refused, and the line that the refusal gives works."""

import json
import math

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from test_layouts import placed, summed
from torch import nn
from torch.distributed.algorithms import Join
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleInterleaved1F1B
from torch.distributed.tensor import Replicate, Shard
from torch.nn.parallel import DistributedDataParallel

import gradclip
from exact import assert_close, exact_norm, with_grad
from gradclip import Clipper, Norm, ZClip, clip_grad_norm_, get_total_norm
from layout_checks import drawn, parameter, refusals
from models import spread
from ranks import assert_same_on_all_ranks, mesh, mine, on_ranks

# These have processes of their own, so that no other test's model is still alive beside them.
on_two_ranks, on_four_ranks = (on_ranks(size, pool="wrong layouts") for size in (2, 4))

CALLS = ["function", "measure", "clipper", "attached", "compiled", "given norm"]


def call_on(kind, parameters, **layout):
    """A function that takes the norm in one of the ways that there are, and returns it."""
    optimizer = torch.optim.SGD(parameters, 0)
    if kind == "clipper":
        clipper = Clipper(parameters, Norm(99), **layout)
        return lambda: clipper.step(optimizer).grad_norm
    if kind == "attached":
        handle = gradclip.attach(optimizer, rule=Norm(99), **layout)
        return lambda: optimizer.step() or handle.report.grad_norm
    if kind == "measure":
        return lambda: get_total_norm(parameters, grad_attr="grad", **layout).item()
    if kind == "compiled":
        clip = torch.compile(lambda: clip_grad_norm_(parameters, 99, **layout), backend="eager")
        return lambda: clip().item()
    if kind == "function":
        return lambda: clip_grad_norm_(parameters, 99, **layout).item()

    def measure_then_clip():
        norm = get_total_norm([each.grad for each in parameters], **layout)
        gradclip.clip_grads_with_norm_(parameters, 99, norm, **layout)
        return norm.item()

    return measure_then_clip


@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.parametrize("same_shapes", [False, True])
@pytest.mark.any_device
@on_two_ranks
def test_plain_stages(kind, same_shapes):
    sizes = (6, 6) if same_shapes else (6, 9)
    weight = parameter(mine(*sizes))

    def step(number):
        gradients = [drawn(number, rank, size=size) for rank, size in enumerate(sizes)]
        weight.grad = mine(*gradients)
        norms.append((call(), exact_norm(gradients)))

    call, norms = call_on(kind, [weight]), []
    message = refusals(step)
    assert "ranks 0 and 1" in message
    for line in ("sharded_over=group", "sharded_over={", "averaged_over=group", "scope=group"):
        assert line in message
    call, norms = call_on(kind, [weight], sharded_over=dist.group.WORLD), []
    assert not refusals(step, 8)
    assert all(norm == true for norm, true in norms)


@on_ranks(2, pool=None)
def test_stages_that_never_meet_in_a_collective():
    """The second starts when the first is done, and finds its norms waiting."""
    weight, store = parameter(mine(6, 9)), dist.distributed_c10d._get_default_store()

    def train():
        for number in range(9):
            weight.grad = drawn(number, dist.get_rank(), size=len(weight))
            clip_grad_norm_(weight, 1)

    if dist.get_rank() == 0:
        train()
        store.set("done", "yes")
        return
    store.wait(["done"])
    with pytest.raises(RuntimeError, match="ranks 0 and 1"):
        train()
    assert torch.equal(weight.grad, drawn(3, 1, size=9))


@on_four_ranks
def test_fsdp2_inside_stages_that_are_not_named():
    grid = mesh(2, 2)
    weight = placed([mine(3, 3, 4, 4), 0], grid["b"], Shard(0))
    message = refusals(lambda _: clip_grad_norm_(weight, 9))
    assert message.count("pipeline stages") == 4
    assert not refusals(lambda _: clip_grad_norm_(weight, 9, sharded_over=grid["a"]))
    assert clip_grad_norm_(weight, 9, sharded_over=grid["a"]).item() == 5


@pytest.mark.parametrize("form", ["stage", "stages", "schedule", "interleaved"])
@on_two_ranks
def test_a_pipeline_stage_names_its_group(form):
    count = 2 if form in ("stages", "interleaved") else 1
    modules = [nn.Linear(1, 1, bias=False) for _ in range(count)]
    stages = [
        PipelineStage(module, 2 * i + dist.get_rank(), 2 * count, torch.device("cpu"))
        for i, module in enumerate(modules)
    ]
    model = {
        "stage": lambda: stages[0],
        "stages": lambda: stages,
        "schedule": lambda: Schedule1F1B(stages[0], 2),
        "interleaved": lambda: ScheduleInterleaved1F1B(stages, 2),
    }[form]()
    modules[-1].weight.grad = torch.full((1, 1), mine(3.0, 4.0))
    assert get_total_norm(model).item() == clip_grad_norm_(model, 9).item() == 5
    gradclip.clip_grads_with_norm_(model, 9, torch.tensor(5.0))
    gradclip.clip_grad_value_(model, 9)
    optimizer = torch.optim.SGD([module.weight for module in modules], 0)
    handle = gradclip.attach(optimizer, rule=Norm(9), model=model)
    optimizer.step()
    assert handle.report.grad_norm == Clipper(model, Norm(1)).clip().grad_norm == 5
    assert_close(modules[-1].weight.grad, [[mine(0.6, 0.8)]])


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(2, 2, bias=False)
        self.experts = nn.ModuleList([nn.Linear(1, 1, bias=False)])


def mixture_with(kind):
    """The true norm is 13: 3 for the router, and 4 and 12 for the experts."""
    model = Mixture()
    wrapped, expert = model, model.experts[0].weight
    router = torch.tensor([[3.0, 0], [0, 0]])
    if kind == "fsdp2":
        fully_shard(model, mesh=mesh(2), ignored_params={expert})
        router = placed(router, mesh(2), Shard(0)).grad
    else:
        ignore = DistributedDataParallel._set_params_and_buffers_to_ignore_for_model
        ignore(model, ["experts.0.weight"])
        wrapped = DistributedDataParallel(model)
    model.router.weight.grad, expert.grad = router, torch.full((1, 1), mine(4.0, 12.0))
    return model, wrapped


@pytest.mark.parametrize("kind", ["fsdp2", "ddp"])
@on_two_ranks
def test_experts_beside_a_dense_model(kind):
    model, wrapped = mixture_with(kind)
    message = refusals(lambda _: clip_grad_norm_(wrapped, 99), 1 if kind == "fsdp2" else 3)
    assert "sharded_over={'*experts.*': group}" in message
    assert message.count("'experts.0.weight'") == 2 and "router" not in message
    for key in ("experts.*", model.experts, model.experts[0].weight):
        layout = {"sharded_over": {key: dist.group.WORLD}}
        assert clip_grad_norm_(wrapped, 99, **layout).item() == 13
        assert Clipper(wrapped, Norm(99), **layout).clip().grad_norm == 13
    layout = {"sharded_over": {model.experts: dist.group.WORLD}}
    assert clip_grad_norm_(wrapped.parameters(), 99, **layout).item() == 13
    with pytest.raises(ValueError, match="pass the model itself"):
        clip_grad_norm_(wrapped.parameters(), 99, sharded_over={"experts.*": dist.group.WORLD})
    assert "'misspelt.*' matches no parameter" in refusals(
        lambda _: clip_grad_norm_(wrapped, 99, sharded_over={"misspelt.*": dist.group.WORLD}), 1
    )


@on_four_ranks
def test_experts_on_a_mesh_without_their_own_dimension():
    grid = mesh(2, 2)
    dense = placed([3, 0, 0, 0], mesh(4), Shard(0))
    expert = placed([mine(4, 12, 4, 12), 0], grid["a"], Shard(0))
    before = expert.grad.to_local().clone()
    assert "parameter 1" in refusals(lambda _: clip_grad_norm_([dense, expert], 1), 1)
    assert torch.equal(expert.grad.to_local(), before)
    assert clip_grad_norm_([dense, expert], 1, sharded_over={expert: grid["b"]}).item() == 13


@pytest.mark.parametrize("kind", ["function", "clipper", "attached"])
@on_two_ranks
def test_gradients_that_are_still_to_be_averaged(kind):
    weight, unused, frozen = parameter(), parameter(), parameter().requires_grad_(False)

    def step(number):
        terms = [drawn(number, rank) for rank in range(2)]
        weight.grad, unused.grad = mine(*terms), mine(None, torch.full((6,), 2.0))
        norms.append((call(), exact_norm([sum(terms) / 2, torch.ones(6)])))

    call, norms = call_on(kind, [weight, unused, frozen]), []
    assert "averaged_over=group" in refusals(step)
    call, norms = call_on(kind, [weight, unused, frozen], averaged_over=dist.group.WORLD), []
    assert not refusals(step, 8)
    assert all(norm == true for norm, true in norms)


@on_two_ranks
def test_the_average_is_what_gets_clipped_or_skipped():
    weight, layout = parameter(2), {"averaged_over": dist.group.WORLD}
    for clip, expected in ((clip_grad_norm_, [0.6, 0.8]), (gradclip.clip_grad_value_, [1, 1])):
        weight.grad = torch.tensor(mine([7.0, 0], [-1.0, 8]))
        clip(weight, 1, **layout)
        dist.all_reduce(weight.grad)
        assert_close(weight.grad / 2, expected)
    weight.grad = mine(torch.ones(2), None)
    assert "this one lacks" in refusals(lambda _: gradclip.clip_grad_value_(weight, 9, **layout), 1)
    weight.grad = torch.tensor([mine(1, math.nan), 0.0])
    assert Clipper(weight, Norm(1), **layout).step(torch.optim.SGD([weight], 1)).skipped


@on_two_ranks
def test_experts_are_not_averaged_with_the_rest():
    dense, expert = with_grad([mine(2, 4)]), with_grad([mine(4, 12)])
    layout = {"averaged_over": dist.group.WORLD, "sharded_over": {expert: dist.group.WORLD}}
    assert clip_grad_norm_([dense, expert], 99, **layout).item() == 13


@on_two_ranks
def test_experts_that_are_said_to_be_averaged():
    dense, expert = with_grad([mine(2, 4)]), with_grad([4], weight=[mine(1, 2)])
    layout = {"averaged_over": dist.group.WORLD}
    message = refusals(lambda _: clip_grad_norm_([dense, expert], 99, **layout), 1)
    assert "the weights of parameter 1 differ" in message


@pytest.mark.any_device
@on_two_ranks
def test_half_precision_norms_that_are_close_by_chance():
    parameters = [parameter(dtype=torch.bfloat16) for _ in range(2)]

    def step(number):
        for each, size in zip(parameters, mine((3, 4), (4.03, 3)), strict=True):
            each.grad = drawn(number, dtype=torch.bfloat16) * size
        clip_grad_norm_(parameters, 1)

    assert "as for parameter 0, parameter 1" in refusals(step)


@on_two_ranks
def test_a_clip_inside_no_sync():
    model, backward = spread("ddp")
    clipper = Clipper(model, Norm(1))

    def step(number):
        model.zero_grad()
        with model.no_sync():
            backward(number)
            clipper.clip()

    assert "no_sync()" in refusals(step)


@pytest.mark.parametrize("sharded", [False, True])
@on_four_ranks
def test_groups_that_train_apart(sharded, tmp_path):
    island, log = mesh(2, 2)["b"], tmp_path / "steps.jsonl"
    weight = placed([0] * 6, island, Shard(0)) if sharded else parameter()

    def step(number):
        gradient = drawn(number, dist.get_rank() // 2)
        weight.grad = placed(gradient, island, Shard(0)).grad if sharded else gradient.clone()
        assert clipper.step(torch.optim.SGD([weight], 0)).grad_norm == exact_norm([gradient])

    clipper = Clipper(weight, ZClip())
    assert "scope=group" in refusals(step)
    clipper = Clipper(weight, ZClip(), scope=island, log=log)
    assert not refusals(step, 8)
    clipper.flush()
    dcp.save({"clipper": clipper}, checkpoint_id=tmp_path / "saved")
    names = [json.loads(line)["name"] for line in log.read_text().splitlines()]
    assert sorted(names) == ["rank 0"] * 8 + ["rank 2"] * 8
    resumed = Clipper(weight, ZClip(), scope=island.get_group())
    dcp.load({"clipper": resumed}, checkpoint_id=tmp_path / "saved")
    assert resumed.state_dict() == clipper.state_dict()


@on_four_ranks
def test_a_scope_is_checked_too():
    grid, weight = mesh(2, 2), with_grad([mine(1, 1, 3, 4)])
    assert "ranks 2 and 3" in refusals(lambda _: clip_grad_norm_(weight, 9, scope=grid["b"]))
    with pytest.raises(ValueError, match="all the ranks that train together"):
        clip_grad_norm_(placed([1] * 4, mesh(4), Shard(0)), 1, scope=grid["b"])


@on_two_ranks
def test_bare_fsdp1_gradients():
    model, backward = spread("fsdp1 original")

    def step(number):
        model.zero_grad()
        backward(number)
        norm = get_total_norm([p.grad for p in model.parameters() if p.grad is not None])
        gradclip.clip_grads_with_norm_(model.parameters(), 1, norm)

    assert "bare FSDP1 gradients" in refusals(step)


@on_two_ranks
def test_the_inner_optimizer_of_zero():
    model, backward = spread("ddp")
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0)
    gradclip.attach(optimizer.optim, rule=Norm(1))
    assert "norms differ" in refusals(lambda number: backward(number) or optimizer.optim.step())


@pytest.mark.parametrize("bare", [False, True])
@on_two_ranks
def test_sharded_over_names_the_group_of_ddp(bare):
    model, backward = spread("ddp")

    def step(number):
        model.zero_grad()
        backward(number)
        clip_grad_norm_(model.parameters() if bare else model, 1, sharded_over=dist.group.WORLD)

    assert "Leave that group out" in refusals(step, 3 if bare else 1)


@on_two_ranks
def test_a_mapping_whose_parameter_has_been_replaced():
    model = nn.Linear(1, 1, bias=False)
    clipper = Clipper(model, Norm(9), sharded_over={model.weight: dist.group.WORLD})
    for number in range(8):
        model.weight.grad = drawn(number, dist.get_rank(), size=(1, 1))
        clipper.clip()
    model.load_state_dict({"weight": torch.ones(1, 1)}, assign=True)
    model.weight.grad = torch.full((1, 1), mine(3.0, 4.0))
    assert "gradients of 'weight'" in refusals(lambda _: clipper.clip(), 1)


@on_two_ranks
def test_a_gradient_that_only_the_second_rank_has():
    shard, copy = placed([3, 0], mesh(2), Shard(0)), with_grad([4])
    copy.grad = mine(None, copy.grad)
    assert "one rank lacks them" in refusals(lambda _: clip_grad_norm_([shard, copy], 9), 1)
    term = summed([4, 0, 0], mesh(2))
    term.grad = mine(None, term.grad)
    parameters = [shard, term, *(summed([0], mesh(2)) for _ in range(mine(0, 6)))]
    with pytest.raises(RuntimeError, match="Partial"):
        clip_grad_norm_(parameters, 1)
    assert clip_grad_norm_(placed([3, 4], mesh(2), Replicate()), 9).item() == 5


@pytest.mark.parametrize("difference", ["limit", "no limit", "rule", "state"])
@on_two_ranks
def test_replicas_that_differ_in_their_settings(difference):
    model, backward = spread("ddp")
    rules = {
        "limit": (Norm(1), Norm(2)),
        "no limit": (Norm(1), None),
        "rule": (Norm(1), ZClip()),
        "state": (ZClip(), ZClip()),
    }
    clipper = Clipper(model, mine(*rules[difference]))
    if difference == "state":
        backward(0)
        trained = Clipper(model, ZClip())
        trained.clip()
        if dist.get_rank() == 0:
            clipper.load_state_dict(trained.state_dict())

    def step(number):
        model.zero_grad()
        backward(number)
        clipper.clip()

    assert ("have learned" if difference == "state" else "limit or rule") in refusals(step)


@pytest.mark.any_device
@on_two_ranks
def test_loading_state_starts_the_check_again():
    weight, clipper = (weight := parameter()), Clipper(weight, Norm(1))

    def step(number):
        weight.grad = drawn(number, seed)
        clipper.clip()

    seed = 7
    assert not refusals(step, 8)
    seed = dist.get_rank()
    assert not refusals(step, 4)
    clipper.load_state_dict(clipper.state_dict())
    assert refusals(step)


@pytest.mark.parametrize("kind", ["adaptive", "check_replicas", "zero", "fixed"])
@on_ranks(2, pool="join")
def test_join(kind):
    model, backward = spread("ddp")
    optimizer, joinables = torch.optim.SGD(model.parameters(), 0.1), [model]
    if kind == "zero":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
        joinables.append(optimizer)
    every = 1 if kind == "check_replicas" else None
    rule = ZClip() if kind == "adaptive" else Norm(0.1)
    gradclip.attach(optimizer, rule=rule, model=model, check_replicas=every)

    def train():
        with Join(joinables):
            for number in range(mine(2, 6)):
                model.zero_grad()
                backward(number)
                optimizer.step()

    if kind == "fixed":
        train()
        assert_same_on_all_ranks(model.module[0].weight.tolist())
    else:
        with pytest.raises(RuntimeError, match="equally many batches"):
            train()
