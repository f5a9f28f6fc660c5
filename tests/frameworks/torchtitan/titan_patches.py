"""Importing this makes torchtitan, which expects an accelerator, train on the tests' device."""

import sys
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torchtitan.trainer
from torch.distributed.fsdp import FSDPModule
from torchtitan.models.common.attention import VarlenInnerAttention

import shared_groups
from exact import DEVICE


def _nothing(*args, **kwargs):
    return None


_DEVICE_MODULE = SimpleNamespace(
    set_device=_nothing,
    synchronize=_nothing,
    empty_cache=_nothing,
    reset_peak_memory_stats=_nothing,
    device_count=lambda: 1,
    current_device=lambda: 0,
    get_device_name=lambda device: "CPU",
    get_device_properties=lambda device: SimpleNamespace(total_memory=2**30),
    memory_stats=lambda device: {},
)


def _attention(self, q_THK, k_THK, v_THV, *, attention_metadata, scale=None, **kwargs):
    """Causal attention within each document. torchtitan's own kernels need a real GPU."""
    positions = torch.arange(len(q_THK), device=q_THK.device)
    documents = torch.bucketize(positions, attention_metadata.cu_seq_q, right=True)
    mask = (documents[:, None] == documents) & (positions[:, None] >= positions)
    heads_first = (each.transpose(0, 1) for each in (q_THK, k_THK, v_THV))
    return torch.nn.functional.scaled_dot_product_attention(
        *heads_first, attn_mask=mask, scale=scale, enable_gqa=True
    ).transpose(0, 1)


def _set_divide_factor(self, factor, original=FSDPModule.set_gradient_divide_factor):
    self.set_force_sum_reduction_for_comms(True)  # Gloo cannot multiply while it reduces.
    original(self, factor)


def _all_to_all(outputs, inputs, group):
    """Gloo exchanges pieces of different sizes only as parts of one tensor."""
    received = torch.cat(outputs)
    sizes = [len(each) for each in outputs]
    dist.all_to_all_single(received, torch.cat(inputs), sizes, list(map(len, inputs)), group)
    for output, piece in zip(outputs, received.split(sizes), strict=True):
        output.copy_(piece)


def _map_cuda_to_the_cpu():
    for name, module in list(sys.modules.items()):
        if name.startswith("torchtitan."):
            if "device_module" in vars(module):
                module.device_module = _DEVICE_MODULE
            if "device_type" in vars(module):
                module.device_type = "cpu"
    dist.all_to_all = _all_to_all
    FSDPModule.set_gradient_divide_factor = _set_divide_factor


if DEVICE == "cpu":
    _map_cuda_to_the_cpu()
# Experts compute in bfloat16, whose rounding would hide small differences between layouts.
torch.Tensor.bfloat16 = lambda self: self
dist.device_mesh.new_group = shared_groups.new_group
VarlenInnerAttention.forward = _attention
torchtitan.tools.utils.get_cuda_flash_attention_impl = _nothing
# The trainer sleeps for two seconds at its end, and collects garbage around each checkpoint.
torchtitan.trainer.time = SimpleNamespace(
    perf_counter=torchtitan.trainer.time.perf_counter, sleep=_nothing
)
sys.modules["torchtitan.tools.garbage_collector"].gc = SimpleNamespace(
    collect=_nothing, disable=_nothing
)
