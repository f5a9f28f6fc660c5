"""Megatron-Core's optimizers. gradclip unscales and clips the gradients that they step with.

Megatron clips in the middle of `step`, through a module's function, so `step` is replaced whole.
Before the range of versions is widened, read the new `ChainedOptimizer.step` for new settings.
"""

import math
from typing import Any

import torch
from torch import Tensor

from gradclip import Attachment, Report, SkipAbove
from gradclip.integrations._megatron.checkpoints import add_state
from gradclip.integrations._megatron.groups import separate_groups
from gradclip.integrations._megatron.layout import StageLayout
from gradclip.integrations._megatron.refusals import check_supported
from gradclip.integrations._objects import has_stepped, is_a
from gradclip.integrations._rows import needs_rows

# Each rank of these has the reduced gradients of only its share of the parameters.
_DISTRIBUTED = ("DistributedOptimizer", "LayerWiseDistributedOptimizer")
# A class of optimizer, its lists of the model's parameters, and those of what it steps for them.
_MASTER_LISTS = (
    ("DistributedOptimizer", "model_float16_groups", "shard_fp32_from_float16_groups"),
    ("DistributedOptimizer", "model_float16_groups", "shard_float16_groups"),  # Precision-aware.
    ("DistributedOptimizer", "model_fp32_groups", "shard_fp32_groups"),
    ("Float16OptimizerWithFloat16Params", "float16_groups", "fp32_from_float16_groups"),
)
_SKIP_ANY_NORM = SkipAbove(1e-30)


def install(attachment: Attachment, optimizer: Any) -> None:
    attachment.require_version("megatron-core", "0.13", "0.21")
    attachment.claim(optimizer)
    optimizers = _with_all_chained(optimizer)
    parts = [each for each in optimizers if not hasattr(each, "chained_optimizers")]
    chunks = _chunks(attachment.model, optimizer)
    check_supported(attachment, optimizers, chunks)
    attachment.require_stock_clip("megatron", optimizer, "step")
    layout = StageLayout(
        chunks,
        distributed_optimizer=any(
            is_a(each, "megatron", kind) for each in optimizers for kind in _DISTRIBUTED
        ),
        with_replicas=bool(attachment.options.get("check_replicas")),
    )
    masters = _masters(attachment, parts)
    if not masters.keys() <= layout.shardings.keys():
        raise ValueError("the optimizer has parameters that model= lacks; pass all of its chunks")
    if layout.cuts_rows and needs_rows(attachment):
        raise ValueError(
            "AGC needs whole rows, and Megatron cuts gradients into pieces under tensor or expert "
            "parallelism and the distributed optimizer. Use AdaGC or Norm"
        )
    scalers = [part.grad_scaler for part in parts if getattr(part, "grad_scaler", None)]
    for part in parts if scalers else ():
        attachment.require(part, "_copy_model_grads_to_main_grads")

    config = optimizer.config
    separate = separate_groups(attachment, layout.named, chunks[0].config, config)
    taken = [group.get("name") for group in attachment.options["groups"]]
    attachment.options["groups"] += [group for group in separate if group["name"] not in taken]
    has_detached_heads = any(group["name"] == "mtp" for group in separate)
    attachment.model = list(layout.named.items())
    keywords = {
        "sharded_over": layout.pipeline_group,
        "layout": lambda parameter: layout.shardings.get(id(parameter)),
    }
    attachment.clipper("0", None, **keywords).is_sharded()

    @torch.no_grad()
    def step(_: Any) -> tuple[bool, float | None, float | None]:
        for part in parts:
            if not scalers:
                part.prepare_grads()
            elif not part.is_stub_optimizer:  # The rest of prepare_grads would be a further pass.
                part._copy_model_grads_to_main_grads()
        arguments = {
            "limit": config.clip_grad,
            "layout_keywords": keywords,
            "gradients": _gradients(masters),
            "loss_scale": optimizer.get_loss_scale() if scalers else None,
        }
        pending = attachment.prepare("0", None, **arguments)
        norm = _megatrons_norm(pending.report, has_detached_heads)
        threshold = getattr(config, "grad_norm_skip_threshold", math.inf)
        if norm > threshold and not pending.report.skipped:
            # Deciding again also takes back what the rule has learned from this step.
            pending = attachment.prepare(
                "0", None, rule=_SKIP_ANY_NORM, same_step=True, **arguments
            )
        report = pending.apply()
        pending.close()
        for scaler in scalers:  # A rule's skip is no reason to lower the scale.
            scaler.update(report.skip_reason in ("overflow", "nonfinite"))
        if report.skipped:
            return False, norm if math.isfinite(norm) else None, None
        zeros = optimizer.count_zeros() if config.log_num_zeros_in_grad else None
        return optimizer.step_with_ready_grads(), norm, zeros

    attachment.wrap(optimizer, "step", step)
    if any(has_stepped(part.optimizer) for part in parts):
        attachment.expect_state()
    add_state(attachment, optimizer, layout.pipeline_group)


def _with_all_chained(optimizer: Any) -> list[Any]:
    optimizers = [optimizer]
    for each in getattr(optimizer, "chained_optimizers", ()):
        optimizers += _with_all_chained(each)
    return optimizers


def _chunks(model: Any, optimizer: Any) -> list[Any]:
    model = getattr(optimizer, "model_chunks", None) if model is None else model
    chunks = [model] if isinstance(model, torch.nn.Module) else list(model or ())
    if not chunks or not all(is_a(chunk, "megatron", "_BaseDataParallel") for chunk in chunks):
        raise ValueError(
            "gradclip.attach needs model= here: the list of chunks that get_megatron_optimizer "
            "was given, each wrapped in Megatron's DistributedDataParallel"
        )
    return chunks


def _masters(attachment: Attachment, parts: list[Any]) -> dict[int, Tensor]:
    """What the optimizer steps for each parameter, by its id: itself, a copy, or a slice."""
    masters: dict[int, Tensor] = {}
    for part in parts:
        owners = {}
        for kind, of_model, stepped in _MASTER_LISTS:
            if is_a(part, "megatron", kind) and not part.is_stub_optimizer:
                attachment.require(part, of_model, stepped)
                for pairs in zip(getattr(part, stepped), getattr(part, of_model), strict=True):
                    owners.update({id(a): b for a, b in zip(*pairs, strict=True)})
        masters.update({id(owners.get(id(each), each)): each for each in part.get_parameters()})
    return masters


def _gradients(masters: dict[int, Tensor]) -> dict[int, Tensor]:
    """The precision-aware optimizer keeps them apart, since their dtype is not the weights'."""
    found = {key: getattr(each, "decoupled_grad", each.grad) for key, each in masters.items()}
    return {key: gradient for key, gradient in found.items() if gradient is not None}


def _megatrons_norm(report: Report, has_detached_heads: bool) -> float:
    """The norm that Megatron logs and holds against its threshold leaves such heads out."""
    norm = float(report.norm)
    if not (has_detached_heads and math.isfinite(norm)):
        return norm
    groups = report.as_dict()["groups"]
    return math.hypot(*(group["grad_norm"] or 0 for name, group in groups.items() if name != "mtp"))
