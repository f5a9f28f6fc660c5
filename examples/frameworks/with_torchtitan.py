"""A torchtitan recipe. From this folder:

torchrun --nproc-per-node 8 -m torchtitan.train --module with_torchtitan --config qwen3
"""

from torchtitan.trainer import Trainer
from torchtitan_recipes.tests.models.qwen3 import qwen3_debugmodel

from gradclip.integrations.torchtitan import GradClip


def with_gradclip(config: Trainer.Config) -> Trainer.Config:
    config.optim.gradient_clipper = GradClip.Config(
        rule="norm(auto)",  # `auto` is optim.max_norm.
        options={"layers": 2, "log": f"{config.dump_folder}/steps.jsonl"},
    )
    return config


def qwen3() -> Trainer.Config:
    return with_gradclip(qwen3_debugmodel())
