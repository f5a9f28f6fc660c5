"""The step log, and the `gradclip` command."""

import json
import math
import tracemalloc

import pytest
import torch

import gradclip
from exact import with_grad
from gradclip._cli import main

NAME = "odd $\\name\x1b[2J\n"
VERSION_1 = (
    '{"version": 1, "step": 1, "grad_norm": 5.0, "limit": 1.0, "factor": 0.2, "clipped": true, '
    '"skipped": false, "nonfinite": [], "largest": {"head.weight": 4.0}}\n'
)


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
    assert f"step 98: 400 ({NAME!r} 400)" in text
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


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text + text[:30],
    ],
)
def test_a_log_as_users_save_it(tmp_path, report, save):
    (tmp_path / "clean").write_text(VERSION_1 * 3)
    (tmp_path / "saved").write_bytes(save(VERSION_1 * 3).encode())
    assert report(tmp_path / "saved") == report(tmp_path / "clean")
    assert "step 1: 5 (head.weight 4)" in report(tmp_path / "clean")


def test_the_largest_layers_do_not_depend_on_key_order(tmp_path, report):
    (tmp_path / "log").write_text(VERSION_1.replace('{"head', '{"a": 1, "b": 2, "c": 1.5, "head'))
    assert "step 1: 5 (head.weight 4, b 2, c 1.5)" in report(tmp_path / "log")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (VERSION_1[:30] + "\n", "line 2 is not valid JSON"),
        (VERSION_1.replace('n": 1,', 'n": 2,', 1), "line 2 has version 2"),
        (VERSION_1.replace("5.0", '"5"'), "line 2 has a bad grad_norm"),
        (VERSION_1.replace("5.0", "NaN"), "line 2 has a bad grad_norm"),
        (VERSION_1.replace("true", "1"), "line 2 has a missing or bad clipped"),
        ("[1]\n", "line 2 is not a step"),
        ("x" * 2**21, "line 2 is longer"),
    ],
    ids=range(7),
)
def test_damage_is_reported_with_its_line(tmp_path, report, line, words):
    (tmp_path / "log").write_text(VERSION_1 + line + VERSION_1)
    assert words in report(tmp_path / "log")


def test_missing_and_empty_files(tmp_path, report):
    assert "No such file" in report(tmp_path / "log")
    (tmp_path / "log").touch()
    assert "holds no step" in report(tmp_path / "log")


@pytest.mark.parametrize("indent", [2, None])
def test_a_trainer_state(tmp_path, report, indent):
    history = [{"step": i, "grad_norm": n} for i, n in enumerate([1, 9.0, math.nan, None])]
    state = {"log_history": [*history, {"step": 4, "eval_loss": 1}], "global_step": 4}
    (tmp_path / "trainer_state.json").write_text(json.dumps(state, indent=indent))
    text = report(tmp_path / "trainer_state.json", "--plot", tmp_path / "plot.svg")
    assert "steps: 4\n" in text and "non-finite: 2 (50.0%)" in text and "step 1: 9\n" in text


def test_memory_does_not_grow_with_the_log(tmp_path, report):
    (tmp_path / "log").write_text(VERSION_1 * 30_000)
    tracemalloc.start()
    assert "steps: 30,000" in report(tmp_path / "log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_version_and_info(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"gradclip {gradclip.__version__}\n"
    assert main(["info"]) == 0
    assert f"torch: {torch.__version__}\n" in capsys.readouterr().out
