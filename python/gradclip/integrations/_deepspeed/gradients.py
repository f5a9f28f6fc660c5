"""Where DeepSpeed keeps this rank's piece of each parameter's gradient, by the parameter's id.

Padding is left out: its zeros would be the norm of order -inf.
"""

from typing import Any

from torch import Tensor


def half_gradients(optimizer: Any) -> dict[int, Tensor]:
    return {id(p): p.grad for group in optimizer.fp16_groups for p in group if p.grad is not None}


def bf16_gradients(optimizer: Any) -> dict[int, Tensor]:
    return {
        id(parameter): optimizer.fp32_groups_gradients[i][j]
        for i, group in enumerate(optimizer.bf16_groups)
        for j, parameter in enumerate(group)
        if optimizer.fp32_groups_has_gradients[i][j]
    }


def stage_2_gradients(optimizer: Any) -> dict[int, Tensor]:
    gradients: dict[int, Tensor] = {}
    for i, parameters in enumerate(optimizer.params_in_partition):
        if optimizer.cpu_offload:
            flat = optimizer.single_partition_of_fp32_groups[i].grad
            places = (optimizer.grad_position[optimizer.get_param_id(p)] for p in parameters)
            pieces = [flat[first : first + size] for _, _, first, size in places]
        else:
            pieces = [g for g in optimizer.averaged_gradients[i] if not hasattr(g, "_zero_padding")]
        gradients.update(zip(map(id, parameters), pieces, strict=False))
    return gradients


def stage_3_groups(optimizer: Any) -> list[Any]:
    """The ranks over which each of its `fp16_groups` is cut. Older versions have one for all."""
    the_same = [optimizer.dp_process_group] * len(optimizer.fp16_groups)
    return getattr(optimizer, "sub_group_process_groups", the_same)


def stage_3_gradients(optimizer: Any) -> dict[int, Tensor]:
    gradients: dict[int, Tensor] = {}
    groups = stage_3_groups(optimizer)
    for i, parameters in enumerate(optimizer.fp16_groups):
        if optimizer.offload_optimizer:
            sizes = [parameter.partition_numel() for parameter in parameters]
            pieces = optimizer.fp32_partitioned_groups_flat[i].grad[: sum(sizes)].split(sizes)
        else:
            pieces = optimizer.averaged_gradients[i]
        rank = groups[i].rank()
        for parameter, piece in zip(parameters, pieces, strict=True):
            size = piece.numel()
            real = parameter.ds_numel - rank * size
            gradients[id(parameter)] = piece if real >= size else piece[: max(real, 0)]
    return gradients
