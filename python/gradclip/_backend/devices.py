"""The Python half of TorchDevice (python/bindings/torch_device.cpp), which calls these by name."""

import functools
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, no_grad
from torch._subclasses.fake_tensor import FakeTensor

from gradclip import _native
from gradclip._backend import cuda_kernels, portable
from gradclip._backend.portable import TorchExecutor, decide, widest_dtype

__all__ = ["decide", "no_grad"]

_WORDS, _WIDE = 0, 1  # Of Buffer::Type.


def _dtype(device: torch.device, kind: int) -> torch.dtype:
    return (torch.int64, widest_dtype(device), torch.float32)[kind]


@functools.cache
def cuda(index: int) -> torch.device:
    return torch.device("cuda", index)


def runs_kernels(device: torch.device) -> bool:
    return device.type == "cuda" and cuda_kernels.usable(device.index)


def current_stream(device: torch.device) -> int | None:
    """Its address, on CUDA. Fake tensors may name a card that is not there."""
    if device.type != "cuda" or not torch.cuda.is_initialized():
        return None
    return int(torch._C._cuda_getCurrentRawStream(device.index))


def continue_from(stream: int | None, device: torch.device, tensors: list[Tensor]) -> None:
    """Makes the current stream wait for that earlier one, whose `tensors` it is going to read."""
    current = torch.cuda.current_stream(device)
    if stream:
        current.wait_stream(torch.cuda.get_stream_from_external(stream, device))
    else:
        current.wait_stream(torch.cuda.default_stream(device))
    for tensor in tensors:
        tensor.record_stream(current)


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def portable_executors(
    tensors: dict[int, Tensor], writable: bool
) -> list[tuple[TorchExecutor, torch.device | None]]:
    """One for each device. That is None where the host can read the results at once."""
    by_device: dict[torch.device, dict[int, Tensor]] = defaultdict(dict)
    for i in sorted(tensors):
        by_device[tensors[i].device][i] = tensors[i]
    return [
        (TorchExecutor(its, device, writable), None if _on_host(device, its) else device)
        for device, its in by_device.items()
    ]


def _on_host(device: torch.device, tensors: dict[int, Tensor]) -> bool:
    return device.type == "cpu" and not any(
        isinstance(t, FakeTensor) or torch._is_functional_tensor(t) for t in tensors.values()
    )


def dense_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def over(memory: memoryview, kind: int) -> Tensor:
    dtype = torch.int64 if kind == _WORDS else torch.float64
    if not len(memory):
        return torch.empty(0, dtype=dtype, device="cpu")
    return torch.frombuffer(memory, dtype=dtype)


def as_float64(words: Tensor) -> Tensor:
    return words.view(torch.float64)


def zeros(device: torch.device, kind: int, size: int) -> Tensor:
    return torch.zeros(size, dtype=_dtype(device, kind), device=device)


def empty(device: torch.device, kind: int, size: int) -> Tensor:
    return torch.empty(size, dtype=_dtype(device, kind), device=device)


def new_message(
    header: list[int], size: int, loss_scale: Tensor | None, device: torch.device
) -> Tensor:
    message = portable.new_message(header, size, loss_scale, device)
    if any(header[4:]):  # It goes to other ranks, and tells them to round as this one will.
        message[_native.FIRST_ROUGH_WORD :: _native.NORM_WORDS].fill_(1)
    return message


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor's memory is the engine's, and may be gone when a late copy would read it."""
    dtype = _dtype(device, _WIDE if tensor.is_floating_point() else _WORDS)
    pinned = device.type == "cuda"  # A copy from other memory makes the host wait.
    staged = torch.empty(len(tensor), dtype=dtype, device="cpu", pin_memory=pinned).copy_(tensor)
    return staged.to(device, non_blocking=pinned)


def merge(into: Tensor, other: Tensor, largest: bool) -> None:
    other = other.to(into.dtype).to(into.device)
    into.copy_(torch.maximum(into, other)) if largest else into.add_(other)


class Download:
    """Tensors on their way to the host. From CUDA they start at once, so that reading them later
    waits for their own step alone, and not for the work queued since."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self._event: Any = None
        self._tensors = tensors
        if tensors[0].is_cuda:
            self._tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
            self._event = torch.cuda.current_stream(tensors[0].device).record_event()

    def ready(self) -> bool:
        """Other devices cannot say."""
        return self._event is not None and bool(self._event.query())

    def wait(self) -> list[Tensor]:
        if self._event is not None:
            self._event.synchronize()
        arrived = (tensor.cpu().contiguous() for tensor in self._tensors)
        return [tensor.double() if tensor.is_floating_point() else tensor for tensor in arrived]
