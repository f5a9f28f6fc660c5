"""Runs clang-tidy on the project's C++ files. It configures the `tidy` preset, and builds nothing.

Run it with the Python of .venv. Arguments choose files; by default, all are checked.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nanobind

from environments import ROOT, VENV, site_packages

BUILD = ROOT / "build" / "tidy"
DATABASE = BUILD / "one_command_for_each_file"
TIDY = [
    "clang-tidy",
    "--quiet",
    "--extra-arg=-Wno-unknown-warning-option",
    "--extra-arg=-Wno-ignored-optimization-argument",
    "--extra-arg=-fno-caret-diagnostics",
]
# Device code, with flags that only GCC has. launch.cu is left to nvcc too, since Clang 14 cannot
# parse CUDA 13. The kernels themselves are checked through passes.cpp.
UNCHECKED = {ROOT / "tests/gpu_sim/cpp/checks_test.cpp"}


def configure() -> set[Path]:
    """Writes a database with one command for each file, and returns the files that it has."""
    options = ["--log-level=WARNING", f"-Dnanobind_ROOT={nanobind.cmake_dir()}"]
    subprocess.run(["cmake", "--preset=tidy", *options], cwd=ROOT, check=True)
    # clang-tidy would check a file once for each target that compiles it.
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    first = {Path(command["file"]): command for command in reversed(commands)}
    DATABASE.mkdir(exist_ok=True)
    (DATABASE / "compile_commands.json").write_text(json.dumps(list(first.values())))
    return set(first)


def unity_files(compiled: set[Path]) -> dict[Path, Path]:
    """Maps each source that is compiled as part of a larger unit to that unit."""
    return {
        Path(source): unit
        for unit in compiled
        if unit.parent.name == "Unity"
        for source in re.findall(r'#include "(.*)"', unit.read_text())
    }


def example_flags() -> list[str]:
    """Returns the include folders of MPI, LibTorch, CUDA and NCCL, for examples/cpp."""
    mpi = subprocess.check_output(["mpicxx", "-show"], text=True).split()
    folders = [flag.removeprefix("-I") for flag in mpi if flag.startswith("-I")]
    in_wheels = ["torch/include", "torch/include/torch/csrc/api/include", "nvidia/cu13/include"]
    in_wheels += ["nvidia/nccl/include", "triton/backends/nvidia/include"]
    folders += [str(site_packages(VENV) / folder) for folder in in_wheels]
    return [f"-isystem{folder}" for folder in folders]


def command_for(path: Path, compiled: set[Path]) -> list[str] | None:
    """Returns the command that checks a file, or None if this processor cannot."""
    plain = [*TIDY, str(path), "--", "-std=c++20", f"-I{ROOT / 'include'}", f"-I{ROOT / 'src'}"]
    if path.parent.name == "Unity":
        return [*TIDY, f"-p={DATABASE}", "--checks=-bugprone-suspicious-include", str(path)]
    if path in compiled:
        return [*TIDY, f"-p={DATABASE}", str(path)]
    if path.is_relative_to(ROOT / "examples"):
        return [*plain, *example_flags()]
    if path.is_relative_to(ROOT / "benchmarks"):
        return [*plain, "-fopenmp"]
    if path.name == "neon.cpp":
        return [*plain, "--target=aarch64-linux-gnu"]
    if path.name in ("avx2.cpp", "avx512.cpp"):
        return None
    raise SystemExit(f"No target compiles {path}, so clang-tidy cannot check it.")


def passes(command: list[str]) -> bool:
    """Runs clang-tidy, and prints its findings in one piece."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    """Checks the files side by side, and returns the exit status."""
    sources = {Path(argument).resolve() for argument in sys.argv[1:]}
    if not sources:
        folders = ("benchmarks", "examples", "python", "src", "tests")
        sources = {path for folder in folders for path in (ROOT / folder).rglob("*.cpp")}
    compiled = configure()
    units = unity_files(compiled)
    paths = {units.get(source, source) for source in sources - UNCHECKED}
    # The large units come first, so that no core is left alone with one at the end.
    ordered = sorted(paths, key=lambda path: (path.parent.name != "Unity", path))
    commands = [command for path in ordered if (command := command_for(path, compiled))]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, commands)).count(False)
    print(f"clang-tidy checked {len(commands)} units, of which {failures} failed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
