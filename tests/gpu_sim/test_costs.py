"""Launches, host waits and extra memory: the numbers that docs/cuda.md gives."""

import math

import gpu_sim
import pytest
import torch

import gradclip

WIDE, HIDDEN, WORDS = 4096, 14336, 128256
_ATTENTION = [(WIDE, WIDE), (1024, WIDE), (1024, WIDE), (WIDE, WIDE), (WIDE,)]
_FEED_FORWARD = [(HIDDEN, WIDE), (HIDDEN, WIDE), (WIDE, HIDDEN), (WIDE,)]
LLAMA_8B = [(WORDS, WIDE), *(_ATTENTION + _FEED_FORWARD) * 32, (WIDE,), (WORDS, WIDE)]
_GPT2_BLOCK = [(768, 2304), (2304,), (768, 768), (768, 3072), (3072,), (3072, 768), *[(768,)] * 6]
GPT2 = [(50257, 768), (1024, 768), *_GPT2_BLOCK * 12, (768,), (768,)]
LORA = [(16, WIDE)] * 448
MIB = 1 << 20


@pytest.fixture(autouse=True)
def _on_tested_kernels(monkeypatch):
    monkeypatch.delenv("GRADCLIP_CUDA_KERNELS", raising=False)
    gradclip.get_total_norm(torch.ones(1, device="cuda"))
    yield
    torch.cuda.empty_cache()


def parameters_of(shapes, dtype=torch.float32):
    parameters = [torch.empty(s, dtype=dtype, device="cuda", requires_grad=True) for s in shapes]
    for parameter in parameters:
        parameter.grad = torch.empty_like(parameter)
    return parameters


def cost_of(call):
    with gpu_sim.without_values():
        call()
        with gpu_sim.counted() as cost:
            call()
    return cost


@pytest.mark.parametrize(
    ("shapes", "dtype"), [(GPT2, torch.float32), (LORA, torch.float32), (LLAMA_8B, torch.bfloat16)]
)
def test_the_functions(shapes, dtype):
    parameters = parameters_of(shapes, dtype)
    theirs = cost_of(lambda: torch.nn.utils.clip_grad_norm_(parameters, 1))
    for order in (1, 2, math.inf):
        ours = cost_of(lambda order=order: gradclip.clip_grad_norm_(parameters, 1, order))
        assert (ours.launches, ours.copies, ours.waits) == (4, 0, 0)
        assert ours.launches < theirs.launches and ours.peak_bytes < 8192
    ours = cost_of(lambda: gradclip.clip_grad_value_(parameters, 1))
    assert (ours.launches, ours.waits, ours.peak_bytes) == (1, 0, 0)


@pytest.mark.parametrize("path", ["kernels", "portable"])
@pytest.mark.parametrize("odd", ["float32", "float64", "strided", "order 3", "agc"])
def test_one_odd_tensor_beside_a_large_model(odd, path, monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "1" if path == "kernels" else "0")
    parameters = parameters_of(LLAMA_8B, torch.bfloat16)
    parameters += parameters_of([()], torch.float64) if odd == "float64" else parameters_of([WIDE])
    if odd == "strided":
        parameters[-1].grad = torch.empty(2 * WIDE, device="cuda")[::2]
    if odd == "agc":
        attachment = gradclip.Attachment(gradclip.AGC())
        cost = cost_of(lambda: attachment.prepare("main", parameters).hand_off())
    else:
        cost = cost_of(lambda: gradclip.clip_grad_norm_(parameters, 1, 2 + (odd == "order 3")))
    assert cost.peak_bytes < 64 * MIB and cost.waits <= (odd == "agc")
    if path == "kernels" and odd != "order 3":
        assert any("Measure" in call.name for call in cost.own_kernels) and cost.launches < 60


@pytest.mark.filterwarnings("ignore:.*AdaGC")
@pytest.mark.parametrize("extra", ["plain", "scaler", "log"])
@pytest.mark.parametrize(
    ("rule", "fused", "launches", "waits"),
    [
        ("norm(1)", True, 4, 0),
        ("norm(1)", False, 4, 1),
        ("value(0.5)", True, 7, 0),
        ("skipabove(1e9) + norm(1)", True, 4, 0),
        ("skipspikes(window=4, sigmas=1e9) + zclip(warmup_steps=2)", True, 4, 0),
        ("autoclip", True, 4, 0),
        ("autoclip", False, 4, 1),
        ("adagc(warmup_steps=2)", True, 4, 1),
        ("agc", True, 6, 1),
        ("agc", False, 6, 1),
    ],
)
def test_what_the_clipper_adds_to_a_step(rule, fused, launches, waits, extra, tmp_path):
    def cost_of_steps(with_clipper, steps=4):
        torch.manual_seed(0)
        model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(10))).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
        scaler = torch.amp.GradScaler(init_scale=4, enabled=extra == "scaler")
        clipper = gradclip.Clipper(model, rule, log=tmp_path / "log" if extra == "log" else None)

        def step(size):
            scaler.scale(torch.ones((), device="cuda"))
            for parameter in model.parameters():
                parameter.grad = torch.full_like(parameter, size)
            clipper.step(optimizer, scaler=scaler) if with_clipper else optimizer.step()

        for size in (1, 2, 3):
            step(size)
        costs = []
        for i in range(steps):
            with gpu_sim.counted() as cost:
                step(10.0**i)
            costs.append(cost)
        if with_clipper:
            assert clipper.totals()["clipped"] >= steps - 1
            assert rule != "norm(1)" or all(cost.waits == waits for cost in costs)
        return max(c.launches for c in costs), max(c.waits_for_new_work for c in costs)

    ours, bare = cost_of_steps(True), cost_of_steps(False)
    launches += 3 if extra == "scaler" else 0
    assert ours[0] - bare[0] <= launches and (ours[1], bare[1]) == (waits, 0)


def test_all_work_goes_to_the_current_stream_of_the_gradients_device():
    parameter = torch.ones(3, 3, device="cuda:1", requires_grad=True)
    parameter.grad, stream = torch.ones_like(parameter), torch.cuda.Stream(1)
    stream.wait_stream(torch.cuda.current_stream(1))
    with torch.cuda.stream(stream), torch.cuda.device(0), gpu_sim.counted() as cost:
        gradclip.clip_grad_norm_(parameter, 1)
        gradclip.Clipper([parameter], gradclip.AGC()).clip()
    work = [call for call in cost.calls if call.kind != "query"]
    assert {(call.device, call.stream) for call in work} == {(1, stream.cuda_stream)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fused_optimizer_is_handed_a_divisor_only_while_steps_are_clipped(dtype):
    def train(reads_reports):
        parameter = torch.zeros(99, dtype=dtype, device="cuda", requires_grad=True)
        optimizer, handed = torch.optim.SGD([parameter], 1, fused=True), []
        optimizer.register_step_post_hook(lambda o, *_: handed.append(hasattr(o, "grad_scale")))
        clipper = gradclip.Clipper(parameter, gradclip.Norm(1))
        torch.manual_seed(0)
        for size in (0.01, 0.01, 7, 7, 0.01, 0.01):
            parameter.grad = size * torch.randn(99).to("cuda", dtype)
            report = clipper.step(optimizer)
            assert not reads_reports or report.clipped == (size > 1)
        return handed, parameter.tolist()

    handed, weights = train(reads_reports=True)
    assert handed == [dtype == torch.float32 and step in (3, 4) for step in range(6)]
    assert weights == train(reads_reports=False)[1]
