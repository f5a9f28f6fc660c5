"""Replaces a Megatron-Core optimizer's step with one that unscales and clips through gradclip.

Megatron clips in the middle of `step`, by calling a module-level function. So there is no method to
hook, and the whole `step` is replaced. Before widening the range of versions, read the new
`ChainedOptimizer.step` for new settings.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from gradclip import Attachment, Report, SkipAbove
from gradclip.integrations._megatron.checkpoints import add_state_to_checkpoints
from gradclip.integrations._megatron.groups import DETACHED_HEADS, separate_groups
from gradclip.integrations._megatron.layout import StageLayout, module_names
from gradclip.integrations._megatron.protocols import (
    LossScaler,
    MegatronOptimizer,
    ModelChunk,
    chained_optimizers,
    is_leaf,
)
from gradclip.integrations._megatron.refusals import check_supported
from gradclip.integrations._objects import has_stepped, is_a
from gradclip.integrations._rows import needs_rows

# Under these optimizers, each rank has the reduced gradients of only its share of the parameters.
_DISTRIBUTED_OPTIMIZERS = ("DistributedOptimizer", "LayerWiseDistributedOptimizer")
# Each row has a class of optimizer, and two of its attributes that have the same shape. The first
# lists the model's parameters, and the second lists the main parameters that are stepped for them.
_MAIN_PARAMETER_LISTS = (
    ("DistributedOptimizer", "model_float16_groups", "shard_fp32_from_float16_groups"),
    ("DistributedOptimizer", "model_float16_groups", "shard_float16_groups"),  # Precision-aware.
    ("DistributedOptimizer", "model_fp32_groups", "shard_fp32_groups"),
    ("Float16OptimizerWithFloat16Params", "float16_groups", "fp32_from_float16_groups"),
)
_SKIP_ANY_NORM = SkipAbove(1e-30)


def install(attachment: Attachment, optimizer: MegatronOptimizer) -> None:
    """Attaches to what `get_megatron_optimizer` has returned."""
    attachment.require_version("megatron-core", "0.13", "0.21")
    attachment.claim(optimizer)
    optimizers = _with_all_chained(optimizer)
    leaves = [each for each in optimizers if is_leaf(each)]
    chunks = _model_chunks(attachment.model, optimizer)
    check_supported(attachment, optimizers, chunks)
    attachment.require_stock_clip("megatron", optimizer, "step")

    layout = StageLayout(
        chunks,
        has_distributed_optimizer=any(_is_distributed(each) for each in optimizers),
        with_replicas=bool(attachment.options.get("check_replicas")),
    )
    main_parameters = _main_parameters(attachment, leaves)
    if not main_parameters.keys() <= layout.shardings.keys():
        raise ValueError(
            "The optimizer has parameters that model= lacks, so pass all of its chunks."
        )
    if layout.splits_rows and needs_rows(attachment):
        raise ValueError(
            "AGC needs whole rows, but Megatron shards the gradients under tensor parallelism, "
            "expert parallelism and the distributed optimizer. Use AdaGC or Norm."
        )
    scalers = _loss_scalers(leaves)
    if scalers:
        for leaf in leaves:
            attachment.require(leaf, "_copy_model_grads_to_main_grads")

    # A group of the user's replaces Megatron's group of the same name.
    groups = separate_groups(
        attachment, layout.named_parameters, chunks[0].config, optimizer.config
    )
    users_names = [group.get("name") for group in attachment.options["groups"]]
    attachment.options["groups"] += [group for group in groups if group["name"] not in users_names]
    has_detached_heads = any(group["name"] == DETACHED_HEADS for group in groups)

    attachment.model = list(layout.named_parameters.items())
    if attachment.traces:
        modules = cast("list[nn.Module]", chunks)
        attachment.trace_modules(modules, module_names(modules))
    layout_keywords = {
        "sharded_over": layout.pipeline_group,
        "layout": lambda parameter: layout.shardings.get(id(parameter)),
    }
    # This raises for a bad layout now, and not at the first step.
    attachment.clipper("0", None, **layout_keywords).is_sharded()

    step = _ClippedStep(
        attachment,
        optimizer,
        leaves,
        scalers,
        main_parameters,
        layout_keywords,
        has_detached_heads=has_detached_heads,
    )
    attachment.wrap(optimizer, "step", lambda original: step.run())
    if any(has_stepped(leaf.optimizer) for leaf in leaves):
        attachment.expect_state()
    add_state_to_checkpoints(attachment, optimizer, layout.pipeline_group)


class _ClippedStep:
    """What runs in place of the optimizer's own `step`."""

    def __init__(
        self,
        attachment: Attachment,
        optimizer: MegatronOptimizer,
        leaves: list[MegatronOptimizer],
        scalers: list[LossScaler],
        main_parameters: dict[int, Tensor],
        layout_keywords: dict[str, object],
        *,
        has_detached_heads: bool,
    ) -> None:
        self._attachment = attachment
        self._optimizer = optimizer
        self._config = optimizer.config
        self._leaves = leaves
        self._scalers = scalers
        self._main_parameters = main_parameters
        self._layout_keywords = layout_keywords
        self._has_detached_heads = has_detached_heads

    @torch.no_grad()
    def run(self) -> tuple[bool, float | None, float | None]:
        """Returns whether the optimizer has stepped, the gradient norm, and the count of zeros."""
        self._prepare_gradients()
        report, norm = self._clip()
        for scaler in self._scalers:  # A rule's skip is no reason to lower the loss scale.
            scaler.update(report.skip_reason in ("overflow", "nonfinite"))
        if report.skipped:
            return False, norm if math.isfinite(norm) else None, None
        zero_count = None
        if self._config.log_num_zeros_in_grad:
            zero_count = self._optimizer.count_zeros()
        return self._optimizer.step_with_ready_grads(), norm, zero_count

    def _prepare_gradients(self) -> None:
        """Gives the main parameters their gradients, which still carry any loss scale."""
        for leaf in self._leaves:
            if not self._scalers:
                leaf.prepare_grads()
            elif not leaf.is_stub_optimizer:
                # `prepare_grads` would go on to unscale, which gradclip does in the clip's pass.
                leaf._copy_model_grads_to_main_grads()

    def _clip(self) -> tuple[Report, float]:
        """Unscales and clips in place. Returns the report, and the norm that Megatron logs."""
        loss_scale = self._optimizer.get_loss_scale() if self._scalers else None
        prepare = functools.partial(
            self._attachment.prepare,
            "0",
            None,
            limit=self._config.clip_grad,
            layout_keywords=self._layout_keywords,
            gradients=_gradients_of(self._main_parameters),
            loss_scale=loss_scale,
        )
        pending = prepare()
        norm = self._norm_without_detached_heads(pending.report)
        threshold = getattr(self._config, "grad_norm_skip_threshold", math.inf)
        if norm > threshold and not pending.report.skipped:
            # Deciding again also takes back what the rule has learned from this step.
            pending = prepare(rule=_SKIP_ANY_NORM, same_step=True)
        report = pending.apply()
        pending.close()
        return report, norm

    def _norm_without_detached_heads(self, report: Report) -> float:
        """Returns the norm that Megatron logs, and compares with its threshold."""
        norm = float(report.norm)
        if not self._has_detached_heads or not math.isfinite(norm):
            return norm
        groups = report.as_dict()["groups"]
        norms = [
            group["grad_norm"] or 0 for name, group in groups.items() if name != DETACHED_HEADS
        ]
        return math.hypot(*norms)


