"""Finds this rank's gradients in each of DeepSpeed's optimizer wrappers.

Each function returns this rank's shard of each gradient, under the id of the gradient's parameter.
ZeRO's padding is left out, because its zeros would change the norm of order -inf.
"""

from collections.abc import Sequence
from typing import cast

from torch import Tensor
from torch.distributed import ProcessGroup

from gradclip.integrations._deepspeed.protocols import (
    BF16Optimizer,
    FP16Optimizer,
    ZeroStage2Optimizer,
    ZeroStage3Optimizer,
    ZeroStage3Parameter,
)

# For each parameter: its whole shape, and the element at which this rank's flat shard starts.
FlatRuns = dict[Tensor, tuple[tuple[int, ...], int]]


def fp16_gradients(optimizer: FP16Optimizer) -> dict[int, Tensor]:
    gradients = {}
    for parameters in optimizer.fp16_groups:
        for parameter in parameters:
            if parameter.grad is not None:
                gradients[id(parameter)] = parameter.grad
    return gradients


def bf16_gradients(optimizer: BF16Optimizer) -> dict[int, Tensor]:
    gradients = {}
    for group_index, parameters in enumerate(optimizer.bf16_groups):
        for index, parameter in enumerate(parameters):
            if optimizer.fp32_groups_has_gradients[group_index][index]:
                gradients[id(parameter)] = optimizer.fp32_groups_gradients[group_index][index]
    return gradients


def stage_2_gradients(optimizer: ZeroStage2Optimizer) -> dict[int, Tensor]:
    gradients: dict[int, Tensor] = {}
    for group_index, parameters in enumerate(optimizer.params_in_partition):
        if optimizer.cpu_offload:
            flat = optimizer.single_partition_of_fp32_groups[group_index].grad
            shards = []
            for parameter in parameters:
                _, _, start, size = optimizer.grad_position[optimizer.get_param_id(parameter)]
                shards.append(flat[start : start + size])
        else:
            padded = optimizer.averaged_gradients[group_index]
            shards = [shard for shard in padded if not hasattr(shard, "_zero_padding")]
        # zip also leaves out any padding at the end that is not marked.
        gradients.update(zip(map(id, parameters), shards, strict=False))
    return gradients


def stage_2_runs(optimizer: ZeroStage2Optimizer) -> FlatRuns:
    runs = {each: (tuple(each.shape), 0) for group in optimizer.bit16_groups for each in group}
    for parameters, start in zip(
        optimizer.params_in_partition, optimizer.first_offset, strict=True
    ):
        if parameters:
            runs[parameters[0]] = tuple(parameters[0].shape), int(start)
    return runs


def stage_3_runs(optimizer: ZeroStage3Optimizer) -> FlatRuns:
    runs = {}
    for parameters, group in zip(
        optimizer.fp16_groups, stage_3_process_groups(optimizer), strict=True
    ):
        for parameter in parameters:
            sharded = cast(ZeroStage3Parameter, parameter)
            runs[parameter] = tuple(sharded.ds_shape), group.rank() * sharded.partition_numel()
    return runs


def stage_3_process_groups(optimizer: ZeroStage3Optimizer) -> list[ProcessGroup]:
    """Returns the process group that shards each sub-group. Older versions have one for all."""
    one_for_all = [optimizer.dp_process_group] * len(optimizer.fp16_groups)
    return getattr(optimizer, "sub_group_process_groups", one_for_all)


def stage_3_gradients(optimizer: ZeroStage3Optimizer) -> dict[int, Tensor]:
    gradients: dict[int, Tensor] = {}
    process_groups = stage_3_process_groups(optimizer)
    for group_index, group in enumerate(optimizer.fp16_groups):
        parameters = cast("list[ZeroStage3Parameter]", group)
        shards: Sequence[Tensor]
        if optimizer.offload_optimizer:
            sizes = [parameter.partition_numel() for parameter in parameters]
            flat = optimizer.fp32_partitioned_groups_flat[group_index].grad
            shards = flat[: sum(sizes)].split(sizes)
        else:
            shards = optimizer.averaged_gradients[group_index]
        rank = process_groups[group_index].rank()
        for parameter, shard in zip(parameters, shards, strict=True):
            shard_size = shard.numel()
            elements_left = parameter.ds_numel - rank * shard_size
            if elements_left < shard_size:
                shard = shard[: max(elements_left, 0)]
            gradients[id(parameter)] = shard
    return gradients
