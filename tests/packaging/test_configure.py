"""CMake finds a way to build, or stops with one sentence. These tests compile no gradclip code."""

import os
import re
import subprocess

import pytest

import conda


def configure(folder, *arguments, **variables):
    """Returns whether CMake succeeded, and its output on one line."""
    inherited = {name: value for name, value in os.environ.items() if "CUDA" not in name}
    done = subprocess.run(
        ["cmake", "-GNinja", f"-S{conda.ROOT}", f"-B{folder}", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**inherited, **{name: str(value) for name, value in variables.items()}},
    )
    return done.returncode == 0, " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("system", "processor", "sentence"),
    [
        ("Darwin", "arm64", "gradclip supports only Linux, but this system is Darwin."),
        ("Windows", "AMD64", "gradclip supports only Linux, but this system is Windows."),
        ("Linux", "ppc64le", "supports only x86_64 and aarch64, but this processor is ppc64le."),
    ],
)
def test_an_unsupported_system_is_named(system, processor, sentence, tmp_path):
    target = [f"-DCMAKE_SYSTEM_NAME={system}", f"-DCMAKE_SYSTEM_PROCESSOR={processor}"]
    succeeded, output = configure(tmp_path, *target)
    assert not succeeded and sentence in output and output.count("CMake Error") == 1


def test_a_compiler_that_is_too_old_is_named(tmp_path):
    compiler = conda.environment("gxx=10") / "bin" / "g++"
    succeeded, output = configure(tmp_path, CXX=compiler)
    assert not succeeded and output.count("CMake Error") == 1
    assert re.search(r"needs GCC 11 or Clang 14, or later, but \S+ is GNU 10\.", output)


def test_an_nvcc_that_rejects_the_compiler_gets_another_host_compiler(tmp_path):
    (tmp_path / "g++-11").symlink_to(conda.gcc("11"))
    path = os.pathsep.join([str(conda.gcc("14").parent), str(tmp_path), os.environ["PATH"]])
    succeeded, output = configure(
        tmp_path / "build", CXX=conda.gcc("14"), CUDACXX=conda.nvcc("12.1"), PATH=path
    )
    assert succeeded, output
    assert re.search(r"compiled by nvcc 12.1 with \S+g\+\+-1[12], because .*unsupported", output)


@pytest.mark.parametrize("setting", ["AUTO", "ON"])
def test_an_nvcc_that_cannot_work_stops_only_a_build_that_demands_it(setting, tmp_path):
    succeeded, output = configure(
        tmp_path,
        f"-DGRADCLIP_CUDA={setting}",
        CUDACXX=conda.nvcc("12.1"),
        CUDAHOSTCXX=conda.gcc("14"),
    )
    assert succeeded == (setting == "AUTO")
    assert re.search(r"left out: nvcc 12.1 fails with \S+ \(unsupported GNU version\)", output)


def test_the_kernels_can_be_switched_off(tmp_path):
    succeeded, output = configure(tmp_path, "-DGRADCLIP_CUDA=off")
    assert succeeded and "left out: GRADCLIP_CUDA was OFF" in output


def test_a_misspelt_setting_is_refused(tmp_path):
    succeeded, output = configure(tmp_path, "-DGRADCLIP_CUDA=none")
    assert not succeeded and "must be AUTO, ON or OFF, but it is 'none'" in output
