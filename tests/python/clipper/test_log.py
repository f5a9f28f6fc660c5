"""The step log, and the `gradclip` command."""

import fcntl
import json
import math
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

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
    assert f"step 99: non-finite, skipped\n    non-finite gradients: {NAME!r}" in text
    assert "suggested limit: 1 " in text
    assert (tmp_path / "plot.PNG").read_bytes().startswith(b"\x89PNG")


def steps_in(path):
    whole = (line for line in path.read_text().splitlines() if line.endswith("}"))
    return [json.loads(line)["step"] for line in whole]


@pytest.mark.parametrize(("cut", "steps"), [(0, [1, 2, 3]), (1, [1, 2, 3]), (20, [1, 3])])
@pytest.mark.parametrize("nuls", [0, 2**21])
def test_resuming_appends_after_a_crash(tmp_path, report, cut, steps, nuls):
    log = tmp_path / "log"
    state = write(log, [1, 2])
    left = log.read_bytes()[: -cut or None] + bytes(nuls)
    log.write_bytes(left)
    write(log, [3], state)
    assert log.read_bytes().startswith(left)
    assert json.loads(log.read_text().splitlines()[-1])["step"] == 3
    assert json.loads(report(log, "--json"))["steps"] == len(steps)


@pytest.mark.parametrize("left", [b"", b'{"ver', b'{"version":1,"step":1,"gr', bytes(4096)])
def test_a_crash_in_the_first_line(tmp_path, left):
    log = tmp_path / "log"
    log.write_bytes(left)
    write(log, [1])
    write(log, [1])
    assert log.read_bytes().startswith(left) and steps_in(log) == [1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "mine",
        json.dumps({"version": "1.0", "vocabulary": list(range(300_000))}),
        '{"version":1,"step":3}',
    ],
    ids=range(3),
)
def test_another_file_is_not_taken_for_a_log(tmp_path, text):
    (tmp_path / "notes").write_text(text)
    with pytest.raises(ValueError, match="not a gradclip log"):
        write(tmp_path / "notes", [1])
    assert (tmp_path / "notes").read_text() == text


def test_what_others_write_stays(tmp_path, report):
    log, parameter = tmp_path / "log", torch.nn.Parameter(torch.zeros(1))
    clipper, optimizer = gradclip.Clipper(parameter, log=log), torch.optim.SGD([parameter])
    others = [f"<{index}{end}" for index, end in enumerate([" 50%", "\n", ' {"version', "\r"] * 2)]
    with log.open("a", buffering=1) as output:
        for before, between in zip(others[:4], others[4:], strict=True):
            parameter.grad = torch.ones(1)
            print(before, end="", file=output, flush=True)
            clipper.clip(optimizer)
            print(between, end="", file=output, flush=True)
            clipper.step(optimizer, fields={"batch": 1})
    assert all(text.encode() in log.read_bytes() for text in others)
    assert steps_in(log) == [1, 2, 3, 4]
    assert "steps: 4\nclipped" in report(log)
    write(log, [1])  # It is still taken for a log, though it begins with something else.


def test_a_log_that_is_the_jobs_own_output(tmp_path):
    script = """
import sys, torch, gradclip
print("starting", flush=True)
parameter = torch.nn.Parameter(torch.zeros(1))
clipper = gradclip.Clipper(parameter, log=sys.argv[1])
for step in range(3):
    parameter.grad = torch.ones(1)
    clipper.clip()
    clipper.flush()
    print(f"done {step}", end="", flush=True)
"""
    log = tmp_path / "log"
    with log.open("w") as output:  # As a shell's `>` opens it.
        subprocess.run([sys.executable, "-c", script, log], stdout=output, check=True)
    assert log.read_text().splitlines()[::2] == ["starting", "done 0", "done 1", "done 2"]
    assert steps_in(log) == [1, 2, 3]


def take_steps(log, name, count, **fields):
    parameter = torch.nn.Parameter(torch.zeros(1))
    clipper = gradclip.Clipper(parameter, log=log, name=name)
    optimizer = torch.optim.SGD([parameter])
    for step in range(1, count + 1):
        parameter.grad = torch.full((1,), 50.0 if step == 5 else 1.0)
        clipper.clip(optimizer)
        clipper.step(optimizer, fields=fields)


def job(log, name, barrier):
    take_steps(os.devnull, name, 1)  # So that both are done importing.
    barrier.wait(120)
    take_steps(log, name, 200, text="x" * 10_000)


