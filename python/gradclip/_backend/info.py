"""What this build of gradclip is."""

from importlib.metadata import version
from typing import Any

import torch

from gradclip import _native
from gradclip._backend import cuda_kernels

__version__ = version("gradclip")


def build_info() -> dict[str, Any]:
    """The version, the CPU kernels in use and available, and the state of the CUDA kernels."""
    return {
        "version": __version__,
        "instruction_set": _native.instruction_set(),
        "instruction_sets": _native.instruction_sets(),
        "cuda_architectures": _native.cuda_architectures(),
        "cuda_kernels": cuda_kernels.switched_on(),
    }


def device_paths() -> dict[str, str]:
    """For each device of this machine, which path it takes and why. It tests each CUDA device."""
    paths = {"cpu": f"native kernels, for {_native.instruction_set()}"}
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return paths
    for index in range(torch.accelerator.device_count()):
        reason = _why_portable(accelerator.type, index)
        paths[f"{accelerator.type}:{index}"] = (
            f"portable path, because {reason}" if reason else "native kernels; self-test passed"
        )
    return paths


def _why_portable(kind: str, index: int) -> str:
    if kind != "cuda" or torch.version.hip:
        return "the kernels are for NVIDIA's cards"
    if not cuda_kernels.switched_on():
        return f"{cuda_kernels.SWITCH} is 0"
    try:
        return cuda_kernels.obstacle(index)
    except RuntimeError as error:
        return f"the device cannot be tested now ({str(error).splitlines()[0]})"
