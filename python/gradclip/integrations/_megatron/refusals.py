"""The set-ups of Megatron-Core under which gradclip cannot clip, and what to do about each."""

from collections.abc import Sequence

from gradclip import Attachment
from gradclip.integrations._megatron.protocols import MegatronOptimizer, ModelChunk, is_leaf
from gradclip.integrations._objects import is_a

# gradclip's step does what these do. Any other `step` may do more, which would be lost.
_KNOWN_STEPS = ("ChainedOptimizer.step", "MixedPrecisionOptimizer.step", "FP32Optimizer.step")


def check_supported(
    attachment: Attachment, optimizers: Sequence[MegatronOptimizer], chunks: Sequence[ModelChunk]
) -> None:
    """Raises RuntimeError for a set-up that gradclip cannot serve.

    `optimizers` has the attached optimizer first, followed by all that are chained within it.
    """
    for optimizer in optimizers:
        _check_step_is_known(optimizer)
    if not any(is_leaf(optimizer) for optimizer in optimizers):
        raise _refusal(
            "an optimizer that is empty on this rank. Give each rank a parameter to train."
        )
    _check_optimizer(optimizers[0])
    raises_on_nan = bool(attachment.options.get("error_if_nonfinite"))
    for chunk in chunks:
        _check_chunk(chunk, raises_on_nan=raises_on_nan)
    if attachment.options.get("check_replicas"):
        _check_replicas_can_be_compared(optimizers[0], chunks[0])


def _refusal(cause_and_cure: str) -> RuntimeError:
    return RuntimeError(f"gradclip cannot clip under Megatron with {cause_and_cure}")


def _check_step_is_known(optimizer: MegatronOptimizer) -> None:
    if type(optimizer).step.__qualname__ in _KNOWN_STEPS:
        return
    if is_a(optimizer, "megatron", "LayerWiseDistributedOptimizer"):
        cure = "Upgrade to megatron-core 0.18 or later, where this optimizer has none."
    else:
        cure = "Use an optimizer from get_megatron_optimizer."
    raise _refusal(f"{type(optimizer).__name__}, which has a step of its own. {cure}")


def _check_optimizer(optimizer: MegatronOptimizer) -> None:
    config = optimizer.config
    if getattr(config, "optimizer_cuda_graph", False):
        raise _refusal(
            "optimizer_cuda_graph, because a captured step cannot be skipped. Leave out "
            "--optimizer-cuda-graph."
        )
    if "step" in vars(optimizer):
        raise _refusal(
            "an optimizer whose step has already been replaced, because that replacement would "
            "never be called. Attach first, and wrap optimizer.step afterwards."
        )
    if config.use_precision_aware_optimizer and not config.optimizer_cpu_offload:
        raise _refusal(
            "use_precision_aware_optimizer on Transformer Engine's Adam, which is untested. Add "
            "--optimizer-cpu-offload, or leave out --use-precision-aware-optimizer."
        )


def _check_chunk(chunk: ModelChunk, *, raises_on_nan: bool) -> None:
    if not is_a(chunk, "megatron", "DistributedDataParallel"):
        raise _refusal("Megatron FSDP or torch's FSDP2. Use the distributed optimizer instead.")
    for setting in ("gtp_weight_remat_size", "expert_gtp_weight_remat_size"):
        if getattr(chunk.config, setting, 1) > 1:
            raise _refusal(
                f"weights that are sharded over gtp_remat_group ({setting} is above 1), which is "
                "untested. Shard them by tensor parallelism alone."
            )
    if chunk.ddp_config.check_for_nan_in_grad and not raises_on_nan:
        raise _refusal(
            "check_for_nan_in_grad, which ends the run at a NaN before the step can be skipped. "
            "Pass --no-check-for-nan-in-loss-and-grad to the training script, or set it to False "
            "in DistributedDataParallelConfig. To keep that check, attach with "
            "error_if_nonfinite=True."
        )


def _check_replicas_can_be_compared(optimizer: MegatronOptimizer, chunk: ModelChunk) -> None:
    """Before 0.21, each stage of a layer-wise optimizer chooses a rank for its embedding."""
    if not is_a(optimizer, "megatron", "LayerWiseDistributedOptimizer"):
        return
    if not chunk.ddp_config.use_distributed_optimizer and chunk.pp_group.size() > 1:
        raise _refusal(
            "check_replicas, pipeline stages and this layer-wise optimizer, which may give the "
            "replicas of a tied embedding to different data-parallel ranks. Leave out "
            "check_replicas."
        )
