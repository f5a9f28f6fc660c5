"""The slow imports, which the fork server makes once for all ranks. See conftest.py."""

import gc
import importlib.metadata
import os
import sys
import typing
from types import SimpleNamespace
from unittest import mock

import torch
import typing_extensions


def _hide_attn_gym(name, path, target=None):
    if name == "attn_gym":
        raise ModuleNotFoundError("No module named 'attn_gym'", name=name)


# megatron-core 0.16 names this at import, and never calls it. torch 2.16 has removed it.
torch.jit.script = None
# megatron-core 0.21 and its Muon are written for Python 3.12.
typing.override = typing_extensions.override
# It also imports SOAP, which no test uses, under a name that no release of the package has yet.
sys.modules["emerging_optimizers.legacy_soap"] = SimpleNamespace(SOAP=None)
# torchtitan 0.5 needs newer kernels for linear attention than the attn-gym of 0.4 has. No test uses
# them, and torchtitan runs without that package, so the package is hidden.
if not importlib.metadata.version("torchtitan").startswith("0.4."):
    sys.meta_path.insert(0, SimpleNamespace(find_spec=_hide_attn_gym))
# On a GPU, torchtitan imports kernels from torchao that this version of Triton rejects. No test of
# these trainers uses torchao, and torchtitan runs without it.
sys.modules["torchao"] = None
_load_from_bytes = torch.storage._load_from_bytes

# These ask whether there is a GPU, and which. If CUDA were asked, no forked rank could use it.
_gpu_count = int(os.environ.get("GRADCLIP_TEST_DEVICE") == "cuda")
_gpu = SimpleNamespace(name="a GPU", major=8, minor=0, shared_memory_per_block_optin=0)
with (
    mock.patch("torch._C._cuda_getDeviceCount", return_value=_gpu_count),
    mock.patch("torch.cuda.get_device_properties", return_value=_gpu),
):
    import megatron.core.models.gpt.gpt_layer_specs  # noqa: F401
    import torchtitan.models.qwen3
    import torchtitan.trainer  # noqa: F401

del torch.jit.script
# With 0.21's replacement for this, torch 2.16 cannot unpickle a tensor.
torch.storage._load_from_bytes = _load_from_bytes
gc.freeze()  # The ranks then share these modules' memory, and never scan it.
