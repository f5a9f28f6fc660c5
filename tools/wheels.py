"""Builds the sdist in dist/, and from it the manylinux_2_28 wheels in wheelhouse/.

The compilers come from conda-forge, so no container is needed. Run it with the Python of .venv,
which has uv.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import conda

# The last wheel is on the stable ABI, so it also serves every later Python.
PYTHONS = ("3.10", "3.11", "3.12")
GCC = "14"
# Blackwell needs nvcc 12.8 or later, and code from nvcc 13 would need driver 580.
NVCC = "12.9"
AUDITWHEEL = ["--with=patchelf", "auditwheel==6.8.2"]

UV = Path(sys.executable).with_name("uv")
WORK = conda.ROOT / "build" / "wheels"
DIST = conda.ROOT / "dist"
WHEELHOUSE = conda.ROOT / "wheelhouse"


def build_sdist() -> Path:
    """Builds the sdist, unpacks it, and returns that folder. The wheels prove it complete."""
    subprocess.run([UV, "build", "--quiet", "--sdist", f"--out-dir={DIST}", conda.ROOT], check=True)
    (sdist,) = DIST.glob("*.tar.gz")
    subprocess.run(["tar", "--no-same-owner", "-xzf", sdist, "-C", WORK], check=True)
    return WORK / sdist.name.removesuffix(".tar.gz")


def build_environment() -> dict[str, str]:
    """Returns the environment variables that select the compilers and link a portable module."""
    cxx = conda.gcc(GCC)
    # conda's g++ writes its own folder into each library's search path, unlike GCC's own specs.
    specs = WORK / "plain.specs"
    specs.write_bytes(subprocess.check_output([cxx, "-dumpspecs"]))
    # The libstdc++ of a manylinux_2_28 system is GCC 8's, which lacks C++20. The module gets its
    # own, and exports only its entry point, so that this libstdc++ and torch's never mix.
    exports = WORK / "exports.map"
    exports.write_text("{ global: PyInit__native; local: *; };\n")
    # The core and the kernels do not depend on Python's version, so ccache compiles them once.
    ccache = conda.environment("ccache") / "bin" / "ccache"
    # Flags from the caller's shell, such as -march=native, must not reach a release.
    personal = {"CXXFLAGS", "CUDAFLAGS", "CUDAARCHS", "CMAKE_ARGS", "LIBRARY_PATH", "CPATH"}
    return {
        **{name: value for name, value in os.environ.items() if name not in personal},
        "CXX": str(cxx),
        "CUDAHOSTCXX": str(cxx),
        "CUDACXX": str(conda.nvcc(NVCC)),
        "GRADCLIP_CUDA": "ON",
        "LDFLAGS": f"-specs={specs} -static-libstdc++ -Wl,--version-script={exports}",
        "CMAKE_CXX_COMPILER_LAUNCHER": str(ccache),
        "CMAKE_CUDA_COMPILER_LAUNCHER": str(ccache),
        "CCACHE_DIR": os.environ.get("CCACHE_DIR", str(conda.ROOT / "build" / "ccache")),
    }


def build_wheel(source: Path, python: Path, environment: dict[str, str]) -> None:
    """Builds the wheel for one Python, still with the tag of this machine alone."""
    folder = WORK / "cmake"  # The same for each Python, so that ccache sees the same commands.
    shutil.rmtree(folder, ignore_errors=True)
    options = ["--quiet", "--wheel", f"--python={python}", f"--out-dir={WORK}"]
    settings = [
        f"-Cbuild-dir={folder}",
        f"-Ccmake.define.GRADCLIP_WERROR={os.environ.get('WERROR', 'OFF')}",
    ]
    subprocess.run([UV, "build", *options, *settings, source], env=environment, check=True)


def audit(wheels: list[Path]) -> None:
    """Checks the wheels against manylinux_2_28, and writes them to wheelhouse/ with that tag."""
    options = [
        f"--plat=manylinux_2_28_{platform.machine()}",
        "--only-plat",
        # libgomp stays out of the wheel, so that gradclip shares torch's copy and its threads.
        "--exclude=libgomp.so.1",
        f"--wheel-dir={WHEELHOUSE}",
    ]
    subprocess.run(
        [UV, "tool", "run", "--quiet", *AUDITWHEEL, "repair", *options, *wheels], check=True
    )


def main() -> None:
    """Builds everything afresh."""
    for folder in (WORK, DIST, WHEELHOUSE):
        shutil.rmtree(folder, ignore_errors=True)
    WORK.mkdir(parents=True)
    source = build_sdist()
    environment = build_environment()
    for version in PYTHONS:
        print(f"Building the wheel for Python {version}", flush=True)
        build_wheel(source, conda.python(version), environment)
    audit(sorted(WORK.glob("*.whl")))


if __name__ == "__main__":
    main()
