"""A mistake on one rank raises on all; and ranks that decide alone keep their own log and state."""

import json

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn

from exact import with_grad
from gradclip import Action, AdaGC, Clipper, Norm, Rule, ZClip, clip_grad_norm_
from ranks import mine, on_ranks


class ReturnsNothing(Rule):
    def decide(self, measurements):
        return mine(None, Action())


MISTAKES = ["no model", "no optimizer", "a name in two groups", "a bad field", "a bad rule"]


@pytest.mark.parametrize("mistake", MISTAKES)
@on_ranks(2)
def test_all_ranks_raise(mistake):
    parameter, wrong = with_grad([3, 4]), mine(mistake, None)
    model = {"x.y" if wrong == "a name in two groups" else "x": parameter, "z.y": with_grad([1])}
    groups = [{"params": "x*", "rule": Norm(1)}, {"params": "*.y", "rule": Norm(1)}]
    clipper = Clipper(
        model,
        ReturnsNothing() if mistake == "a bad rule" else Norm(1),
        groups=groups,
        sharded_over=dist.group.WORLD,
    )
    optimizer = torch.optim.SGD(model.values(), 1)
    with pytest.raises((TypeError, ValueError, RuntimeError)):
        if mistake == "no model":
            clip_grad_norm_(None if wrong else parameter, 1, sharded_over=dist.group.WORLD)
        clipper.step(
            [] if wrong == "no optimizer" else optimizer,
            fields={"batch": object() if wrong == "a bad field" else 1},
        )
    assert (parameter.tolist(), parameter.grad.tolist()) == ([0, 0], [3, 4])
    dist.barrier()


@on_ranks(2)
def test_a_hook_that_changes_sharded_gradients_unseen_by_autograd():
    parameter = with_grad([3, 4])
    optimizer = torch.optim.SGD([parameter], 1)
    clipper = Clipper(parameter, Norm(1), sharded_over=dist.group.WORLD)
    factors = [1e3, 1]
    optimizer.register_step_pre_hook(
        lambda *_: parameter.grad.data.mul_(factors.pop()) is None or None
    )
    clipper.step(optimizer)
    before = parameter.tolist()
    with pytest.raises(RuntimeError, match="step hook has changed sharded gradients"):
        clipper.step(optimizer)
    assert parameter.tolist() == before != [0, 0]


@on_ranks(2)
def test_ranks_that_decide_alone(tmp_path):
    parameter, log = with_grad([mine(1, 5)]), tmp_path / f"{dist.get_rank()}.jsonl"
    clipper = Clipper(parameter, ZClip(warmup_steps=2), scope="local", log=log)
    for _ in range(3):
        clipper.clip()
    assert len(log.read_text().splitlines()) == 3
    dcp.save({"clipper": clipper}, checkpoint_id=tmp_path / "saved")
    resumed = Clipper(parameter, ZClip(warmup_steps=2), scope="local")
    dcp.load({"clipper": resumed}, checkpoint_id=tmp_path / "saved")
    assert json.dumps(resumed.state_dict()) == json.dumps(clipper.state_dict())


@on_ranks(2)
def test_stages_that_are_cut_anew_do_not_swap_averages(tmp_path):
    def stage(slopes):
        model = nn.ParameterList(with_grad([slope]) for slope in slopes)
        return Clipper(model, AdaGC(warmup_steps=2), sharded_over=dist.group.WORLD)

    before = stage(mine([0.1, 0.2], [0.3, 0.4]))
    before.clip()
    dcp.save({"clipper": before}, checkpoint_id=tmp_path)
    with pytest.raises(BaseException, match="different pipeline split"):
        dcp.load({"clipper": stage(mine([0.1], [0.2, 0.3, 0.4]))}, checkpoint_id=tmp_path)
