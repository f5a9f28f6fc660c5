"""Reading gradclip's own log, and blaming layers from it."""

import fcntl
import json
import math
import os
import pty
import struct
import subprocess
import sys
import termios
import threading
import tracemalloc
import warnings

import pytest
import torch
from torch import nn

import gradclip
from gradclip._cli.report.formats import lines
from step_logs import line, spike_steps, write_log

VERSION_1 = (
    '{"version": 1, "step": 1, "grad_norm": 5.0, "limit": 1.0, "factor": 0.2, "clipped": true, '
    '"skipped": false, "nonfinite": [], "largest": {"head.weight": 4.0}}\n'
)


def around(spike, count=40, **usual):
    """A steady log, with `spike` as the line of step 30."""
    return "".join(spike if i == 30 else line(i, 1.0, **usual) for i in range(1, count + 1))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text + text[:30],
        lambda text: text + "\0" * 2**21,
        lambda text: "\0" * 2**12 + text.replace("\n", "\0\n\0"),
        lambda text: "[rank0]: " + text.replace("\n", "\n[rank0]: "),
        lambda text: text.replace("\n{", "{", 1),
        lambda text: text[:90] + text,
        lambda text: text.replace(', "grad_norm"', '.0, "grad_norm"').replace(": 1,", ": 1.0,"),
        lambda text: text.replace("null", "NaN"),
        lambda text: text.replace("null", "Infinity"),
    ],
)
def test_a_log_as_users_and_tools_save_it(tmp_path, report, save):
    norms = {900: 50.0, 950: math.nan}  # Past the first block of the file.
    text = "".join(line(i, norms.get(i, 1.0), fields={"batch": f"é{i}"}) for i in range(1, 1001))
    (tmp_path / "log").write_text(text)
    clean = report(tmp_path / "log")
    assert "step 900: 50, 50x its neighbours\n    batch=é900\n" in clean
    assert "step 950: non-finite, skipped\n    batch=é950\n" in clean
    (tmp_path / "log").write_bytes(save(text.replace("\\u00e9", "é")).encode())
    assert report(tmp_path / "log") == clean


@pytest.mark.parametrize(
    ("damaged", "words"),
    [
        (VERSION_1.replace('n": 1,', 'n": 2,', 1), "line 2 has version 2"),
        (VERSION_1.replace("5.0", '"5"'), "line 2 has a bad grad_norm"),
        (VERSION_1.replace("5.0", "-5"), "line 2 has a bad grad_norm"),
        (VERSION_1.replace("5.0", "9" * 400), "line 2 has a bad grad_norm"),
        (VERSION_1.replace("5.0", "9" * 5000), "line 2 has a number with too many digits"),
        (VERSION_1.replace('p": 1', 'p": 1.5'), "line 2 has a bad step"),
        (VERSION_1.replace('p": 1', 'p": ' + "9" * 400), "line 2 has a bad step"),
        (VERSION_1.replace('"step"', '"stop"'), "line 2 has a missing or bad step"),
        (VERSION_1.replace("true", "1"), "line 2 has a missing or bad clipped"),
    ],
    ids=range(9),
)
def test_damage_is_reported_with_its_line(tmp_path, report, damaged, words):
    (tmp_path / "log").write_text(VERSION_1 + damaged + VERSION_1)
    assert words in report(tmp_path / "log")


@pytest.mark.parametrize(
    "other",
    [
        VERSION_1[:30],
        VERSION_1[:-3],
        "[1]",
        "{",
        '{"version": "2.1", "step": 4, "loss": 1}',
        "step: 14  loss:  3.2440  grad_norm:  0.8319",
        "\0" * 100,
        "\udcff\udcfe",
        "x" * 2**21,
        '"clipped" "skipped" ' + '{"version"' * 100_000,
    ],
    ids=range(10),
)
@pytest.mark.parametrize("place", [0, 20, 40])
def test_lines_that_hold_no_step_are_passed_over(tmp_path, summary, other, place):
    text = around(line(30, 9.0, fields={"batch": 30})).splitlines(keepends=True)
    text.insert(place, other + "\n")
    (tmp_path / "log").write_text("".join(text), errors="surrogateescape")
    found = summary(tmp_path / "log")
    assert (found["steps"], found["spikes"][0]["fields"]) == (40, {"batch": 30})
    assert found["notes"] == [
        f"lines that hold no step are passed over: 1, from line {place + 1} on"
    ]


def test_a_line_past_the_limit_is_refused(tmp_path, report, monkeypatch):
    monkeypatch.setattr(lines, "_LONGEST_LINE", 2**17)
    (tmp_path / "log").write_text(VERSION_1 + "x" * 2**18)
    assert "line 2 is longer than the limit" in report(tmp_path / "log")


