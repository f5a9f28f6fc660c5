"""No test is left out of CI, which runs the suites of tools/suites.py."""

import importlib
import re

import pytest

from scripts import ROOT


@pytest.fixture
def suites(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module("suites").SUITES.values()


def test_every_test_file_runs_whole_in_some_suite(suites):
    patterns = ("tests/**/test_*.py", "tests/**/*_test.py")
    files = {path.relative_to(ROOT) for pattern in patterns for path in ROOT.glob(pattern)}
    whole = {path for suite in suites if not suite.any_device for path in suite.own_files()}
    assert not files - whole, "add these files to the `tests` of a suite in tools/suites.py"


def test_every_file_that_is_marked_any_device_runs_on_the_simulated_gpu(suites):
    marked = {
        path.relative_to(ROOT)
        for path in ROOT.glob("tests/**/test_*.py")
        if re.search(r"mark\.any_device", path.read_text(encoding="utf-8"))
    }
    simulated = {path for suite in suites if suite.simulated_gpu for path in suite.files()}
    assert marked and not marked - simulated


def test_every_suite_names_files_that_exist(suites):
    assert all(suite.files() for suite in suites)
