"""That the GPU's benchmark and check keep their results when a part fails. Nothing is timed."""

import functools
import json
import sys
import time
from pathlib import Path

import pytest
import torch

from gradclip._cli import main
from gradclip._cli.bench import gpu, timing

TESTS = Path(__file__).parent.parent


def test_every_case_is_saved_though_one_fails(tmp_path, monkeypatch, capsys):
    graphs = []

    def count_graph(graph, inputs):
        graphs.append(graph)
        return graph

    def run_out_of_memory(work):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=count_graph))
    monkeypatch.setattr(gpu, "CASES", {"too large": run_out_of_memory, **gpu.CASES})
    monkeypatch.setattr(gpu, "BILLIONS", gpu.BILLIONS[:1] * 2)  # These would share their graphs.
    assert main(["bench", "gpu", "--trial", "--rounds=1", f"--json={tmp_path / 'times'}"]) == 1
    assert "7 of the 67 cases failed" in capsys.readouterr().err

    rows = json.loads((tmp_path / "times").read_text())["gpu"]
    assert {row["case"] for row in rows if "error" in row} == {"too large"}
    assert len([row for row in rows if row.get("clock") == "wall"]) == 60
    assert {row["published"] for row in rows if "published" in row} == {7.32e-3, 3.73e-3}
    assert len(graphs) == 4


def test_heavy_tailed_gradients_need_the_kernels_second_digit():
    def share_of_wide_warps(**options):
        work = timing.Workload([(2048, 256)], torch.bfloat16, **options)
        # A warp takes 2,048 elements. Each of its 32 threads has 8 of every 256.
        exponents = work.grads[0].float().frexp().exponent.view(-1, 8, 32, 8)
        spread = exponents.amax((1, 3)) - exponents.amin((1, 3))
        return (spread > 16).any(1).float().mean()

    assert share_of_wide_warps() < 0.1
    assert 0.3 < share_of_wide_warps(heavy_tailed=True) < 0.9


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(TESTS)
    return __import__("gpu_check")


def test_the_check_goes_on_after_a_failure_and_a_hang(gpu_check, tmp_path):
    runner = gpu_check.Runner(tmp_path, 100)
    runner.run(gpu_check.Job("first", ["sh", "-c", "echo why; exit 3"]))
    runner.run(gpu_check.Job("second", ["sleep", "100"]), deadline=time.monotonic() + 0.1)
    runner.run(gpu_check.Job("third", ["true"]))
    runner.deadline = time.monotonic()
    runner.run(gpu_check.Job("fourth", ["true"]))
    lines = (tmp_path / "summary.txt").read_text().splitlines()
    assert [line.partition(" (")[0] for line in lines] == [
        "first: FAILED with status 3",
        "    why",
        "second: FAILED: out of time",
        "third: passed",
        "fourth: FAILED: no time was left",
    ]
    assert (tmp_path / "log.txt").read_text() == "first: why\n"
    assert runner.failed == ["first", "second", "fourth"]


def summary_of(gpu_check, tmp_path, monkeypatch, *sources):
    """Runs one pytest job over files with these contents, and returns what the check printed."""
    for number, source in enumerate(sources):
        (tmp_path / f"test_{number}.py").write_text(source)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    gpu_check.Runner(tmp_path, 100).run(gpu_check.Job("job", [*gpu_check.PYTEST, tmp_path]))
    return (tmp_path / "summary.txt").read_text()


def test_the_check_skips_only_what_lacks_a_package(gpu_check, tmp_path, monkeypatch):
    tests = (
        "def test_late(): import absent_framework\n"
        "def test_other_version(): import json.moved\n"
        "def test_installed(): raise ImportError('pytest is too old')\n"
        "def test_sound(): pass\n"
    )
    summary = summary_of(gpu_check, tmp_path, monkeypatch, "import absent_framework", tests)
    assert summary.startswith("job: FAILED: 1 passed, 2 failed, 2 skipped")
    assert "skipped 2: absent_framework is not installed" in summary
    assert "::test_other_version" in summary and "No module named 'json.moved'" in summary


def test_the_check_passes_without_an_optional_package(gpu_check, tmp_path, monkeypatch):
    # LightningCLI reports the lack of jsonargparse through this class, in words of its own.
    tests = (
        "from lightning_utilities.core.imports import RequirementCache\n"
        "def test_cli(): raise ModuleNotFoundError(str(RequirementCache('absent-parser[x]>=4')))\n"
        "def test_sound(): pass\n"
    )
    assert "jsonargparse" in gpu_check.required_packages()
    monkeypatch.setattr(gpu_check, "required_packages", lambda: {"absent-parser"})
    summary = summary_of(gpu_check, tmp_path, monkeypatch, tests)
    assert summary.startswith("job: passed: 1 passed, 0 failed, 1 skipped")
    assert "skipped 1: absent-parser is not installed" in summary


def test_a_job_that_skips_everything_has_not_passed(gpu_check, tmp_path, monkeypatch):
    tests = "import pytest\ndef test_pair(): pytest.skip('needs two GPUs')"
    summary = summary_of(gpu_check, tmp_path, monkeypatch, tests)
    assert summary.startswith("job: not run: 0 passed, 0 failed, 1 skipped")
    assert "skipped 1: needs two GPUs" in summary


@pytest.mark.parametrize("self_test_status", [0, 1])
def test_the_check_tests_first_and_times_only_the_kernels(
    gpu_check, tmp_path, monkeypatch, capsys, self_test_status
):
    def job(name, script):
        return gpu_check.Job(name, ["sh", "-c", script])

    self_test = job("self-test", f"exit {self_test_status}")
    timings_job = gpu_check.timings_job
    monkeypatch.setattr(gpu_check, "self_test_job", lambda device: self_test)
    monkeypatch.setattr(gpu_check, "jobs_by_part", lambda *_: {"kernels": [job("test", "true")]})
    monkeypatch.setattr(
        gpu_check, "timings_job", lambda *a: timings_job(*a)._replace(command=["echo", "3.5 ms"])
    )
    monkeypatch.setattr(gpu_check.os, "environ", dict(gpu_check.os.environ))
    monkeypatch.setattr(
        sys, "argv", ["", "timings", "kernels", "--device=cpu", f"--results={tmp_path}"]
    )
    assert gpu_check.main() == self_test_status
    printed = capsys.readouterr().out
    assert printed.index("self-test:") < printed.index("\ntest: passed") < printed.index("timings:")
    assert ("3.5 ms" in printed) == (self_test_status == 0)
    assert ("timings: not run: the self-test failed" in printed) == (self_test_status == 1)


def test_the_checks_list_of_tests_is_current(gpu_check):
    assert (gpu_check.ROOT / gpu_check.GPU_TESTS).is_file()
    for folders in gpu_check.TEST_FOLDERS.values():
        assert all(any((gpu_check.ROOT / folder).rglob("test_*.py")) for folder in folders)
    assert all(gpu_check.jobs_by_part("cpu", trial=True).values())
