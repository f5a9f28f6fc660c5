"""A message's header (include/gradclip/message.hpp), as src/core/fixed_limits.hpp treats it."""

import math
import struct
from typing import TypeVar

import torch
from torch import Tensor

from gradclip._backend.portable import devices
from gradclip._backend.portable.floats import float64_bits

REFUSED, CHANGED, FLOAT16, SCHEDULE, LOSS_SCALE, WORDS = 0, 1, 2, 4, 6, 14
_DIGEST_RANGE = 2**40

_Integer = TypeVar("_Integer", int, Tensor)


def new_message(
    header: list[int], size: int, loss_scale: Tensor | None, device: torch.device
) -> Tensor:
    """`size` int64 words: the header, then zeros. A `loss_scale` puts its digest in the header."""
    if devices.is_lazy(device):
        # As data: numbers that are filled in can become constants of the compiled graph.
        message = torch.tensor(header + [0] * (size - len(header)), device="cpu").to(device)
    else:
        # Filled in: a copy from host memory could wait, and a CUDA graph cannot capture it.
        message = torch.zeros(size, dtype=torch.int64, device=device)
        for position, word in enumerate(header):
            if word:
                message[position : position + 1].fill_(word)
    if loss_scale is not None:
        digest = _mixed(float64_bits(devices.as_wide(loss_scale, device).abs()))
        message[LOSS_SCALE : LOSS_SCALE + 2].copy_(torch.stack([digest, _DIGEST_RANGE - digest]))
    return message


def _mixed(bits: _Integer) -> _Integer:
    """`loss_scale_digest`, from the scale's float64 bits."""
    bits = bits >> 29
    mixed = (bits + (bits >> 23) * 40503 + (bits >> 20) * 977) & 0xFFFFF
    return mixed * mixed


def _differs(message: Tensor, word: int, digest: int | Tensor) -> Tensor:
    """Whether some rank sent another digest."""
    both = message[word] + message[word + 1]
    return ((both & (_DIGEST_RANGE - 1)) != 0) | (message[word] != (both >> 40) * digest)


def is_refused(message: Tensor, schedule: int, shared: bool, loss_scale: float | Tensor) -> Tensor:
    """Whether no rank may write or step. A tensor `loss_scale` is 0-dim, of the widest dtype."""
    refused = message[REFUSED] > 0
    if isinstance(loss_scale, Tensor):
        refused = refused | ~((loss_scale > 0) & (loss_scale < math.inf))
    elif not 0 < loss_scale < math.inf:
        return torch.ones_like(refused)
    if not shared:
        return refused
    digest: int | Tensor
    if isinstance(loss_scale, Tensor):
        digest = _mixed(float64_bits(loss_scale.abs()))
    else:
        (narrow,) = struct.unpack("f", struct.pack("f", loss_scale))
        digest = _mixed(int(struct.unpack("q", struct.pack("d", narrow))[0]))
    return refused | _differs(message, SCHEDULE, schedule) | _differs(message, LOSS_SCALE, digest)
