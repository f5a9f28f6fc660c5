"""The functions and the Clipper on a device that refuses float64."""

import math

import pytest
import torch

import gradclip
from exact import ORDERS, assert_close, with_grad
from ranks import on_ranks

in_own_process = on_ranks(1, pool="standin")


def device():
    from float32_device import STANDIN

    return STANDIN


def parameter(grad, dtype=torch.float32):
    return with_grad(torch.tensor(grad, dtype=dtype).to(device()))


@in_own_process
def test_the_device_refuses_float64():
    with pytest.raises(TypeError, match="float64"):
        parameter([1.0]).double()


@in_own_process
def test_the_functions():
    for order in (*ORDERS, 0, 3):
        for size in (2.0**-100, 1, 2.0**100):
            values = torch.tensor([3.0, -4, 12, 1]) * size
            true = torch.linalg.vector_norm(values.double(), order).item()
            first, second, third = (part.tolist() for part in values.split([2, 1, 1]))
            parameters = [parameter(first), parameter(second, torch.bfloat16), with_grad(third)]
            assert_close(gradclip.clip_grad_norm_(parameters, true / 2, order, eps=0), true)
            assert_close(torch.cat([p.grad.cpu() for p in parameters]), values / 2)
    huge = parameter([3e38] * 4)
    assert gradclip.clip_grad_norm_(huge, 1e-9).isinf()
    assert_close(huge.grad, [5e-10] * 4)
    plain = parameter([3, -4])
    gradclip.clip_grads_with_norm_(plain, 1, gradclip.get_total_norm(plain.grad))
    gradclip.clip_grad_value_(plain, 0.7)
    assert_close(plain.grad, [0.6, -0.7])


RULES = {
    "norm": lambda: gradclip.Norm(1),
    "value": lambda: gradclip.Value(1),
    "zclip": lambda: gradclip.ZClip(warmup_steps=3),
    "adagc": lambda: gradclip.AdaGC(warmup_steps=2),
    "agc": lambda: gradclip.AGC(0.1),
    "chain": lambda: [gradclip.Value(1), gradclip.Norm(1)],
}


def train(rule, where):
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.randn(shape).to(where)) for shape in ((4, 3), (5,))]
    optimizer, reports = torch.optim.SGD(weights, 0.1), []
    clipper = gradclip.Clipper(weights, rule, per_parameter=True)
    for size in (1, 2, 1, 2, math.nan, 1, 100, 1):
        for weight in weights:
            weight.grad = (torch.randn(weight.shape) * size).to(where)
        report = clipper.step(optimizer)
        reports.append([float(report.norm), report.skipped, report.clipped])
    return torch.cat([weight.detach().cpu().flatten() for weight in weights]), reports


@pytest.mark.parametrize("name", RULES)
@in_own_process
def test_a_clipper_trains_as_on_the_cpu(name):
    weights, reports = train(RULES[name](), device())
    expected_weights, expected_reports = train(RULES[name](), "cpu")
    assert_close(weights, expected_weights)
    assert_close(torch.tensor(reports), expected_reports)


@pytest.mark.parametrize("unscaled", [False, True])
@in_own_process
def test_two_optimizers_under_one_scaler(unscaled):
    from float32_device import float64_allowed

    weights = [parameter([0.0]), parameter([0.0])]
    optimizers = [torch.optim.SGD([weight], 1) for weight in weights]
    scaler = torch.amp.GradScaler("standin", 1024)
    clipper = gradclip.Clipper(weights, gradclip.Norm(1))
    for second, moved in ((4, [-0.6, -0.8]), (math.inf, [-0.6, -0.8]), (4, [-1.2, -1.6])):
        for weight, value in zip(weights, (3.0, float(second)), strict=True):
            weight.grad = scaler.scale(torch.tensor([value]).to(device()))
        if unscaled:
            with float64_allowed():
                scaler.unscale_(optimizers[0])
        report = clipper.step(optimizers, scaler=scaler)
        assert report.skipped == (second == math.inf)
        assert_close(torch.cat(weights), moved)
    assert scaler.get_scale() == 512
