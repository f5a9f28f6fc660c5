"""What the portable path costs on a GPU, beside torch's function. See ARCHITECTURE.md."""

import math
from collections import Counter

import gpu_sim
import pytest
import torch

import gradclip
from exact import DTYPES, ORDERS, assert_close, exact_norm, tie, with_grad
from gradclip._backend.portable import TorchExecutor

BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
MOST_BYTES = 64 << 20


def gpt2(dtype, width=768):
    sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    block = [*sizes, *((columns,) for _, columns in sizes), *[(width,)] * 4]
    return [(shape, dtype) for shape in [(50257, width), (1024, width), *block * 12]]


def llama(dtype, layers=32, width=4096, hidden=14336):
    attention = [(width, width), (1024, width)] * 2
    block = [*attention, (hidden, width), (hidden, width), (width, hidden), (width,), (width,)]
    return [(shape, dtype) for shape in [*[(128256, width)] * 2, (width,), *block * layers]]


MODELS = {
    "gpt2": gpt2(F32),
    "gpt2 in float16": gpt2(F16),
    "gpt2 and a float64 scalar": [*gpt2(F32), ((), F64)],
    "lora": [((16, 4096), F32)] * 448,
    "lora in bfloat16": [((16, 4096), BF16)] * 448,
    "llama": llama(BF16),
    "llama and a float32 tensor": [*llama(BF16), ((4096,), F32)],
    "llama and a float64 scalar": [*llama(BF16), ((), F64)],
}


@pytest.fixture(autouse=True)
def _portable(monkeypatch):
    monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", "0")
    yield
    torch.cuda.empty_cache()


def costs(tensors, *calls):
    """Of each call, on parameters of these shapes and dtypes."""
    found = []
    with gpu_sim.without_values():
        parameters = [torch.empty(shape, dtype=dtype, device="cuda") for shape, dtype in tensors]
        for parameter in parameters:
            parameter.grad = torch.empty_like(parameter.requires_grad_())
        for call in calls:
            with gpu_sim.counted() as cost:
                call(parameters, 1.0)
            found.append(cost)
    return found


@pytest.mark.parametrize("name", MODELS)
def test_a_norm_clip(name):
    ours, theirs = costs(MODELS[name], gradclip.clip_grad_norm_, torch.nn.utils.clip_grad_norm_)
    print(f"{name}: {ours.launches} launches, torch {theirs.launches}, {ours.peak_bytes >> 20} MiB")
    # No fused operator multiplies bfloat16 by a float32. Small tensors are joined for it.
    one_each = sum(dtype == BF16 for _, dtype in MODELS[name])
    assert ours.launches <= theirs.launches + 30 + (10 if "lora in" in name else one_each)
    assert (ours.waits, ours.own_kernels) == (0, [])
    assert ours.peak_bytes < MOST_BYTES


@pytest.mark.parametrize("tensors", [llama(F32), [((128256, 4096), F32), *[((8,), F32)] * 1100]])
def test_a_long_float32_list_pays_for_its_second_pass(tensors):
    """Its factor is applied in two steps, since one float32 could underflow."""
    ours, theirs = costs(tensors, gradclip.clip_grad_norm_, torch.nn.utils.clip_grad_norm_)
    print(f"{ours.launches} launches, torch {theirs.launches}, {ours.peak_bytes >> 20} MiB")
    assert ours.launches <= theirs.launches * 1.5 + 30
    assert ours.peak_bytes < MOST_BYTES


def test_bfloat16_is_multiplied_in_float32():
    (cost,) = costs([((2**20,), BF16)] * 20, gradclip.clip_grad_norm_)
    name, count = Counter(cost.named("kernel")).most_common(1)[0]
    assert count >= 20 and "BinaryFunctorIfff" in name  # Mangled from <float, float, float>.


def test_a_factor_from_the_host_takes_one_vectorised_pass():
    def scale(parameters, _):
        grads = dict(enumerate(parameter.grad for parameter in parameters))
        TorchExecutor(grads, grads[0].device, writable=True).scale(list(grads), 0.3)

    (cost,) = costs([((2**20,), BF16)] * 9, scale)
    (name,) = set(cost.named("kernel"))
    assert cost.launches == 9 and "vectorized_elementwise" in name and "MulFunctorIf" in name


@pytest.mark.parametrize("name", ["gpt2", "lora in bfloat16"])
def test_a_value_clip(name):
    ours, theirs = costs(MODELS[name], gradclip.clip_grad_value_, torch.nn.utils.clip_grad_value_)
    assert ours.launches <= theirs.launches
    assert (ours.waits, ours.peak_bytes) == (0, 0)


# A copy of any of the large ones in float64 would be far over the bound.
MIXED = [((14336, 4096), BF16), ((2**24,), F64), ((2, 2**22), torch.complex64), *[((99,), F32)] * 9]


@pytest.mark.parametrize("order", [2, 1, math.inf, -math.inf, 0, 3])
def test_any_order_and_dtype_takes_little_memory(order):
    (cost,) = costs(MIXED, lambda parameters, _: gradclip.clip_grad_norm_(parameters, 1, order))
    assert cost.waits == 0
    assert cost.peak_bytes < MOST_BYTES


def test_row_sums_take_little_memory():
    (cost,) = costs(MIXED, lambda weights, _: gradclip.Clipper(weights, gradclip.AGC(0.1)).clip())
    assert cost.peak_bytes < MOST_BYTES


def test_a_call_can_be_captured():
    parameters = [with_grad([3], dtype) for dtype in (*DTYPES, F64)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        norm = gradclip.clip_grad_norm_(parameters, 1, eps=0)
    for value in (2, 16):
        for parameter in parameters:
            parameter.grad.fill_(value)
        graph.replay()
        assert_close(norm, 2 * value)
        assert [parameter.grad.item() for parameter in parameters] == [0.5] * 4


@pytest.mark.parametrize("order", ORDERS)
def test_it_is_close_where_the_kernels_are_exact(order, monkeypatch):
    torch.manual_seed(1)
    tensors = [torch.randn(9001).to(dtype) for dtype in DTYPES]
    tensors.append(torch.tensor([0, *tie(2, 2**24 + 1)]))
    norm = exact_norm([tensor[1:] for tensor in tensors], order)

    def clipped(device, kernels):
        monkeypatch.setenv("GRADCLIP_CUDA_KERNELS", kernels)
        grads = [tensor.to(device, copy=True)[1:] for tensor in tensors]
        found = gradclip.clip_grad_norm_([with_grad(grad) for grad in grads], norm / 3, order)
        return found, [grad.cpu() for grad in grads]

    _, expected = clipped("cpu", "0")
    found, grads = clipped("cuda", "1")
    assert found.item() == norm
    assert all(map(torch.equal, grads, expected))
    found, grads = clipped("cuda", "0")
    assert_close(found, norm)
    torch.testing.assert_close(grads, expected)
