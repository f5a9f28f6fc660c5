"""TorchRec's GradientClippingOptimizer."""

from typing import Any

from torch import Tensor

from gradclip import Attachment, Clipper
from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._objects import is_a
from gradclip.integrations._optimizer_step import OptimizerStep


def _dense(optimizer: Any) -> list[Tensor]:
    """Fused embedding optimizers update during backward, and leave no gradient to clip."""
    if is_a(optimizer, "torchrec", "FusedOptimizer"):
        return []
    inner = [each for _, each in getattr(optimizer, "optimizers", ())]
    if hasattr(getattr(optimizer, "_optimizer", None), "params"):
        inner = [optimizer._optimizer]
    if inner:
        return [parameter for each in inner for parameter in _dense(each)]
    return parameters_of([optimizer])


def _is_sharded(parameters: list[Tensor]) -> bool:
    try:
        return Clipper(parameters).is_sharded()
    except ValueError:  # Shards that do not name their group, as FSDP1's.
        return True


def _layout(attachment: Attachment, optimizer: Any, parameters: list[Tensor]) -> dict[str, Any]:
    if "sharded_over" in attachment.options or "scope" in attachment.options:
        return {}
    if optimizer._enable_global_grad_clip:
        given = optimizer._sharded_params.items()
        return {"sharded_over": {p: groups for groups, ps in given for p in ps} or None}
    if _is_sharded(parameters):
        attachment.warn_once(
            "these gradients are sharded, and with enable_global_grad_clip=False each rank "
            "clips, and skips, by the norm of its own shard"
        )
    return {"scope": "local"}


def install(attachment: Attachment, optimizer: Any) -> None:
    attachment.require_version("torchrec", "1.1", "1.9")
    attachment.require(optimizer, "_clipping", "_max_gradient", "_norm_type", "_optimizer")
    attachment.require(optimizer, "_enable_global_grad_clip", "_sharded_params", "_step_num")
    attachment.require_stock_clip("torchrec", optimizer, "step", "clip_grad_norm_")
    parameters = _dense(optimizer)
    dense = set(map(id, parameters))
    named = {name: p for name, p in optimizer.params.items() if id(p) in dense}
    layout = _layout(attachment, optimizer, parameters)
    clipper = attachment.clipper("0", named, **layout)
    try:
        clipper.is_sharded(parameters)
    except ValueError as error:
        raise ValueError(f"gradclip.attach needs model= or param_to_pgs here: {error}") from None

    def arguments() -> dict[str, Any]:
        return {
            "key": "0",
            "default_model": named,
            "optimizer": optimizer,
            "limit": optimizer._max_gradient if optimizer._clipping.value != "none" else 0,
            "algorithm": optimizer._clipping,
            "norm_type": optimizer._norm_type,
            "layout_keywords": layout,
            "parameters": parameters,
            "stepped": False,
        }

    def step(original: Any, *args: Any, **kwargs: Any) -> None:
        if optimizer._step_num == 0 and any(parameter.is_meta for parameter in parameters):
            original(*args, **kwargs)  # A dry run, as in planning.
            return
        hook(optimizer, optimizer._optimizer.step, *args, **kwargs)
        if attachment.report is not None:
            optimizer._last_total_grad_norm = attachment.report.norm
        optimizer._step_num += 1

    hook = OptimizerStep(attachment, [optimizer], arguments)
    attachment.wrap(optimizer, "step", step)
    attachment.travel_with(optimizer)

    def after_load(original: Any) -> None:
        """A CombinedOptimizer loads its parts' state itself, and then tells them."""
        attachment.expect_state()
        original()

    attachment.wrap(optimizer, "post_load_state_dict", after_load)
