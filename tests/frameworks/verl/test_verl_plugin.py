"""What importing verl does, with and without GRADCLIP_VERL."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import verl

from gradclip.integrations._verl.setting import keywords_by_role

WITH_THE_SETTING = """
import sys, verl
assert "verl.workers.engine" not in sys.modules
sys.modules.update(megatron=None, torchtitan=None)
from verl.workers.engine import EngineRegistry
print(EngineRegistry.new.__module__)
"""
WITHOUT_IT = """
import sys, verl
# The empty stand-ins for the module names in old pickles have no spec, and import nothing.
ours = {name: module for name, module in sys.modules.items() if name.startswith("gradclip")}
print(*sorted(name for name, module in ours.items() if module.__spec__))
assert not any(type(finder).__module__.startswith("gradclip") for finder in sys.meta_path)
"""


def new_process(code, setting):
    environment = {**os.environ, "GRADCLIP_VERL": setting}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_without_the_setting_only_the_entry_point_is_imported():
    done = new_process(WITHOUT_IT, "")
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == [
        "gradclip",
        "gradclip._pickles",
        "gradclip.integrations",
        "gradclip.integrations.verl",
    ]


def test_the_setting_hooks_the_engines_once_verl_imports_them():
    done = new_process(WITH_THE_SETTING, "zclip")
    assert done.stdout.split()[-1:] == ["gradclip.integrations._verl.engines"], done.stderr


def test_a_wrong_setting_ends_the_process():
    done = new_process("import verl", "zclap")
    assert done.returncode == 1
    assert "gradclip cannot start with GRADCLIP_VERL='zclap'" in done.stderr


def test_the_example_of_the_docs():
    page = Path(__file__).parents[3] / "docs/frameworks/verl.md"
    (line,) = [line for line in page.read_text().splitlines() if "critic: {" in line]
    by_role = keywords_by_role(line.split("'")[1])
    assert by_role == {
        role: {
            "name": role,
            "rule": rule,
            "trace": True,
            "log": Path(f"/runs/steps.{role}.jsonl"),
        }
        for role, rule in (("actor", "norm(auto)"), ("critic", "norm(5)"))
    }


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("1", "give a rule"),
        ("{rul: zclip}", "rul"),
        ("{critic: zclip}", "critic takes a mapping"),
        ("{actor: {rule: zclap}}", "zclap"),
    ],
)
def test_a_wrong_setting_is_named(setting, words):
    with pytest.raises((TypeError, ValueError), match=words):
        keywords_by_role(setting)


@pytest.mark.parametrize("version", ["0.8.0", "0.10.0"])
def test_other_versions_are_refused(version, monkeypatch):
    monkeypatch.setattr(verl, "__version__", version)
    with pytest.raises(RuntimeError, match=f"this version is {version}"):
        keywords_by_role("zclip")
    assert keywords_by_role("{check_version: false}")["actor"]["check_version"] is False
