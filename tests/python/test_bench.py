"""That the GPU's benchmark and check keep their results when a part fails. Nothing is timed."""

import functools
import json
import time
from pathlib import Path

import pytest
import torch

from gradclip._cli import main
from gradclip._cli.bench import gpu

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
    assert "5 of the 49 cases failed" in capsys.readouterr().err

    rows = json.loads((tmp_path / "times").read_text())["gpu"]
    assert {row["case"] for row in rows if "error" in row} == {"too large"}
    assert len([row for row in rows if row.get("clock") == "wall"]) == 44
    assert {row["published"] for row in rows if "published" in row} == {7.32e-3, 3.73e-3}
    assert len(graphs) == 4


@pytest.fixture
def gpu_check(monkeypatch):
    monkeypatch.syspath_prepend(TESTS)
    return __import__("gpu_check")


def test_the_check_goes_on_after_a_failure_and_a_hang(gpu_check, tmp_path):
    runner = gpu_check.Runner(tmp_path, 100)
    runner.run(gpu_check.Job("first", ["sh", "-c", "echo why; exit 3"]))
    runner.run(gpu_check.Job("second", ["sleep", "100"]), share=0.001)
    runner.run(gpu_check.Job("third", ["true"]))
    runner.deadline = time.monotonic()
    runner.run(gpu_check.Job("fourth", ["true"]))
    lines = (tmp_path / "summary.txt").read_text().splitlines()
    assert [line.partition(" (")[0] for line in lines] == [
        "first: FAILED with status 3",
        "second: FAILED: out of time",
        "third: passed",
        "fourth: FAILED: no time was left",
    ]
    assert (tmp_path / "log.txt").read_text() == "first: why\n"
    assert not runner.all_passed


def test_the_check_skips_only_what_lacks_a_package(gpu_check, tmp_path, monkeypatch):
    (tmp_path / "test_a.py").write_text("import absent_framework")
    (tmp_path / "test_b.py").write_text(
        "def test_late(): import absent_framework\n"
        "def test_other_version(): import json.moved\n"
        "def test_sound(): pass\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(TESTS / "support"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    runner = gpu_check.Runner(tmp_path, 100)
    runner.run(gpu_check.Job("adapters", [*gpu_check.PYTEST, tmp_path]))
    summary = (tmp_path / "summary.txt").read_text()
    assert "1 failed, 1 passed, 2 skipped" in summary
    assert "left out what needs absent_framework" in summary
    assert runner.not_installed == {"absent_framework"}
