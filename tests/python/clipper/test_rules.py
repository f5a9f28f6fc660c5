"""Each rule against its paper, and the ways to make one."""

import enum
import math
import pickle

import pytest
import torch
from torch import nn

import gradclip
import papers
from exact import DEVICE, assert_close, with_grad
from gradclip import AGC, AdaGC, AutoClip, Clipper, Norm, Rule, Value, ZClip

pytestmark = pytest.mark.any_device


@pytest.mark.parametrize("name", papers.pairs())
@pytest.mark.parametrize("scale", [1, 256])
def test_a_long_run_with_spikes_follows_the_paper(name, scale):
    torch.manual_seed(0)
    rule, paper = papers.pairs()[name]
    shapes = [(5, 7), (9,), (), (4, 3, 2, 2)]
    parameters = [nn.Parameter(torch.randn(shape).to(DEVICE)) for shape in shapes]
    parameters[3].data = parameters[3].data.contiguous(memory_format=torch.channels_last)
    clipper, optimizer, clipped = Clipper(parameters, rule), torch.optim.SGD(parameters, 0), 0
    scaler = torch.amp.GradScaler(DEVICE, init_scale=scale, enabled=scale > 1)
    for step in range(60):
        size = 3 if step % 13 == 12 else 0.05
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter) * size * scale
        expected = [p.grad.double() / scale for p in parameters]
        before = papers.norm_of(expected)
        paper(expected, parameters)
        report = clipper.step(optimizer, scaler=scaler)
        assert report.grad_norm == pytest.approx(before, rel=1e-6)
        assert report.clipped == (papers.norm_of(expected) < before)
        clipped += report.clipped
        for parameter, grad in zip(parameters, expected, strict=True):
            assert_close(parameter.grad, grad, 1e-4)
    assert clipped >= 3


def test_agc_on_sparse_gradients():
    grad = torch.sparse_coo_tensor(
        [[2, 0, 2]], [[2.0, 8], [0.1, 0], [4, 0]], (3, 2), device=DEVICE, check_invariants=True
    )
    parameter = with_grad(grad, weight=[[3, 4]] * 3)
    assert Clipper(parameter, AGC(0.1)).clip().as_dict()["factor"] == pytest.approx(0.05)
    assert_close(parameter.grad, [[0.1, 0], [0, 0], [0.3, 0.4]])


@pytest.mark.parametrize("rule", [ZClip(warmup_steps=2), AutoClip(), AGC(), AdaGC(warmup_steps=2)])
def test_lora_an_idle_expert_and_a_late_layer_all_train(rule):
    torch.manual_seed(0)
    model = nn.ParameterDict({name: torch.randn(4, 4) for name in ("a", "b", "expert", "late")}).to(
        DEVICE
    )
    model["b"].data.zero_()
    clipper, optimizer = Clipper(model, rule), torch.optim.SGD(model.parameters(), 0.1)
    for step in range(12):
        model["late"].requires_grad_(step >= 6)
        before = {name: p.detach().clone() for name, p in model.items()}
        output = model["b"] @ model["a"] + model["expert"] * (step >= 8) + model["late"]
        (output.square().sum() * (step > 0)).backward()
        clipper.step(optimizer)
        assert step < 9 or all(p.grad.norm() > 0 for p in model.values())
        optimizer.zero_grad()
    assert not any(torch.equal(p, before[name]) for name, p in model.items())


@pytest.mark.parametrize("name", ["Rule", "Action", "Needs", "Measurements", "Norm", "AdaGC"])
def test_pickles_name_only_the_public_module(name):
    pickled = pickle.dumps(getattr(gradclip, name))
    assert b"_rules" not in pickled and pickle.loads(pickled) is getattr(gradclip, name)


def test_none_is_no_cap():
    assert ZClip(max_norm=None) == ZClip(max_norm=math.inf) and Norm(None) == Norm(math.inf)
    assert AdaGC(warmup_norm=None) == AdaGC(warmup_norm=math.inf)
    assert not Clipper(with_grad([300]), ZClip(max_norm=None)).clip().clipped


def test_from_settings():
    Kind = enum.Enum("Kind", {"BY_NORM": "Norm", "VALUE": 2})
    assert Rule.from_settings(1, "NORM", "inf") == Norm(1, math.inf)
    assert Rule.from_settings("1e-1", Kind.BY_NORM, eps="1e-8") == Norm(0.1, eps=1e-8)
    assert Rule.from_settings(2, Kind.VALUE) == Rule.from_settings(2, " Value") == Value(2)
    assert Rule.from_settings(0, "value") == Rule.from_settings(None) == Norm(math.inf)
    with pytest.raises(ValueError, match="'norm' or 'value'"):
        Rule.from_settings(1, "l2")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Norm(0), "from_settings"),
        (lambda: Value(-1), "limit"),
        (lambda: ZClip(alpha=2), "alpha"),
        (lambda: ZClip(alpha=None), "alpha must be a number, but it is None"),
        (lambda: ZClip(warmup_steps=2.5), "whole number"),
        (lambda: AutoClip(history=10**9), "1,000,000"),
        (lambda: AGC(eps=0), "eps"),
        (lambda: AdaGC(beta=math.nan), "beta"),
        (lambda: Clipper([], 1.0), "Norm"),
        (lambda: Clipper([], ZClip), "Norm"),
        (lambda: Clipper(with_grad([1]), lambda norm: -1).clip(), "rule's limit"),
    ],
)
def test_bad_settings(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()
