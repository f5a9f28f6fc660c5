"""What the build did about the CUDA kernels, and whether the installed driver can load them."""

import ctypes
from importlib import metadata
from typing import NamedTuple

from gradclip import _native

# By CUDA's major version. Within one, code from a later nvcc loads on these drivers too. CUDA 12.0
# came with driver 525, but the kernels' large arguments need 12.1.
_OLDEST_DRIVERS = {12: ((12, 1), 530), 13: ((13, 0), 580)}


class CudaBuild(NamedTuple):
    """The record that cmake/cuda.cmake leaves in the package's metadata."""

    nvcc_version: str  # Such as "12.9"; empty in a build without the kernels.
    outcome: str  # Completes "The CUDA kernels were ...".


def cuda_build() -> CudaBuild:
    """Returns the build's record."""
    record = metadata.distribution("gradclip").read_text("cuda_build.txt") or "\nnot recorded"
    return CudaBuild(*record.splitlines())


def driver_cuda_version() -> tuple[int, int] | None:
    """Returns the latest CUDA version that the NVIDIA driver serves, or None without a driver."""
    version = ctypes.c_int()
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return None
    if status != 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


def missing_kernels() -> str:
    """Returns why this build has no CUDA kernels and how to get them, or "" if it has them."""
    if _native.cuda_architectures():
        return ""
    return (
        f"its CUDA kernels were {cuda_build().outcome} (install gradclip again with "
        "GRADCLIP_CUDA=ON, which builds them or says what is missing)"
    )


def driver_too_old() -> str:
    """Returns a message with the cure if the driver is too old for the kernels, or "" if not."""
    nvcc_version, served = cuda_build().nvcc_version, driver_cuda_version()
    requirement = _requirement()
    if served is None or requirement is None or served >= requirement[0]:
        return ""
    cure = "update the driver"
    if served >= _OLDEST_DRIVERS[12][0]:
        cure += ", or install gradclip again with CUDACXX set to an nvcc of CUDA 12"
    return (
        f"its kernels were compiled by nvcc {nvcc_version} and need driver {requirement[1]}, but "
        f"this driver serves only CUDA {served[0]}.{served[1]} ({cure})"
    )


def required_driver() -> str:
    """Names the drivers that can load this build's kernels."""
    if requirement := _requirement():
        return f"driver {requirement[1]} or later"
    return f"a driver for CUDA {cuda_build().nvcc_version}"


def _requirement() -> tuple[tuple[int, int], int] | None:
    major = cuda_build().nvcc_version.partition(".")[0]
    return _OLDEST_DRIVERS.get(int(major or 0))
