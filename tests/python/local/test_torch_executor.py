"""The portable path's own passes, in each of the ways that a kind of device runs them."""

import math

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from exact import DTYPES, ORDERS, Foreign, assert_close
from gradclip._backend.portable import TorchExecutor, devices, factor_for_norm, pieces
from portable import CPU, KINDS, clip, imitate, norm_and_factors

ALL_ORDERS = (*ORDERS, 0, 3, -1, 0.5)


@pytest.fixture(params=KINDS, autouse=True)
def kind(request, monkeypatch):
    imitate(request.param, monkeypatch)
    monkeypatch.setattr(pieces, "PIECE_SIZE", 64)
    return request.param


def executor_of(*tensors):
    return TorchExecutor(dict(enumerate(tensors)), CPU, writable=True)


def widened(tensor):
    return tensor.as_subclass(torch.Tensor).to(torch.complex128, copy=True)


def assorted(size):
    torch.manual_seed(0)
    tensors = [
        torch.randn(300),
        torch.randn(()),
        torch.randn(9, 20).T,
        torch.randn(2, 200)[:, ::2],
        torch.randn(70, dtype=torch.complex64).conj(),
        torch.randn(70).as_subclass(Foreign),
        torch.empty(0, 3),
        *(torch.randn(n, 2).bfloat16() for n in range(1, 7)),
    ]
    if devices.widest_dtype(CPU) == torch.float64:
        tensors.append(torch.randn(90, dtype=torch.float64))
    return [tensor.mul_(size) for tensor in tensors]


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("order", ALL_ORDERS)
def test_any_mix_is_measured_and_scaled(order, alone):
    for size in (1e-30, 1, 1e30):
        tensors = assorted(size)
        before = [widened(tensor) for tensor in tensors]
        true = torch.linalg.vector_norm(torch.cat([t.flatten() for t in before]).abs(), order)
        assert_close(clip(tensors, float(true) / 4, order, alone), true)
        for tensor, old in zip(tensors, before, strict=True):
            assert_close((widened(tensor) / old).real, torch.full(old.shape, 0.25))


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("order", ALL_ORDERS)
def test_what_is_not_finite_is_noticed(order, alone):
    for bad in (math.nan, -math.inf, complex(math.inf, math.nan)):
        tensors = [torch.ones(3), torch.tensor([1, bad] * 50), torch.zeros(2)]
        for flags_only in (False, True):
            *_, skip = norm_and_factors(executor_of(*tensors), 1, order, alone, flags_only)
            assert skip.item() == 1
        expected = torch.linalg.vector_norm(torch.cat(tensors), order) if bad == bad else math.nan
        assert_close(clip(tensors, 1, order, alone), expected)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("order", ALL_ORDERS)
def test_zeros_nothing_and_replicas_have_norm_zero(order, alone):
    for tensors, flags_only in (([torch.zeros(99)], False), ([], False), ([torch.ones(2)], True)):
        norm, factors, skip = norm_and_factors(executor_of(*tensors), 1, order, alone, flags_only)
        assert (norm.item(), factors.tolist(), skip.item()) == (0, [1, 1], 0)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("value", "limit"), [(3e38, 1), (3e38, 2**-90), (1e15, 2**-100), (1, 0)])
def test_a_factor_below_float32s_range(value, limit, dtype, alone):
    tensors = [torch.full((1,), value, dtype=dtype) for _ in range(4)]
    clip(tensors, limit, 2, alone)
    assert_close(torch.cat(tensors), [limit / 2] * 4, 1e-5 if dtype == torch.float32 else 2**-7)


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("kind", ["plain", "fusing"], indirect=True)
def test_float64_keeps_its_precision_and_range(alone):
    for size in (1e-300, math.pi, 1e300):
        tensors = [torch.full((n,), size, dtype=torch.float64) for n in (1, 99)]
        assert_close(clip(tensors, size, 2, alone), 10 * size, 1e-14)
    huge = torch.full((100,), 1e308, dtype=torch.float64)
    assert clip([huge], 1e10, 2, alone).isinf()
    assert_close(huge, [1e9] * 100, 1e-14)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_factor_is_a_float32(dtype):
    torch.manual_seed(0)
    values, factor = (torch.randn(4000) * 1000).to(dtype), torch.tensor(1 / 3e6)
    for given in (factor.item(), torch.tensor([factor, 1], dtype=devices.widest_dtype(CPU))):
        tensors = [tensor.clone() for tensor in values.split([3800, *[20] * 10])]
        executor_of(*tensors).scale(list(range(11)), given)
        assert torch.equal(torch.cat(tensors), (values.float() * factor).to(dtype))


def test_a_factor_from_the_host_or_from_a_norm():
    tensor = torch.tensor([3e38])
    executor_of(tensor).scale([0], 1e-60)
    assert_close(tensor, [3e-22])
    for norm, limit, factor in ((4, 1, 0.2), (0, 2, 1), (math.nan, 1, math.nan), (math.inf, 1, 0)):
        assert_close(factor_for_norm(torch.tensor(float(norm)), limit, 1).prod(), factor)
    assert factor_for_norm(torch.tensor(math.nan), math.inf, 0).tolist() == [1, 1]


