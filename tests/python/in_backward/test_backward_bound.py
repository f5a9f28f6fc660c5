"""What reaches the optimizer under `clip_in_backward`, and what the report says of it."""

import json
import math
import os
import random

import pytest
import torch
from torch import nn

import gradclip
from exact import DEVICE, DTYPES, exact_norm
from in_backward import Receiver, backward_with, cosine, flat

pytestmark = pytest.mark.any_device

IS_PORTABLE = DEVICE != "cpu" and os.environ.get("GRADCLIP_CUDA_KERNELS") == "0"


def parameters_of(sizes, dtype=torch.float32):
    return [torch.zeros(size, dtype=dtype, device=DEVICE, requires_grad=True) for size in sizes]


def constant(parameters, *values):
    return [torch.full_like(each, value) for each, value in zip(parameters, values, strict=True)]


def random_step(parameters, draw):
    """Some of the parameters in any order, with gradients whose sizes differ widely."""
    chosen = draw.sample(parameters, draw.randint(1, len(parameters)))
    gradients = []
    for parameter in chosen:
        # Equal elements all round the same way, which is the worst case for the bound.
        values = draw.choice([torch.ones, torch.randn])(parameter.shape)
        gradients.append((values * 10 ** draw.uniform(-5, 3)).to(parameter))
    return chosen, gradients


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64, None])
def test_the_bound_is_hard_after_rounding(dtype, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    parameters = []
    for _ in range(draw.randint(1, 6)):
        parameters += parameters_of([draw.choice([1, 3, 64, 700])], dtype or draw.choice(DTYPES))
    limit = 10 ** draw.uniform(-6, 2)
    receiver, clipper = Receiver(parameters), gradclip.clip_in_backward(parameters, limit)
    for _ in range(10):
        chosen, gradients = random_step(parameters, draw)
        backward_with(chosen, gradients)
        assert flat(receiver.take()).norm().item() <= limit
        assert clipper.report.applied_norm <= limit
        if dtype is torch.float64 or IS_PORTABLE:
            assert clipper.report.grad_norm == pytest.approx(flat(gradients).norm().item(), 1e-5)
        else:
            assert clipper.report.grad_norm == exact_norm(gradients)
        assert clipper.report.norm.item() == clipper.report.grad_norm


@pytest.mark.parametrize("seed", range(6))
def test_a_run_under_half_the_limit_is_untouched_however_its_shares_change(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    parameters = parameters_of([1, 5, 1000, 2, 64], DTYPES[seed % 3])
    steps = [random_step(parameters, draw) for _ in range(10)]
    limit = 2.001 * max(exact_norm(gradients) for _, gradients in steps)
    receiver, clipper = Receiver(parameters), gradclip.clip_in_backward(parameters, limit)
    for chosen, gradients in steps:
        backward_with(chosen, gradients)
        by_parameter = dict(zip(chosen, gradients, strict=True))
        expected = [by_parameter[each] for each in parameters if each in by_parameter]
        assert torch.equal(flat(receiver.take()), flat(expected))
        assert not clipper.report.clipped


def test_steady_shares_give_the_exact_clip_in_any_order():
    parameters = parameters_of([4, 100, 9])
    receiver, clipper = Receiver(parameters), gradclip.clip_in_backward(parameters, 1.0)
    gradients = constant(parameters, 5.0, 0.1, 1.0)
    backward_with(parameters, gradients)
    receiver.take()
    for order, spike in (([2, 0, 1], 1), ([0, 1, 2], 1000), ([1, 2, 0], 1)):
        backward_with([parameters[i] for i in order], [spike * gradients[i] for i in order])
        received = receiver.take()
        expected = flat(gradients) / flat(gradients).norm()
        torch.testing.assert_close(flat(received), expected, rtol=5e-3, atol=0)
        assert clipper.report.applied_norm == pytest.approx(flat(received).norm().item(), 1e-5)
        assert clipper.report.factor == pytest.approx(1 / clipper.report.grad_norm, 5e-3)


@pytest.mark.parametrize("embedding_share", [0.01, 0.3, 0.8])
def test_the_first_step_keeps_the_direction_whatever_the_last_gradients_share(embedding_share):
    parameters = parameters_of([1000] + [50] * 20)
    receiver = Receiver(parameters)
    gradclip.clip_in_backward(parameters, 0.01)
    values = [math.sqrt(embedding_share / 1000)] + [math.sqrt((1 - embedding_share) / 1000)] * 20
    gradients = constant(parameters, *values)
    backward_with(parameters, gradients)
    received = receiver.take()
    assert cosine(received, gradients) > 0.9
    assert 0.003 < flat(received).norm() <= 0.01


def test_the_extreme_limits():
    parameters = parameters_of([2, 3])
    for limit in (0, -1, math.nan):
        with pytest.raises(ValueError, match="above 0"):
            gradclip.clip_in_backward(parameters, limit)
    receiver = Receiver(parameters)
    gradclip.clip_in_backward(parameters, math.inf)
    backward_with(parameters, constant(parameters, 3.0, 3.0))
    assert flat(receiver.take()).tolist() == [3.0] * 5


@pytest.mark.filterwarnings("ignore:gradclip skipped")
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_nonfinite_gradient_and_all_later_ones_become_zeros(bad, dtype):
    parameters = parameters_of([3, 3, 3, 3], dtype)
    named = dict(zip("abcd", parameters, strict=True))
    receiver, clipper = Receiver(parameters), gradclip.clip_in_backward(named, 100.0)
    shares = clipper.state_dict()["in_backward"]
    gradients = constant(parameters, 1.0, 1.0, 1.0, 1.0)
    gradients[1][0] = bad
    backward_with(parameters, gradients)
    assert flat(receiver.take()).tolist() == [0.0] * 6 + [1.0] * 6
    report = clipper.report
    assert (report.skip_reason, report.grad_norm) == ("nonfinite", None)
    assert (report.nonfinite, report.already_stepped) == (["b"], 2)
    assert clipper.state_dict()["in_backward"] == shares

    backward_with(parameters, constant(parameters, 1.0, 1.0, 1.0, 1.0))
    assert flat(receiver.take()).tolist() == [1.0] * 12
    assert not clipper.report.skipped and clipper.report.already_stepped is None


@pytest.mark.filterwarnings("ignore:gradclip skipped")
def test_too_many_nonfinite_steps_raise():
    parameters = parameters_of([3])
    Receiver(parameters)
    gradclip.clip_in_backward(parameters, 1.0, max_skips=2)
    backward_with(parameters, constant(parameters, math.nan))
    with pytest.raises(RuntimeError, match="2 steps in a row were skipped"):
        backward_with(parameters, constant(parameters, math.nan))


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)).to(DEVICE)


