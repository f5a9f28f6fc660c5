"""What this build of gradclip is."""

from importlib.metadata import version
from typing import Any

import torch

from gradclip import _native
from gradclip._backend import cuda_build, cuda_kernels

__version__ = version("gradclip")


def build_info() -> dict[str, Any]:
    """Describes this build of gradclip, without touching a GPU.

    Returns:
        A dict with the `version`; the CPU's `instruction_set` in use and the `instruction_sets`
        available; the `cuda_architectures` that the kernels were compiled for, which is empty in
        a build without them; and `cuda_kernels`, which is False if GRADCLIP_CUDA_KERNELS is 0.

    Raises:
        ValueError: If one of gradclip's environment variables has an invalid value.

    Example:
        >>> import gradclip
        >>> info = gradclip.build_info()
        >>> info["instruction_set"] in info["instruction_sets"]
        True
    """
    return {
        "version": __version__,
        "instruction_set": _native.instruction_set(),
        "instruction_sets": _native.instruction_sets(),
        "cuda_architectures": _native.cuda_architectures(),
        "cuda_kernels": cuda_kernels.switched_on(),
    }


def device_paths() -> dict[str, str]:
    """Says which path each device of this machine takes, and why. It tests each CUDA device.

    Where torch sees no accelerator, the entry "a GPU" says which path one would take.
    """
    paths = {"cpu": f"native kernels, for {_native.instruction_set()}"}
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return {**paths, "a GPU": _path_of_absent_gpu()}
    for index in range(torch.accelerator.device_count()):
        reason = _why_portable(accelerator.type, index)
        paths[f"{accelerator.type}:{index}"] = (
            f"portable path, because {reason}" if reason else "native kernels; self-test passed"
        )
    return paths


def _path_of_absent_gpu() -> str:
    reason = cuda_build.missing_kernels() or cuda_build.driver_too_old()
    if not cuda_kernels.switched_on():
        reason = f"{cuda_kernels.SWITCH} is 0"
    if reason:
        return f"portable path, because {reason}; torch sees no GPU here"
    return (
        "native kernels, if it is an NVIDIA GPU that can run one of the cuda_architectures, has "
        f"{cuda_build.required_driver()}, and passes a self-test; torch sees no GPU here"
    )


def _why_portable(kind: str, index: int) -> str:
    if kind != "cuda" or torch.version.hip:
        return "the kernels are for NVIDIA's GPUs"
    if not cuda_kernels.switched_on():
        return f"{cuda_kernels.SWITCH} is 0"
    try:
        return cuda_kernels.obstacle(index)
    except RuntimeError as error:
        return f"the device cannot be tested now ({str(error).splitlines()[0]})"
