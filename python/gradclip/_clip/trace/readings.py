"""Single numbers that stay on their device until the host needs them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backend.devices import Download
from gradclip._backend.local_norm import local_norm, norm_of_held
from gradclip._backend.one_tensor import hold_one_tensor
from gradclip._torch.hooks import has_dispatch_modes, outside_dispatch_modes
from gradclip._torch.tensors import local_tensor

# A float if it was measured on the CPU, and otherwise a tensor of one element.
Reading: TypeAlias = float | Tensor


def norm_of(tensor: Tensor, order: float) -> Reading:
    """Returns the norm of this rank's shard of a tensor. It does not wait for a device."""
    local = local_tensor(tensor)
    if not has_dispatch_modes():
        held = hold_one_tensor(local, _native.Use.READ)
        if held is not None:
            return norm_of_held(held, order)
    with outside_dispatch_modes(), torch.no_grad():
        return local_norm([local], order)


def largest_magnitude(tensor: Tensor) -> Reading:
    """Returns a number that is NaN if the tensor holds a NaN, or else infinite if it holds one."""
    return norm_of(tensor, math.inf)


def as_reading(value: object) -> Reading | None:
    """Returns a copy of one number, or None if `value` is anything else."""
    if isinstance(value, Tensor):
        tensor = local_tensor(value).detach()
        if tensor.numel() != 1:
            return None
        return float(tensor) if tensor.is_cpu else tensor.reshape(()).to(torch.float32, copy=True)
    if isinstance(value, str) or not hasattr(value, "__float__") or getattr(value, "size", 1) != 1:
        return None
    return float(value)


class HostValues:
    """Brings readings to the host, with one copy for each device. The copies start at once."""

    def __init__(self, readings: Iterable[Reading | None]) -> None:
        by_device: dict[torch.device, list[Tensor]] = defaultdict(list)
        for reading in readings:
            if reading is not None and not isinstance(reading, float):
                by_device[reading.device].append(reading)
        self._on_their_way = [
            (tensors, Download([torch.cat([tensor.reshape(1) for tensor in tensors])]))
            for tensors in by_device.values()
        ]
        self._arrived: dict[Tensor, float] = {}
        # Only CUDA can say later whether a copy has arrived.
        self.can_arrive_later = {device.type for device in by_device} == {"cuda"}

    def ready(self) -> bool:
        """Returns whether the values can be read without waiting."""
        return all(download.ready() for _, download in self._on_their_way)

    def __getitem__(self, reading: Reading) -> float:
        if isinstance(reading, float):
            return reading
        while self._on_their_way:
            tensors, download = self._on_their_way.pop()
            self._arrived.update(zip(tensors, download.wait()[0].tolist(), strict=True))
        return self._arrived[reading]

    def worst(self, readings: Iterable[Reading]) -> float:
        """Returns NaN if any reading is NaN, and otherwise the largest reading, or 0."""
        values = [self[reading] for reading in readings]
        if any(map(math.isnan, values)):
            return math.nan
        return max(values, default=0.0)
