"""The test matrix. `.venv/bin/nox --list` shows its sessions, and CONTRIBUTING.md explains them.

Parallel sessions start in the order of this file. The Python suites come first, since each keeps
about one core busy for minutes. The C++ builds come last, since they can use every core.
"""

import argparse
import os
import platform
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent / "tools"))

import conda
import environments
from environments import ROOT, VENV
from suites import SUITES, Suite
from toolchains import TOOLCHAINS

# tools/environments.py makes the environments, so that sessions can share torch and one build.
nox.options.default_venv_backend = "none"
nox.options.envdir = "build/nox"
nox.options.allow_parallel = True

# uv installs no bytecode, so without a cache each test process would compile torch again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Idle OpenMP threads sleep, and so leave their core to another session.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))

BIN = VENV / "bin"
STUB = "python/gradclip/_native.pyi"
STUBGEN = [str(BIN / "python"), "-m", "nanobind.stubgen", "--quiet", "--module=gradclip._native"]
SECONDS_FOR_A_TEST = 1200  # A test that hangs must not hold up the sessions after it.


@nox.session
def install(session: nox.Session) -> None:
    """Install the test requirements into .venv."""
    session.run("make", "--silent", ".venv/test.done")


@nox.session(requires=["install"])
def build(session: nox.Session) -> None:
    """Build gradclip, and install it into .venv."""
    session.run("make", "--silent", ".venv/gradclip.done")


@nox.session(name="build-gpu-sim", requires=["build"])
def build_gpu_sim(session: nox.Session) -> None:
    """Build the simulated GPU, and the native module that runs on it."""
    session.run("make", "--silent", "build/gpu-sim.done")


@nox.session
def wheels(session: nox.Session) -> None:
    """Build the sdist and the manylinux wheels."""
    session.run("make", "--silent", "wheels")


