"""The slow imports, which the fork server makes once for all ranks. See conftest.py."""

import gc

import torch

# megatron-core 0.16 names this at import, and never calls it. torch 2.16 has removed it.
torch.jit.script = None

import megatron.core.models.gpt.gpt_layer_specs  # noqa: E402, F401
import torchtitan.models.qwen3  # noqa: E402
import torchtitan.trainer  # noqa: E402, F401

del torch.jit.script
gc.freeze()  # The ranks then share these modules' memory, and never scan it.
