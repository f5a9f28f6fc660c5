"""Drives the portable path without the engine, and makes the CPU imitate other kinds of device."""

import math
from fractions import Fraction

import torch

from gradclip._backend import portable as _portable
from gradclip._backend.portable import devices

CPU = torch.device("cpu")
KINDS = ("plain", "fusing", "float32", "lazy")
HEADER_WORDS, NORM_WORDS = 14, 142
NAN, INF, ROUGH, KEY, FIRST_LIMB, UNIT_BIT = 0, 1, 4, 5, 6, 32 * 68
SETTINGS = {
    "float64": False,
    "skips": False,
    "tolerance": 0.0,
    "schedule": 0,
    "shared": False,
    "peak": 1.0,
    "loss_scale": 1.0,
    "alone": False,
}


def imitate(kind, monkeypatch):
    if kind == "fusing":
        monkeypatch.setattr(devices, "FUSING_DEVICES", ("cpu",))
    if kind in ("float32", "lazy"):
        monkeypatch.setattr(devices, "widest_dtype", lambda device: torch.float32)
    if kind == "lazy":
        monkeypatch.setattr(devices, "LAZY_DEVICES", ("cpu",))


def exact_message(tensor, order):
    """What the kernels send for these elements, worked out in Python's integers."""
    magnitudes, words = tensor.double().abs(), [0] * NORM_WORDS
    words[NAN], words[INF] = int(magnitudes.isnan().any()), int(magnitudes.isinf().any())
    if math.isinf(order):
        bits = magnitudes[~magnitudes.isnan()].view(torch.int64)
        words[KEY] = int((bits if order > 0 else 2**63 - 1 - bits).max())
    else:
        terms = (Fraction(x) ** int(order) for x in magnitudes.tolist() if 0 < x < math.inf)
        total = magnitudes.count_nonzero().item() if order == 0 else sum(terms)
        words[FIRST_LIMB:] = limbs_of(int(total * 2**UNIT_BIT))
    return torch.tensor([0] * HEADER_WORDS + words)


def limbs_of(total):
    return [total >> 32 * i & 0xFFFFFFFF for i in range(NORM_WORDS - FIRST_LIMB)]


def _decide(executor, count, device, limit, order, alone, flags_only=False, skips=False):
    peak = 1.0
    if order not in (0, 1, 2) and not math.isinf(order):
        first = math.copysign(math.inf, order)
        peak = _decide(executor, count, device, math.inf, first, False, flags_only)[1]
    message = _portable.new_message([0] * HEADER_WORDS, HEADER_WORDS + NORM_WORDS, None, device)
    executor.measure(
        list(range(count)), order, peak, flags_only, message[HEADER_WORDS:], None, alone
    )
    settings = {"float64": executor.has_float64, "skips": skips, "peak": peak, "alone": alone}
    return _portable.decide(message, order, [(limit, 0.0, False)], **SETTINGS | settings)


def norm_and_factors(executor, limit, order, alone, flags_only=False):
    """And whether to skip the step. The executor holds CPU tensors with indices below 10."""
    factors, _, norm, _, skip = _decide(executor, 10, CPU, limit, order, alone, flags_only, True)
    return norm[0], factors, skip


def clip(tensors, limit, order, alone):
    """Returns the norm."""
    device = tensors[0].device
    executor = _portable.TorchExecutor(dict(enumerate(tensors)), device, writable=True)
    factors, _, norm, _, _ = _decide(executor, len(tensors), device, limit, order, alone)
    executor.scale(list(range(len(tensors))), factors)
    return norm[0]
