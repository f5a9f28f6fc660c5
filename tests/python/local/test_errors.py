"""Bad input is refused, by name, before anything is written."""

import math

import pytest
import torch

import gradclip
from exact import DEVICE, with_grad

pytestmark = pytest.mark.any_device


def freed(elements_left):
    parameter = with_grad(torch.ones(100, device=DEVICE)[10:])
    parameter.grad.untyped_storage().resize_(4 * elements_left)
    return [parameter]


def integer():
    parameter = with_grad([1])
    parameter.grad.data = torch.ones(1, dtype=torch.int32, device=DEVICE)
    return [parameter]


def overlapping():
    buffer = torch.ones(3, device=DEVICE)
    return [with_grad(buffer[:2]), with_grad(buffer[1:])]


BAD = {
    "freed": (lambda: freed(0), RuntimeError, "freed"),
    "shrunk": (lambda: freed(99), RuntimeError, "shrunk"),
    "integer": (integer, TypeError, "int32"),
    "no tensor": (lambda: ["weight"], TypeError, "item 1 is of type str"),
    "stride 0": (
        lambda: [with_grad(torch.ones(1, device=DEVICE).expand(2))],
        RuntimeError,
        "stride 0",
    ),
    "overlap": (overlapping, RuntimeError, "overlap"),
}
CALLS = {
    "norm": gradclip.clip_grad_norm_,
    "value": gradclip.clip_grad_value_,
    "given": lambda p, limit: gradclip.clip_grads_with_norm_(p, limit, torch.tensor(5.0)),
    "clipper": lambda p, limit: gradclip.Clipper(p, gradclip.Norm(limit)).clip(),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", BAD)
def test_bad_gradients(kind, call):
    make, error, words = BAD[kind]
    good = with_grad([3, 4])
    with pytest.raises(error, match=words):
        CALLS[call]([good, *make()], 1)
    assert good.grad.tolist() == [3, 4]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("limit", [-1, math.nan])
def test_bad_limits(limit, call):
    good = with_grad([3, 4])
    with pytest.raises(ValueError, match="zero or more"):
        CALLS[call]([good], limit)
    assert good.grad.tolist() == [3, 4]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"eps": -1}, "eps"),
        ({"norm_type": math.nan}, "norm_type"),
        ({"scope": "node"}, "scope"),
        ({"sharded_over": "world"}, "not initialized"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(ValueError, match=words):
        gradclip.clip_grad_norm_(with_grad([1]), 1, **options)


def test_error_if_nonfinite():
    parameter = with_grad([3, math.inf])
    with pytest.raises(RuntimeError, match="non-finite"):
        gradclip.clip_grad_norm_(parameter, 1, error_if_nonfinite=True)
    assert parameter.grad.tolist() == [3, math.inf]


def test_complex_has_no_value_clip():
    good = with_grad([3, 4])
    with pytest.raises(RuntimeError, match="complex"):
        gradclip.clip_grad_value_([good, with_grad([1j], torch.complex64)], 1)
    assert good.grad.tolist() == [3, 4]
