"""Every public name has a docstring, an example that runs, and a place in the API reference.

The plugins for torchtitan and axolotl are checked in their own folders of tests/frameworks.
"""

import importlib

import pytest
from accelerate.state import AcceleratorState, GradientState

import gradclip
from docstrings import check_public_name, public_names
from scripts import ROOT

INTEGRATIONS = ["lightning", "pytorch_lightning", "transformers"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", public_names(gradclip))
def test_a_public_name(name):
    check_public_name(gradclip, name)


@pytest.mark.parametrize("integration", INTEGRATIONS)
def test_an_integration(integration, request):
    # The Transformers example leaves state in Accelerate, which would last for the whole process.
    request.addfinalizer(GradientState._reset_state)
    request.addfinalizer(lambda: AcceleratorState._reset_state(reset_partial_state=True))
    module = importlib.import_module(f"gradclip.integrations.{integration}")
    for name in public_names(module):
        check_public_name(module, name)


def test_no_integration_is_left_out():
    modules = {path.stem for path in ROOT.glob("python/gradclip/integrations/[!_]*.py")}
    assert modules == {*INTEGRATIONS, "axolotl", "torchtitan", "verl"}  # verl's has no public name.


def test_the_index_of_the_reference_lists_every_name():
    index = (ROOT / "docs/api/index.md").read_text(encoding="utf-8")
    assert [name for name in gradclip.__all__ if f"{name}`" not in index] == []
