"""The paths beside the CPU kernels: torch operations, simulated CUDA, and torch.compile."""

import math

import pytest
import torch
from gradclip._backends import cuda, host, portable, portable_message
from gradclip._backends.base import CPU, Question
from gradclip._backends.tensors import Tensors
from torch._subclasses.fake_tensor import FakeTensorMode

import gradclip
from exact import DTYPES, ORDERS, Foreign, assert_close, exact_norm, tie, with_grad


def foreign(values, dtype=torch.float32):
    return with_grad(torch.as_tensor(values, dtype=dtype).as_subclass(Foreign))


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
@pytest.mark.parametrize("order", [*ORDERS, 0, 3, -1])
def test_a_subclass_beside_a_plain_tensor(order, size):
    torch.manual_seed(0)
    values = torch.randn(300) * size
    parameters = [foreign(values[:200].clone()), with_grad(values[200:].clone())]
    true = torch.linalg.vector_norm(values.double(), order)
    norm = gradclip.clip_grad_norm_(parameters, true / 2, order, eps=0)
    assert type(norm) is torch.Tensor
    assert_close(norm, true)
    assert_close(parameters[0].grad.as_subclass(torch.Tensor), values[:200] / 2)


@pytest.mark.parametrize("widest", [torch.float64, torch.float32])
@pytest.mark.parametrize("order", [*ORDERS, 0])
@pytest.mark.parametrize(
    "values", [[3, 4], [0, 0], [3e38] * 4, [3e-30, 4e-30], [1, math.inf], [math.inf, math.nan]]
)
def test_either_path_reads_the_others_message(values, order, widest, monkeypatch):
    """float32 is what a device without float64 computes in."""
    for module in (portable, portable_message, gradclip._backends.base):
        monkeypatch.setattr(module, "widest_dtype", lambda device: widest)
    tensor, question = torch.tensor(values, dtype=torch.float32), Question(order, 1.0, 1e-6)
    native = Tensors([tensor]).backends[0].measure(question, True, False).message
    rough = portable.Portable({0: tensor}, 1, CPU, False).measure(question, True, False).message
    expected = host.finish(native, question)
    for verdict in (
        portable_message.finish(native, question),
        host.finish(rough, question),
        portable_message.finish(rough, question),
    ):
        assert_close(verdict.norm, expected.norm)
        assert_close(
            torch.tensor(math.prod(map(float, verdict.factors)), dtype=torch.float64),
            expected.factors[0],
        )
        assert bool(verdict.skip) == expected.skip


def test_portable_writes():
    half = foreign([30000, 40000], torch.float16)
    gradclip.clip_grad_norm_(half, 1e-3)
    assert half.grad.tolist() == pytest.approx([6e-4, 8e-4], rel=1e-3)
    mixed = foreign([-math.inf, 0.5, math.nan])
    gradclip.clip_grad_value_(mixed, 1)
    assert mixed.grad.tolist() == pytest.approx([-1, 0.5, math.nan], nan_ok=True)


@pytest.mark.parametrize("order", [2, 3, "inf"])
def test_tensors_without_data_need_no_host_sync(order):
    meta = with_grad(torch.ones(3, device="meta"))
    assert gradclip.clip_grad_norm_(meta, 1, order).is_meta
    gradclip.clip_grad_value_(meta, 1)
    with FakeTensorMode():
        assert gradclip.clip_grad_norm_(with_grad(torch.ones(3)), 1, order).shape == ()


def test_zero_and_functional_tensors_are_not_dereferenced():
    assert gradclip.get_total_norm([torch._efficientzerotensor(9), torch.ones(4)]).item() == 2
    norm = torch.func.functionalize(lambda x: gradclip.get_total_norm(x * 2))(torch.ones(4))
    assert norm.item() == 4


@pytest.mark.parametrize("order", ORDERS)
def test_the_cuda_back_end_on_a_simulated_grid(order):
    torch.manual_seed(1)
    tensors = [torch.randn(9001).to(dtype)[1:] for dtype in DTYPES] + [
        torch.tensor(tie(2, 2**24 + 1))
    ]
    norm, expected = exact_norm(tensors, order), [t.clone() for t in tensors]
    gradclip.clip_grad_norm_([with_grad(t) for t in expected], norm / 3, order)
    kernels = cuda.Cuda(list(tensors), CPU, writable=True)
    question = Question(order, norm / 3, 1e-6)
    verdict = cuda.finish(kernels.measure(question, True, True).message, question)
    kernels.scale(*verdict.factors)
    assert verdict.norm.item() == norm
    assert all(map(torch.equal, tensors, expected))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiles_into_one_graph(backend):
    model = torch.nn.ParameterList([with_grad(torch.tensor([3.0])), with_grad(torch.tensor([4.0]))])

    @torch.compile(fullgraph=True, backend=backend)
    def clip():
        first = gradclip.clip_grad_norm_(model.parameters(), 2.5)
        second = gradclip.get_total_norm([p.grad for p in model])
        gradclip.clip_grads_with_norm_(model, 1.0, second)
        gradclip.clip_grad_value_(model.parameters(), 0.7)
        return torch.stack([first, second])

    assert_close(clip(), [5, 2.5])
    assert_close(torch.cat([p.grad for p in model]), [0.6, 0.7])


def test_a_clipper_in_compiled_code():
    parameter = with_grad(torch.tensor([3.0, 4.0]))
    clipper = gradclip.Clipper([parameter], gradclip.Norm(1))
    assert torch.compile(lambda: clipper.clip().norm + 1, backend="eager")().item() == 6
    assert_close(parameter.grad, [0.6, 0.8])
