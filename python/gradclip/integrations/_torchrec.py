"""TorchRec's GradientClippingOptimizer."""

import warnings
from typing import Any

from torch import Tensor

from gradclip._clipper.clipper import Clipper
from gradclip._flow.find import find
from gradclip._flow.layout import Told, lay_out
from gradclip.integrations._handle import Attachment


def _dense(optimizer: Any) -> list[Tensor]:
    """Fused embedding optimizers update during backward, and leave no gradient to clip."""
    if any(kind.__name__ == "FusedOptimizer" for kind in type(optimizer).__mro__):
        return []
    inner = [each for _, each in getattr(optimizer, "optimizers", ())]
    if hasattr(getattr(optimizer, "_optimizer", None), "params"):
        inner = [optimizer._optimizer]
    if inner:
        return [parameter for each in inner for parameter in _dense(each)]
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def install(attachment: Attachment, optimizer: Any) -> None:
    attachment.require(optimizer, "_clipping", "_max_gradient", "_norm_type", "_optimizer")
    attachment.require(optimizer, "_enable_global_grad_clip", "_sharded_params", "_step_num")
    parameters = _dense(optimizer)
    source = attachment.source(optimizer.params, only=parameters, closed=True)
    given = optimizer._sharded_params.items()
    layout: dict[str, Any] = {"sharded_over": {p: pgs for pgs, ps in given for p in ps} or None}
    if "sharded_over" in attachment.options or "scope" in attachment.options:
        layout = {}
    elif not optimizer._enable_global_grad_clip:
        layout = {"scope": "local"}
        found = lay_out(find(parameters), Told())
        if found.axes or found.refusal:
            warnings.warn(
                "these gradients are sharded, and with enable_global_grad_clip=False each rank "
                "clips, and skips, by the norm of its own shard",
                stacklevel=3,
            )
    elif refusal := lay_out(source.find([])[0], Told(**layout)).refusal:
        raise ValueError(f"gradclip.attach needs model= or param_to_pgs here: {refusal}")

    def clipper() -> Clipper:
        limit = optimizer._max_gradient if optimizer._clipping.value != "none" else 0
        return attachment.clipper(
            "0", source, limit, optimizer._clipping, optimizer._norm_type, **layout
        )

    def step(original: Any, closure: Any = None) -> None:
        if optimizer._step_num == 0 and any(parameter.is_meta for parameter in parameters):
            original(closure)  # A dry run, as in planning.
            return
        attachment.report = clipper().step(optimizer._optimizer, closure=closure)
        optimizer._last_total_grad_norm = attachment.report.norm
        optimizer._step_num += 1

    clipper()
    attachment.wrap(optimizer, "step", step)
    attachment.travel_with(optimizer)