def _with_all_chained(optimizer: MegatronOptimizer) -> list[MegatronOptimizer]:
    """Returns the optimizer, followed by all optimizers within it, at any depth."""
    optimizers = [optimizer]
    for member in chained_optimizers(optimizer):
        optimizers += _with_all_chained(member)
    return optimizers


def _is_distributed(optimizer: MegatronOptimizer) -> bool:
    return any(is_a(optimizer, "megatron", class_name) for class_name in _DISTRIBUTED_OPTIMIZERS)


def _model_chunks(model: object, optimizer: MegatronOptimizer) -> list[ModelChunk]:
    """Returns the chunks that the user has passed as `model`, or else the optimizer's own."""
    if model is None:
        model = getattr(optimizer, "model_chunks", None)
    if isinstance(model, nn.Module):
        model = [model]
    chunks = list(cast("Iterable[ModelChunk]", model or ()))
    if not chunks or not all(is_a(chunk, "megatron", "_BaseDataParallel") for chunk in chunks):
        raise ValueError(
            "gradclip.attach needs model= here. Pass the list of chunks that "
            "get_megatron_optimizer was given, each wrapped in Megatron's DistributedDataParallel."
        )
    return chunks


def _loss_scalers(leaves: Sequence[MegatronOptimizer]) -> list[LossScaler]:
    """Returns the scaler of each leaf that has one. A float32 optimizer lacks the attribute."""
    scalers = [getattr(leaf, "grad_scaler", None) for leaf in leaves]
    return [scaler for scaler in scalers if scaler]


def _main_parameters(
    attachment: Attachment, leaves: Sequence[MegatronOptimizer]
) -> dict[int, Tensor]:
    """Returns the tensor that is stepped for each of the model's parameters, under the latter's id.

    That main parameter is the model's parameter itself, a float32 copy of it, or a shard of either.
    """
    main_parameters = {}
    for leaf in leaves:
        model_parameters = _model_parameters_by_main_id(attachment, leaf)
        for main in leaf.get_parameters():
            model_parameter = model_parameters.get(id(main), main)
            main_parameters[id(model_parameter)] = main
    return main_parameters


def _model_parameters_by_main_id(
    attachment: Attachment, leaf: MegatronOptimizer
) -> dict[int, Tensor]:
    model_parameters = {}
    for class_name, model_attribute, main_attribute in _MAIN_PARAMETER_LISTS:
        if not is_a(leaf, "megatron", class_name) or leaf.is_stub_optimizer:
            continue
        attachment.require(leaf, model_attribute, main_attribute)
        model_groups, main_groups = getattr(leaf, model_attribute), getattr(leaf, main_attribute)
        for model_group, main_group in zip(model_groups, main_groups, strict=True):
            for model_parameter, main in zip(model_group, main_group, strict=True):
                model_parameters[id(main)] = model_parameter
    return model_parameters


def _gradients_of(main_parameters: dict[int, Tensor]) -> dict[int, Tensor]:
    gradients = {}
    for key, main in main_parameters.items():
        # The precision-aware optimizer uses this attribute, because `.grad` must have the dtype of
        # its parameter.
        gradient = getattr(main, "decoupled_grad", main.grad)
        if gradient is not None:
            gradients[key] = gradient
    return gradients