def backward(model, step):
    inputs = torch.randn(3, 4, generator=torch.Generator().manual_seed(step))
    model(inputs.to(DEVICE)).square().sum().backward()


def test_the_log_and_the_layers_are_a_clippers(tmp_path):
    model, twin = small_model(), small_model()
    Receiver(model.parameters())
    clipper = gradclip.clip_in_backward(model, 0.1, layers=1, log=tmp_path / "ours", name="x")
    exact = gradclip.Clipper(twin, gradclip.Norm(0.1), layers=1, log=tmp_path / "exact", name="x")
    for step in range(3):
        clipper.fields = {"loss": torch.full((), 0.5, device=DEVICE), "epoch": step}
        backward(model, step)
        backward(twin, step)
        exact.clip(fields=clipper.fields)
        twin.zero_grad()
    clipper.detach()
    exact.flush()
    ours, theirs = ((tmp_path / name).read_text().splitlines() for name in ("ours", "exact"))
    assert len(ours) == 3
    for line, expected in zip(map(json.loads, ours), map(json.loads, theirs), strict=True):
        assert 0.03 < line.pop("applied_norm") <= 0.1
        del line["factor"], expected["factor"]
        for key in ("layers", "largest", "grew"):
            assert line.pop(key, {}) == pytest.approx(expected.pop(key, {}), 1e-5)
        assert line.pop("grad_norm") == pytest.approx(expected.pop("grad_norm"), 1e-5 * IS_PORTABLE)
        assert line == expected


def test_a_resumed_run_goes_on_to_the_bit():
    model, resumed = small_model(), small_model()
    receivers = Receiver(model.parameters()), Receiver(resumed.parameters())
    clipper = gradclip.clip_in_backward(model, 0.1)
    for step in range(3):
        backward(model, step)
    later = gradclip.clip_in_backward(resumed, 0.1)
    later.load_state_dict(json.loads(json.dumps(clipper.state_dict())))
    backward(model, 3)
    backward(resumed, 3)
    assert torch.equal(flat(receivers[0].take()), flat(receivers[1].take()))
    assert later.report.step == 4


def test_a_damaged_state_changes_nothing_and_a_clippers_state_loads():
    clipper = gradclip.clip_in_backward(small_model(), 1.0)
    before = clipper.state_dict()
    for damage in ({"shares": dict.fromkeys(before["in_backward"]["shares"], -1.0)}, {"steps": ""}):
        with pytest.raises(ValueError, match="damaged"):
            clipper.load_state_dict({**before, "in_backward": before["in_backward"] | damage})
    with pytest.raises(ValueError, match="version"):
        calm = before["in_backward"] | {"was_calm": False}
        clipper.load_state_dict({**before, "version": 99, "in_backward": calm})
    assert clipper.state_dict() == before

    exact = gradclip.Clipper(small_model(), gradclip.Norm(2.0))
    exact.clip()
    clipper.load_state_dict(exact.state_dict())
    assert clipper.totals()["steps"] == 1
