"""`--rule` does what the same rule does in a Clipper."""

import math

import pytest
import torch

import gradclip
from exact import with_grad
from step_logs import noisy, write_log

NORMS = noisy([1] * 100 + [30, 1, 1, math.nan] + [1] * 50 + [4] * 46, 0.1)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("ZCLIP(max_norm=auto)", [gradclip.ZClip(max_norm=3)]),
        ("autoclip(90)", [gradclip.AutoClip(90)]),
        ("SkipSpikes(window=64) + Norm(1.1)", [gradclip.SkipSpikes(64), gradclip.Norm(1.1)]),
    ],
)
def test_a_replay_agrees_with_a_run(tmp_path, summary, text, rules):
    parameter = with_grad(torch.zeros(1))
    clipper, reports = gradclip.Clipper([parameter], rules), []
    for norm in NORMS:
        parameter.grad = torch.tensor([norm])
        reports.append(clipper.step(torch.optim.SGD([parameter], 0)).as_dict())
    log = write_log(tmp_path / "log", NORMS)
    replay = summary(log, "--rule", text, "--limit", 3, "--from", 90)["replay"]
    for key in ("clipped", "skipped"):
        steps = [report["step"] for report in reports[89:] if report[key]]
        assert steps and (replay[f"{key}_steps"], replay[key]) == (steps, len(steps))
    assert replay["spikes_caught"] == 1


def test_the_wording_and_the_refusals(tmp_path, report):
    log = write_log(tmp_path / "log", NORMS)
    text = report(
        log, "--rule", "skip_above(9) + norm(2)", "--to", 156, "--plot", tmp_path / "a.svg"
    )
    assert (
        "would clip: 2 (1.3%), at steps 155, 156\n  would skip: 2 (1.3%), at steps 101, 104" in text
    )
    assert "there is no rule 'zclap'" in report(log, "--rule", "zclap")
    assert "needs more than the global norm" in report(log, "--rule", "agc")
    assert "stands for --limit" in report(log, "--rule", "norm(auto)")
