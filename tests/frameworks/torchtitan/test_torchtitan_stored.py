"""torchtitan's checkpoints, as commit 8905399 stored them from two pipeline stages.

tests/support/stored.py says what a run is. Weights and gradients are constants, so that the files
pack small and the numbers do not depend on the processor.
"""

from pathlib import Path

import torch

from ranks import on_ranks
from stored import BEFORE, LOG, RULE, SIZES, assert_resumes, run_and_record

STORED = Path(__file__).parent / "stored"


def gradient(name, index):
    return SIZES[index] * len(name) / 4096


def torchtitan(folder, steps):
    import titan_runs  # Only the ranks import torchtitan.

    from gradclip.integrations.torchtitan import GradClip

    @torch.no_grad()
    def fill(step, parameters):
        for name, parameter in parameters.items():
            parameter.fill_(0.5)
            parameter.grad.fill_(gradient(name, step - 1))

    config = titan_runs.recipe(folder, "fsdp+pp", steps=steps.stop, save_every=BEFORE.stop)
    config.optim.gradient_clipper = GradClip.Config(rule=RULE, options={"log": str(folder / LOG)})
    with titan_runs.built(config) as trainer:
        titan_runs.before_each_update(trainer, fill)
        trainer.train()
    return {}, trainer.engine.optim.gradient_clipper.handle


@on_ranks(4, pool="torchtitan")
def under_torchtitan(folder, steps):
    run_and_record(torchtitan, folder, steps)


def test_torchtitan_resumes(tmp_path):
    assert_resumes(under_torchtitan, STORED / "torchtitan", tmp_path)
