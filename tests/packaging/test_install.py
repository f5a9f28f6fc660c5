"""What `make wheels` has built installs into clean environments, and works there."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import conda

ROOT = conda.ROOT
UV = Path(sys.executable).with_name("uv")
ALL_ARCHITECTURES = "sm_75, sm_80, sm_89, sm_90, sm_100, sm_120"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Environment:
    """A new virtual environment. Its programs run with no compiler and no GPU in sight."""

    def __init__(self, folder, python):
        self.folder = folder
        run(UV, "venv", f"--python={conda.python(python)}", folder)

    def install(self, *arguments, variables=None):
        options = [f"--python={self.folder}", "--reinstall-package=gradclip"]
        run(UV, "pip", "install", *options, *arguments, env=variables)

    def install_wheel(self, *others):
        (wheel,) = ROOT.glob(f"wheelhouse/*-{self.wheel_tag()}-*.whl")
        self.install("--only-binary=:all:", wheel, *others)

    def wheel_tag(self):
        minor = int(self.run("python", "-c", "import sys; print(sys.version_info.minor)"))
        return "abi3" if minor >= 12 else f"cp3{minor}"

    def run(self, program, *arguments):
        programs = self.folder / "bin"
        variables = {"PATH": str(programs), "CUDA_VISIBLE_DEVICES": "", "HOME": str(self.folder)}
        variables["OMP_WAIT_POLICY"] = "passive"
        return run(programs / program, *arguments, env=variables, cwd=self.folder)

    def check(self):
        """Clips with the installed package, and returns the facts that `gradclip info` prints."""
        self.run("python", "-W", "ignore", ROOT / "tests/packaging/smoke.py")
        return dict(line.split(": ", 1) for line in self.run("gradclip", "info").splitlines())


@pytest.fixture(scope="module")
def oldest_python(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("oldest") / "env", "3.10")
    yield environment
    shutil.rmtree(environment.folder)  # It holds torch.


@pytest.fixture(scope="module")
def newest_python(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("newest") / "env", "3.14")
    yield environment
    shutil.rmtree(environment.folder)


def test_a_wheel_trains_the_demo_without_a_compiler(newest_python):
    pin = re.search(r"^transformers==\S+", (ROOT / "requirements/demo.txt").read_text(), re.M)
    newest_python.install_wheel(pin[0])
    info = newest_python.check()
    assert info["cuda_architectures"] == ALL_ARCHITECTURES
    assert re.fullmatch(r"compiled by nvcc 12\.\d+", info["cuda_build"])
    assert re.match(r"native kernels, .* driver 530 or later", info["path on a GPU"])
    assert re.fullmatch("native kernels, for (avx512|avx2|neon)", info["path on cpu"])
    output = newest_python.run("python", ROOT / "examples/demo.py", "--steps=3")
    assert "on 2 ranks" in output and "Correctly rounded norm: gradclip 3 of 3 steps" in output


def test_the_wheel_for_the_oldest_python_works(oldest_python):
    oldest_python.install_wheel()
    assert oldest_python.check()["cuda_architectures"] == ALL_ARCHITECTURES


def test_a_source_install_gets_the_kernels_without_a_toolkit(oldest_python, tmp_path):
    (sdist,) = ROOT.glob("dist/*.tar.gz")
    run("tar", "--no-same-owner", "--strip-components=1", "-xzf", sdist, "-C", tmp_path)
    (tmp_path / "PKG-INFO").unlink()
    git = ["git", "-C", tmp_path, "-c", "user.name=gradclip", "-c", "user.email=gradclip@localhost"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=Snapshot"]):
        run(*git, *arguments)

    variables = {name: value for name, value in os.environ.items() if "CUDA" not in name}
    variables.pop("LIBRARY_PATH", None)
    folders = [*os.get_exec_path(), "/usr/local/cuda/bin"]
    hidden = ";".join(folder for folder in folders if Path(folder, "nvcc").exists())
    # One architecture and no optimisation save time. The wheels have both.
    variables["CUDAARCHS"] = "75"
    variables["CMAKE_ARGS"] = f"-DCMAKE_IGNORE_PATH={hidden} -DCMAKE_CXX_FLAGS_RELEASE=-O0"
    oldest_python.install(f"git+file://{tmp_path}", variables=variables)

    info = oldest_python.check()
    assert info["cuda_architectures"] == "sm_75"
    assert re.fullmatch(r"compiled by nvcc 13\.\d+ from PyPI", info["cuda_build"])
    assert re.match(r"native kernels, .* driver 580 or later", info["path on a GPU"])


@pytest.mark.parametrize(
    ("setting", "downloads"),
    [({}, True), ({"GRADCLIP_CUDA": "ON"}, True), ({"GRADCLIP_CUDA": "off"}, False)],
)
def test_one_setting_skips_the_download_of_nvcc(setting, downloads):
    ask = "import scikit_build_core.build as b; print(b.get_requires_for_build_wheel())"
    variables = {"PATH": os.environ["PATH"], **setting}
    assert ("cuda-toolkit" in run(sys.executable, "-c", ask, env=variables, cwd=ROOT)) == downloads


def test_the_wheels_depend_on_nothing_of_this_machine(tmp_path):
    wheels = sorted(ROOT.glob("wheelhouse/*.whl"))
    assert len(wheels) == 3 and all("-manylinux_2_28_" in wheel.name for wheel in wheels)
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            (library,) = [name for name in archive.namelist() if ".so" in name]  # No libgomp.
            module = archive.extract(library, tmp_path)
        dynamic = run("readelf", "--dynamic", module)
        assert re.findall(r"path: \[(.*)\]", dynamic) == ["$ORIGIN/../torch/lib"]
        assert "libstdc++" not in dynamic and "libcuda" not in dynamic
        assert run("nm", "--dynamic", "--defined-only", module).split()[2:] == ["PyInit__native"]


@pytest.mark.parametrize(
    ("version", "accepted"),
    [("2.9.0a0+50eac811a6.nv25.09", True), ("2.9.0+cu128", True), ("2.8.0", False)],
)
def test_the_torch_of_nvidias_containers_is_kept(version, accepted):
    (wheel,) = ROOT.glob("wheelhouse/*-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith("/METADATA")]
        requirements = message_from_bytes(archive.read(name)).get_all("Requires-Dist")
    (torch,) = [r for r in map(Requirement, requirements) if r.name == "torch"]
    # This is how pip decides whether an installed version will do.
    assert torch.specifier.contains(version, prereleases=True) == accepted
