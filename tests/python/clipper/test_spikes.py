"""Rules that skip, rules that starve, and what a report says of a spike."""

import json
import math
import random
import warnings

import pytest
import torch
from test_step import scaler_at
from torch import nn

from exact import DEVICE, assert_close, with_grad
from gradclip import Action, AdaGC, Attachment, Clipper, Norm, SkipAbove, SkipSpikes, ZClip

pytestmark = pytest.mark.any_device

quiet = pytest.mark.filterwarnings("ignore:gradclip skipped")


def reports(rule, norms, **options):
    parameter = with_grad([0])
    clipper = Clipper(parameter, rule, **options)
    for norm in norms:
        parameter.grad.fill_(norm)
        yield clipper.clip()


def noise(count, level=1.0, seed=0):
    choose = random.Random(seed)
    return [level * choose.uniform(0.9, 1.1) for _ in range(count)]


@quiet
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("clip_first", [False, True])
@pytest.mark.parametrize("skipper", [SkipAbove(10), lambda norm: Action(skip=norm > 10)])
def test_a_rules_skip_keeps_weights_state_and_loss_scale(fused, clip_first, skipper):
    parameter, scaler = with_grad([12, 16]), scaler_at(4)
    optimizer = torch.optim.SGD([parameter], 1, momentum=0.5, fused=fused)
    clipper = Clipper(parameter, [ZClip(max_norm=99), skipper, Norm(1)])
    assert clipper.step(optimizer, scaler=scaler).skip_reason is None
    learned = clipper.state_dict()["learned"]
    parameter.grad.copy_(torch.tensor([120, 160]))
    if clip_first:
        clipper.clip(optimizer, scaler=scaler)
    report = clipper.step(optimizer, scaler=scaler)
    reason = type(skipper).__name__
    assert (report.skipped, report.skip_reason, report.as_dict()["skip_reason"]) == (
        True,
        reason,
        reason,
    )
    assert (report.grad_norm, report.clipped, report.nonfinite) == (50, False, [])
    assert_close(
        torch.cat([parameter, optimizer.state[parameter]["momentum_buffer"]]),
        [-0.6, -0.8, 0.6, 0.8],
    )
    assert (scaler.get_scale(), clipper.state_dict()["learned"]) == (4, learned)


@quiet
@pytest.mark.parametrize("fused", [False, True])
def test_the_scalers_own_step_heeds_a_rules_skip(fused):
    parameter, scaler = with_grad([0]), scaler_at(4)
    optimizer, clipper = (
        torch.optim.SGD([parameter], 1, fused=fused),
        Clipper(parameter, SkipAbove(9)),
    )
    for gradient in (1, 50, 2):
        parameter.grad.fill_(4 * gradient)
        clipper.clip(optimizer, scaler=scaler)
        scaler.step(optimizer)
        scaler.update()
    assert (parameter.tolist(), scaler.get_scale()) == ([-3], 4)


@quiet
def test_skip_spikes_passes_ripples_and_is_not_blinded_by_an_early_spike():
    for early in (9, 50):
        norms = noise(300)
        norms[early], norms[80], norms[90] = 100, 1.5, 2
        norms[70:220:40] = [20] * 4
        assert [r.step for r in reports(SkipSpikes(), norms) if r.skipped] == [71, 111, 151, 191]


@quiet
@pytest.mark.parametrize("sigmas", [3, 6])
def test_a_lasting_rise_becomes_the_new_level(sigmas):
    norms = [*noise(200), 1e4, 1, 20, *noise(9), *noise(200, 5), 50]
    skipped = [r.step for r in reports([SkipSpikes(sigmas=sigmas), Norm(1)], norms) if r.skipped]
    assert skipped == [201, 203, *range(213, 221), 413]


@pytest.mark.filterwarnings("error")
def test_warm_up_zeros_and_a_flat_run_are_no_spikes():
    decay = [1 + 40 * 0.9**step for step in range(100)]
    assert not any(r.skipped for r in reports(SkipSpikes(), [0] * 99 + decay + [1] * 200 + [1.01]))


