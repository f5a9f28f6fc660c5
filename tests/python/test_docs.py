"""The snippets in the docs run, and their links lead somewhere."""

import re
import shlex
import warnings

import pytest

from gradclip._cli import main
from scripts import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def snippets(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "gradclip":
        assert main(arguments) == 0
    elif program == "make":
        assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
    elif program.startswith("python"):  # These take minutes.
        assert (ROOT / arguments[arguments[0] == "-m"]).exists()
    else:  # `make packages` installs from the source.
        assert [program, *arguments] == ["pip", "install", "."]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in snippets(page):
        if language == "python":
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)
                exec(code, names)
        elif language == "sh":
            for line in code.splitlines():
                run_command(line)
        elif language == "text":  # What the snippet before it printed, or else the tutorial's did.
            tutorial = (ROOT / "docs/tutorial.md").read_text() if page.name == "README.md" else ""
            assert code in capsys.readouterr().out + tutorial
        else:  # These are run where they stand.
            home = {
                "py": f"examples/frameworks/with_{page.stem}.py",
                "cpp": f"examples/cpp/{'mpi_training' if 'Clipper' in code else 'vector'}.cpp",
                "yaml": "tests/frameworks/axolotl/test_axolotl.py"
                if "axolotl" in code
                else "tests/frameworks/lightning/test_lightning_logs.py",
            }
            assert all(line in (ROOT / home[language]).read_text() for line in code.splitlines())
    for link in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link
