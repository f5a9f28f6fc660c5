"""Inputs that other clippers get wrong, in a training step."""

import copy
import json
import math
import warnings

import pytest
import torch
from torch import nn

from exact import DEVICE, assert_close, with_grad
from gradclip import Clipper, Norm, Value, ZClip

pytestmark = pytest.mark.any_device


def scaler_at(scale):
    scaler = torch.amp.GradScaler(DEVICE, init_scale=scale)
    scaler.scale(torch.ones((), device=DEVICE))
    return scaler


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("before", ["nothing", "unscale", "clip", "unscale and clip"])
def test_loss_scale(fused, before):
    parameter, scaler = with_grad([3072, 4096]), scaler_at(1024)
    optimizer, clipper = torch.optim.SGD([parameter], 1, fused=fused), Clipper(parameter, Norm(1))
    if before.startswith("unscale"):
        scaler.unscale_(optimizer)
    if before.endswith("clip"):
        clipper.clip() if before != "clip" else clipper.clip(optimizer, scaler=scaler)
    report = clipper.step(optimizer, scaler=scaler)
    assert (report.step, report.grad_norm, report.norm.item(), report.clipped) == (1, 5, 5, True)
    assert_close(parameter, [-0.6, -0.8])
    assert scaler.state_dict()["_growth_tracker"] == 1
    assert not hasattr(optimizer, "grad_scale")


def test_clip_then_the_scalers_own_step():
    parameter, scaler = with_grad([3072, 4096]), scaler_at(1024)
    optimizer, clipper = torch.optim.SGD([parameter], 1), Clipper(parameter, Value(3.5))
    with pytest.raises(ValueError, match="pass the optimizer"):
        clipper.clip(scaler=scaler)
    clipper.clip(optimizer, scaler=scaler)
    scaler.step(optimizer)
    assert_close(parameter, [-3, -3.5])


def test_clipping_scaled_gradients_is_caught():
    parameter = with_grad([3072, 4096])
    clipper = Clipper(parameter, Norm(1))
    clipper.clip()
    with pytest.raises(RuntimeError, match="still scaled"):
        clipper.step(torch.optim.SGD([parameter], 1), scaler=scaler_at(1024))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("unscaled", [0, 1])
def test_two_optimizers_one_norm_one_update(fused, unscaled):
    parameters, scaler = [with_grad([6]), with_grad([8]), with_grad([2e7])], scaler_at(2)
    optimizers = [torch.optim.SGD(ps, 1, fused=fused) for ps in (parameters[:1], parameters[1:])]
    if unscaled:
        scaler.unscale_(optimizers[0])
    assert Clipper(parameters[:2], Norm(1)).step(optimizers, scaler=scaler).grad_norm == 5
    assert_close(torch.cat(parameters), [-0.6, -0.8, -1e7])
    assert scaler.state_dict()["_growth_tracker"] == 1


def test_accumulation_matches_torch():
    def train(ours):
        torch.manual_seed(0)
        model = nn.Linear(3, 1).to(DEVICE)
        optimizer, scaler = torch.optim.AdamW(model.parameters(), 0.1, fused=ours), scaler_at(64)
        clipper = Clipper(model, Norm(0.1))
        for _ in range(2):
            for i in range(3):
                scaler.scale(model(torch.randn(4, 3).to(DEVICE)).square().sum()).backward()
                if i == 0:
                    continue
                if ours:
                    report = clipper.step(optimizer, scaler=scaler)
                else:
                    scaler.unscale_(optimizer)
                    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                    scaler.step(optimizer)
                    scaler.update()
                optimizer.zero_grad()
        assert not ours or (report.step, report.clipped) == (4, True)
        return model.state_dict(), scaler.state_dict()

    torch.testing.assert_close(train(True), train(False))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("rule", [None, Norm(1), Value(1), ZClip()])
