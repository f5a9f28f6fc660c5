"""The Clipper across ranks."""

import json
import math

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from test_layouts import placed
from torch import nn
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.tensor import Shard

import papers
from exact import assert_close, with_grad
from gradclip import AGC, AdaGC, Clipper, Norm, ZClip
from models import gathered, layouts_on, spread
from ranks import assert_same_on_all_ranks, collectives, mesh, mine, on_ranks

RULES = ["zclip", "agc", "adagc", "norm, agc, value"]


def check_rules(layout):
    for name in RULES:
        rule, paper = papers.pairs()[name]
        (model, backward), (plain, plain_backward) = spread(layout), spread(None)
        clipper = Clipper(model, rule, per_parameter=True)
        optimizer, plain_optimizer = (
            torch.optim.SGD(m.parameters(), 0.5, foreach=False) for m in (model, plain)
        )
        for step, scale in enumerate([1, 1.2, 0.9, 30]):
            backward(step, scale)
            plain_backward(step, scale)
            norms = {key: p.grad.norm().item() for key, p in plain.named_parameters()}
            paper([p.grad for p in plain.parameters()], list(plain.parameters()))
            report = clipper.step(optimizer).as_dict()
            plain_optimizer.step()
            optimizer.zero_grad()
            plain_optimizer.zero_grad()
            assert report["norms"] == pytest.approx(norms, rel=1e-3), name
        assert report["clipped"]
        assert_same_on_all_ranks((report, clipper.state_dict()))
        torch.testing.assert_close(gathered(model), gathered(plain), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("layout", layouts_on(2))
@on_ranks(2)
def test_rules_on_two_ranks(layout):
    check_rules(layout)


@pytest.mark.parametrize("layout", layouts_on(4))
@on_ranks(4)
def test_rules_on_four_ranks(layout):
    check_rules(layout)


@on_ranks(2)
def test_agc_on_a_row_split_across_ranks():
    parameter = placed([[6, 8]], mesh(2), Shard(1))
    parameter.data.to_local().fill_(mine(3, 4))
    Clipper(parameter, AGC(0.1)).clip()
    assert_close(parameter.grad, [[0.3, 0.4]])
    cut = with_grad([[1]])
    with pytest.raises(ValueError, match="cannot tell the rows"):
        Clipper(cut, AGC(), sharded_over={cut: mesh(2)}).clip()


@pytest.mark.parametrize("fused", [False, True])
@on_ranks(2)
def test_loss_scale_and_skip(fused):
    model = nn.ParameterDict({"a": placed([3072, 4096], mesh(2), Shard(0))})
    model["b"] = placed([0, 0], mesh(2), Shard(0))
    optimizer = torch.optim.Adam(model.parameters(), 1, eps=1, fused=fused)
    scaler, clipper = torch.amp.GradScaler("cpu", init_scale=1024), Clipper(model, Norm(1))
    with collectives() as ran:
        assert clipper.step(optimizer, scaler=scaler).grad_norm == 5
    assert len(ran) == 1
    model["a"].grad = placed([3072, 4096], mesh(2), Shard(0)).grad
    clipper.step(optimizer, scaler=scaler)  # With state, a fused optimizer takes the factor.
    model["b"].grad.to_local().fill_(mine(1, math.inf))
    report = clipper.step(optimizer, scaler=scaler)
    if dist.get_rank() == 0:  # Alone, and without hanging.
        assert report.as_dict()["nonfinite"] == ["b"]
        assert clipper.state_dict()["skips_in_a_row"] == 1
    assert scaler.get_scale() == 512
    assert_close(model["a"], [-2 * 0.6 / 1.6, -2 * 0.8 / 1.8])


@pytest.mark.parametrize("layout", ["fsdp1", "fsdp2"])
@on_ranks(2)
def test_groups_by_name_under_sharding(layout):
    def run(layout):
        model, backward = spread(layout)
        groups = [
            {"params": "*.bias", "exempt": True},
            {"params": "1.[qk].*", "rule": Norm(0.01, 1)},
        ]
        backward(0)
        report = Clipper(model, Norm(0.1), groups=groups).step(
            torch.optim.SGD(model.parameters(), 1)
        )
        return report.metrics(), gathered(model)

    torch.testing.assert_close(run(layout), run(None), rtol=1e-4, atol=1e-5)


@on_ranks(2)
def test_megatrons_shards_with_a_copy_that_is_scaled_but_not_counted(tmp_path):
    world = dist.group.WORLD
    own, copy = with_grad([0]), with_grad([0])
    own.main_grad, copy.main_grad = torch.tensor([mine(3.0, 4.0)]), torch.tensor([12.0])
    clipper = Clipper(
        {mine("first", "last"): own, "norm": copy},
        Norm(1),
        grad_attr="main_grad",
        sharded_over=world,
        replicated_over={copy: world},
        per_parameter=True,
        log=tmp_path / "log",
    )
    assert clipper.clip().as_dict()["norms"] == {mine("first", "last"): mine(3, 4), "norm": 12}
    assert_close(copy.main_grad, [12 / 13])
    dist.barrier()
    assert json.loads((tmp_path / "log").read_text())["grad_norm"] == 13


@on_ranks(2)
def test_pieces_that_do_not_match_are_refused():
    pieces = [with_grad([1]) for _ in range(mine(1, 2))]
    told = dict.fromkeys(pieces, dist.group.WORLD)
    assert Clipper(pieces, sharded_over=told).clip().grad_norm == pytest.approx(3**0.5)
    with pytest.raises(ValueError, match="same parameters"):
        Clipper(pieces, sharded_over=told, per_parameter=True).clip()


@pytest.mark.parametrize("layout", ["ddp", "fsdp1", "fsdp2"])
@on_ranks(2)
def test_state_loads_at_another_world_size(layout, tmp_path):
    rules = [ZClip(warmup_steps=2), AdaGC(warmup_steps=2)]
    model, backward = spread(layout)
    clipper = Clipper(model, rules)
    for step in range(3):
        backward(step)
        clipper.clip()
    dcp.save({"clipper": clipper}, checkpoint_id=tmp_path)
    alone = Clipper(spread(None)[0], rules)
    dcp.load({"clipper": alone}, checkpoint_id=tmp_path, no_dist=True)
    assert alone.state_dict() == clipper.state_dict()
    assert alone.state_dict()["steps"] == 3


@on_ranks(2)
def test_fsdp1s_own_scaler():
    (model, backward), (plain, plain_backward) = spread("fsdp1"), spread(None)
    scaler, clipper = ShardedGradScaler("cpu", init_scale=8), Clipper(model, Norm(0.1))
    optimizer = torch.optim.SGD(model.parameters(), 1)
    for scale in (math.inf, 4):
        optimizer.zero_grad()
        backward(0, scale)
        clipper.step(optimizer, scaler=scaler)
    plain_backward(0)
    Clipper(plain, Norm(0.1)).step(torch.optim.SGD(plain.parameters(), 1))
    assert scaler.get_scale() == 4
    torch.testing.assert_close(gathered(model), gathered(plain))
