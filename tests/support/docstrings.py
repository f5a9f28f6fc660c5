"""Checks of the public docstrings, for the tests of each environment that can import them."""

import doctest
import inspect

import torch

import gradclip
from scripts import ROOT


def public_names(module):
    """Returns the full names of a module's public functions and classes."""
    names = [name for name in module.__all__ if not name.startswith("_")]
    return [f"{module.__name__}.{name}" for name in names]


def names_in_the_reference():
    pages = (ROOT / "docs/api").glob("*.md")
    lines = [line for page in pages for line in page.read_text(encoding="utf-8").splitlines()]
    return {line.removeprefix("::: ") for line in lines if line.startswith("::: ")}


def public_members(obj):
    """Returns the public methods, properties and classes that a class itself defines."""
    if not inspect.isclass(obj):
        return {}
    members = {name: getattr(obj, name) for name in vars(obj) if not name.startswith("_")}
    return {
        name: member
        for name, member in members.items()
        if inspect.isroutine(member) or inspect.isclass(member) or isinstance(member, property)
    }


def run_examples(name, docstring, module):
    names = {"__name__": "example", "torch": torch, "gradclip": gradclip}
    if module is not gradclip:  # As usual for doctests, they see the names of their own module.
        names.update(vars(module))
    test = doctest.DocTestParser().get_doctest(docstring, names, name, None, 0)
    output = []
    result = doctest.DocTestRunner(verbose=False).run(test, out=output.append)
    assert not result.failed, "".join(output)
    return result.attempted


def check_public_name(module, full_name):
    """Fails unless a name is in the reference, and has a docstring with an example that passes.

    Each public member of a class needs a docstring too, and any example in it must pass.
    """
    obj = getattr(module, full_name.rpartition(".")[2])
    assert full_name in names_in_the_reference(), f"add '::: {full_name}' to a page in docs/api"
    assert obj.__doc__, f"{full_name} has no docstring"
    assert run_examples(full_name, obj.__doc__, module), f"{full_name} has no example"
    for name, member in public_members(obj).items():
        docstring = inspect.getdoc(member)
        assert docstring, f"{full_name}.{name} has no docstring"
        run_examples(f"{full_name}.{name}", docstring, module)
