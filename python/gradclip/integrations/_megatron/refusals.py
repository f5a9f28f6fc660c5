"""What gradclip cannot serve under Megatron-Core, and what to do instead."""

from typing import Any

from gradclip import Attachment
from gradclip.integrations._objects import is_a

_STEPS = ("ChainedOptimizer.step", "MixedPrecisionOptimizer.step", "FP32Optimizer.step")


def check_supported(attachment: Attachment, optimizers: list[Any], chunks: list[Any]) -> None:
    """`optimizers` are the one that is attached, and then all that are chained within it."""
    obstacle = _in_the_optimizer(optimizers) or _in_the_model(attachment, chunks)
    if not obstacle and attachment.options.get("check_replicas"):
        obstacle = _in_the_copies(optimizers[0], chunks[0])
    if obstacle:
        raise RuntimeError(f"gradclip cannot clip under Megatron with {obstacle}")


def _in_the_optimizer(optimizers: list[Any]) -> str | None:
    whole = optimizers[0]
    for each in optimizers:
        if type(each).step.__qualname__ in _STEPS:
            continue
        cure = "Use an optimizer from get_megatron_optimizer"
        if is_a(each, "megatron", "LayerWiseDistributedOptimizer"):
            cure = "Use that of megatron-core 0.18 or later, which has none"
        return f"{type(each).__name__}, which has a step of its own. {cure}"
    if all(hasattr(each, "chained_optimizers") for each in optimizers):
        return "an optimizer that has no parts on this rank. Give each rank a parameter to train"
    config = whole.config
    if getattr(config, "optimizer_cuda_graph", False):
        return (
            "optimizer_cuda_graph, since a captured step cannot be skipped. Leave out "
            "--optimizer-cuda-graph"
        )
    if "step" in vars(whole):
        return (
            "an optimizer whose step has already been replaced, since that replacement would "
            "never be called. Attach first, and wrap optimizer.step afterwards"
        )
    if config.use_precision_aware_optimizer and not config.optimizer_cpu_offload:
        return (
            "use_precision_aware_optimizer on Transformer Engine's Adam, which is untested. Add "
            "--optimizer-cpu-offload, or leave out --use-precision-aware-optimizer"
        )
    return None


def _in_the_model(attachment: Attachment, chunks: list[Any]) -> str | None:
    for chunk in chunks:
        if not is_a(chunk, "megatron", "DistributedDataParallel"):
            return "Megatron FSDP or torch's FSDP2. Use the distributed optimizer instead"
        for size in ("gtp_weight_remat_size", "expert_gtp_weight_remat_size"):
            if getattr(chunk.config, size, 1) > 1:
                return (
                    f"weights that are sharded over gtp_remat_group ({size} is above 1), which is "
                    "untested. Split them by tensor parallelism alone"
                )
        wants_error = attachment.options.get("error_if_nonfinite")
        if chunk.ddp_config.check_for_nan_in_grad and not wants_error:
            return (
                "check_for_nan_in_grad, which ends the run at a NaN before the step can be "
                "skipped. Pass --no-check-for-nan-in-loss-and-grad to the training script, or set "
                "it to False in DistributedDataParallelConfig. To keep that check, attach with "
                "error_if_nonfinite=True"
            )
    return None


def _in_the_copies(optimizer: Any, chunk: Any) -> str | None:
    """Before 0.21, the layer-wise optimizer may deal out the embeddings too, stage by stage."""
    is_layer_wise = is_a(optimizer, "megatron", "LayerWiseDistributedOptimizer")
    if (
        is_layer_wise
        and not chunk.ddp_config.use_distributed_optimizer
        and chunk.pp_group.size() > 1
    ):
        return (
            "check_replicas, pipeline stages and this layer-wise optimizer, which may give the "
            "copies of a tied embedding to different data-parallel ranks. Leave out check_replicas"
        )
    return None
