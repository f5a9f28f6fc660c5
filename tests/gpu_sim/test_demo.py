"""The demo's own model and gradients, on the kernels."""

import gpu_sim
import pytest
import torch

import gradclip
from exact import with_grad
from scripts import ROOT, output_of


@pytest.fixture(autouse=True)
def _on_the_kernels(monkeypatch):
    monkeypatch.delenv("GRADCLIP_CUDA_KERNELS", raising=False)


def test_the_demo_trains_on_the_cards_that_it_finds():
    output = output_of("demo.py", "--steps=3")
    assert "On Stand-in GPU" in output and "portable" not in output
    assert "corrupted batch  clipped" in output and "gradclip 3 of 3 steps" in output


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_its_gradients_are_clipped_to_the_bits_of_the_cpu(dtype, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    import demo

    model, tokens = demo.load(None)
    rows = demo.text.batch(tokens, 2, 64, seed=0)
    model(rows, labels=rows).loss.backward()
    on_cpu = [with_grad(p.grad.to(dtype)) for p in model.parameters()]
    on_gpu = [with_grad(p.grad.cuda()) for p in on_cpu]
    with gpu_sim.counted() as cost:
        norm = gradclip.clip_grad_norm_(on_gpu, 2)
    assert cost.own_kernels and norm.item() == gradclip.clip_grad_norm_(on_cpu, 2).item() > 2
    assert all(torch.equal(a.grad.cpu(), b.grad) for a, b in zip(on_gpu, on_cpu, strict=True))
