"""A clip that the card has decided, and that the caller finishes in a way of its own."""

import itertools
import math

import gpu_sim
import pytest
import torch

import gradclip
from exact import with_grad

pytestmark = pytest.mark.filterwarnings("ignore:gradclip skipped")


@pytest.fixture(autouse=True, params=["kernels", "portable"])
def _each_path(request, monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "1" if request.param == "kernels" else "0")


ENDINGS = {
    "apply": lambda pending: pending.apply().skipped,
    "keep the scale": lambda pending: pending.apply(unscale=False).skipped,
    "hand off": lambda pending: pending.hand_off(),
}


def outcome(device, rule, values, scale, ending):
    parameter = with_grad(torch.tensor(values, device=device) * scale)
    scaler = torch.amp.GradScaler(device, init_scale=scale, enabled=scale != 1)
    scaler.scale(torch.ones((), device=device))
    clipper = gradclip.Clipper([parameter], rule)
    result = ENDINGS[ending](clipper.prepare(torch.optim.SGD([parameter]), scaler=scaler))
    # A card clamps before the host knows of the skip.
    return result, None if result is True and "value" in rule else parameter.grad.cpu()


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("rule", ["norm(1)", "norm(9)", "value(2)", "norm(1), value(0.7)"])
def test_the_gradients_and_the_factor_are_those_of_the_cpu(rule, ending):
    for values, scale in itertools.product([[3.0, 4.0], [3.0, math.nan], [math.inf, 4.0]], [1, 8]):
        ours, cpus = (outcome(device, rule, values, scale, ending) for device in ("cuda", "cpu"))
        torch.testing.assert_close(ours, cpus, equal_nan=True, msg=f"{values} {ours} {cpus}")


def test_a_hand_off_leaves_bf16_gradients_as_they_are():
    parameter = with_grad(torch.tensor([3, 4], dtype=torch.bfloat16, device="cuda"))
    factor = gradclip.Clipper([parameter], "norm(1)").prepare().hand_off()
    assert factor == pytest.approx(0.2) and parameter.grad.tolist() == [3, 4]


@pytest.mark.parametrize("rule", ["norm(1)", "zclip(max_norm=1)"])
@pytest.mark.parametrize("ending", ["apply", "step", "fused step"])
@pytest.mark.parametrize("from_default", [False, True])
def test_the_writes_go_to_the_stream_that_is_current_by_then(from_default, ending, rule):
    parameter = with_grad([3, 4])
    optimizer = torch.optim.SGD([parameter], 1, fused=ending == "fused step")
    clipper = gradclip.Clipper([parameter], rule)
    first = torch.cuda.default_stream() if from_default else torch.cuda.Stream()
    second = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        pending = clipper.prepare(optimizer)
    with torch.cuda.stream(second), gpu_sim.counted() as cost:
        if ending == "apply":
            pending.apply()
            optimizer.step()
        else:
            pending.step()
    del pending
    with torch.cuda.stream(first):  # These would race, if they got the memory of the decision.
        assert len([torch.zeros(2, device="cuda") for _ in range(50)]) == 50
    torch.cuda.synchronize()
    assert {call.stream for call in cost.calls if call.kind == "kernel"} == {second.cuda_stream}
    assert parameter.tolist() == pytest.approx([-0.6, -0.8])
