"""Seeded properties against the exact reference, and parity with torch."""

import inspect
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import utils

import gradclip
from exact import DEVICE, DTYPES, ORDERS, assert_close, exact_norm, tie, with_grad
from gradclip import _native

pytestmark = pytest.mark.any_device

quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)


@st.composite
def bit_patterns(draw):
    dtype = draw(st.sampled_from(DTYPES))
    integer = torch.int32 if dtype == torch.float32 else torch.int16
    bits = draw(
        st.lists(st.integers(torch.iinfo(integer).min, torch.iinfo(integer).max), max_size=40)
    )
    values = torch.tensor(bits, dtype=integer).view(dtype)
    return values[values.isfinite()].to(DEVICE)


@quick
@given(st.lists(bit_patterns(), max_size=5), st.sampled_from(ORDERS), st.randoms())
def test_bits_depend_on_the_elements_alone(tensors, order, random):
    pieces = [piece for t in tensors for piece in t.split(random.randint(1, 9))]
    random.shuffle(pieces)
    expected = exact_norm(tensors, order)
    assert gradclip.get_total_norm(tensors, order).item() == expected
    assert gradclip.get_total_norm(pieces, order).item() == expected


@quick
@given(
    st.integers(2**23, 2**24 - 1), st.sampled_from([1, 2]), st.integers(-100, 100), st.booleans()
)
def test_ties(half, order, exponent, nudged):
    values = [x * 2.0**exponent for x in tie(order, 2 * half + 1)] + [2.0**-149] * nudged
    rounded = half + 1 if nudged or half % 2 else half
    norm = gradclip.get_total_norm(torch.tensor(values, device=DEVICE), order)
    assert norm.item() == rounded * 2.0 ** (exponent - 23)


@pytest.mark.parametrize("name", gradclip.build_info()["instruction_sets"])
@pytest.mark.parametrize("threads", [1, 3])
def test_instruction_sets_and_threads(name, threads):
    torch.manual_seed(0)
    tensors = [torch.randn(3001).to(dtype).repeat(101) for dtype in DTYPES]
    before = _native.instruction_set(), torch.get_num_threads()
    try:
        _native.use_instruction_set(name)
        torch.set_num_threads(threads)
        assert gradclip.get_total_norm(tensors).item() == exact_norm(tensors)
    finally:
        _native.use_instruction_set(before[0])
        torch.set_num_threads(before[1])


LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(0, 3),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "strided": lambda x: x[1:, ::2, :, 1::3],
    "offset": lambda x: x.flatten()[3:],
    "scalar": lambda x: x[1, 1, 1, 1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64, torch.complex64, torch.complex128])
def test_layouts_and_orders_against_float64(layout, dtype):
    torch.manual_seed(1)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    for order in (*ORDERS, 0, 0.5, 3, 40, -2):
        base = (3 * torch.randn(3, 5, 7, 11, dtype=wide)).to(DEVICE, dtype)
        expected_base = base.clone()
        grad, expected = LAYOUTS[layout](base), LAYOUTS[layout](expected_base)
        true = torch.linalg.vector_norm(grad.to(wide), order)
        norm = gradclip.clip_grad_norm_(with_grad(grad), 1e-3, order)
        assert norm.dtype == (torch.float64 if dtype == wide else torch.float32)
        loose = 1e-6 if DEVICE == "cpu" else 1e-5
        assert_close(
            norm, true, 1e-14 if dtype == wide and order in ORDERS and DEVICE == "cpu" else loose
        )
        factor = min(1, 1e-3 / (norm.item() + 1e-6))
        expected.copy_(expected.to(torch.promote_types(dtype, torch.float32)) * factor)
        if dtype in DTYPES:  # On a GPU these layouts take the portable path, which may round twice.
            loose = 0 if DEVICE == "cpu" else torch.finfo(dtype).eps
        torch.testing.assert_close(base, expected_base, rtol=loose, atol=0)  # And nothing between.


def test_unaligned_memory():
    raw = bytearray(1) + bytearray(torch.tensor([3.0, 4.0]).view(torch.uint8).tolist())
    grad = torch.frombuffer(raw, dtype=torch.float32, offset=1)
    assert gradclip.clip_grad_norm_(with_grad(grad), 2.5, eps=0).item() == 5
    assert grad.tolist() == [1.5, 2]


@pytest.mark.parametrize(
    "name", ["clip_grad_norm_", "clip_grad_value_", "get_total_norm", "clip_grads_with_norm_"]
)
def test_signatures_start_with_torchs(name):
    def described(module):
        return [
            (p.name, p.default)
            for p in inspect.signature(getattr(module, name)).parameters.values()
        ]

    assert described(gradclip)[: len(described(utils))] == described(utils)


@pytest.mark.parametrize("limit", [0, 0.5, 1e9])
@pytest.mark.parametrize("special", [1.0, math.inf, math.nan])
@pytest.mark.parametrize("how", [1, 2, 3, "inf", "value", "given"])
def test_parity_with_torch(how, special, limit):
    def run(module):
        torch.manual_seed(2)
        parameters = [with_grad(torch.randn(n).to(DEVICE)) for n in (1, 17, 300)]
        parameters[1].grad[5] = special
        if how == "value":
            result = module.clip_grad_value_(parameters, limit)
        elif how == "given":
            result = module.clip_grads_with_norm_(
                parameters, limit, torch.tensor(7.0, device=DEVICE)
            )
        else:
            result = module.clip_grad_norm_(parameters, limit, how)
        return result, [p.grad for p in parameters]

    torch.testing.assert_close(run(gradclip), run(utils), equal_nan=True)
