"""The parts of Accelerate's objects that the adapter uses."""

from collections.abc import Callable
from enum import Enum
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle


class GradientState(Protocol):
    is_xla_gradients_synced: bool


class AcceleratedOptimizer(Protocol):
    optimizer: Optimizer
    gradient_state: GradientState
    _is_overflow: object  # Accelerate only tests its truth.


class ProjectConfiguration(Protocol):
    save_on_each_node: bool


class Accelerator(Protocol):
    _models: list[nn.Module]
    _optimizers: list[AcceleratedOptimizer]
    deepspeed_engine_wrapped: object
    device: torch.device
    distributed_type: Enum
    gradient_accumulation_steps: int
    gradient_state: GradientState
    is_local_main_process: bool
    is_main_process: bool
    project_configuration: ProjectConfiguration
    scaler: GradScaler | None
    sync_gradients: bool
    clip_grad_norm_: Callable[..., Tensor | float | None]

    def register_save_state_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle: ...

    def register_load_state_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle: ...
