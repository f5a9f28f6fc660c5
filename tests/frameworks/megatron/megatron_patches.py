"""Importing this makes Megatron-Core, which names CUDA throughout, train on the tests' device.

It changes torch for the whole process, so only the ranks of Megatron's own pools import it.
"""

import contextlib
import functools
import queue
from types import SimpleNamespace

import trainer_imports  # isort: skip  # noqa: F401

import numpy
import torch
from megatron.core import process_groups_config
from megatron.core.dist_checkpointing import strategies
from megatron.core.optimizer import DistributedOptimizer, distrib_optimizer, optimizer_config
from megatron.core.tensor_parallel.random import CudaRNGStatesTracker
from megatron.core.transformer import multi_token_prediction
from megatron.core.transformer.moe import moe_utils
from megatron.core.transformer.torch_norm import WrappedTorchNorm

import shared_groups
from exact import DEVICE

_SET_STATES = DistributedOptimizer._set_main_param_and_optimizer_states


class _Stream:
    """Also an event. The CPU has done its work by the time a call returns."""

    def __init__(self, *args, **kwargs):
        pass

    def _done(self, *args, **kwargs):
        return self

    wait = wait_stream = wait_event = record = record_event = synchronize = _done


def _on_cpu(factory):
    @functools.wraps(factory)
    def make(*args, **kwargs):
        if kwargs.get("device") == "cuda":
            kwargs["device"] = "cpu"
        return factory(*args, **kwargs)

    return make


def _type(self, *args, original=torch.Tensor.type, **kwargs):
    """Megatron's optimizers tell a tensor's dtype by this name."""
    result = original(self, *args, **kwargs)
    return result.replace("torch.", "torch.cuda.") if isinstance(result, str) else result


def _all_to_all(output, input, output_split_sizes=None, input_split_sizes=None, group=None):
    """Megatron gives the sizes as NumPy arrays, which torch 2.16 no longer takes."""
    sizes = (
        None if each is None else list(each) for each in (output_split_sizes, input_split_sizes)
    )
    return torch.distributed.distributed_c10d.all_to_all_single(output, input, *sizes, group)


def _layer_norm(cls, config, hidden_size, eps, **kwargs):
    """Megatron offers a norm for sequence parallelism only through Apex or Transformer Engine."""
    norm = torch.nn.LayerNorm(hidden_size, eps)
    norm.weight.sequence_parallel = norm.bias.sequence_parallel = config.sequence_parallel
    return norm


def _all_gather(outputs, tensor, group=None, original=torch.distributed.all_gather, **kwargs):
    """Gloo gathers only tensors of one size, and experts get any number of tokens."""
    if all(output.shape == tensor.shape for output in outputs):
        return original(outputs, tensor, group, **kwargs)
    gathered = [None] * len(outputs)
    torch.distributed.all_gather_object(gathered, tensor.detach(), group)
    torch._foreach_copy_(outputs, gathered)


def _reduce_scatter(output, inputs, group):
    total = torch.cat(inputs)
    torch.distributed.all_reduce(total, group=group)
    output.copy_(total.split(list(map(len, inputs)))[group.rank()])


def _set_states(self, parameter, tensors, original=_SET_STATES):
    """Megatron's checkpoints hold no count of steps for each parameter, as torch's Adam does."""
    step = self._get_main_param_and_optimizer_states(parameter)["step"]
    original(self, parameter, {**tensors, "step": step})


def _map_cuda_to_the_cpu():
    torch.distributed.all_gather = _all_gather
    torch.distributed.reduce_scatter = _reduce_scatter
    for name in ("tensor", "empty", "zeros", "ones", "full", "arange"):
        setattr(torch, name, _on_cpu(getattr(torch, name)))
    torch.Tensor.type = _type
    torch.Tensor.cuda = lambda self, *args, **kwargs: self
    torch.Tensor.record_stream = lambda self, stream: None
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.synchronize = lambda *args: None
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.Stream = torch.cuda.Event = torch.cuda.current_stream = _Stream
    torch.cuda.stream = lambda stream: contextlib.nullcontext()
    torch.cuda.FloatTensor = torch.FloatTensor


if DEVICE == "cpu":
    _map_cuda_to_the_cpu()
DistributedOptimizer._set_main_param_and_optimizer_states = _set_states
torch.distributed.new_group = shared_groups.new_group
torch.distributed.destroy_process_group = lambda group: None
torch.distributed.all_to_all_single = _all_to_all
WrappedTorchNorm.__new__ = _layer_norm
torch.compiler.set_stance("force_eager")
# Dropout then draws from torch's default generator.
CudaRNGStatesTracker.add = lambda *args: None
CudaRNGStatesTracker.fork = lambda *args: contextlib.nullcontext()
# Without Transformer Engine, the router reads this name and finds it undefined.
moe_utils.te_general_gemm = None
# Without Transformer Engine, this compares with classes that are missing.
multi_token_prediction.is_inference_column_parallel_linear = lambda module: False
# And this compares with a version that is None.
optimizer_config.is_te_min_version = lambda version: False
# In 0.21 this warns with a keyword of Python 3.12.
process_groups_config.warn_process_group_deprecation = lambda *args, **kwargs: None
numpy.product = numpy.prod  # 0.13 calls it by the name that NumPy 2 has removed.
# Saving would start a server process for this queue, which outlives its rank. The tests save
# synchronously, and need none. Nor do they need the slow garbage collection after each save.
if hasattr(strategies, "filesystem_async"):
    strategies.filesystem_async._results_queue = queue.Queue()
distrib_optimizer.gc = SimpleNamespace(collect=lambda: None)
