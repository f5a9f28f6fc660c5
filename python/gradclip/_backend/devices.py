"""The Python half of TorchDevice (python/bindings/torch_device.cpp), which calls these by name."""

import functools
from collections import defaultdict

import torch
from torch import Tensor, no_grad
from torch._subclasses.fake_tensor import FakeTensor

from gradclip import _native
from gradclip._backend import cuda_kernels, portable
from gradclip._backend.portable import TorchExecutor, decide, widest_dtype
from gradclip._torch import tensors as torch_tensors

__all__ = ["decide", "no_grad"]

# The first two values of Buffer::Type. The third is float32.
_INT64, _FLOAT64 = 0, 1
# Header::kSchedule. The header's words from here on are zero unless the call communicates.
_FIRST_SETTING_WORD = 4


def _dtype(device: torch.device, kind: int) -> torch.dtype:
    return (torch.int64, widest_dtype(device), torch.float32)[kind]


@functools.cache
def cuda(index: int) -> torch.device:
    return torch.device("cuda", index)


def runs_kernels(device: torch.device) -> bool:
    return device.type == "cuda" and cuda_kernels.usable(device.index)


def current_stream(device: torch.device) -> int | None:
    """Returns the current CUDA stream's address, or None. Fake tensors may name an absent GPU."""
    if device.type != "cuda" or not torch.cuda.is_initialized():
        return None
    return int(torch._C._cuda_getCurrentRawStream(device.index))


def continue_from(stream: int | None, device: torch.device, tensors: list[Tensor]) -> None:
    """Makes the current stream wait for an earlier stream, whose `tensors` it is going to read."""
    current = torch.cuda.current_stream(device)
    if stream:
        current.wait_stream(torch.cuda.get_stream_from_external(stream, device))
    else:
        current.wait_stream(torch.cuda.default_stream(device))
    for tensor in tensors:
        tensor.record_stream(current)


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch_tensors.is_capturing()


def portable_executors(
    tensors: dict[int, Tensor], writable: bool
) -> list[tuple[TorchExecutor, torch.device | None]]:
    """Returns an executor for each device, with that device, or with None for the host."""
    by_device: dict[torch.device, dict[int, Tensor]] = defaultdict(dict)
    for index in sorted(tensors):
        by_device[tensors[index].device][index] = tensors[index]
    executors = []
    for device, on_device in by_device.items():
        executor = TorchExecutor(on_device, device, writable)
        executors.append((executor, None if _on_host(device, on_device) else device))
    return executors


def _on_host(device: torch.device, tensors: dict[int, Tensor]) -> bool:
    """Returns whether the host can read results that are computed from these tensors."""
    return device.type == "cpu" and not any(
        isinstance(t, FakeTensor) or torch._is_functional_tensor(t) for t in tensors.values()
    )


def dense_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def over(memory: memoryview, kind: int) -> Tensor:
    """Returns a tensor that views one of the engine's host buffers."""
    dtype = torch.int64 if kind == _INT64 else torch.float64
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
    if any(header[_FIRST_SETTING_WORD:]):
        # The message goes to other ranks, which must round as this rank will.
        message[_native.FIRST_ROUGH_WORD :: _native.NORM_WORDS].fill_(1)
    return message


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies a host buffer to a device, through a staging tensor that outlives the buffer."""
    dtype = _dtype(device, _FLOAT64 if tensor.is_floating_point() else _INT64)
    pinned = device.type == "cuda"  # A copy from other memory makes the host wait.
    staged = torch.empty(len(tensor), dtype=dtype, device="cpu", pin_memory=pinned).copy_(tensor)
    return staged.to(device, non_blocking=pinned)


def merge(into: Tensor, other: Tensor, largest: bool) -> None:
    other = other.to(into.dtype).to(into.device)
    if largest:
        into.copy_(torch.maximum(into, other))
    else:
        into.add_(other)


class Download:
    """Copies tensors to the host.

    On CUDA the copies start at once. Reading them later then waits only for their own step, and not
    for work that has been queued since.
    """

    def __init__(self, tensors: list[Tensor]) -> None:
        self._event: torch.Event | torch.cuda.Event | None = None
        self._tensors = tensors
        if tensors[0].is_cuda:
            self._tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
            self._event = torch.cuda.current_stream(tensors[0].device).record_event()

    def ready(self) -> bool:
        """Returns whether `wait` would return at once. Only CUDA can tell."""
        return self._event is not None and bool(self._event.query())

    def wait(self) -> list[Tensor]:
        if self._event is not None:
            self._event.synchronize()
        arrived = (tensor.cpu().contiguous() for tensor in self._tensors)
        return [tensor.double() if tensor.is_floating_point() else tensor for tensor in arrived]
