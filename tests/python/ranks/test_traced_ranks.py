"""`trace=` across ranks, and what `gradclip report` makes of it."""

import json
import math
import subprocess
import sys
from collections import OrderedDict

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp import fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard

import faults
from exact import exact_norm
from gradclip import Clipper, Norm, find_nonfinite
from layout_checks import drawn, parameter
from models import LAYOUTS, Block, batch, loss_of, spread, transformer
from ranks import assert_same_on_all_ranks, collectives, mesh, on_ranks


def blames_the_last_replica(layout, bare=False):
    ranks, replicas, _ = LAYOUTS[layout]
    model, backward = spread(layout)
    replica = dist.get_rank() * replicas // ranks
    clipper = Clipper(list(model.parameters()) if bare else model, Norm(1), trace=True)
    optimizer, reports = torch.optim.SGD(model.parameters(), 0), []
    for step in range(5):
        for index in range(3):
            is_bad = (step, index, replica) == (3, 1, replicas - 1)
            clipper.note(sample=100 * replica + 3 * step + index)
            backward(3 * step + index, 40.0 if is_bad else 1.0)
        reports.append(clipper.step(optimizer).as_dict())
        optimizer.zero_grad()
    assert_same_on_all_ranks(reports)

    whole, tokens = transformer(), batch(10, replicas - 1, replicas)
    (40 * loss_of(whole(tokens), tokens)).backward()
    (culprit,) = reports.pop(3)["culprits"]
    assert (culprit["rank"], culprit["micro_batch"]) == (ranks - ranks // replicas, 1)
    assert culprit["norm"] == pytest.approx(exact_norm([p.grad for p in whole.parameters()]), 1e-4)
    assert culprit["fields"] == {"sample": 100 * (replicas - 1) + 10}
    assert not any(report["culprits"] for report in reports)

    if not bare:
        block = next(each for each in model.modules() if isinstance(each, Block))
        size = math.nan if replica == replicas - 1 else 1.0
        block.down.register_forward_hook(lambda *arguments: arguments[-1] * size)
        backward(0)
        origin = clipper.step(optimizer).origin
        assert faults.place_of(origin) == ("1", "forward", culprit["rank"], 0)


@pytest.mark.parametrize("layout", ["ddp", "fsdp1", "fsdp1 original", "fsdp2", "tp"])
@on_ranks(2)
def test_two_ranks(layout):
    blames_the_last_replica(layout)


@pytest.mark.parametrize("layout", ["hsdp", "fsdp2 over tp"])
@on_ranks(4)
def test_four_ranks(layout):
    blames_the_last_replica(layout)


@on_ranks(2)
def test_bare_parameters_of_fsdp2():
    blames_the_last_replica("fsdp2", bare=True)


def averaged_steps(clipper, weight, gradient, steps):
    for step in steps:
        weight.grad = None
        for index in range(2):
            clipper.note(samples=[step, index])
            weight.backward(gradient(step, index))
        dist.all_reduce(weight.grad)
        weight.grad /= 2
        with collectives() as ran:
            report = clipper.clip(fields={"sample": dist.get_rank()})
    return report, ran


@on_ranks(2)
def test_the_noise_scale_and_the_one_collective_of_a_sound_step():
    def gradient(*place):
        return 1 + 2 * drawn(*place, dist.get_rank(), size=500)

    weight = parameter(500)
    report, ran = averaged_steps(Clipper(weight, trace=True), weight, gradient, range(20))
    assert report.metrics()["noise_scale"] == pytest.approx(4, 0.1)
    assert ran == ["gloo:all_reduce"]


@pytest.mark.parametrize("always_one_rank", [False, True])
@on_ranks(2)
def test_the_report(always_one_rank, tmp_path):
    def gradient(step, index):
        bad_rank = 1 if always_one_rank else step // 5 % 2
        is_bad = step % 5 == 4 and (index, dist.get_rank()) == (0, bad_rank)
        return (1 + drawn(step, index, dist.get_rank(), size=50)) * (60 if is_bad else 1)

    weight, log = parameter(50), tmp_path / "steps.jsonl"
    clipper = Clipper(weight, Norm(9), trace=True, log=log)
    averaged_steps(clipper, weight, gradient, range(65))
    if dist.get_rank() == 0:
        command = [sys.executable, "-m", "gradclip", "report", log]
        text = subprocess.check_output(command, text=True)
        assert text.count("culprit: rank 1, micro-batch 0: ") == (13 if always_one_rank else 6)
        assert "; samples=[9, 0]\n    on rank 0: sample=0\n" in text
        assert ("rank 1 alone is to blame in 13 of the 13" in text) == always_one_rank
        assert json.loads(subprocess.check_output([*command, "--json"]))["blamed_step_count"] == 13


@pytest.mark.parametrize("layout", ["ddp", "fsdp1", "fsdp1 original", "fsdp2", "fsdp2 compiled"])
@on_ranks(2)
def test_the_origin_on_one_rank(layout):
    model = faults.Model()
    layer = model.layers[1]
    if layout == "ddp":
        model = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
    elif layout.startswith("fsdp1"):
        model = FSDP(
            model,
            device_id=torch.device("cpu"),
            auto_wrap_policy=ModuleWrapPolicy([faults.Layer]),
            use_orig_params="original" in layout,
        )
    else:
        for block in model.layers:
            if "compiled" in layout:
                block.compile(backend="aot_eager", fullgraph=True)
            fully_shard(block, mesh=mesh(2))
        fully_shard(model, mesh=mesh(2))
    clipper = Clipper(model, Norm(1), trace=True)
    optimizer = torch.optim.SGD(model.parameters(), 0)

    def step(phase):
        optimizer.zero_grad()
        for index in range(2):
            layer.fail(phase if (dist.get_rank(), index) == (1, 1) else None)
            clipper.note(index=index)
            model(faults.inputs(index)).square().mean().backward()
        report = clipper.step(optimizer)
        assert_same_on_all_ranks(report.as_dict().get("origin"))
        return report

    for phase in ("forward", "backward"):
        report = step(phase)
        assert faults.place_of(report.origin) == ("layers.1", phase, 1, 1)
        assert [(each["rank"], each["micro_batch"]) for each in report.culprits] == [(1, 1)]
    assert step(None).origin is None
    if dist.get_rank() == 1:
        shard = [each for each in layer.parameters() if each.numel()][-1].data
        getattr(shard, "_local_tensor", shard).fill_(math.nan)
    report = step(None)
    assert faults.place_of(report.origin) == ("layers.1", "weights", 1, None)
    assert report.culprits == []


@on_ranks(2)
def test_the_origin_under_pipeline_stages():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    rank, whole = dist.get_rank(), faults.Model()
    named = [("embed", whole.embed), *((f"layer{i}", whole.layers[i]) for i in range(3))]
    module = nn.Sequential(OrderedDict(named[:2] if rank == 0 else named[2:]))
    stage = PipelineStage(module, rank, 2, torch.device("cpu"))
    schedule = Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)
    clipper = Clipper(schedule, Norm(1), trace=True)

    def step(bad_layer, phase):
        """The third micro-batch has the only input, and the only target, that is not zero."""
        inputs, targets = torch.zeros(4, 4), torch.zeros(4, 8)
        inputs[2] = math.nan if phase == "input" else 1
        targets[2] = math.nan if phase == "loss" else 1
        layer = whole.layers[bad_layer]
        sound_input = whole.embed(inputs[:1])
        for earlier in whole.layers[:bad_layer]:
            sound_input = earlier(sound_input)

        def set_fault(_, args):
            is_bad = not torch.allclose(args[0], sound_input)
            layer.gain, layer.floor = torch.ones(()), torch.ones(())  # The old ones are saved.
            layer.fail(phase if is_bad else None)

        module.zero_grad()
        with layer.register_forward_pre_hook(set_fault):
            schedule.step(inputs) if rank == 0 else schedule.step(target=targets)
        layer.fail(None)
        report = clipper.clip()
        assert report.culprits == [] and "pipeline stages" in report.culprits_unknown
        return faults.place_of(report.origin)

    for bad_layer, bad_rank in ((1, 1), (0, 0)):
        for phase in ("forward", "backward"):
            assert step(bad_layer, phase) == (f"layer{bad_layer}", phase, bad_rank, 2)
    assert step(0, "input") == ("", "input", 0, 2)
    assert step(0, "loss") == (None, "loss", 1, 2)
    assert step(0, None) is None


