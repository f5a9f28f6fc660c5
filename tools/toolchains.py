"""Builds the library and the Python bindings with the oldest and newest supported compilers.

It takes nanobind from .venv. Arguments choose toolchains by name.
"""

import argparse
import subprocess
from dataclasses import dataclass
from pathlib import Path

import conda
from environments import VENV, site_packages


@dataclass(frozen=True)
class Toolchain:
    """The compilers of one build."""

    gcc: str  # With Clang, only its C++ library is used.
    clang: str | None = None
    nvcc: str | None = None
    # A build whose tests do not run is not optimised, which halves its time.
    run_tests: bool = False
    kernels_only: bool = False
    cuda_architectures: str = ""

    def cxx(self) -> Path:
        """Returns the C++ compiler, and installs it on first use."""
        if self.clang:
            return conda.clang(self.clang, gcc_library=self.gcc)
        return conda.gcc(self.gcc)


TOOLCHAINS = {
    "oldest-gcc": Toolchain(
        gcc="11", nvcc="12.1", cuda_architectures="75-real;90-real", run_tests=True
    ),
    "oldest-clang": Toolchain(clang="14", gcc="11.2"),  # It cannot find a later 11 in conda.
    "newest-clang": Toolchain(clang="23", gcc="14", run_tests=True),
    # The wheels compile everything else with this GCC, and every architecture with nvcc 12.
    "newest-gcc": Toolchain(gcc="14", nvcc="13", cuda_architectures="90-real", kernels_only=True),
}


def build(name: str) -> None:
    """Builds with one toolchain in build/toolchains/`name`, and runs the C++ tests if it asks."""
    toolchain = TOOLCHAINS[name]
    folder = conda.ROOT / "build" / "toolchains" / name
    cxx = toolchain.cxx()
    settings: dict[str, object] = {
        "CMAKE_CXX_COMPILER": cxx,
        "CMAKE_PREFIX_PATH": cxx.parents[1],
        "CMAKE_CXX_FLAGS_RELEASE": "-O2" if toolchain.run_tests else "-O0",
        "nanobind_ROOT": site_packages(VENV) / "nanobind" / "cmake",
        "GRADCLIP_TESTS": toolchain.run_tests,
        "GRADCLIP_CUDA": toolchain.nvcc is not None,
    }
    if toolchain.nvcc:
        settings["CMAKE_CUDA_COMPILER"] = conda.nvcc(toolchain.nvcc)
        settings["CMAKE_CUDA_HOST_COMPILER"] = cxx
        settings["CMAKE_CUDA_ARCHITECTURES"] = toolchain.cuda_architectures
    defines = [f"-D{key}={value}" for key, value in settings.items()]
    configure = [
        "cmake",
        "--preset=toolchain",
        f"-S{conda.ROOT}",
        f"-B{folder}",
        "--log-level=WARNING",
    ]
    subprocess.run([*configure, *defines], check=True)
    target = "gradclip_kernels" if toolchain.kernels_only else "all"
    subprocess.run(["cmake", "--build", folder, "--target", target], check=True)
    if toolchain.run_tests:
        subprocess.run(["ctest", "--test-dir", folder, "--output-on-failure"], check=True)


def main() -> None:
    """Builds with the toolchains that the command line names, or with all of them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(TOOLCHAINS)}")
    names = parser.parse_args().names or list(TOOLCHAINS)
    if unknown := set(names) - set(TOOLCHAINS):
        parser.error(f"unknown toolchains: {', '.join(sorted(unknown))}")
    for name in names:
        print(f"Building with {name}: {TOOLCHAINS[name]}", flush=True)
        build(name)


if __name__ == "__main__":
    main()
