"""The slow imports, which the fork server makes once for all ranks. See conftest.py."""

import gc
import os
import sys
import typing
from types import SimpleNamespace
from unittest import mock

import torch
import typing_extensions

# megatron-core 0.16 names this at import, and never calls it. torch 2.16 has removed it.
torch.jit.script = None
# megatron-core 0.21 and its Muon are written for Python 3.12.
typing.override = typing_extensions.override
# It also imports SOAP, which no test uses, under a name that no release of the package has yet.
sys.modules["emerging_optimizers.legacy_soap"] = SimpleNamespace(SOAP=None)
_load_from_bytes = torch.storage._load_from_bytes

# These ask whether there is a card, and which. If CUDA were asked, no forked rank could use it.
_cards = int(os.environ.get("GRADCLIP_TEST_DEVICE") == "cuda")
_card = SimpleNamespace(name="a card", major=8, minor=0, shared_memory_per_block_optin=0)
with (
    mock.patch("torch._C._cuda_getDeviceCount", return_value=_cards),
    mock.patch("torch.cuda.get_device_properties", return_value=_card),
):
    import megatron.core.models.gpt.gpt_layer_specs  # noqa: F401
    import torchtitan.models.qwen3
    import torchtitan.trainer  # noqa: F401

del torch.jit.script
# With 0.21's replacement for this, torch 2.16 cannot unpickle a tensor.
torch.storage._load_from_bytes = _load_from_bytes
gc.freeze()  # The ranks then share these modules' memory, and never scan it.