@pytest.mark.parametrize("ahead", [0, 1, 100])
def test_no_step_is_dropped_where_two_runs_took_turns(tmp_path, summary, report, ahead):
    first = [line(i + ahead, 9.0 if i == 30 else 1.0, fields={"i": i}) for i in range(1, 41)]
    second = [line(i, 1.0) for i in range(1, 41)]
    (tmp_path / "log").write_text("".join(a + b for a, b in zip(first, second, strict=True)))
    found = summary(tmp_path / "log")
    assert (found["steps"], found["rollbacks"]) == (80, [])
    assert [(s["step"], s["fields"]) for s in found["spikes"]] == [(30 + ahead, {"i": 30})]
    assert "its own log= or name=" in report(tmp_path / "log", "--plot", tmp_path / "plot.png")


def test_many_restarts_are_rollbacks(tmp_path, summary):
    steps = [1, 2, 3, 4, 3, 3, 4, 3, 4, 5, 6, 5, 6, 7]
    (tmp_path / "log").write_text("".join(line(step, 1.0) for step in steps))
    found = summary(tmp_path / "log")
    assert (found["steps"], len(found["rollbacks"]), found["notes"]) == (7, 4, [])


@pytest.mark.parametrize(
    ("steps", "trainer_step", "words"),
    [
        ([1, 2, 3, 9, 10, 12], None, "missing from the log: 6, between 3 and 9, between 10 and 12"),
        ([1, 2, 5, 6], lambda step: step + 50, "missing from the log: 2, between 52 and 55"),
        (range(1, 12, 2), None, "5, between 1 and 3, between 3 and 5, between 5 and 7, and in 2"),
        ([41, 42], None, "begins at step 41, and lacks the 40 steps"),
        ([1, 2, 5, 2, 3, 4], None, None),
        ([1, 2, 3, 4], lambda step: 2 * step, None),
    ],
)
def test_missing_steps_are_noted(tmp_path, summary, steps, trainer_step, words):
    fields = [{"trainer_step": trainer_step(step)} if trainer_step else {} for step in steps]
    lines = [line(step, 1.0, fields=each) for step, each in zip(steps, fields, strict=True)]
    (tmp_path / "log").write_text("".join(lines))
    found = summary(tmp_path / "log")
    assert [words in note for note in found["notes"]] == ([True] if words else [])
    assert found["logged_every"] == 1


def test_missing_and_empty_files(tmp_path, report):
    assert "No such file" in report(tmp_path / "log")
    (tmp_path / "log").touch()
    assert "holds no step" in report(tmp_path / "log")
    (tmp_path / "log").write_text(VERSION_1[:-3])
    assert "holds no step" in report(tmp_path / "log")


def test_a_rollback_drops_the_abandoned_steps(tmp_path, report, summary):
    first = [line(i, 900.0 if i == 15 else 1.0) for i in range(1, 21)]
    again = [line(i, 9.0 if i == 12 else 1.0, fields={"try": 2}) for i in range(11, 21)]
    (tmp_path / "log").write_text("".join(first + again))
    assert "steps: 20\nrollback: after step 20 to step 11;" in report(tmp_path / "log")
    [spike] = summary(tmp_path / "log")["spikes"]
    assert (spike["step"], spike["fields"]) == (12, {"try": 2})


@pytest.mark.parametrize(
    ("usual", "spike", "blamed"),
    [
        ({}, {"grew": {"a": 1.1, "stage1.b": 30}, "largest": {"a": 7}}, {"stage1.b": 30}),
        ({"layers": {"a": 8, "b": 0.125}}, {"layers": {"a": 9, "b": 5}}, {"b": 40}),
        ({"largest": {"a": 8, "c": 0.5}}, {"largest": {"b": 5, "a": 24}}, {"b": 10, "a": 3}),
        ({"largest": {"stage0": 0.5}}, {"largest": {"stage0": 0.6}}, {}),
        ({}, {"largest": {"log_history": 10**400, "b": "x"}, "layers": 3}, {}),
    ],
)
def test_a_spike_is_blamed_on_what_grew(tmp_path, summary, usual, spike, blamed):
    (tmp_path / "log").write_text(around(line(30, 9.0, **spike), **usual))
    [found] = summary(tmp_path / "log")["spikes"]
    assert list(found["layers"].items()) == list(blamed.items())


def test_a_parameter_named_log_history(tmp_path, report):
    (tmp_path / "log").write_text(VERSION_1.replace("head.weight", "log_history"))
    assert "steps: 1\nclipped: 1 (100.0%)" in report(tmp_path / "log")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (
            {"last_nonfinite": "26.w", "nonfinite_count": 27, "parameter_count": 40},
            "0.w, 1.w, 2.w, ... (27 of 40 parameters)",
        ),
        ({"nonfinite_count": 40, "parameter_count": 40}, "all 40 parameters"),
        ({"nonfinite": ["a", "b"]}, "a, b"),
        ({}, "0.w, 1.w, 2.w, ..."),
    ],
)
def test_the_origin_of_an_untraced_nan_is_not_guessed(tmp_path, report, keys, words):
    keys = {"nonfinite": [f"{i}.w" for i in range(20)], **keys}
    (tmp_path / "log").write_text(around(line(30, math.nan, **keys)))
    text = report(tmp_path / "log")
    assert f"step 30: non-finite, skipped\n    non-finite gradients: {words}\n" in text
    assert "where the NaN began is not known: to measure it, train with gradclip's trace=" in text


