"""The signatures that the user docs show, and the files that the first release wrote.

signatures.json has the names and arguments in the docs of commit 8905399. The other files beside
this one come from these runs under commit 096c3f6, and are never made again.
"""

import inspect
import json
import math
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn

import gradclip
from gradclip import AGC, AdaGC, AutoClip, Clipper, Norm, Value, ZClip
from gradclip._cli import main
from stored import assert_covers

HERE = Path(__file__).parent
SIZES = [1, 2, 1.5, 1.2, math.nan, 30, 1.1, 0.9, 1.3, 20, 1, 1.2]
SAVED_AFTER = 7

pytestmark = pytest.mark.filterwarnings("ignore:gradclip skipped", "ignore:torch.distributed is")


def signature_of(name):
    member = gradclip
    for part in name.split("."):
        member = getattr(member, part)
    if not callable(member):
        return None
    return [
        [p.name, p.kind.name, repr(p.default)]
        for p in inspect.signature(member).parameters.values()
    ]


def model_and_options():
    model = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2), nn.Linear(2, 1))
    for parameter in model.parameters():
        nn.init.constant_(parameter, 0.5)
    groups = [
        {"params": "*.bias", "exempt": True},
        {"params": "1.weight", "rule": [AutoClip(50, 4), Value(0.3)], "name": "middle"},
        {"params": "2.weight", "rule": [Norm(2, 1), AGC(0.5)]},
    ]
    rule = [ZClip(warmup_steps=3, max_norm=math.inf), AdaGC(warmup_steps=2)]
    return model, {"rule": rule, "groups": groups, "per_parameter": True}


def run(model, step, steps):
    results = []
    for size in SIZES[steps]:
        for i, parameter in enumerate(model.parameters()):
            ramp = torch.arange(1.0, parameter.numel() + 1).view_as(parameter)
            parameter.grad = ramp * size / (8 + i)
        report = step().as_dict()
        grads = [] if report["skipped"] else [p.grad.flatten().tolist() for p in model.parameters()]
        results.append({"report": report, "grads": grads})
    return results


def attached():
    model, options = model_and_options()
    optimizer = torch.optim.SGD(model.parameters(), 0)
    handle = gradclip.attach(optimizer, model=model, **options)
    return model, optimizer, lambda: optimizer.step() or handle.report


def sample(name):
    return json.loads((HERE / f"{name}.json").read_text())


def test_signatures_only_gain_arguments_that_have_defaults():
    for name, released in sample("signatures").items():
        now = signature_of(name)
        assert (now is None) == (released is None), name
        positional = [entry for entry in released or () if entry[1] == "POSITIONAL_OR_KEYWORD"]
        assert (now or [])[: len(positional)] == positional, name
        assert all(entry in now for entry in released or ()), name
        added = [entry for entry in now or () if entry not in released]
        assert all("empty" not in default or kind.startswith("VAR") for _, kind, default in added)


def test_a_run_gives_the_same_reports_gradients_and_log(tmp_path):
    model, options = model_and_options()
    clipper = Clipper(model, log=tmp_path / "log", **options)
    assert_covers(run(model, clipper.clip, slice(None)), sample("results"))
    logs = (path.read_text().splitlines() for path in (tmp_path / "log", HERE / "steps.jsonl"))
    assert_covers(*([json.loads(line) for line in lines] for lines in logs))


@pytest.mark.parametrize("how", ["directly", "through torch.distributed.checkpoint"])
def test_a_clippers_state_resumes(how, tmp_path):
    model, options = model_and_options()
    clipper = Clipper(model, **options)
    if how == "directly":
        clipper.load_state_dict(sample("clipper_state"))
    else:
        dcp.save({"clipper": sample("clipper_state")}, checkpoint_id=tmp_path)
        dcp.load({"clipper": clipper}, checkpoint_id=tmp_path)
    assert_covers(clipper.state_dict(), sample("clipper_state"))
    rest = slice(SAVED_AFTER, None)
    assert_covers(run(model, clipper.clip, rest), sample("results")[rest])


def test_an_attachments_state_resumes():
    model, optimizer, step = attached()
    optimizer.load_state_dict(sample("optimizer_state"))
    rest = slice(SAVED_AFTER, None)
    assert_covers(run(model, step, rest), sample("results")[rest])


def test_a_log_is_continued_and_reported(tmp_path, capsys):
    log = shutil.copy(HERE / "steps.jsonl", tmp_path / "log")
    model, options = model_and_options()
    clipper = Clipper(model, log=log, **options)
    clipper.load_state_dict({**sample("clipper_state"), "steps": len(SIZES)})
    run(model, clipper.clip, slice(2))
    assert log.read_text().startswith((HERE / "steps.jsonl").read_text())
    assert main(["report", str(log)]) == 0
    assert "steps: 14" in capsys.readouterr().out