@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_skip_changes_nothing(fused, rule, bad):
    model = nn.ParameterDict({"a": with_grad([1]), "b": with_grad([1])})
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=fused), scaler_at(4)
    clipper = Clipper(model, rule)
    clipper.step(optimizer, scaler=scaler)
    snapshot = lambda: copy.deepcopy((model.state_dict(), optimizer.state_dict()["state"]))  # noqa: E731
    before, learned = snapshot(), clipper.state_dict()["learned"]
    model["b"].grad.fill_(bad)
    report = clipper.step(optimizer, scaler=scaler)
    values = json.loads(json.dumps(report.as_dict(), allow_nan=False))
    assert (values["grad_norm"], values["skipped"], values["nonfinite"]) == (None, True, ["b"])
    assert "grad_norm" not in report.metrics()
    torch.testing.assert_close(snapshot(), before, rtol=0, atol=0)
    assert (clipper.state_dict()["learned"], scaler.get_scale()) == (learned, 2)


def test_a_first_step_that_is_skipped_leaves_fused_momentum_clean():
    parameter = with_grad([math.nan, 0])
    optimizer = torch.optim.SGD([parameter], 1, momentum=0.9, dampening=0.5, fused=True)
    clipper = Clipper(parameter, Norm(1))
    assert clipper.step(optimizer).skipped
    parameter.grad = torch.tensor([3.0, 4.0], device=DEVICE)
    clipper.step(optimizer)
    assert_close(parameter, [-0.6, -0.8])


def test_a_fused_optimizer_gets_the_factor_and_a_pretender_does_not():
    class Pretender:
        def __init__(self, inner):
            self.param_groups, self.step = inner.param_groups, inner.step
            self._step_supports_amp_scaling = True

    for wrap, handed in ((lambda inner: inner, True), (Pretender, False)):
        parameter, seen = with_grad([3, 4]), []
        optimizer = torch.optim.SGD([parameter], 1, fused=True)
        optimizer.register_step_post_hook(
            lambda o, *_, seen=seen: seen.append(hasattr(o, "grad_scale"))
        )
        clipper = Clipper(parameter, Norm(1))
        for _ in range(2):  # A GPU hands it over once it knows of a step that was clipped.
            parameter.grad = torch.tensor([3.0, 4.0], device=DEVICE)
            assert clipper.step(wrap(optimizer)).clipped
        assert seen[-1] == handed
        assert_close(parameter, [-1.2, -1.6])


def test_raising_instead_of_skipping():
    parameter = with_grad([math.inf, 1])
    clipper = Clipper({"head": parameter}, Norm(1), error_if_nonfinite=True)
    with pytest.raises(RuntimeError, match="'head' are non-finite"):
        clipper.step(torch.optim.SGD([parameter], 1))
    assert (parameter.grad.tolist(), parameter.tolist()) == ([math.inf, 1], [0, 0])


def test_a_long_run_of_skips_raises():
    clipper = Clipper(with_grad([math.nan]), max_skips=3)
    clipper.clip()
    clipper.clip()
    with pytest.raises(RuntimeError, match="3 steps in a row"):
        for _ in range(1 if DEVICE == "cpu" else 2):  # On a device, the count lags a step.
            clipper.clip()


