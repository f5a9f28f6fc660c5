"""Creates environments of conda-forge packages under build/conda, for the other tools."""

import fcntl
import platform
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENTS = ROOT / "build" / "conda"
PLATFORM = "linux-64" if platform.machine() == "x86_64" else "linux-aarch64"


def environment(*packages: str) -> Path:
    """Returns the prefix of an environment with these packages, and creates it on first use.

    The environment is named after its first package, such as `python=3.12`.
    """
    prefix = ENVIRONMENTS / packages[0].replace("=", "-")
    record, wanted = prefix / "packages.txt", "\n".join(packages)
    ENVIRONMENTS.mkdir(parents=True, exist_ok=True)
    with (ENVIRONMENTS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # nox runs several sessions at once.
        if not record.exists() or record.read_text() != wanted:
            shutil.rmtree(prefix, ignore_errors=True)
            options = ["--quiet", "--yes", "--override-channels", "--channel=conda-forge"]
            command = ["micromamba", "create", *options, f"--prefix={prefix}", *packages]
            subprocess.run(command, check=True)
            record.write_text(wanted)
    return prefix


def python(version: str) -> Path:
    """Returns an interpreter of this version, such as "3.10"."""
    return environment(f"python={version}") / "bin" / "python"


def gcc(version: str) -> Path:
    """Returns a g++ of this major version. It links against glibc 2.28, as manylinux_2_28 asks."""
    prefix = environment(f"gxx={version}", f"sysroot_{PLATFORM}=2.28", "gtest")
    return prefix / "bin" / "g++"


def clang(version: str, *, gcc_library: str) -> Path:
    """Returns a clang++ of this major version, with the C++ library of GCC `gcc_library`."""
    library = f"gxx_impl_{PLATFORM}={gcc_library}"
    prefix = environment(f"clangxx={version}", f"llvm-openmp={version}", library, "gtest")
    return prefix / "bin" / "clang++"


def nvcc(version: str) -> Path:
    """Returns an nvcc of this version, such as "12.1". It comes without a host compiler."""
    prefix = environment(f"cuda-version={version}", "cuda-nvcc-impl", "cuda-cudart-static")
    return prefix / "bin" / "nvcc"