def pytest_arguments(suite: Suite, extra: list[str]) -> list[str]:
    """Returns pytest's arguments. In `extra`, `-k` narrows the suite and paths replace it."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-k", default="")
    known, others = parser.parse_known_args(extra)
    selection = " and ".join(f"({text})" for text in (suite.selection(), known.k) if text)
    arguments = ["-q", "--disable-warnings", "--durations=5", f"--timeout={SECONDS_FOR_A_TEST}"]
    arguments += [*suite.options, "-k", selection, *others]
    if suite.any_device:
        arguments += ["-m", "any_device"]
    if not any(argument.startswith("tests/") for argument in others):
        arguments += [str(path) for path in suite.files()]
    return arguments


def add_suite(name: str, suite: Suite) -> None:
    """Adds the session that runs a suite of Python tests."""

    def run_suite(session: nox.Session) -> None:
        python = environments.prefix_of(suite.environment) / "bin" / "python"
        variables = {}
        if suite.simulated_gpu:
            variables["GPU_SIM_PYTHON"] = str(python)
            python = ROOT / "tests" / "gpu_sim" / "run"
        if not suite.cuda_kernels:
            variables["GRADCLIP_CUDA_KERNELS"] = "0"
        arguments = pytest_arguments(suite, session.posargs)
        session.run(python, "-m", "pytest", *arguments, env=variables, log=False)

    run_suite.__doc__ = suite.summary
    tags, requires = [], [suite.requires]
    if suite.quick:
        tags.append("quick")
    if suite.simulated_gpu:
        tags.append("gpu-sim")
        requires.append("build-gpu-sim")
    nox.session(name=name, tags=tags, requires=requires)(run_suite)


for suite_name, each_suite in SUITES.items():
    add_suite(suite_name, each_suite)


def build_preset(session: nox.Session, preset: str, *targets: str) -> None:
    """Configures a CMake preset, and builds these targets or else all of them."""
    # Ampere alone, as in the Makefile's build. The wheels have every architecture.
    variables = {"CUDAARCHS": os.environ.get("CUDAARCHS", "80")}
    with environments.locked(ROOT / "build" / preset):
        session.run("cmake", f"--preset={preset}", "--log-level=WARNING", env=variables)
        chosen = [f"--target={target}" for target in targets]
        session.run("cmake", "--build", f"--preset={preset}", *chosen)


def run_preset(session: nox.Session, preset: str) -> None:
    """Builds a CMake preset, and runs its tests."""
    build_preset(session, preset)
    session.run("ctest", f"--preset={preset}")


@nox.session(tags=["quick"])
def cpp(session: nox.Session) -> None:
    """The C++ tests."""
    run_preset(session, "cpp")


@nox.session(name="wheel-on-oldest-torch", requires=["wheels"])
def wheel_on_oldest_torch(session: nox.Session) -> None:
    """Clip with the Python 3.11 wheel, beside the oldest supported torch."""
    prefix = Path(session.create_tmp()).resolve() / "env"
    (wheel,) = ROOT.glob("wheelhouse/*-cp311-*.whl")
    session.run(
        BIN / "uv", "venv", "--quiet", "--clear", f"--python={conda.python('3.11')}", prefix
    )
    torch = environments.pin("torch", "xla.txt")
    session.run(BIN / "uv", "pip", "install", "--quiet", f"--python={prefix}", wheel, torch)
    session.run(prefix / "bin" / "python", "-W", "ignore", "tests/packaging/smoke.py")


@nox.session
def sanitize(session: nox.Session) -> None:
    """The C++ tests under the sanitizers, and then each fuzzer for FUZZ_SECONDS."""
    run_preset(session, "sanitize")
    options = ["-verbosity=0", "-print_funcs=0", "-print_final_stats=1"]
    options.append(f"-max_total_time={os.environ.get('FUZZ_SECONDS', '10')}")
    with session.chdir("build/sanitize"):  # A fuzzer saves a crashing input in its folder.
        for source in sorted(ROOT.glob("tests/fuzz/*.cpp")):
            session.run(f"tests/fuzz/fuzz_{source.stem}", *options)


@nox.session(requires=["install"])
@nox.parametrize("name", list(TOOLCHAINS), ids=list(TOOLCHAINS))
def toolchain(session: nox.Session, name: str) -> None:
    """Build with one of the oldest and newest supported compilers."""
    session.run(BIN / "python", "tools/toolchains.py", name)


@nox.session(name="other-arch")
def other_arch(session: nox.Session) -> None:
    """The C++ tests under qemu: for Arm on an x86-64 machine, and the other way round."""
    run_preset(session, "aarch64" if platform.machine() == "x86_64" else "x86_64")


@nox.session(name="gpu-sim-cpp", tags=["gpu-sim"], requires=["build-gpu-sim"])
def gpu_sim_cpp(session: nox.Session) -> None:
    """The C++ tests of the CUDA kernels, on the simulated GPU."""
    session.run("cmake", "--build", "build/python", "--target=sim_tests")
    session.run("build/python/tests/gpu_sim/sim_tests", "--gtest_brief=1")


@nox.session(name="cpp-examples", requires=["install"])
def cpp_examples(session: nox.Session) -> None:
    """The C++ examples, against the installed package and against the source."""
    installed = ROOT / "build" / "installed"
    build_preset(session, "cpp", "gradclip")
    session.run("cmake", "--install", "build/cpp", f"--prefix={installed}", silent=True)
    torch = environments.site_packages(VENV) / "torch"
    settings = {
        "build/examples": [f"-DCMAKE_PREFIX_PATH={installed}", f"-DTORCH_DIR={torch}"],
        "build/embedded": [f"-DGRADCLIP_SOURCE={ROOT}", "-DCMAKE_CUDA_ARCHITECTURES=80"],
    }
    for folder, defines in settings.items():
        session.run("cmake", "-Sexamples/cpp", f"-B{folder}", "--log-level=WARNING", *defines)
        session.run("cmake", "--build", folder)
        session.run("ctest", "--test-dir", folder, "--output-on-failure")


@nox.session(name="clang-tidy", tags=["lint"], requires=["install"])
def clang_tidy(session: nox.Session) -> None:
    """Lint all C++, or the files after `--`. Nothing is compiled."""
    session.run(BIN / "python", "tools/tidy.py", *session.posargs)


@nox.session(tags=["lint"], requires=["build"])
def mypy(session: nox.Session) -> None:
    """Check the types of the package, the benchmarks and the tools."""
    session.run(BIN / "mypy")
    session.run(BIN / "mypy", "noxfile.py", env={"MYPYPATH": "tools"})


@nox.session(tags=["lint"], requires=["install"])
def ruff(session: nox.Session) -> None:
    """Lint all Python, and check its format."""
    session.run(BIN / "ruff", "check", ".")
    session.run(BIN / "ruff", "format", "--check", ".")


def cpp_files() -> list[str]:
    """Returns all of the project's C++ and CUDA files."""
    folders = ("benchmarks", "examples", "include", "python", "src", "tests")
    paths = (path for folder in folders for path in Path(folder).rglob("*"))
    return sorted(str(path) for path in paths if path.suffix in (".cpp", ".hpp", ".cu"))


