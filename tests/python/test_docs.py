"""The snippets in the docs run, and their links lead somewhere. `make docs` checks the anchors.

A code block's language says how it is tested:

- `python` and `sh` run here, in the page's order. `text` is what the blocks before it printed.
- `py`, `cpp` and `yaml` are excerpts of an example or a test, which runs elsewhere.
- `python title="..."` needs another package or several ranks. tests/frameworks/recipes runs most.
- `console` and `diff` are illustrations, with names that the reader replaces.
"""

import re
import shlex
import warnings

import pytest

from gradclip._cli import main
from scripts import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
CODE_BLOCK = re.compile(r"^```(\w+)( [^\n]*)?\n(.*?)^```", re.M | re.S)


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "gradclip":
        assert main(arguments) == 0
    elif program == "make":
        assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
    elif program.startswith("python"):  # These take minutes.
        assert (ROOT / arguments[arguments[0] == "-m"]).exists()
    else:  # tests/packaging installs from the source.
        assert [program, *arguments] == ["pip", "install", "."]


def source_of_excerpt(page, language, code):
    if language == "py":
        return ROOT / f"examples/frameworks/with_{page.stem}.py"
    if language == "cpp" and "Clipper" in code:
        return ROOT / "examples/cpp/mpi_training.cpp"
    if language == "cpp":
        return ROOT / "examples/cpp/vector.cpp"
    assert language == "yaml", f"no test covers code blocks in {language}"
    if "axolotl" in code:
        return ROOT / "tests/frameworks/axolotl/test_axolotl.py"
    return ROOT / "tests/frameworks/lightning/test_lightning_logs.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for language, title, code in CODE_BLOCK.findall(text):
        if language in ("console", "diff"):
            continue
        if language == "python" and title:
            compile(code, page.name, "exec")
        elif language == "python":
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)
                exec(code, names)
        elif language == "sh":
            for line in code.splitlines():
                run_command(line)
        elif language == "text" and page.name == "README.md":
            assert code in (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
        elif language == "text":
            is_diagram = page.name == "ARCHITECTURE.md"
            assert is_diagram or code in capsys.readouterr().out
        else:
            source = source_of_excerpt(page, language, code).read_text()
            assert [line for line in code.splitlines() if line not in source] == []
    for link in re.findall(r"\]\(([^)#]+)", CODE_BLOCK.sub("", text)):
        assert (page.parent / link).exists(), link