def test_two_processes_at_once(tmp_path):
    context = multiprocessing.get_context("forkserver")
    log, barrier = tmp_path / "log", context.Barrier(2)
    jobs = [context.Process(target=job, args=(log, name, barrier)) for name in "ab"]
    for each in jobs:
        each.start()
    for each in jobs:
        each.join()
    steps = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    for name in "ab":
        assert [step["step"] for step in steps if step["name"] == name] == list(range(1, 201))


def test_a_lock_that_another_keeps_does_not_stop_the_log(tmp_path):
    with (tmp_path / "log").open("a") as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        take_steps(tmp_path / "log", None, 3)
    assert steps_in(tmp_path / "log") == [1, 2, 3]


def test_a_failed_write_costs_no_earlier_line(tmp_path):
    parameter, log = torch.nn.Parameter(torch.zeros(1)), tmp_path / "run/log"
    clipper, optimizer = gradclip.Clipper(parameter, log=log), torch.optim.SGD([parameter])
    parameter.grad = torch.ones(1)
    clipper.step(optimizer)
    log.parent.rename(tmp_path / "away")
    log.parent.touch()  # A file is in the folder's way.
    with pytest.warns(UserWarning, match="cannot write"):
        clipper.clip()
    log.parent.unlink()
    (tmp_path / "away").rename(log.parent)
    clipper.step(optimizer, fields={"batch": 2})
    assert steps_in(log) == [1, 2]


@pytest.mark.parametrize("is_closed", [False, True])
def test_the_log_resumes_after_its_folder_is_removed(tmp_path, is_closed):
    log = tmp_path / "runs/first/log"
    clipper = gradclip.Clipper(with_grad([1]), log=log)
    clipper.clip()
    if is_closed:
        clipper.flush()
    shutil.rmtree(tmp_path / "runs")
    with pytest.warns(UserWarning, match="has been removed"):
        clipper.clip()
    clipper.clip()
    assert steps_in(log) == [2, 3]


def test_the_log_follows_a_file_that_is_replaced(tmp_path):
    log = tmp_path / "log"
    clipper = gradclip.Clipper(with_grad([1]), log=log)
    clipper.clip()
    shutil.copy(log, tmp_path / "edited")
    (tmp_path / "edited").replace(log)
    clipper.clip()
    assert steps_in(log) == [1, 2]


# It steps until a warning comes, first with `flush` and then without, and then kills itself.
ON_A_FULL_MOUNT = """
import json, os, signal, sys, time, warnings, torch, gradclip
parameter = torch.nn.Parameter(torch.zeros(1))
optimizer = torch.optim.SGD([parameter])
flushed, clipper = (gradclip.Clipper(parameter, log=f"{name}.mounted") for name in "ab")
result = {}
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    parameter.grad = torch.ones(1)
    flushed.step(optimizer)
    flushed.flush()
    result["after_flush"] = [str(each.message) for each in caught]
    caught.clear()
    os.remove("closes")
    deadline = time.monotonic() + 60
    while not caught and time.monotonic() < deadline:
        clipper.clip(optimizer)
        result["steps"] = clipper.step(optimizer, fields={"batch": 1}).step
        time.sleep(0.02)
    result["while_training"] = [str(each.message) for each in caught]
print(json.dumps(result), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_mount_that_uploads_and_reports_a_full_quota_at_close(tmp_path):
    source, library = Path(__file__).with_name("full_mount.c"), tmp_path / "full_mount.so"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    preloads = f"{os.environ.get('LD_PRELOAD', '')} {library}"
    job = subprocess.run(
        [sys.executable, "-c", ON_A_FULL_MOUNT],
        cwd=tmp_path,
        env={**os.environ, "LD_PRELOAD": preloads},
        stdout=subprocess.PIPE,
        check=False,
    )
    assert job.returncode == -signal.SIGKILL
    result = json.loads(job.stdout)
    for [warning] in (result["after_flush"], result["while_training"]):
        assert "cannot write its step log" in warning and "quota" in warning
    assert set((tmp_path / "closes").read_text().splitlines()) == {"another thread"}
    assert steps_in(tmp_path / "b.mounted") == list(range(1, result["steps"] + 1))


def test_a_long_field_is_read(tmp_path, report):
    text = "é" * 180_000  # Each takes six characters in the file.
    take_steps(tmp_path / "log", None, 12, text=text)
    [spike] = json.loads(report(tmp_path / "log", "--json"))["spikes"]
    assert (spike["step"], spike["fields"]) == (5, {"text": text})


def test_version_and_info(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"gradclip {gradclip.__version__}\n"
    assert main(["info"]) == 0
    assert f"torch: {torch.__version__}\n" in capsys.readouterr().out
    assert main(["info"]) == 0 and "path on cpu: native kernels" in capsys.readouterr().out