def test_traced_origins_are_listed_but_no_ordinary_overflow(tmp_path, report, summary):
    def origin(phase, module):
        return {"phase": phase, "module": module, "rank": 1, "micro_batch": 2, "fields": {"row": 7}}

    overflow = {"skip_reason": "overflow", "culprits": []}
    (tmp_path / "log").write_text(
        around(line(30, math.nan, origin=origin("forward", "h.1"), **overflow))
        + line(41, math.nan, origin=origin("backward", "h.2"), **overflow)
        + line(42, 1.0, origin=origin("loss", None), culprits=[], culprits_unknown="of stages")
        + line(43, 1.0, origin="damaged")
    )
    assert report(tmp_path / "log").endswith(
        "  step 30: non-finite, skipped\n"
        "    origin: the forward pass of h.1, rank 1, micro-batch 2; row=7\n"
        "steps that met a NaN, but had finite gradients and were taken:\n"
        "  step 42: gradient norm 1\n"
        "    origin: the loss, rank 1, micro-batch 2; row=7\n"
        "    culprits were not measured: of stages\n"
    )
    lost = summary(tmp_path / "log")["lost_steps"]
    assert lost[0]["origin"] == {**origin("forward", "h.1"), "parameter": None}


def test_skips_by_reason_and_replicas_that_differ(tmp_path, report):
    (tmp_path / "log").write_text(
        around(line(30, 9.0, skipped=True, skip_reason="SkipSpikes"))
        + line(41, math.nan, skip_reason="overflow")
        + line(42, 1.5, skipped=True, skip_reason="Mine", fields={"batch": "a\nb"})
        + line(43, 1.0, replica_mismatches=[{"name": "head.w", "ranks": [3]}])
    )
    text = report(tmp_path / "log")
    assert "skipped: 3 (7.0%)\n  SkipSpikes: 1\n  loss scale overflow: 1\n  Mine: 1\n" in text
    assert "step 30: 9, 9x its neighbours, skipped by SkipSpikes" in text
    assert text.endswith(
        "other skipped or non-finite steps:\n  step 42: 1.5, skipped by Mine\n    batch='a\\nb'\n"
        "replicas that differ:\n  step 43: head.w on ranks [3]\n"
    )


def test_two_clippers_that_share_a_log(tmp_path, report, summary):
    model = nn.ModuleDict({name: nn.Linear(1, 1, bias=False) for name in ("a", "b", "c")})
    clippers = {
        name: gradclip.Clipper(model, name=name, layers=1, log=tmp_path / "log")
        for name in ("adam", "muon")
    }
    for step in range(1, 41):
        for name, clipper in clippers.items():
            b = {(7, "muon"): 20, (30, "muon"): math.nan}.get((step, name), 0.5)
            for layer, value in zip(model.values(), (2.0, b, 1.0), strict=True):
                layer.weight.grad = torch.full((1, 1), float(value))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                clipper.clip(fields={"batch": f"{name}{step}"})
    assert "the names 'adam', 'muon'; pick one with --key" in report(tmp_path / "log")
    assert "spikes: none" in report(tmp_path / "log", "--key", "adam")
    [spike] = summary(tmp_path / "log", "--key", "muon")["spikes"]
    assert (spike["step"], spike["fields"]) == (7, {"batch": "muon7"})
    assert spike["layers"] == {"b": pytest.approx(40, rel=0.01)}
    words = "non-finite gradients: b.weight (1 of 3 parameters)\n    batch=muon30"
    assert words in report(tmp_path / "log", "--key", "muon")


def test_a_pipe(tmp_path, summary):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write_log, args=(tmp_path / "pipe", [1] * 9 + [8] + [1] * 9)).start()
    assert spike_steps(summary(tmp_path / "pipe")) == [10]


def test_a_step_takes_a_few_dozen_bytes(tmp_path, report):
    def peak(count):
        write_log(tmp_path / "log", [1.0] * count)
        tracemalloc.start()
        assert f"steps: {count:,}" in report(tmp_path / "log")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    small = peak(40_000)
    assert (peak(80_000) - small) / 40_000 < 64


def test_it_starts_without_torch_and_shows_progress_on_a_terminal(tmp_path):
    script = """
import sys
from gradclip._cli import main
assert main(["report", sys.argv[1], "--json"]) == 0
assert not {"torch", "gradclip._native", "matplotlib"} & set(sys.modules)
"""
    terminal, stderr = pty.openpty()
    fcntl.ioctl(stderr, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [sys.executable, "-c", script, write_log(tmp_path / "log", [1.0] * 9)]
    assert json.loads(subprocess.check_output(command, stderr=stderr))["steps"] == 9
    os.close(stderr)
    assert b"0%|" in os.read(terminal, 4096)
    os.close(terminal)
