"""The step log, and the `gradclip` command."""

import json
import math

import pytest
import torch

import gradclip
from exact import with_grad
from gradclip._cli import main

NAME = "odd $\\name\x1b[2J\n"


def write(path, norms, state=None):
    parameter = with_grad(torch.zeros(1))
    clipper = gradclip.Clipper(
        {NAME: parameter, "calm": with_grad(torch.zeros(1))}, gradclip.Norm(2), log=path
    )
    if state:
        clipper.load_state_dict(state)
    for norm in norms:
        parameter.grad.fill_(norm)
        clipper.clip()
    return clipper.state_dict()


@pytest.fixture
def report(capsys):
    def run(*arguments):
        status = main(["report", *map(str, arguments)])
        output = capsys.readouterr()
        assert bool(status) == bool(output.err)
        return output.out + output.err

    return run


def test_summary_and_plot(tmp_path, report):
    log = tmp_path / "runs" / "$a_$.jsonl"
    write(log, [1] * 97 + [400, math.nan, 3])
    text = report(log, "--plot", tmp_path / "plot.PNG")
    assert "clipped: 2 (2.0%)\nskipped: 1 (1.0%)" in text
    assert f"step 98: 400, 400x its neighbours\n    grew most: {NAME!r} 400x" in text
    assert f"step 99: non-finite, skipped\n    last non-finite: {NAME!r}" in text
    assert "suggested limit: 1 " in text
    assert (tmp_path / "plot.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("cut", "steps"), [(0, [1, 2, 3]), (1, [1, 2, 3]), (20, [1, 3])])
def test_resuming_appends_after_a_crash(tmp_path, cut, steps):
    log = tmp_path / "log"
    state = write(log, [1, 2])
    log.write_bytes(log.read_bytes()[: -cut or None])
    write(log, [3], state)
    assert [json.loads(line)["step"] for line in log.read_text().splitlines()] == steps


def test_another_file_is_not_taken_for_a_log(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a gradclip log"):
        write(tmp_path / "notes", [1])
    assert (tmp_path / "notes").read_text() == "mine"


def test_version_and_info(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"gradclip {gradclip.__version__}\n"
    assert main(["info"]) == 0
    assert f"torch: {torch.__version__}\n" in capsys.readouterr().out
    assert main(["info"]) == 0 and "path on cpu: native kernels" in capsys.readouterr().out
