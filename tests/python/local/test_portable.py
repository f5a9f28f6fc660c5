"""The paths beside the CPU kernels: torch operations, and torch.compile."""

import math

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode

import gradclip
from exact import ORDERS, Foreign, assert_close, with_grad
from gradclip import _native
from gradclip._backend import portable as _portable
from portable import CPU, HEADER_WORDS, NORM_WORDS, SETTINGS, exact_message, imitate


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
    if widest == torch.float32:
        imitate("float32", monkeypatch)
    tensor, groups = torch.tensor(values, dtype=torch.float32), [(1.0, 1e-6, False)]
    native, rough = exact_message(tensor, order), torch.zeros(HEADER_WORDS + NORM_WORDS).long()
    executor = _portable.TorchExecutor({0: tensor}, CPU, writable=False)
    executor.measure([0], order, 1.0, False, rough[HEADER_WORDS:], None, False)
    for skips in (False, True):
        settings = SETTINGS | {"skips": skips}
        on_host = {name: value for name, value in settings.items() if name != "alone"}
        expected = _native.decide_on_host(native.tolist(), order, groups, **on_host)
        for factors, _, norm, _, skip in (
            _portable.decide(native, order, groups, **settings),
            _native.decide_on_host(rough.tolist(), order, groups, **on_host),
            _portable.decide(rough, order, groups, **settings),
        ):
            assert_close(torch.as_tensor(norm), expected[2])
            assert_close(torch.as_tensor(factors, dtype=torch.float64).prod(), expected[0][0])
            assert not skips or skip[0] == expected[4][0]


def test_portable_writes():
    half = foreign([30000, 40000], torch.float16)
    gradclip.clip_grad_norm_(half, 1e-3)
    assert half.grad.tolist() == pytest.approx([6e-4, 8e-4], rel=1e-3)
    mixed = foreign([-math.inf, 0.5, math.nan])
    gradclip.clip_grad_value_(mixed, 1)
    assert mixed.grad.tolist() == pytest.approx([-1, 0.5, math.nan], nan_ok=True)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("kind", [torch.Tensor, Foreign])
def test_a_subclass_over_another_gradient_is_never_scaled_twice(kind, step):
    buffer = torch.full((4,), 3.0)
    parameters = [with_grad(buffer.as_subclass(kind)), foreign(buffer[::step])]
    if kind is Foreign and step == 1:
        norm = gradclip.clip_grad_norm_(parameters, 1)
        assert_close(buffer * norm, [3] * 4)
    else:
        with pytest.raises(RuntimeError, match="clipped twice"):
            gradclip.clip_grad_norm_(parameters, 1)
        assert buffer.tolist() == [3] * 4


def test_a_norm_that_is_a_subclass():
    parameter = with_grad([3, 4])
    gradclip.clip_grads_with_norm_(parameter, 1, torch.tensor([5.0]).as_subclass(Foreign))
    assert_close(parameter.grad, [0.6, 0.8])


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


@pytest.mark.parametrize("kind", [float, torch.tensor])
def test_a_limit_that_changes_needs_no_graph_for_each_value(kind):
    parameter, backend = with_grad([0.0]), CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, backend=backend)
    def clip(limit):
        norm = gradclip.clip_grad_norm_([parameter], limit * 4, eps=0)
        gradclip.clip_grads_with_norm_([parameter], norm / 2, norm, eps=0)
        gradclip.clip_grad_value_([parameter], limit)

    torch.compiler.reset()
    for limit in range(1, 13):
        parameter.grad.fill_(100)
        clip(kind(limit / 3))
        assert_close(parameter.grad, [limit / 3])
    assert backend.frame_count <= 3
    with pytest.raises(ValueError, match="zero or more"):
        clip(kind(-1.0))


def test_a_clipper_in_compiled_code():
    parameter = with_grad(torch.tensor([3.0, 4.0]))
    clipper = gradclip.Clipper([parameter], gradclip.Norm(1))
    assert torch.compile(lambda: clipper.clip().norm + 1, backend="eager")().item() == 6
    assert_close(parameter.grad, [0.6, 0.8])
