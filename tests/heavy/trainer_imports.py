"""The slow imports, which the fork server makes once for all ranks. See conftest.py."""

import gc
import os
from unittest import mock

import torch

# megatron-core 0.16 names this at import, and never calls it. torch 2.16 has removed it.
torch.jit.script = None

# These ask whether there is a card. If CUDA itself were asked, no forked rank could use it.
_cards = int(os.environ.get("GRADCLIP_TEST_DEVICE") == "cuda")
with mock.patch("torch._C._cuda_getDeviceCount", return_value=_cards):
    import megatron.core.models.gpt.gpt_layer_specs  # noqa: F401
    import torchtitan.models.qwen3
    import torchtitan.trainer  # noqa: F401

del torch.jit.script
gc.freeze()  # The ranks then share these modules' memory, and never scan it.
