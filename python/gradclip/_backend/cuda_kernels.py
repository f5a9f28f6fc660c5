"""Whether a CUDA device takes the native kernels. Each must first pass a self-test."""

import os
import threading
import warnings

import torch

from gradclip import _native
from gradclip._backend import cuda_build

SWITCH = "GRADCLIP_CUDA_KERNELS"

_obstacles: dict[int, str] = {}  # By device index. Empty for a device that has passed.
_warned: set[str] = set()
_lock = threading.Lock()


def switched_on() -> bool:
    """Returns False if GRADCLIP_CUDA_KERNELS is 0. Raises ValueError unless it is 0, 1 or empty."""
    value = os.environ.get(SWITCH, "").strip() or "1"
    if value not in ("0", "1"):
        raise ValueError(f"{SWITCH} must be 0 or 1, but it is {value!r}.")
    return value == "1"


def usable(index: int) -> bool:
    """Returns whether the kernels can run on this GPU now. If they cannot, one warning says why."""
    if not switched_on() or torch.version.hip:
        return False
    if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
        return False  # The kernels' work tensors would have no memory.
    if index not in _obstacles and _is_capturing(index):
        return False  # The self-test waits for the device, so it is left for a later call.
    try:
        reason = obstacle(index)
    except torch.OutOfMemoryError:
        return False  # The next call tries again.
    if reason and reason not in _warned:
        _warned.add(reason)
        warnings.warn(
            f"gradclip takes its slower, portable path on cuda:{index}, because {reason}. "
            f"Set {SWITCH}=0 to choose that path without this warning.",
            stacklevel=1,
        )
    return not reason


def obstacle(index: int) -> str:
    """Returns why the kernels cannot run on this GPU, or "". It tests each GPU only once."""
    if index not in _obstacles:
        with _lock:
            if index not in _obstacles:
                _obstacles[index] = _examine(index)
    return _obstacles[index]


def _is_capturing(index: int) -> bool:
    if torch.cuda.is_current_stream_capturing():
        return True
    with torch.cuda.device(index):
        return bool(torch.cuda.is_current_stream_capturing())


def _examine(index: int) -> str:
    if reason := cuda_build.missing_kernels():
        return reason
    if error := _native.cuda_obstacle(index):
        return cuda_build.driver_too_old() or _describe_load_failure(index, error)
    # Raw memory from torch's allocator: under a dispatch mode, a tensor might have none.
    stream = torch.cuda.current_stream(index).cuda_stream
    memory = torch.cuda.caching_allocator_alloc(_native.CUDA_SELF_TEST_BYTES, index, stream)
    try:
        error = _native.cuda_self_test(index, stream, memory)
    finally:
        torch.cuda.caching_allocator_delete(memory)
    if not error:
        return ""
    return f"its kernels failed there ({error}; please report this)"


def _describe_load_failure(index: int, error: str) -> str:
    major, minor = torch.cuda.get_device_capability(index)
    return (
        f"its kernels cannot load there ({error}; the GPU is sm_{major}{minor}, and the kernels "
        f"were compiled for {', '.join(_native.cuda_architectures())})"
    )
