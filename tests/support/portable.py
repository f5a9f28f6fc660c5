"""Drives the portable path without the engine, and makes the CPU imitate other kinds of device."""

import math

import torch

from gradclip import _portable
from gradclip._portable import devices

CPU = torch.device("cpu")
KINDS = ("plain", "fusing", "float32", "lazy")
HEADER_WORDS, NORM_WORDS = 12, 142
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
