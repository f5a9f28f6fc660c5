"""FairScale's OSS. Each parameter's gradient is valid on the one rank that steps it."""

from typing import Any

import torch.distributed as dist
from torch import Tensor

from gradclip._clipper.clipper import Clipper
from gradclip._clipper.loss_scale import parameters_of
from gradclip.integrations._handle import Attachment


def install(attachment: Attachment, optimizer: Any) -> None:
    attachment.require(optimizer, "_param_to_rank", "rank", "group")
    if optimizer.world_size != dist.get_world_size() and "sharded_over" not in attachment.options:
        raise ValueError(
            "this OSS covers only some ranks; say with sharded_over= which ranks, its own "
            "included, hold different gradients"
        )
    group = optimizer.group
    owners: dict[Tensor, Any] = {}

    def owned() -> dict[int, Tensor]:
        ranks = optimizer._param_to_rank.items()
        return {id(p): p.grad for p, rank in ranks if rank == optimizer.rank and p.grad is not None}

    def clipper(*settings: Any) -> Clipper:
        parameters = parameters_of([optimizer])
        owners.update(dict.fromkeys(parameters, group))
        source = attachment.source(parameters, only=parameters, gradients=owned, unsplit=True)
        return attachment.clipper("0", source, *settings, sharded_over=owners)

    def clip_grad_norm(
        _: Any, max_norm: float, norm_type: float = 2.0, filter_params_fn: Any = None
    ) -> Tensor:
        if filter_params_fn is not None:
            raise ValueError("gradclip counts copies once through replicated_over=, not a filter")
        attachment.report = clipper(max_norm, "norm", norm_type).clip()
        return attachment.report.norm

    def clip_grad_value(clip_value: float) -> None:
        attachment.report = clipper(clip_value, "value").clip()

    def step(original: Any, closure: Any = None, **kwargs: Any) -> Any:
        report = attachment.report = clipper()._step(
            [optimizer], None, closure, lambda _, **given: original(**given, **kwargs)
        )
        return report.loss

    attachment.wrap(optimizer, "clip_grad_norm", clip_grad_norm)
    attachment.wrap(optimizer, "step", step)
    attachment.travel_with(optimizer)
    optimizer.clip_grad_value = clip_grad_value
    attachment.on_detach(lambda: delattr(optimizer, "clip_grad_value"))