@nox.session(name="clang-format", tags=["lint"])
def clang_format(session: nox.Session) -> None:
    """Check the format of all C++."""
    session.run("clang-format", "--dry-run", "--Werror", *cpp_files(), log=False)


@nox.session(name="import-linter", tags=["lint"], requires=["build"])
def import_linter(session: nox.Session) -> None:
    """Check that the package's folders import each other in one direction only."""
    session.run(BIN / "lint-imports")


@nox.session(tags=["lint"], requires=["build"])
def stub(session: nox.Session) -> None:
    """Check that the native module's type stub is current. `make format` regenerates it."""
    session.run(*STUBGEN, "-o", "build/_native.pyi")
    session.run("diff", STUB, "build/_native.pyi")


@nox.session(tags=["lint"])
def actionlint(session: nox.Session) -> None:
    """Lint the GitHub workflows."""
    program = conda.environment("actionlint") / "bin" / "actionlint"
    session.run(program, *sorted(Path(".github/workflows").glob("*.yml")))


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into build/site. A broken link is an error."""
    programs = environments.prefix_of("docs") / "bin"
    path = os.pathsep.join([str(programs), os.environ["PATH"]])  # ruff formats the signatures.
    options = ["--strict", f"--site-dir={ROOT / 'build' / 'site'}"]
    session.run(programs / "mkdocs", "build", *options, env={"PATH": path})


@nox.session(name="format", default=False, tags=["manual"], requires=["build"])
def format_code(session: nox.Session) -> None:
    """Format all code, and regenerate the native module's type stub."""
    session.run("clang-format", "-i", *cpp_files(), log=False)
    session.run(*STUBGEN, "-o", STUB)
    session.run(BIN / "ruff", "check", "--quiet", "--fix-only", ".")
    session.run(BIN / "ruff", "format", ".")


@nox.session(default=False, tags=["manual"], requires=["build"], allow_parallel=False)
def bench(session: nox.Session) -> None:
    """Run the CPU benchmarks, and draw the README's chart as build/speed.png."""
    trainers, torchrec = (
        environments.prefix_of(name) / "bin" / "python" for name in ("trainers", "torchrec")
    )
    options = session.posargs or ["--rounds", "15"]
    parts = ["trainers", "local", "untuned_gradients", "scaling", "step", "models"]
    parts += ["tracing", "diagnostics", "distributed"]
    variables = {"OMP_WAIT_POLICY": None}  # Users run with OpenMP's default.
    results = "build/bench.json"
    session.run(trainers, "-m", "benchmarks", *parts, *options, "--json", results, env=variables)
    session.run(trainers, "benchmarks/chart.py", results, "build/speed.png")
    session.run(torchrec, "-m", "benchmarks", "frameworks", *options, env=variables)
    session.run("cmake", "-S", "benchmarks/cpp", "-B", "build/bench-cpp")
    session.run("cmake", "--build", "build/bench-cpp", "--parallel", "2")
    session.run(ROOT / "build" / "bench-cpp" / "plain_loops", env=variables)