def test_only_the_first_skip_warns_and_no_overflow_does():
    parameter, scaler = with_grad([math.inf]), scaler_at(4)
    clipper, optimizer = Clipper({"head": parameter}), torch.optim.SGD([parameter], 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert clipper.step(optimizer, scaler=scaler).skip_reason == "overflow" and not caught
        assert [clipper.step(optimizer).skip_reason for _ in range(3)] == ["nonfinite"] * 3
    assert ["step 2, because the gradients of 'head'" in str(w.message) for w in caught] == [True]


def test_adagc_lets_loras_first_matrix_train():
    def distance(rule):
        torch.manual_seed(0)
        first, second = (torch.randn(2, 8).to(DEVICE), torch.zeros(8, 2).to(DEVICE))
        model = nn.ParameterDict({"lora_A": first.clone(), "lora_B": second})
        target, clipper = torch.randn(8, 8).to(DEVICE), Clipper(model, rule)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
        for _ in range(300):
            (model["lora_B"] @ model["lora_A"] - target).square().mean().backward()
            clipper.step(optimizer)
            optimizer.zero_grad()
        return (model["lora_A"] - first).norm().item()

    assert distance(AdaGC()) > 0.5 * distance(Norm(1))


def test_a_skip_that_could_never_act_is_refused():
    with pytest.raises(ValueError, match="SkipAbove would never skip"):
        Clipper([], "norm(1) + skipabove(100)")


def test_the_state_of_such_rules_loads_without_the_skip():
    parameter = with_grad([0.5])
    before = Clipper(parameter, "zclip(max_norm=inf) + skipabove(100)")
    before.clip()
    after = Clipper(parameter, "zclip(max_norm=inf)")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        after.load_state_dict(before.state_dict(), strict=False)
    assert after.state_dict() == {**before.state_dict(), "rules": "ZClip"}


@quiet
def test_a_rule_that_only_skips_keeps_the_frameworks_limit():
    parameter, attachment = with_grad([0]), Attachment("skipspikes(window=8)")
    optimizer, seen = torch.optim.SGD([parameter], 0), []
    for norm in [*noise(9, 5), 500]:
        parameter.grad.fill_(norm)
        for limit in (math.inf, 1):
            attachment.prepare("0", [parameter], optimizer, limit=limit, same_step=True).apply()
        seen.append(attachment.step("0", [parameter], optimizer))
    assert [(each.limit, each.skipped) for each in seen[:9]] == [(1, False)] * 9
    assert seen[9].skip_reason == "SkipSpikes"
    assert attachment.state_dict()["clippers"]["0"]["learned"]["0/0"]["values"][0] == 9


def blocks():
    model = nn.ModuleDict({"blocks": nn.ModuleList(nn.Linear(3, 1) for _ in range(3))})
    model["head"] = nn.Linear(3, 1)
    for i, layer in enumerate([*model["blocks"], model["head"]]):
        for parameter in layer.to(DEVICE).parameters():
            parameter.grad = torch.full_like(parameter, 10.0**-i)
    return model


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (2, {"blocks.0": 2, "blocks.1": 0.2, "blocks.2": 0.02, "head": 0.002}),
        (1, {"blocks": 4.0404**0.5, "head": 0.002}),
        (["head", "*.bias"], {"head": 0.002, "*.bias": 1.010101**0.5}),
    ],
)
def test_layer_norms_change_nothing_that_is_clipped(layers, expected):
    model, plain = blocks(), blocks()
    metrics = Clipper(model, Norm(1), layers=layers).clip().metrics()
    assert Clipper(plain, Norm(1)).clip().metrics().items() < metrics.items()
    shown = {name.removeprefix("layer_norm/"): v for name, v in metrics.items() if "/" in name}
    assert shown == pytest.approx(expected, rel=1e-6)
    assert torch.equal(model["head"].weight.grad, plain["head"].weight.grad)


@pytest.mark.parametrize("pattern", ["none", "hea", "blocks.[^0-2]", "*.bias.*"])
def test_a_pattern_for_layers_that_matches_nothing_is_refused(pattern):
    model = blocks()
    with pytest.raises(ValueError, match=r"in layers= matches none .* such as 'blocks"):
        Clipper(model, Norm(1), layers=["head", "blocks.[^1]", pattern]).clip()
    assert torch.equal(model["blocks"][0].weight.grad, blocks()["blocks"][0].weight.grad)


def test_a_pattern_for_layers_may_match_outside_this_call():
    model = blocks()
    pending = Clipper(model, layers=["head", "blocks"]).prepare(parameters=[model["head"].bias])
    assert pending.apply().as_dict()["layers"] == {"head": pytest.approx(0.001), "blocks": 0}


@quiet
def test_a_spike_is_blamed_on_the_layer_that_grew_and_has_the_callers_fields(tmp_path):
    model = blocks()
    clipper = Clipper(model, SkipAbove(2.1), layers=2, log=tmp_path / "log", name="main\n")
    for step in range(5):
        model["head"].bias.grad.fill_(1 if step == 4 else 1e-3)
        loss = torch.tensor(step / 2 if step else math.nan, device=DEVICE)
        report = clipper.clip(fields={"loss": loss, "batch": f"shard-é-{step}", "lr": math.inf})
    assert next(iter(report.as_dict()["grew"].items())) == ("head", pytest.approx(500, rel=1e-3))
    clipper.flush()
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert lines[0]["fields"] == {"batch": "shard-é-0", "lr": None, "loss": None}
    assert (lines[4]["fields"]["loss"], lines[4]["name"], [*lines[4]["grew"]]) == (
        2,
        "main\n",
        ["head"],
    )
    with pytest.raises(TypeError, match="field 'batch' is a list"):
        clipper.clip(fields={"batch": [1]})
    assert clipper.totals() == {
        "steps": 5,
        "skipped": 1,
        "clipped": 0,
        "largest_norm": report.grad_norm,
    }
