"""Norms in Python's integers, and small helpers to make and compare gradients."""

import math
import os
import struct
from collections import Counter
from fractions import Fraction

import torch
from torch import nn

DEVICE = os.environ.get("GRADCLIP_TEST_DEVICE", "cpu")
ORDERS = (1.0, 2.0, math.inf, -math.inf)
DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def _float32(bits):
    return Fraction(2**128 if bits == 0x7F800000 else struct.unpack("f", struct.pack("I", bits))[0])


def exact_norm(tensors, order=2.0):
    """The float32 nearest to the true norm, by bisection over bit patterns."""
    counts = Counter(x for tensor in tensors for x in tensor.double().abs().flatten().tolist())
    if any(map(math.isnan, counts)):
        return math.nan
    if math.isinf(order) or math.inf in counts or not counts:
        extreme = (max if order > 0 else min)(counts, default=0.0)
        return torch.tensor(extreme, dtype=torch.float64).float().item()
    power = int(order)
    total = sum(n * Fraction(x) ** power for x, n in counts.items())
    low, high = 0, 0x7F800000
    while low < high:
        middle = (low + high) // 2
        boundary = ((_float32(middle) + _float32(middle + 1)) / 2) ** power
        if total < boundary or (total == boundary and middle % 2 == 0):
            high = middle
        else:
            low = middle + 1
    return math.inf if low == 0x7F800000 else float(_float32(low))


def tie(order, odd):
    """float32 values whose norm is odd / 2^24: halfway between two float32 numbers."""
    values, left = [], odd**order
    while left:
        taken = min(math.isqrt(left) if order == 2 else left, 2**24 - 1)
        values.append(taken / 2**24)
        left -= taken**order
    return values


def with_grad(grad, dtype=torch.float32, weight=None):
    if not isinstance(grad, torch.Tensor):
        grad = torch.tensor(grad, dtype=dtype, device=DEVICE)
    data = torch.zeros(grad.shape) if weight is None else torch.as_tensor(weight)
    parameter = nn.Parameter(data.to(grad.device, grad.dtype))
    parameter.grad = grad
    return parameter


def assert_close(tensor, expected, tolerance=1e-5):
    tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    actual = tensor.detach().to_dense().cpu().double()
    expected = torch.as_tensor(expected, dtype=torch.float64).detach().cpu()
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=0, equal_nan=True)


class Foreign(torch.Tensor):
    """Any subclass takes the portable path."""
