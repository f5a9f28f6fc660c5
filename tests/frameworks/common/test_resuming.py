"""Resuming a run that has changed, from a plain file and through torch.distributed.checkpoint."""

import io
import json
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

import gradclip
from gradclip import AdaGC, AutoClip, Clipper, Norm, Rule, ZClip
from ranks import mine, on_ranks
from stored import assert_covers

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning",
    "ignore:torch.distributed is disabled",
    "ignore:Detected an existing",
    "ignore:TypedStorage",
)


def layers(count):
    return nn.Sequential(*(nn.Linear(2, 2) for _ in range(count)))


def fill(model, value):
    for i, parameter in enumerate(model.parameters()):
        parameter.grad = torch.full_like(parameter, value * (i + 1))


def attached(model, rule, steps=0, /, **options):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    handle = gradclip.attach(optimizer, rule=rule, **options)
    for _ in range(steps):
        fill(model, 0.01)
        optimizer.step()
    return optimizer, handle


def clipper_after(steps, model, rule, value=0.01, **options):
    clipper = Clipper(model, rule, **options)
    for _ in range(steps):
        fill(model, value)
        clipper.clip()
    return clipper


@pytest.fixture(params=["file", "dcp", "dcp, nested"])
def carry(request, tmp_path):
    def through_a_file(old, new):
        file = io.BytesIO()
        torch.save(old.state_dict(), file)
        new.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))

    def through_dcp(old, new):
        dcp.save({"it": old}, checkpoint_id=tmp_path)
        dcp.load({"it": new}, checkpoint_id=tmp_path)

    def nested(old, new):
        dcp.save({"run": {"parts": [old.state_dict()]}}, checkpoint_id=tmp_path)
        state = {"run": {"parts": [new.state_dict()]}}
        dcp.load(state, checkpoint_id=tmp_path)
        new.load_state_dict(state["run"]["parts"][0])

    return {"file": through_a_file, "dcp": through_dcp, "dcp, nested": nested}[request.param]


def only_clipper(handle):
    return handle.state_dict()["clippers"]["0"]


def test_an_optimizer_saved_before_attach(carry):
    model = layers(1)
    old, (new, handle) = torch.optim.SGD(model.parameters(), 0.3), attached(model, ZClip())
    with pytest.warns(UserWarning, match="afresh"):
        carry(old, new)
    fill(model, 1.0)
    new.step()
    assert (new.param_groups[0]["lr"], handle.report.step, handle.report.clipped) == (0.3, 1, True)


@pytest.mark.parametrize("rule", [Norm(1), ZClip(warmup_steps=2), AdaGC(warmup_steps=2)])
def test_an_attached_optimizer(rule, carry):
    model = layers(1)
    (old, before), (new, after) = attached(model, rule, 3), attached(model, rule)
    carry(old, new)
    assert after.state_dict() == before.state_dict() and only_clipper(after)["steps"] == 3


@pytest.mark.parametrize("rule", [Norm(1), ZClip(warmup_steps=2), AdaGC(warmup_steps=2)])
@pytest.mark.parametrize("change", ["model=", "a layer", "a group"])
def test_the_parameters_change(rule, change, carry):
    model = layers(1)
    before = attached(model, rule, 3)[1]
    model = layers(2) if change == "a layer" else model
    optimizer, after = attached(model, rule, **{"model": model} if change == "model=" else {})
    if change == "a group":
        optimizer.add_param_group({"params": model.append(nn.Linear(2, 2))[1].parameters()})
    carry(before, after)
    fill(model, 0.01)
    optimizer.step()
    assert after.report.step == 4


@pytest.mark.parametrize("rule", [AutoClip(), AdaGC(), Norm(1)])
def test_attach_with_another_rule(rule, carry):
    model = layers(1)
    old = attached(model, ZClip(warmup_steps=2), 3)[0]
    new, handle = attached(model, rule)
    with pytest.raises(ValueError, match="strict=False"):
        carry(old, new)
    assert only_clipper(handle)["steps"] == 0
    new, handle = attached(model, rule, strict=False)
    with pytest.warns(UserWarning, match="afresh"):
        carry(old, new)
    assert only_clipper(handle)["steps"] == 3


