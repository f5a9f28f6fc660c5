"""Leaks, threads, fork, imports and switches."""

import gc
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import gradclip
from exact import with_grad


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_a_hundred_thousand_calls_leak_nothing():
    parameters = [with_grad(torch.ones(8)), with_grad(torch.ones(4, 4)[:, ::2])]
    clipper = gradclip.Clipper(parameters, gradclip.ZClip())

    def run(count):
        for i in range(count):
            gradclip.clip_grad_norm_(parameters, 1)
            if i % 10 == 0:
                clipper.clip()
        return resident_bytes(), sys.getallocatedblocks(), sys.getrefcount(parameters[0].grad)

    before, after = run(1000), run(100_000)
    assert after[0] - before[0] < 2**20
    assert after[1] - before[1] < 500
    assert after[2] == before[2]


def clip_ones(value):
    parameter = with_grad(torch.full((1024, 1024), float(value)))
    return gradclip.clip_grad_norm_(parameter, 512, eps=0).item(), parameter.grad[-1, -1].item()


def test_threads_clip_at_once():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(clip_ones, [1, 2, 4, 8] * 10))
    assert results == [(1024 * value, 0.5) for value in [1, 2, 4, 8] * 10]


def test_a_call_after_fork():
    parameter = with_grad(torch.ones(1024, 1024))
    gradclip.get_total_norm(parameter.grad)  # Starts OpenMP's threads, which a fork loses.
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(gradclip.clip_grad_norm_(parameter, 1).item() / 32))
    )
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 32


def test_import_loads_no_framework_and_heeds_the_switch():
    script = "import gradclip, sys; print(gradclip.build_info()['instruction_set'], *sys.modules)"
    env = {**os.environ, "GRADCLIP_ISA": "baseline"}
    words = subprocess.check_output([sys.executable, "-c", script], env=env, text=True).split()
    assert words[0] == "baseline"
    assert not {"lightning", "transformers", "accelerate", "deepspeed", "matplotlib"} & set(words)


def test_the_cuda_switch_takes_only_0_and_1(monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "yes")
    with pytest.raises(ValueError, match="0 or 1"):
        gradclip.build_info()
