"""Writes and reads a message's header (include/gradclip/message.hpp).

The reading repeats src/core/fixed_limits.hpp.
"""

import math
import struct
from typing import TypeVar

import torch
from torch import Tensor

from gradclip._backend.portable import devices
from gradclip._backend.portable.floats import float64_bits

# The positions of the header's words.
REFUSED = 0
CHANGED = 1
FLOAT16 = 2
SCHEDULE = 4
LOSS_SCALE = 6
WORDS = 14  # The header's length.

# A digest takes two words: the digest itself, and this number minus the digest.
_DIGEST_RANGE = 2**40

_Integer = TypeVar("_Integer", int, Tensor)


def new_message(
    header: list[int], size: int, loss_scale: Tensor | None, device: torch.device
) -> Tensor:
    """Returns `size` int64 words: the header, and then zeros.

    If a `loss_scale` is given, its digest replaces the one in the header.
    """
    if devices.is_lazy(device):
        # The words are sent as data, because filled-in numbers can become constants of the graph.
        message = torch.tensor(header + [0] * (size - len(header)), device="cpu").to(device)
    else:
        # The words are filled in. A copy from the host could wait, and a CUDA graph cannot hold it.
        message = torch.zeros(size, dtype=torch.int64, device=device)
        for position, word in enumerate(header):
            if word:
                message[position : position + 1].fill_(word)
    if loss_scale is not None:
        digest = _loss_scale_digest(devices.as_wide(loss_scale, device))
        message[LOSS_SCALE : LOSS_SCALE + 2].copy_(torch.stack([digest, _DIGEST_RANGE - digest]))
    return message


def is_refused(
    message: Tensor, schedule: int, loss_scale: float | Tensor, *, shared: bool
) -> Tensor:
    """Returns whether no rank may write or step.

    That is so if a rank has refused its gradients, or if the loss scale is not positive and finite.
    For a `shared` message, it is also so if the ranks differ in their schedule or loss scale. A
    tensor `loss_scale` is 0-dim, and has the device's widest dtype.
    """
    refused = message[REFUSED] > 0
    if isinstance(loss_scale, Tensor):
        refused = refused | ~((loss_scale > 0) & (loss_scale < math.inf))
    elif not 0 < loss_scale < math.inf:
        return torch.ones_like(refused)
    if not shared:
        return refused
    digest: int | Tensor
    if isinstance(loss_scale, Tensor):
        digest = _loss_scale_digest(loss_scale)
    else:
        digest = _loss_scale_digest_on_host(loss_scale)
    refused = refused | _ranks_differ(message, SCHEDULE, schedule)
    return refused | _ranks_differ(message, LOSS_SCALE, digest)


def _ranks_differ(message: Tensor, position: int, digest: int | Tensor) -> Tensor:
    """Returns whether some rank has sent a digest other than this rank's."""
    # Each rank's two words add up to the range, so their sum tells the number of ranks.
    both = message[position] + message[position + 1]
    return ((both & (_DIGEST_RANGE - 1)) != 0) | (message[position] != (both >> 40) * digest)


def _loss_scale_digest(loss_scale: Tensor) -> Tensor:
    return _digest_of_bits(float64_bits(loss_scale.abs()))


def _loss_scale_digest_on_host(loss_scale: float) -> int:
    (as_float32,) = struct.unpack("f", struct.pack("f", loss_scale))
    (bits,) = struct.unpack("q", struct.pack("d", as_float32))
    return _digest_of_bits(int(bits))


def _digest_of_bits(bits: _Integer) -> _Integer:
    """Computes the C++ function `loss_scale_digest` from the scale's float64 bits."""
    bits = bits >> 29
    mixed = (bits + (bits >> 23) * 40503 + (bits >> 20) * 977) & 0xFFFFF
    return mixed * mixed