@pytest.mark.parametrize(
    ("old", "new"), [(ZClip(), AdaGC()), (AdaGC(), None), (None, ZClip()), (AutoClip(), ZClip())]
)
def test_a_clipper_with_another_rule(old, new, carry):
    model = layers(1)
    with pytest.raises(ValueError, match="strict=False"):
        carry(clipper_after(3, model, old), Clipper(model, new))
    lenient = Clipper(model, new, strict=False)
    with pytest.warns(UserWarning, match="afresh"):
        carry(clipper_after(3, model, old), lenient)
    assert lenient.state_dict() == {**Clipper(model, new).state_dict(), "steps": 3}


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
def test_adagc_keeps_the_layers_that_stay(before, after, carry):
    rule = AdaGC(warmup_steps=2)
    old, new = clipper_after(3, layers(before), rule), Clipper(layers(after), rule)
    carry(old, new)
    averages = [each.state_dict()["learned"]["0/0"]["averages"] for each in (old, new)]
    assert averages[0]["0.weight"] == averages[1]["0.weight"] == pytest.approx(0.02)


def test_a_clipper_that_the_checkpoint_lacks(tmp_path):
    model = layers(1)
    dcp.save({"model": model}, checkpoint_id=tmp_path)
    with pytest.raises(ValueError, match="strict=False"):
        dcp.load({"model": model, "clipper": Clipper(model, ZClip())}, checkpoint_id=tmp_path)
    lenient = Clipper(model, ZClip(), strict=False)
    with pytest.warns(UserWarning, match="no state for the Clipper"):
        dcp.load({"model": model, "clipper": lenient}, checkpoint_id=tmp_path)


def test_a_rules_own_tensors_and_lists(carry):
    class Remembering(Rule):
        def __init__(self):
            self.seen = []

        def limit(self, norm):
            self.seen.append({"norm": torch.tensor([norm])})
            return 1.0

        def state_dict(self):
            return {"seen": self.seen}

        def load_state_dict(self, state):
            self.seen = state["seen"]

    model = layers(1)
    old, new = clipper_after(2, model, Remembering()), Clipper(model, Remembering())
    carry(old, new)
    states = [each.state_dict()["learned"] for each in (old, new)]
    torch.testing.assert_close(*states)


def test_a_version_1_checkpoint(tmp_path):
    state = json.loads((Path(__file__).parents[2] / "python/clipper/state_v1.json").read_text())
    state["rules"] = "ZClip + AutoClip + AdaGC"
    del state["learned"]["0/3"]
    dcp.save({"clipper": state}, checkpoint_id=tmp_path)
    rules = [ZClip(warmup_steps=2), AutoClip(history=4), AdaGC(warmup_steps=2)]
    clipper = Clipper(nn.Linear(2, 2), rules)
    dcp.load({"clipper": clipper}, checkpoint_id=tmp_path)
    assert_covers(clipper.state_dict()["learned"], state["learned"])


def test_torchs_helpers_take_no_step_and_leave_the_handle(tmp_path):
    model, rule = layers(1), ZClip(warmup_steps=2)
    old, before = attached(model, rule, 3)
    model.zero_grad()
    state = {"gradclip": before, "optimizer": get_optimizer_state_dict(model, old)}
    dcp.save(state, checkpoint_id=tmp_path)
    new, after = attached(model, rule)
    state = {"gradclip": after, "optimizer": get_optimizer_state_dict(model, new)}
    assert after.report is None
    dcp.load(state, checkpoint_id=tmp_path)
    set_optimizer_state_dict(model, new, state["optimizer"])
    assert after.state_dict() == before.state_dict() and only_clipper(after)["steps"] == 3


def test_a_load_that_the_optimizer_refuses_changes_nothing():
    old, (new, handle) = attached(layers(1), ZClip(), 3)[0], attached(layers(2), ZClip(), 1)
    with pytest.raises(ValueError, match="doesn't match the size"):
        new.load_state_dict(old.state_dict())
    assert only_clipper(handle)["steps"] == 1


@pytest.mark.parametrize("save", ["save", "async_save"])
@on_ranks(2)
def test_stages_with_the_same_names(save, tmp_path):
    model, rule, stages = layers(mine(1, 2)), AdaGC(warmup_steps=2), dist.group.WORLD
    old = clipper_after(3, model, rule, mine(0.01, 0.02), sharded_over=stages)
    written = getattr(dcp, save)({"clipper": old}, checkpoint_id=tmp_path)
    if save == "async_save":
        written.result()
    new = Clipper(model, rule, sharded_over=stages)
    dcp.load({"clipper": new}, checkpoint_id=tmp_path)
    assert new.state_dict()["learned"]["0/0"]["averages"]["0.weight"] == pytest.approx(
        mine(0.02, 0.04)
    )
    assert json.dumps(new.state_dict()) == json.dumps(old.state_dict())
