"""Where DeepSpeed keeps this rank's piece of each parameter's gradient, by the parameter's id.

Padding is left out: its zeros would be the norm of order -inf.
"""

from typing import Any

from torch import Tensor


def check_supported(engine: Any) -> None:
    optimizer, mpu = engine.optimizer, engine.mpu
    model_ranks = getattr(mpu, "get_model_parallel_world_size", lambda: 1)()
    parameters = list(engine.module.parameters())
    obstacles = {
        "an engine without an optimizer": optimizer is None,
        "pipeline or tensor parallelism": engine.pipeline_parallelism or model_ranks > 1,
        "mixture-of-experts layers": engine.has_moe_layers
        or any(hasattr(p, "allreduce") for p in parameters),
        "Muon, which replaces gradients by updates": any(
            getattr(p, "use_muon", False) for p in parameters
        ),
        "gradients offloaded to NVMe": getattr(optimizer, "swap_optimizer", False),
        "torch_autocast in fp16": getattr(engine, "torch_autocast_z0_gradscaler", None)
        or getattr(optimizer, "torch_autocast_gradscaler", None),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise RuntimeError(f"gradclip cannot clip under DeepSpeed with {obstacle}")


def own_gradients(groups: list[dict[str, Any]]) -> dict[int, Tensor]:
    return {id(p): p.grad for group in groups for p in group["params"] if p.grad is not None}


def bf16_gradients(optimizer: Any) -> dict[int, Tensor]:
    return {
        id(parameter): optimizer.fp32_groups_gradients[i][j]
        for i, group in enumerate(optimizer.bf16_groups)
        for j, parameter in enumerate(group)
        if optimizer.fp32_groups_has_gradients[i][j]
    }


def stage_2_groups(optimizer: Any) -> dict[Tensor, Any]:
    pairs = zip(optimizer.bit16_groups, optimizer.real_dp_process_group, strict=True)
    return {parameter: group for parameters, group in pairs for parameter in parameters}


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


def stage_3_groups(optimizer: Any) -> dict[Tensor, Any]:
    pairs = zip(optimizer.fp16_groups, optimizer.sub_group_process_groups, strict=True)
    return {parameter: group for parameters, group in pairs for parameter in parameters}


def stage_3_gradients(optimizer: Any) -> dict[int, Tensor]:
    gradients: dict[int, Tensor] = {}
    for i, parameters in enumerate(optimizer.fp16_groups):
        if optimizer.offload_optimizer:
            sizes = [parameter.partition_numel() for parameter in parameters]
            pieces = optimizer.fp32_partitioned_groups_flat[i].grad[: sum(sizes)].split(sizes)
        else:
            pieces = optimizer.averaged_gradients[i]
        rank = optimizer.sub_group_process_groups[i].rank()
        for parameter, piece in zip(parameters, pieces, strict=True):
            size = piece.numel()
            real = parameter.ds_numel - rank * size
            gradients[id(parameter)] = piece if real >= size else piece[: max(real, 0)]
    return gradients
