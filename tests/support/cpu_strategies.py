"""Lightning's GPU-only strategies, made to run on Gloo. On CUDA they are Lightning's own."""

from functools import partial

import torch
import torch.distributed as dist
from lightning.fabric import strategies as fabric
from lightning.pytorch import strategies
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

from exact import DEVICE

CPU = torch.device("cpu")


def _wrapped(module):
    policy = ModuleWrapPolicy([nn.Linear])
    return FullyShardedDataParallel(
        module, device_id=CPU, use_orig_params=True, auto_wrap_policy=policy
    )


class FSDP(strategies.FSDPStrategy):
    def _setup_model(self, model):
        return _wrapped(model)


class FabricFSDP(fabric.FSDPStrategy):
    def setup_module(self, module):
        return _wrapped(module)


class DeepSpeed(strategies.DeepSpeedStrategy):
    root_device = torch.device("cpu", 0)

    def setup_environment(self):
        strategies.DDPStrategy.setup_environment(self)

    def setup_distributed(self):
        import deepspeed

        self.set_world_ranks()
        deepspeed.init_distributed("gloo")

    def barrier(self, *args, **kwargs):
        dist.barrier()


class FabricDeepSpeed(fabric.DeepSpeedStrategy):
    root_device = DeepSpeed.root_device

    def setup_environment(self):
        fabric.DDPStrategy.setup_environment(self)

    def _setup_distributed(self):
        import deepspeed

        self._set_world_ranks()
        deepspeed.init_distributed("gloo")
        self._format_config()


if DEVICE != "cpu":
    FSDP = partial(strategies.FSDPStrategy, auto_wrap_policy={nn.Linear})
    FabricFSDP = partial(fabric.FSDPStrategy, auto_wrap_policy={nn.Linear})
    DeepSpeed, FabricDeepSpeed = strategies.DeepSpeedStrategy, fabric.DeepSpeedStrategy
