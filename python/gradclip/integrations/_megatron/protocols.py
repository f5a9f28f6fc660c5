"""The attributes of Megatron-Core's objects that gradclip reads.

An attribute that only some versions or some classes have is not listed. The code that reads it
allows for that.
"""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor
from torch.distributed import ProcessGroup
from torch.optim import Optimizer


class OptimizerConfig(Protocol):
    """Megatron's `OptimizerConfig`."""

    clip_grad: float
    log_num_zeros_in_grad: bool
    optimizer_cpu_offload: bool
    use_precision_aware_optimizer: bool


class LossScaler(Protocol):
    """The `grad_scaler` of an optimizer for float16."""

    def update(self, found_inf: bool, /) -> None: ...


class MegatronOptimizer(Protocol):
    """A `MegatronOptimizer`.

    A `ChainedOptimizer` only passes calls on to its `chained_optimizers`, which may be chains
    themselves. Any other optimizer is a leaf. A leaf wraps one torch optimizer.
    """

    config: OptimizerConfig
    optimizer: Optimizer  # Only a leaf has a torch optimizer.
    is_stub_optimizer: bool  # It has no parameters on this rank.

    def step(self) -> tuple[bool, float | None, float | None]:
        """Returns whether it has stepped, the gradient norm, and the count of zeros."""

    def get_parameters(self) -> list[Tensor]:
        """Returns the tensors that the torch optimizer steps."""

    def prepare_grads(self) -> bool:
        """Gives those tensors their gradients. Under a loss scale it also unscales them."""

    def _copy_model_grads_to_main_grads(self) -> None:
        """Does the first half of `prepare_grads`. Only mixed-precision optimizers have it."""

    def step_with_ready_grads(self) -> bool:
        """Steps the torch optimizer, and copies the new weights into the model."""

    def get_loss_scale(self) -> Tensor: ...

    def count_zeros(self) -> float: ...


class ModelConfig(Protocol):
    """Megatron's `TransformerConfig`."""

    num_moe_experts: int
    mtp_num_layers: int | None


class DataParallelConfig(Protocol):
    """Megatron's `DistributedDataParallelConfig`."""

    check_for_nan_in_grad: bool
    use_distributed_optimizer: bool


class ModelChunk(Protocol):
    """Megatron's `DistributedDataParallel`: a torch module that wraps some of a stage's layers."""

    config: ModelConfig
    ddp_config: DataParallelConfig
    pp_group: ProcessGroup
    ep_group: ProcessGroup
    # The distributed optimizer shards dense parameters over the first group, and experts over the
    # second.
    intra_dp_cp_group: ProcessGroup
    intra_expt_dp_group: ProcessGroup


def chained_optimizers(optimizer: MegatronOptimizer) -> Sequence[MegatronOptimizer]:
    """Returns the direct members of a chain. A leaf has none."""
    return getattr(optimizer, "chained_optimizers", ())


def is_leaf(optimizer: MegatronOptimizer) -> bool:
    """Returns whether the optimizer is not a chain. An empty chain is still a chain."""
    return not hasattr(optimizer, "chained_optimizers")
