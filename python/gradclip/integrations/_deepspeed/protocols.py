"""The attributes of DeepSpeed's objects that gradclip reads or sets.

An attribute that only some versions have is not listed. The code that reads it allows for that.
"""

from typing import Any, Protocol

from torch import Tensor, nn
from torch.distributed import ProcessGroup


class EngineOptimizer(Protocol):
    """An engine's optimizer: one of the wrappers below, or a bare torch optimizer in float32."""

    # The engine reads this after the step. If it is true, the step counts as skipped, and the
    # learning-rate scheduler does not advance.
    overflow: bool


class LossScaleConfig(Protocol):
    """The loss scale of an `FP16Optimizer`."""

    cur_scale: float


class FP16Optimizer(EngineOptimizer, Protocol):
    """`FP16_Optimizer` and `FP16_UnfusedOptimizer`, which serve fp16 and bf16 without ZeRO."""

    fp16_groups: list[list[Tensor]]  # The model's parameters. Their gradients are in `.grad`.
    loss_scale_config: LossScaleConfig

    def _skip_invalid_grad_norm(self) -> object:
        """Skips the step as after an overflow: updates the loss scale, and clears the gradients."""


class BF16Optimizer(EngineOptimizer, Protocol):
    """`BF16_Optimizer`, which accumulates the gradients of bf16 weights in buffers of its own.

    Each list has one entry for each parameter group, with one item for each parameter.
    """

    bf16_groups: list[list[Tensor]]
    fp32_groups_gradients: list[list[Tensor]]
    fp32_groups_has_gradients: list[list[bool]]

    def clear_hp_grads(self) -> None:
        """Clears the accumulated gradients."""

    def clear_lp_grads(self) -> None:
        """Clears the gradients of the bf16 weights."""


class FlatPartition(Protocol):
    """This rank's partition of one group's master weights, as one flat tensor."""

    grad: Tensor  # With offloading, the gradients are gathered here, on the host.


class ZeroOptimizer(EngineOptimizer, Protocol):
    """What the wrappers of all ZeRO stages have in common."""

    loss_scale: float
    # Without offloading: for each group, this rank's shard of each parameter's gradient.
    averaged_gradients: dict[int, list[Tensor]]


class ZeroStage2Optimizer(ZeroOptimizer, Protocol):
    """`DeepSpeedZeroOptimizer`, for stages 1 and 2. Each list has one entry for each group."""

    bit16_groups: list[list[Tensor]]  # The model's parameters, in any dtype.
    params_in_partition: list[list[Tensor]]  # The parameters of which this rank has a shard.
    first_offset: list[int]  # Where this rank's shard of the first of those parameters starts.
    real_dp_process_group: list[ProcessGroup]
    single_partition_of_fp32_groups: list[FlatPartition]
    cpu_offload: bool
    # By `get_param_id`: the group, the shard's offset in the parameter, the shard's offset in the
    # partition, and the shard's size.
    grad_position: dict[int, tuple[int, int, int, int]]

    def get_param_id(self, parameter: Tensor, /) -> int: ...


class ZeroStage3Optimizer(ZeroOptimizer, Protocol):
    """`DeepSpeedZeroOptimizer_Stage3`. Each list has one entry for each sub-group."""

    fp16_groups: list[list[Tensor]]  # The model's parameters. Each is a `ZeroStage3Parameter`.
    fp32_partitioned_groups_flat: list[FlatPartition]
    dp_process_group: ProcessGroup
    offload_optimizer: bool


class ZeroStage3Parameter(Protocol):
    """A parameter that ZeRO stage 3 has split into shards of equal size, padded at the end."""

    ds_numel: int  # The size of the whole parameter, without padding.
    ds_shape: tuple[int, ...]

    def partition_numel(self) -> int:
        """Returns the size of each rank's shard, with padding."""


class ExpertParameter(Protocol):
    """A parameter of an expert. DeepSpeed marks it with ``allreduce = False``."""

    group_name: str  # The name of its expert-parallel group.


class EngineConfig(Protocol):
    """An engine's parsed config."""

    _param_dict: dict[str, Any]  # The config as the user wrote it, without DeepSpeed's defaults.


class Engine(Protocol):
    """`DeepSpeedEngine`, and its subclass for pipelines."""

    module: nn.Module
    optimizer: EngineOptimizer
    mpu: object  # It names the model-parallel groups, and may be None.
    global_steps: int
    pipeline_parallelism: bool
    _config: EngineConfig

    def gradient_clipping(self) -> float:
        """Returns the config's limit, or DeepSpeed's default."""

    def fp16_enabled(self) -> bool: ...

    def zero_optimization(self) -> bool: ...
