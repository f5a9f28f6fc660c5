"""What this build of gradclip is."""

from importlib.metadata import version
from typing import Any

from gradclip import _cuda_kernels, _native

__version__ = version("gradclip")


def build_info() -> dict[str, Any]:
    """The version, the CPU kernels in use and available, and the state of the CUDA kernels."""
    return {
        "version": __version__,
        "instruction_set": _native.instruction_set(),
        "instruction_sets": _native.instruction_sets(),
        "cuda_architectures": _native.cuda_architectures(),
        "cuda_kernels": _cuda_kernels.switched_on(),
    }
