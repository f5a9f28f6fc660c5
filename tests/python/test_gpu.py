"""What only a GPU can show. `make gpu-check` runs this beside the one-process tests."""

import math

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import gradclip
from exact import DEVICE, DTYPES, ORDERS, assert_close, with_grad

needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU: make gpu-check")


def parameters_on(device):
    torch.manual_seed(0)
    sizes = [1, 7, 4097, 3_000_001, *[33] * 1500]
    values = [(torch.randn(n + 1) * 2.0 ** (i % 9)).to(DTYPES[i % 3]) for i, n in enumerate(sizes)]
    return [with_grad(value.to(device)[1:]) for value in values]


def result(parameters, norm):
    return norm.cpu(), [p.grad.cpu() for p in parameters]


def clipped(device, order=2.0):
    parameters = parameters_on(device)
    return result(parameters, gradclip.clip_grad_norm_(parameters, 0.25, order))


def assert_same_bits(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@needs_gpu
def test_the_kernels_are_in_use():
    assert gradclip.build_info()["cuda_kernels"] and gradclip._native.cuda_obstacle(0) == ""


@pytest.mark.parametrize("order", ORDERS)
def test_the_bits_of_the_cpu(order):
    assert_same_bits(clipped(DEVICE, order), clipped("cpu", order))


@needs_gpu
def test_the_portable_path(monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "0")
    torch.testing.assert_close(clipped("cuda"), clipped("cpu"))


@needs_gpu
@pytest.mark.parametrize("kernels", ["0", "1"])
def test_no_host_sync(kernels, monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", kernels)
    parameters = [with_grad([3, 4])]
    optimizer, scaler = (
        torch.optim.AdamW(parameters, fused=True),
        torch.amp.GradScaler(init_scale=1),
    )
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
def test_graph_capture_and_replay():
    parameters, fresh = parameters_on("cuda"), parameters_on("cuda")
    gradclip.clip_grad_norm_(parameters, 0.25)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        norm = gradclip.clip_grad_norm_(parameters, 0.25)
    for _ in range(2):
        torch._foreach_copy_([p.grad for p in parameters], [p.grad for p in fresh])
        graph.replay()
        assert_same_bits(result(parameters, norm), clipped("cpu"))


@needs_gpu
def test_a_side_stream():
    parameter, stream = with_grad([0, 0]), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)  # A kernel on another stream would run before the fill.
        parameter.grad.fill_(3)
        assert gradclip.clip_grad_norm_(parameter, 1, 1).item() == 6


@needs_gpu
def test_the_cpu_and_every_gpu_in_one_call():
    devices = ["cpu", *range(torch.cuda.device_count())]
    parameters = [with_grad(torch.full((4,), 2.0, device=device)) for device in devices]
    assert gradclip.clip_grad_norm_(parameters, len(devices), 1).item() == 8 * len(devices)
    assert_close(torch.cat([p.grad.cpu() for p in parameters]), [0.25] * 4 * len(devices))


def test_fsdp2_and_cpu_shards_on_the_devices_own_backend(tmp_path):
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    dist.init_process_group(backend, (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        model = fully_shard(torch.nn.Linear(2, 1, bias=False), mesh=init_device_mesh(DEVICE, (1,)))
        model(torch.tensor([[3.0, 4.0]], device=DEVICE)).sum().backward()
        assert gradclip.clip_grad_norm_(model, 1).item() == 5
        assert_close(model.weight.grad, [[0.6, 0.8]])
        # A group of one is normally left out. Here it must carry the message.
        layout = gradclip._flow.layout.Layout(
            stages=[gradclip._flow.axes.group_axis(dist.group.WORLD)]
        )
        for device, order in ((DEVICE, 2.0), (DEVICE, math.inf), ("cpu", 2.0)):
            parameters = parameters_on(device)
            question = gradclip._backends.base.Question(order, 0.25, 1e-6)
            norm = gradclip._flow.calls._clip_norm(
                gradclip._flow.find.find(parameters), layout, question, False
            )
            assert_same_bits(result(parameters, norm), clipped("cpu", order))
    finally:
        dist.destroy_process_group()
