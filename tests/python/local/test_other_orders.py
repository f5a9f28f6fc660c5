"""Orders other than 1, 2 and ±inf, on every instruction set, against Python's floats."""

import math

import pytest
import torch

from gradclip import _native, get_total_norm


@pytest.fixture(params=_native.instruction_sets())
def instruction_set(request):
    before = _native.instruction_set()
    _native.use_instruction_set(request.param)
    yield
    _native.use_instruction_set(before)


def reference(tensors, order):
    magnitudes = [abs(x) for tensor in tensors for x in tensor.tolist()]
    peak = max(magnitudes)
    return peak * math.fsum((x / peak) ** order for x in magnitudes) ** (1 / order)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_heavy_tails_zeros_subnormals_and_odd_lengths(dtype):
    generator, limits = torch.Generator().manual_seed(0), torch.finfo(dtype)
    for size in (1.0, limits.tiny, limits.max / 64):
        for length in (1, 7, 333):
            exponents = 6 * torch.randn(length, generator=generator, dtype=torch.float64)
            values = (size * exponents.exp2().clamp(max=32)).to(dtype)
            values[1::3] *= -1
            values[2::5] = 0
            # The float64 gradient makes the result float64, so that small errors show.
            tensors = [values, values.new_zeros(9), torch.tensor([size], dtype=torch.float64)]
            for order in (0.1, 0.125, 0.5, 1.5, 3, 4, 7.3, 7.5, 8, 64, 65):
                norm = get_total_norm(tensors, order).item()
                assert norm == pytest.approx(reference(tensors, order), rel=1e-9, abs=0)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_nonfinite_element_shows(bad):
    values = torch.ones(100)
    values[77] = bad
    torch.testing.assert_close(get_total_norm([values], 1.5), torch.tensor(bad), equal_nan=True)
