"""Megatron-Core's optimizers. gradclip unscales and clips the gradients that they step with."""

import json
import math
from typing import Any

import torch
from torch import Tensor

from gradclip import Attachment
from gradclip.integrations._megatron.layout import StageLayout
from gradclip.integrations._objects import has_stepped, is_a
from gradclip.integrations._rows import needs_rows
from gradclip.integrations._stages import resume_from_json, state_of_all_stages

_KEY = Attachment.STATE_KEY
_STEPS = ("ChainedOptimizer.step", "MixedPrecisionOptimizer.step", "FP32Optimizer.step")
# By a class of optimizer: its lists of the model's parameters, and of what it steps for them.
_MASTER_LISTS = {
    "DistributedOptimizer": {
        "model_float16_groups": "shard_fp32_from_float16_groups",
        "model_fp32_groups": "shard_fp32_groups",
    },
    "Float16OptimizerWithFloat16Params": {"float16_groups": "fp32_from_float16_groups"},
}


def install(attachment: Attachment, optimizer: Any) -> None:
    attachment.claim(optimizer)
    parts = getattr(optimizer, "chained_optimizers", [optimizer])
    chunks = _chunks(attachment.model, optimizer)
    _check_supported(optimizer, parts, chunks)
    layout = StageLayout(
        chunks,
        distributed_optimizer=is_a(parts[0], "megatron", "DistributedOptimizer"),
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
        pending = attachment.prepare(
            "0",
            None,
            limit=optimizer.config.clip_grad,
            layout_keywords=keywords,
            gradients={key: each.grad for key, each in masters.items() if each.grad is not None},
            loss_scale=optimizer.get_loss_scale() if scalers else None,
        )
        report = pending.apply()
        pending.close()
        for scaler in scalers:  # A rule's skip is no reason to lower the scale.
            scaler.update(report.skip_reason in ("overflow", "nonfinite"))
        norm = float(report.norm)
        if report.skipped:
            return False, norm if math.isfinite(norm) else None, None
        zeros = optimizer.count_zeros() if optimizer.config.log_num_zeros_in_grad else None
        return optimizer.step_with_ready_grads(), norm, zeros

    attachment.wrap(optimizer, "step", step)
    if any(has_stepped(part.optimizer) for part in parts):
        attachment.expect_state()
    _add_state(attachment, optimizer, len(parts) > 1, layout.pipeline_group)


def _chunks(model: Any, optimizer: Any) -> list[Any]:
    model = getattr(optimizer, "model_chunks", None) if model is None else model
    chunks = [model] if isinstance(model, torch.nn.Module) else list(model or ())
    if not chunks or not all(is_a(chunk, "megatron", "_BaseDataParallel") for chunk in chunks):
        raise ValueError(
            "gradclip.attach needs model= here: the list of chunks that get_megatron_optimizer "
            "was given, each wrapped in Megatron's DistributedDataParallel"
        )
    return chunks


def _check_supported(optimizer: Any, parts: list[Any], chunks: list[Any]) -> None:
    odd = [each for each in (optimizer, *parts) if type(each).step.__qualname__ not in _STEPS]
    obstacles = {
        "an optimizer that has no parts on this rank": not parts,
        f"{type(odd[0]).__name__ if odd else ''}, which has a step of its own": odd,
        "chains within a chain of optimizers": any(hasattr(p, "chained_optimizers") for p in parts),
        "Megatron FSDP or torch's FSDP2": not all(
            is_a(chunk, "megatron", "DistributedDataParallel") for chunk in chunks
        ),
        "use_precision_aware_optimizer": any(p.config.use_precision_aware_optimizer for p in parts),
        "optimizer_cpu_offload": any(part.config.optimizer_cpu_offload for part in parts),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise RuntimeError(f"gradclip cannot clip under Megatron with {obstacle}")


def _masters(attachment: Attachment, parts: list[Any]) -> dict[int, Tensor]:
    """What the optimizer steps for each parameter, by its id: itself, a copy, or a slice."""
    masters: dict[int, Tensor] = {}
    for part in parts:
        owners = {}
        for kind, lists in _MASTER_LISTS.items():
            if is_a(part, "megatron", kind) and not part.is_stub_optimizer:
                attachment.require(part, *lists, *lists.values())
                for of_model, stepped in lists.items():
                    for pairs in zip(getattr(part, stepped), getattr(part, of_model), strict=True):
                        owners.update({id(a): b for a, b in zip(*pairs, strict=True)})
        masters.update({id(owners.get(id(each), each)): each for each in part.get_parameters()})
    return masters


def _add_state(attachment: Attachment, optimizer: Any, several: bool, pipeline_group: Any) -> None:
    """The state lies in the first part's, where Megatron ignores it if gradclip is absent."""
    busy = False  # An optimizer's own methods call each other.

    def once(hook: Any) -> Any:
        def call(original: Any, *args: Any, **kwargs: Any) -> Any:
            nonlocal busy
            if busy:
                return original(*args, **kwargs)
            busy = True
            try:
                return hook(original, *args, **kwargs)
            finally:
                busy = False

        return call

    def first(state: Any) -> Any:
        return state[0] if several else state

    def state_dict(original: Any, *args: Any, **kwargs: Any) -> Any:
        """Only some ranks call this, each for its own stage."""
        state = original(*args, **kwargs)
        first(state)[_KEY] = json.dumps(attachment.state_dict())
        return state

    def sharded_state_dict(original: Any, *args: Any, **kwargs: Any) -> Any:
        """All ranks call this, and plain values are saved from the first alone."""
        state = original(*args, **kwargs)
        first(state)[_KEY] = state_of_all_stages(attachment, pipeline_group)
        return state

    def load_state_dict(original: Any, state_dict: Any) -> Any:
        resume_from_json(attachment, first(state_dict).get(_KEY))
        return original(state_dict)

    for hook in (state_dict, sharded_state_dict, load_state_dict):
        attachment.wrap(optimizer, hook.__name__, once(hook))
