"""Megatron's checkpoints, as commit 8905399 stored them from two pipeline stages.

tests/support/stored.py says what a run is. Weights and gradients are constants, so that the files
pack small and the numbers do not depend on the processor.
"""

from pathlib import Path
from unittest import mock

import gradclip
from ranks import on_ranks
from stored import AFTER, BEFORE, LOG, RULE, SIZES, assert_resumes, run_and_record

STORED = Path(__file__).parent / "stored"


def gradient(name, index):
    return SIZES[index] * len(name) / 4096


def megatron(folder, steps):
    import megatron_runs  # Only the ranks import Megatron.

    run = megatron_runs.Run(pp=2, clip_grad=0, lr=0.0)
    for parameter in run.named.values():
        parameter.data.fill_(0.5)
    handle = gradclip.attach(run.optimizer, model=run.model, rule=RULE, log=folder / LOG)
    if steps == AFTER:
        run.load(folder / "checkpoint")
    for index in steps:
        for name, parameter in run.named.items():
            parameter.main_grad.fill_(gradient(name, index))
        run.optimizer.step()
    if steps == BEFORE:
        run.save(folder / "checkpoint")
    return {}, handle


@on_ranks(4, pool="megatron")
def under_megatron(folder, steps):
    # The stored run's made-up gradients differ between the tied copies, which would be refused.
    with mock.patch("gradclip._clip.check.copies.Comparison.of_gradients", return_value=""):
        run_and_record(megatron, folder, steps)


def test_megatron_resumes(tmp_path):
    assert_resumes(under_megatron, STORED / "megatron", tmp_path)
