"""What only a GPU can show. `make gpu-sim` and `make gpu-check` run this on CUDA tensors."""

import math

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import gradclip
import gradclip._backend.info
from exact import DEVICE, DTYPES, ORDERS, assert_close, with_grad
from gradclip._torch.groups import reduce_group

pytestmark = pytest.mark.any_device
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU, or make gpu-sim")


@pytest.fixture(autouse=True)
def _on_the_kernels(monkeypatch):
    monkeypatch.delenv("GRADCLIP_CUDA_KERNELS", raising=False)


@pytest.fixture(params=["kernels", "portable"])
def _on_either_path(request, monkeypatch, _on_the_kernels):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "1" if request.param == "kernels" else "0")
    gradclip.get_total_norm(torch.ones(1, device=DEVICE))  # The self-test, which waits.


def parameters_on(device, small=1300):
    """With the default, they are more than one launch takes."""
    torch.manual_seed(0)
    sizes = [1, 7, 4097, 300_001, *[33] * small]
    values = [(torch.randn(n + 1) * 2.0 ** (i % 9)).to(DTYPES[i % 3]) for i, n in enumerate(sizes)]
    return [with_grad(value.to(device)[1:], weight=value[:-1].clone()) for value in values]


def result(parameters, norm):
    return torch.as_tensor(norm).cpu(), [p.grad.cpu() for p in parameters]


def clipped(device, order=2.0, small=1300):
    parameters = parameters_on(device, small)
    return result(parameters, gradclip.clip_grad_norm_(parameters, 0.25, order))


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@needs_gpu
def test_the_kernels_are_in_use():
    assert gradclip._backend.info.device_paths()["cuda:0"] == "native kernels; self-test passed"


@pytest.mark.parametrize("order", ORDERS)
def test_the_bits_of_the_cpu(order):
    small = 1300 if order == 2 else 20
    assert_same_bits(clipped(DEVICE, order, small), clipped("cpu", order, small))


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize("order", [1, 2])
def test_heavy_tails_have_the_bits_of_the_cpu(dtype, order):
    generator = torch.Generator().manual_seed(0)
    for spread in (2, 5, 9, 20):
        exponents = torch.randn(40_001, generator=generator).mul(spread).clamp(max=12)
        values = (torch.randn(40_001, generator=generator) * exponents.exp2()).to(dtype)
        norm = gradclip.get_total_norm(values.to(DEVICE)[1:], order)
        assert_same_bits(norm.cpu(), gradclip.get_total_norm(values[1:], order))


@needs_gpu
@pytest.mark.parametrize(
    "rule", ["norm(0.25)", "value(2)", "zclip(max_norm=1)", "autoclip", "adagc", "agc"]
)
def test_the_clipper_writes_the_bits_of_the_cpu(rule):
    def two_steps(device):
        parameters = parameters_on(device, small=20)
        clipper = gradclip.Clipper(parameters, rule)
        norms = []
        for _ in range(2):
            torch._foreach_mul_([p.grad for p in parameters], 2)
            pending = clipper.prepare()
            norms.append(pending.apply().grad_norm)
            pending.close()
        return result(parameters, norms)

    assert_same_bits(two_steps("cuda"), two_steps("cpu"))


@pytest.mark.parametrize("order", ORDERS)
def test_a_float64_gradient_beside_the_others(order):
    def with_one(device):
        odd = with_grad(torch.tensor([1e3 / 3, 1e-9 / 3], dtype=torch.float64, device=device))
        parameters = [*parameters_on(device, small=3), odd]
        return gradclip.clip_grad_norm_(parameters, 0.25, order).cpu(), odd.grad.cpu()

    torch.testing.assert_close(with_one(DEVICE), with_one("cpu"), rtol=1e-14, atol=0)


@needs_gpu
def test_the_portable_path(monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "0")
    torch.testing.assert_close(clipped("cuda", small=20), clipped("cpu", small=20))


@needs_gpu
@pytest.mark.usefixtures("_on_either_path")
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_host_sync():
    parameters = [with_grad([3, 4])]
    optimizer = torch.optim.AdamW(parameters, fused=True)
    scaler = torch.amp.GradScaler(init_scale=1)
    clipper = gradclip.Clipper(parameters, gradclip.Norm(0.5), per_parameter=True)
    optimizer.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        gradclip.clip_grad_norm_(parameters, 1)
        gradclip.clip_grad_value_(parameters, 1)
        report = clipper.step(optimizer, scaler=scaler)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert report.grad_norm == pytest.approx(1) and report.clipped


@needs_gpu
@pytest.mark.usefixtures("_on_either_path")
@pytest.mark.parametrize(
    "call",
    [
        lambda ps: gradclip.clip_grad_norm_(ps, 0.25),
        lambda ps: gradclip.clip_grad_norm_(ps, 0.25, 3),
        lambda ps: gradclip.clip_grad_value_(ps, 0.25),
        lambda ps: gradclip.clip_grads_with_norm_(
            ps, 0.25, gradclip.get_total_norm([p.grad for p in ps], math.inf)
        ),
    ],
    ids=["norm", "order 3", "value", "in two calls"],
)
def test_the_functions_in_a_graph(call):
    parameters, graph = parameters_on("cuda", small=5), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        norm = call(parameters)
    for size in (1, 2**-16, 4):
        eager = parameters_on("cuda", small=5)
        for mine, its in zip(parameters, eager, strict=True):
            mine.grad.copy_(its.grad.mul_(size))
        graph.replay()
        expected = call(eager)
        assert_same_bits(*(result(ps, n or 0) for ps, n in ((parameters, norm), (eager, expected))))