@pytest.mark.parametrize("order", [1, 2, math.inf])
def test_parts_go_to_their_positions(order):
    tensors = [*assorted(1), torch.tensor([math.inf]), torch.tensor([math.nan, 1])]
    indices = [-1, *reversed(range(len(tensors))), 99]
    parts = torch.zeros(len(indices), dtype=devices.widest_dtype(CPU))
    total = torch.zeros(142, dtype=torch.int64)
    executor_of(*tensors).measure(indices, order, 1.0, False, total, parts, False)
    magnitudes = [widened(t).abs().flatten().tolist() for t in reversed(tensors)]
    expected = [
        max(m, default=0) if order == math.inf else sum(x**order for x in m) for m in magnitudes
    ]
    assert_close(parts, [0, *expected, 0])


@pytest.mark.parametrize("dtype", DTYPES)
def test_clamping(dtype):
    values = torch.tensor([-math.inf, 0.5, math.nan, 7], dtype=dtype)
    for limit, held in ((1, 1), (1e300, torch.finfo(dtype).max), (math.inf, math.inf)):
        tensors = [values.clone(), values.repeat_interleave(2)[::2], values.clone()]
        executor_of(*tensors).clamp([0, 1], limit)
        for tensor in tensors[:2]:
            assert_close(tensor, [-held, 0.5, math.nan, min(held, 7)], 0)
        assert_close(tensors[2], values, 0)


@pytest.mark.parametrize(
    ("shape", "count", "begin", "end"),
    [
        ((30, 5), 30, 0, -1),
        ((2, 3, 50), 2, 0, -1),
        ((2, 3, 50), 6, 0, -1),
        ((30, 5), 1, 0, -1),
        ((), 1, 0, -1),
        ((99,), 99, 0, -1),
        ((200,), 9, 7, 187),
        ((20, 10), 9, 7, 187),
    ],
)
def test_rows(shape, count, begin, end):
    torch.manual_seed(0)
    span, wide = slice(begin, None if end < 0 else end), devices.widest_dtype(CPU)
    dense = torch.randn(shape)
    for tensor in (dense, torch.randn(shape[::-1]).permute(tuple(range(len(shape)))[::-1])):
        expected = tensor.double().flatten()
        rows, given = expected[span].view(count, -1), [(0, 2, count, begin, end), (5, 0, 2, 0, -1)]
        executor, sums = executor_of(tensor), torch.zeros(count + 2, dtype=wide)
        executor.row_squares(given, sums)
        assert_close(sums, [0, 0, *rows.square().sum(1)])
        factors = torch.rand(count + 2, dtype=wide)
        executor.scale_rows(given, factors)
        rows *= factors[2:, None]
        assert_close(tensor.flatten(), expected)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("kind", ["plain", "fusing"], indirect=True)
def test_memory_is_written_once_or_refused(device):
    buffer = torch.ones(4, 4, device=device)
    flat = buffer.view(-1)
    for views, reason in (
        ([flat, flat[::2]], "overlap"),
        ([flat[:9], flat[8:]], "overlap"),
        ([flat.unfold(0, 3, 1)], "overlap"),
        ([flat[:1].expand(2)], "stride 0"),
    ):
        with pytest.raises(RuntimeError, match=reason):
            TorchExecutor(dict(enumerate(views)), buffer.device, writable=True)
        TorchExecutor(dict(enumerate(views)), buffer.device, writable=False)
    for views in ([buffer, buffer, buffer.T, flat], [buffer[:, :2], buffer[:, 2:]]):
        TorchExecutor(dict(enumerate(views)), buffer.device, True).scale([0, 1, 2, 3], 0.5)
    assert buffer.is_meta or flat.tolist() == [0.25] * 16


def test_inference_tensors_are_written_too():
    with torch.inference_mode():
        tensors = [torch.full((2,), 8.0, dtype=dtype) for dtype in DTYPES]
    tensors.append(torch.full((2,), 8.0))
    executor, indices = executor_of(*tensors), [0, 1, 2, 3]
    executor.clamp(indices, 4)
    executor.scale(indices, 0.5)
    executor.scale_rows([(i, 0, 2, 0, -1) for i in indices], torch.tensor([0.5, 1]))
    assert [tensor.tolist() for tensor in tensors] == [[1, 2]] * 4
    assert tensors[-1]._version > 0


def test_a_copy_leaves_its_original_alone():
    tensor = torch.tensor([3.0, 4.0])
    executor = executor_of(tensor)
    copy = executor.copy(0)
    copy.scale([0], 0.5)
    assert_close(norm_and_factors(copy, 1, 2, False)[0], 2.5)
    assert tensor.tolist() == [3, 4]
    assert executor.copy(1) is None


@pytest.mark.parametrize("kind", ["plain"], indirect=True)
@pytest.mark.parametrize(("order", "alone"), [(2, False), (2, True), (3, False), (math.inf, False)])
def test_tensors_without_data(order, alone):
    assert clip([torch.ones(999, device="meta")], 1, order, alone).is_meta
    with FakeTensorMode():
        assert clip([torch.ones(999), torch.ones(2)], 1, order, alone).shape == ()