@pytest.mark.parametrize("kind", ["mapping", "experts"])
@on_ranks(2)
def test_no_culprit_is_named_where_ranks_may_share_micro_batches(kind):
    if kind == "mapping":
        weight = parameter(50)
        clipper = Clipper(weight, sharded_over={weight: dist.group.WORLD}, trace=True)
    else:
        experts = DeviceMesh.from_group(dist.group.WORLD, "cpu", mesh_dim_names=("ep",))
        weight = nn.Parameter(DTensor.from_local(torch.zeros(50), experts, [Shard(0)]))
        clipper = Clipper(weight, trace=True)
    for size in (1, 99, 1):
        weight.backward(torch.full_like(weight, size))
    report = clipper.clip()
    assert report.culprits == [] and "share micro-batches" in report.culprits_unknown


@on_ranks(2)
def test_find_nonfinite_answers_on_the_rank_that_is_at_fault():
    model = faults.Model()
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh(2))
    model.layers[1].fail("backward" if dist.get_rank() == 1 else None)
    origin = find_nonfinite(model, lambda: model(faults.inputs(0)).sum().backward())
    found = origin and (origin.module, origin.operation, origin.rank)
    assert found == (("layers.1", "sqrt", 1) if dist.get_rank() == 1 else None)


@on_ranks(2)
def test_data_parallel_dtensors_on_a_mesh_without_names_blame_no_innocent_rank():
    ranks = DeviceMesh("cpu", [0, 1])
    weight = nn.Parameter(DTensor.from_local(torch.ones(2, 2), ranks, [Replicate()]))
    clipper = Clipper([weight], Norm(1), trace=True)
    for index in range(4):
        size = 1e4 if (dist.get_rank(), index) == (1, 2) else 1.0
        clipper.note(index=index)
        rows = DTensor.from_local(torch.full((1, 2), size), ranks, [Shard(0)])
        (rows @ weight).to_local().sum().backward()
    report = clipper.clip()
    assert report.culprits == [] and report.culprits_unknown
