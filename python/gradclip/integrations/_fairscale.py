"""FairScale's OSS. Each parameter's gradient is valid on the one rank that steps it."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch.distributed as dist
from torch import Tensor

from gradclip import Attachment, Sharding
from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._optimizer_step import OptimizerStep


class _OwnGradients(Mapping[int, Tensor]):
    """This rank's gradients, by their parameter's id. It stays true while a closure runs."""

    def __init__(self, optimizer: Any) -> None:
        owners = optimizer._param_to_rank.items()
        self._owned = {id(p): p for p, rank in owners if rank == optimizer.rank}

    def __getitem__(self, key: int) -> Tensor:
        gradient: Tensor | None = self._owned[key].grad
        if gradient is None:
            raise KeyError(key)
        return gradient

    def __iter__(self) -> Iterator[int]:
        return (key for key, parameter in self._owned.items() if parameter.grad is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _layout(attachment: Attachment, optimizer: Any) -> dict[str, Any]:
    given = attachment.options.get("sharded_over")
    if isinstance(given, Mapping):
        del attachment.options["sharded_over"]
        return {"layout": {p: Sharding(groups, whole=True) for p, groups in given.items()}.get}
    if "sharded_over" in attachment.options:
        return {}
    if optimizer.world_size != dist.get_world_size():
        raise ValueError(
            "this OSS covers only some ranks; say with sharded_over= which ranks, its own "
            "included, hold different gradients"
        )
    sharding = Sharding(optimizer.group, whole=True)
    return {"layout": lambda _: sharding}


def install(attachment: Attachment, optimizer: Any) -> None:
    attachment.require(optimizer, "_param_to_rank", "rank", "group")
    attachment.require_stock_clip("fairscale", optimizer, "clip_grad_norm")
    layout = _layout(attachment, optimizer)

    def arguments() -> dict[str, Any]:
        parameters = parameters_of([optimizer])
        return {
            "key": "0",
            "default_model": parameters,
            "optimizer": optimizer,
            "parameters": parameters,
            "gradients": _OwnGradients(optimizer),
            "layout_keywords": layout,
        }

    def clip(**settings: Any) -> Tensor:
        return attachment.prepare(**arguments(), **settings, same_step=True).apply().norm

    def clip_grad_norm(
        _: Any, max_norm: float, norm_type: float = 2.0, filter_params_fn: Any = None
    ) -> Tensor:
        if filter_params_fn is not None:
            raise ValueError("gradclip counts copies once through replicated_over=, not a filter")
        return clip(limit=max_norm, algorithm="norm", norm_type=norm_type)

    def clip_grad_value(clip_value: float) -> None:
        clip(limit=clip_value, algorithm="value")

    hook = OptimizerStep(attachment, [optimizer], arguments)
    attachment.wrap(optimizer, "clip_grad_norm", clip_grad_norm)
    attachment.add(optimizer, "clip_grad_value", clip_grad_value)
    attachment.wrap(optimizer, "step", partial(hook, optimizer))
    attachment.travel_with(optimizer)
