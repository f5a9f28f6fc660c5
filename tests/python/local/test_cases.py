"""Inputs that other clippers get wrong, in one process."""

import math

import pytest
import torch
from torch import nn

import gradclip
from exact import DEVICE, DTYPES, assert_close, exact_norm, with_grad
from gradclip import clip_grad_norm_, clip_grad_value_, get_total_norm

pytestmark = pytest.mark.any_device


def test_a_quarter_billion_elements_in_one_tensor():
    block = torch.randn(100_000, generator=torch.Generator().manual_seed(0))
    # 2,500 copies multiply the norm by 50, as does multiplying each element, exactly, in float64.
    assert get_total_norm(block.to(DEVICE).repeat(2500)).item() == exact_norm([block.double() * 50])


@pytest.mark.parametrize("sizes", [[257], [256, 1], [1] * 257, [100, 0, 157]])
def test_bfloat16_ones_in_any_split(sizes):
    norm = get_total_norm(torch.ones(257, dtype=torch.bfloat16, device=DEVICE).split(sizes))
    assert (norm.dtype, norm.item()) == (torch.float32, torch.tensor(257.0).sqrt().item())


@pytest.mark.parametrize(
    ("values", "dtype", "limit", "norm", "clipped"),
    [
        ([60000] * 4, torch.float16, 1, 120000, [0.5] * 4),
        ([3e20, 4e20], torch.float32, 1, 5e20, [0.6, 0.8]),
        ([3e-30, 4e-30], torch.float32, 1, 5e-30, [3e-30, 4e-30]),
        ([30000, 40000], torch.float16, 1e-3, 50000, [6e-4, 8e-4]),
        ([0, 0], torch.float32, 0, 0, [0, 0]),
        ([3, 4], torch.float32, 0, 5, [0, 0]),
        ([3e38] * 4, torch.float32, 1, math.inf, [0.5] * 4),
        ([3e38] * 4, torch.float32, 1e-9, math.inf, [0.5e-9] * 4),
        ([3e200, 4e200], torch.float64, 1, 5e200, [0.6, 0.8]),
        ([3e-200, 4e-200], torch.float64, 1, 5e-200, [3e-200, 4e-200]),
        ([1, math.nan], torch.float32, 1, math.nan, [math.nan] * 2),
        ([1, math.nan], torch.float32, math.inf, math.nan, [1, math.nan]),
    ],
)
def test_extremes(values, dtype, limit, norm, clipped):
    parameter = with_grad(values, dtype)
    assert_close(clip_grad_norm_(parameter, limit), norm, 2e-7)
    assert_close(parameter.grad, clipped, 1e-3 if dtype == torch.float16 else 1e-6)


def test_mixed_dtypes_are_kept():
    parameters = [with_grad([3], torch.bfloat16), with_grad([4])]
    assert clip_grad_norm_(parameters, 1).item() == 5
    assert [p.grad.dtype for p in parameters] == [torch.bfloat16, torch.float32]


def sparse():
    return with_grad(
        torch.sparse_coo_tensor(
            [[0, 0, 1]], [1.0, 2, 4], (3,), device=DEVICE, check_invariants=True
        )
    )


def test_sparse_entries_of_one_index_add_up_first():
    parameter = sparse()
    assert get_total_norm(parameter.grad, -math.inf).item() == 0
    assert clip_grad_norm_(parameter, 1).item() == 5
    assert_close(parameter.grad, [0.6, 0.8, 0])
    parameter = sparse()
    clip_grad_value_(parameter, 2.5)
    assert_close(parameter.grad, [2.5, 2.5, 0])


def test_a_generator_is_clipped_and_a_drained_one_warns():
    parameter = with_grad([3, 4])
    generator = (p for p in [parameter])
    assert clip_grad_norm_(generator, 1).item() == 5
    assert_close(parameter.grad, [0.6, 0.8])
    with pytest.warns(UserWarning, match="empty generator") as caught:
        assert clip_grad_norm_(generator, 1).item() == 0
    assert caught[0].filename == __file__


def test_a_module_stands_for_its_parameters():
    model = nn.ParameterList([with_grad([3]), with_grad([4]), nn.Parameter(torch.ones(1))])
    assert get_total_norm(model).item() == clip_grad_norm_(model, 1).item() == 5
    assert_close(model[1].grad, [0.8])


def test_a_value_limit_past_float16_leaves_finite_values():
    parameter = with_grad([65504, -1, math.inf, math.nan], torch.float16)
    clip_grad_value_(parameter, 1e5)
    assert_close(parameter.grad, [65504, -1, 65504, math.nan])


def test_twenty_thousand_tensors():
    parameters = [with_grad(one) for one in torch.ones(20_000, 1, device=DEVICE)]
    assert clip_grad_norm_(parameters, 1, 1).item() == 20_000
    assert_close(parameters[-1].grad, [1 / 20_000])


def test_more_than_two_to_the_31_elements():
    grad = torch.zeros(2**31 + 5, dtype=torch.bfloat16, device=DEVICE)
    grad[0], grad[-1] = 3, 4
    parameter = nn.Parameter(torch.empty_like(grad))
    parameter.grad = grad
    assert clip_grad_norm_(parameter, 2.5).item() == 5
    assert (grad[0].item(), grad[-1].item()) == (1.5, 2)


def test_repeats_and_shared_buffers():
    parameter = with_grad([3, 4])
    assert clip_grad_norm_([parameter, parameter], 1).item() == 5
    assert_close(parameter.grad, [0.6, 0.8])
    shared = torch.ones(2, device=DEVICE)
    assert clip_grad_norm_([with_grad(shared), with_grad(shared[:])], 1).item() == 2
    assert_close(shared, [0.5, 0.5])


def test_what_torch_refuses():
    assert get_total_norm([torch.tensor([1.0, 0, 2]), torch.ones(2)], 0).item() == 4
    assert clip_grad_norm_([with_grad([]), with_grad([-4])], 9, "-inf").item() == 4
    assert clip_grad_norm_([], 1, "inf").item() == 0
    clip_grad_value_([], 1)
    conjugate = with_grad(torch.tensor([3 + 4j], device=DEVICE).conj())
    assert clip_grad_norm_(conjugate, 1).item() == 5
    assert complex(conjugate.grad) == pytest.approx(0.6 - 0.8j)


@pytest.mark.parametrize("dtype", DTYPES)
def test_autograd_learns_of_a_write(dtype):
    parameter = with_grad([3, 4], dtype)
    before = parameter.grad._version
    clip_grad_norm_(parameter, 1)
    assert parameter.grad._version > before


def test_nothing_is_written_under_the_limit():
    parameter = with_grad(torch.tensor([3.0, 4.0]))
    clip_grad_norm_(parameter, 6)
    assert parameter.grad._version == 0


def test_flushing_denormals_changes_no_bit():
    values = torch.tensor([3e-42, 4e-42])
    expected = get_total_norm(values).view(torch.int32).item()
    try:
        torch.set_flush_denormal(True)
        assert get_total_norm(values).view(torch.int32).item() == expected > 0
    finally:
        torch.set_flush_denormal(False)


def test_build_info():
    info = gradclip.build_info()
    assert info["version"] == gradclip.__version__
    assert info["instruction_set"] in info["instruction_sets"]
    assert all(name.startswith("sm_") for name in info["cuda_architectures"])
