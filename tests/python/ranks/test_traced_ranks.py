"""`trace=` across ranks, and what `gradclip report` makes of it."""

import json
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from exact import exact_norm
from gradclip import Clipper, Norm
from layout_checks import drawn, parameter
from models import LAYOUTS, batch, loss_of, spread, transformer
from ranks import assert_same_on_all_ranks, collectives, on_ranks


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


@on_ranks(2)
def test_pipeline_stages_are_refused():
    with pytest.raises(ValueError, match="pipeline stages"):
        Clipper(parameter(), sharded_over=dist.group.WORLD, trace=True)