def test_no_gradient_for_many_steps_warns_once():
    clipper = Clipper(nn.Linear(1, 1), Norm(1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [clipper.clip().grad_norm for _ in range(30)] == [0] * 30
    assert ["nothing is clipped" in str(warning.message) for warning in caught] == [True]


def test_the_report_names_the_layer():
    model = nn.ParameterDict({"first": with_grad([3]), "second": with_grad([0, 400])})
    report = Clipper(
        torch.compile(nn.ModuleDict({"module": model}), backend="eager"),
        Norm(1),
        per_parameter=True,
    ).clip()
    assert report.as_dict()["norms"] == {"module.first": 3, "module.second": 400}
    assert list(report.as_dict()["largest"]) == ["module.second", "module.first"]
    assert (report.limit, report.factor) == (1, pytest.approx(1 / 400, rel=1e-4))
    assert set(map(type, report.metrics().values())) == {float}


def test_groups():
    model = nn.ParameterDict(
        {"a": with_grad([3, 4]), "b": with_grad([1e7]), "c": with_grad([6, 8])}
    )
    groups = [
        {"params": "b", "exempt": True},
        {"params": [model["c"]], "rule": Norm(5), "name": "c"},
    ]
    report = Clipper(model, Norm(1), groups=groups).clip()
    assert_close(torch.cat([p.grad for p in model.values()]), [0.6, 0.8, 1e7, 3, 4])
    assert report.grad_norm == pytest.approx(125**0.5)
    assert (report.metrics()["grad_norm/main"], report.metrics()["limit/c"]) == (5, 5)
    model["b"].grad.fill_(math.inf)
    assert Clipper(model, Norm(1), groups=groups).clip().as_dict()["nonfinite"] == ["b"]


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ([{"params": "weigth", "exempt": True}], "matches none"),
        ([{"params": "weight"}], "either 'rule' or 'exempt'"),
        ([{"params": "*", "exempt": True}, {"params": "bias", "rule": None}], "two groups"),
    ],
)
def test_bad_groups(groups, words):
    with pytest.raises(ValueError, match=words):
        Clipper(nn.Linear(1, 1), groups=groups).clip()


def test_gradients_kept_elsewhere():
    half, master = with_grad([3, 4], torch.float16), with_grad([3, 4])
    optimizer = torch.optim.SGD([master], 1)
    with pytest.raises(ValueError, match="master weights"):
        Clipper(half, Norm(1)).step(optimizer)
    half.main_grad = master.grad
    assert Clipper(half, Norm(1), grad_attr="main_grad").step(optimizer).grad_norm == 5
    assert_close(master, [-0.6, -0.8])


def test_a_step_after_new_gradients_decides_again():
    parameter = with_grad([3, 4])
    clipper = Clipper(parameter, Norm(1))
    clipper.clip()
    parameter.grad.copy_(torch.tensor([8.0, 6.0]))
    assert clipper.step(torch.optim.SGD([parameter], 1)).grad_norm == 10
    assert_close(parameter, [-0.8, -0.6])


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.LBFGS])
def test_closures(kind):
    def run(ours):
        parameter = nn.Parameter(torch.tensor([3.0, 4.0], device=DEVICE))
        optimizer = kind([parameter], 1)

        def closure():
            optimizer.zero_grad()
            loss = parameter.pow(4).sum()
            loss.backward()
            if not ours:
                torch.nn.utils.clip_grad_norm_(parameter, 250)
            return loss

        loss = (
            Clipper(parameter, Norm(250)).step(optimizer, closure=closure).loss
            if ours
            else optimizer.step(closure)
        )
        return loss, parameter

    torch.testing.assert_close(run(True), run(False), rtol=1e-3, atol=0)


def test_lbfgs_is_put_back_when_a_later_evaluation_fails():
    parameter, factors = nn.Parameter(torch.ones(2, device=DEVICE)), [math.nan, 1, 1]
    optimizer = torch.optim.LBFGS([parameter], 0.1)

    def closure():
        optimizer.zero_grad()
        loss = parameter.pow(4).sum() * factors.pop()
        loss.backward()
        return loss

    assert Clipper(parameter).step(optimizer, closure=closure).skipped
    assert (parameter.tolist(), dict(optimizer.state)) == ([1, 1], {})


def test_each_key_of_a_report_is_an_attribute():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)).to(DEVICE)
    groups = [{"params": "1.*", "rule": Norm(1)}]
    clipper = Clipper(
        model, "skipabove(99)", groups=groups, per_parameter=True, layers=1, trace=True
    )
    for sizes in ([1, 1, 1], [1, 1, 1], [1, 1e6, 1]):
        model.zero_grad()
        for size in sizes:
            model(torch.full((2,), float(size), device=DEVICE)).backward()
        report = clipper.clip(fields={"epoch": 1})
        assert {key: getattr(report, key) for key in report.as_dict()} == report.as_dict()
    assert report.culprits and report.grew and report.replica_mismatches == []