@needs_gpu
@pytest.mark.usefixtures("_on_either_path")
@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize("scaled", [False, True])
def test_a_whole_step_in_a_graph(scaled):
    def train(captured):
        parameter = with_grad([3, 4], weight=[1, 1])
        optimizer = torch.optim.AdamW([parameter], 0.1, fused=True, capturable=True)
        scaler = torch.amp.GradScaler(init_scale=4, enabled=scaled)
        clipper, graph = gradclip.Clipper([parameter], gradclip.Norm(1)), torch.cuda.CUDAGraph()
        scaler.scale(parameter.grad)
        clipper.step(optimizer, scaler=scaler)
        if captured:
            with torch.cuda.graph(graph):
                clipper.step(optimizer, scaler=scaler)
        for gradient in ([30, -40], [math.nan, 1], [0.1, 0.2]):
            parameter.grad.copy_(torch.tensor(gradient))
            graph.replay() if captured else clipper.step(optimizer, scaler=scaler)
        assert optimizer.state[parameter]["step"] == 3
        return parameter.detach(), optimizer.state[parameter], scaler.get_scale()

    assert_same_bits(train(captured=True), train(captured=False))


@needs_gpu
@pytest.mark.parametrize(("rule", "fused"), [("zclip", True), ("norm(1)", False)])
def test_a_step_that_must_read_back_is_refused_in_a_graph(rule, fused):
    parameter, graph = with_grad([3, 4]), torch.cuda.CUDAGraph()
    optimizer = torch.optim.AdamW([parameter], fused=fused, capturable=True)
    clipper = gradclip.Clipper([parameter], rule)
    clipper.step(optimizer)
    with torch.cuda.graph(graph), pytest.raises((RuntimeError, ValueError), match="CUDA graph"):
        clipper.step(optimizer)


@pytest.mark.usefixtures("_on_either_path")
@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize("fused", [False, True])
def test_a_step_stays_skipped_when_its_inf_has_been_clamped(fused):
    parameter = with_grad([math.inf, 3])
    optimizer = torch.optim.SGD([parameter], 1, fused=fused)
    clipper = gradclip.Clipper([parameter], gradclip.Value(1))
    assert clipper.clip(optimizer).skipped and clipper.step(optimizer).skipped
    assert parameter.tolist() == [0, 0]
    parameter.grad.fill_(3)
    assert not clipper.step(optimizer).skipped and parameter.tolist() == [-1, -1]


@needs_gpu
def test_a_side_stream():
    parameter, stream = with_grad([0, 0]), torch.cuda.Stream()
    gradclip.clip_grad_norm_(parameter, 1)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)  # A kernel on another stream would run before the fill.
        parameter.grad.fill_(3)
        assert gradclip.clip_grad_norm_(parameter, 1, 1).item() == 6


@needs_gpu
@pytest.mark.usefixtures("_on_either_path")
@pytest.mark.parametrize("cpu", [[], ["cpu"]])
def test_every_gpu_in_one_call(cpu):
    devices = [*range(torch.cuda.device_count()), *cpu]
    parameters = [with_grad(torch.full((4,), 2.0, device=device)) for device in devices]
    assert gradclip.clip_grad_norm_(parameters, len(devices), 1).item() == 8 * len(devices)
    assert_close(torch.cat([p.grad.cpu() for p in parameters]), [0.25] * 4 * len(devices))


@needs_gpu
@pytest.mark.usefixtures("_on_either_path")
@pytest.mark.parametrize("other", ["cpu", "last gpu"])
@pytest.mark.parametrize("rule", ["norm(1)", "agc(0.1)"])
@pytest.mark.parametrize("stepped", [True, False])
def test_one_fused_optimizer_over_several_devices(other, rule, stepped):
    def train(devices):
        parameters = [with_grad(torch.zeros(2, device=d), weight=[1, 2]) for d in devices]
        optimizer = torch.optim.AdamW(parameters, 0.1, fused=True)
        clipper = gradclip.Clipper(parameters if stepped else parameters[:1], rule)
        for step in range(4):
            for parameter in parameters:
                parameter.grad.fill_(3.0**step)
            clipper.step(optimizer, stepped=stepped)
        return [(p.detach().cpu(), optimizer.state[p]["exp_avg"].cpu()) for p in parameters]

    second = "cpu" if other == "cpu" else torch.cuda.device_count() - 1
    torch.testing.assert_close(train([0, second]), train(["cpu", "cpu"]))


def test_fsdp2_and_cpu_shards_on_the_devices_own_backend(tmp_path):
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    dist.init_process_group(backend, (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        model = fully_shard(torch.nn.Linear(2, 1, bias=False), mesh=init_device_mesh(DEVICE, (1,)))
        model(torch.tensor([[3.0, 4.0]], device=DEVICE)).sum().backward()
        assert gradclip.clip_grad_norm_(model, 1).item() == 5
        assert_close(model.weight.grad, [[0.6, 0.8]])
        # A call leaves out a group of one, so the group is handed a message directly.
        for device, largest in ((DEVICE, False), (DEVICE, True), ("cpu", False)):
            message = torch.tensor([0, 1, 2**62 + 1], device=device)
            reduce_group(dist.group.WORLD).all_reduce(message, largest)
            assert message.tolist() == [0, 1, 2**62 + 1]
    finally:
        dist.destroy_process_group()
