"""The kernels are the default, once a device has passed their self-test."""

import subprocess
import sys
import warnings

import gpu_sim
import pytest
import torch

import gradclip
from exact import assert_close, with_grad
from gradclip import _native
from gradclip._backend import cuda_build, cuda_kernels, info


@pytest.fixture(autouse=True)
def _as_in_a_new_process(monkeypatch):
    monkeypatch.delenv("GRADCLIP_CUDA_KERNELS", raising=False)
    monkeypatch.setattr(cuda_kernels, "_obstacles", {})
    monkeypatch.setattr(cuda_kernels, "_warned", set())


def clip(device="cuda:0"):
    parameter = with_grad(torch.tensor([3.0, 4.0], device=device))
    with gpu_sim.counted() as cost:
        gradclip.clip_grad_norm_(parameter, 1)
    assert_close(parameter.grad, [0.6, 0.8])
    return cost


def test_each_device_is_tested_once_in_little_memory():
    for device in (0, 1):
        with warnings.catch_warnings(action="error"):
            first, second = clip(device), clip(device)
        assert len(first.own_kernels) > 20 and first.peak_bytes < 2 << 20
        assert 0 < len(second.own_kernels) <= 5 and second.waits == 0
        assert {call.device for call in first.own_kernels} == {device}
        assert not second.named("query"), "occupancy is asked only once"


def test_importing_calls_no_gpu():
    check = (
        "import gpu_sim, torch; gpu_sim.runtime.sim_list(True); import gradclip;"
        "gradclip.get_total_norm(torch.ones(1)); gradclip.build_info();"
        "assert not torch.cuda.is_initialized() and not gpu_sim.runtime.sim_list(False)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_switch(monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "0")
    with warnings.catch_warnings(action="error"):
        assert not clip().own_kernels
    assert info.device_paths()["cuda:1"] == "portable path, because GRADCLIP_CUDA_KERNELS is 0"
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "")
    assert clip().own_kernels
    assert info.device_paths()["cuda:1"] == "native kernels; self-test passed"


def test_kernels_that_give_wrong_bits_are_not_used():
    with gpu_sim.without_values(), pytest.warns(UserWarning, match="self-test differs"):
        assert not cuda_kernels.usable(0)
    with warnings.catch_warnings(action="error"):
        assert not clip().own_kernels and clip("cuda:1").own_kernels
    assert "self-test differs" in info.device_paths()["cuda:0"]


@pytest.mark.parametrize(
    ("name", "answer", "words"),
    [
        ("cuda_architectures", [], "install gradclip again with GRADCLIP_CUDA=ON"),
        ("cuda_obstacle", "CUDA: no kernel image", r"no kernel image; the GPU is sm_\d+, and"),
    ],
)
def test_kernels_that_are_absent_give_one_warning(name, answer, words, monkeypatch):
    monkeypatch.setattr(_native, name, lambda *_: answer)
    with pytest.warns(UserWarning, match=words) as caught:
        assert not any(clip(device).own_kernels for device in (0, 0, 1))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("nvcc", "served", "words"),
    [
        ("13.2", (12, 8), r"need driver 580, .* only CUDA 12\.8 .* an nvcc of CUDA 12\)"),
        ("12.9", (12, 0), r"need driver 530, .* only CUDA 12\.0 \(update the driver\)"),
        ("12.9", (12, 2), "cannot load there"),  # This driver is new enough, so it is not blamed.
    ],
)
def test_a_driver_that_is_too_old_is_named(nvcc, served, words, monkeypatch):
    monkeypatch.setattr(_native, "cuda_obstacle", lambda _: "CUDA: some error")
    monkeypatch.setattr(cuda_build, "cuda_build", lambda: cuda_build.CudaBuild(nvcc, "compiled"))
    monkeypatch.setattr(cuda_build, "driver_cuda_version", lambda: served)
    with pytest.warns(UserWarning, match=words):
        assert not clip().own_kernels


def test_a_first_use_inside_a_capture_is_portable_and_not_remembered():
    parameter, graph = with_grad([3, 4]), torch.cuda.CUDAGraph()
    with gpu_sim.counted() as cost, torch.cuda.graph(graph):
        norm = gradclip.clip_grad_norm_(parameter, 1)
    graph.replay()
    assert not cost.own_kernels and norm.item() == 5
    assert_close(parameter.grad, [0.6, 0.8])
    assert clip().own_kernels
