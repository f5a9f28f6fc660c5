"""What saving BatchNorm's statistics costs: the numbers that docs/cuda.md gives."""

import gpu_sim
import pytest
import torch
from torch import nn

import gradclip


def cost_of_a_step(layers, device="cuda"):
    model = nn.Sequential(nn.Linear(2, 2), *layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), fused=True)
    clipper = gradclip.Clipper(model, gradclip.Norm(1))
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    clipper.step(optimizer)
    with gpu_sim.counted() as cost:
        clipper.step(optimizer)
    return cost


def batch_norms(count):
    dtypes = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
    return [nn.BatchNorm1d(8, affine=False, dtype=dtypes[i % 4]) for i in range(count)]


@pytest.mark.parametrize(("layers", "launches"), [(53, 1), (400, 1), (401, 2)])
def test_one_launch_takes_400_layers(layers, launches, monkeypatch):
    monkeypatch.delenv("GRADCLIP_CUDA_KERNELS", raising=False)
    bare, cost = cost_of_a_step([]), cost_of_a_step(batch_norms(layers))
    assert cost.launches - bare.launches == launches
    assert (cost.waits, cost.copies, cost.peak_bytes) == (0, bare.copies, bare.peak_bytes)


def test_the_portable_path_takes_all_layers_together(monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "0")
    few, many = (
        cost_of_a_step([nn.BatchNorm1d(8, affine=False) for _ in range(n)]) for n in (2, 20)
    )
    assert (many.launches, many.waits) == (few.launches, 0)


def test_the_launch_goes_to_the_current_stream_of_the_layers_gpu(monkeypatch):
    monkeypatch.delenv("GRADCLIP_CUDA_KERNELS", raising=False)
    stream = torch.cuda.Stream(1)
    with torch.cuda.stream(stream), torch.cuda.device(0):
        cost = cost_of_a_step(batch_norms(2), "cuda:1")
    [call] = [call for call in cost.own_kernels if "SaveStatistics" in call.name]
    assert (call.device, call.stream) == (1, stream.cuda_stream)
