"""The adapter for FairScale's OSS.

OSS gives each parameter to one rank, which steps it. The parameter's gradient is valid on that rank
alone.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, cast

import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.optim import Optimizer

from gradclip import Attachment, Sharding
from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._driver import ClipArguments, standalone_driver


class _OSS(Protocol):
    """FairScale's `OSS`, a torch optimizer that shards its state over `group`."""

    group: ProcessGroup
    rank: int  # This rank's number within `group`.
    world_size: int  # The size of `group`.
    _param_to_rank: Mapping[Tensor, int]  # The rank that steps each parameter.


class _OwnGradients(Mapping[int, Tensor]):
    """The gradients of the parameters that this rank steps, under the parameters' ids.

    It reads `.grad` at each access, so it stays correct while a closure computes new gradients.
    """

    def __init__(self, optimizer: _OSS) -> None:
        self._parameters = {
            id(parameter): parameter
            for parameter, rank in optimizer._param_to_rank.items()
            if rank == optimizer.rank
        }

    def __getitem__(self, key: int) -> Tensor:
        gradient = self._parameters[key].grad
        if gradient is None:
            raise KeyError(key)
        return gradient

    def __iter__(self) -> Iterator[int]:
        return (key for key, parameter in self._parameters.items() if parameter.grad is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def install(attachment: Attachment, optimizer: _OSS) -> None:
    """Hooks the optimizer's `clip_grad_norm` and `step`, and adds `clip_grad_value`."""
    attachment.require(optimizer, "_param_to_rank", "rank", "group")
    attachment.require_stock_clip("fairscale", optimizer, "clip_grad_norm")
    as_torch_optimizer = cast(Optimizer, optimizer)
    layout_keywords = _layout_keywords(attachment, optimizer)

    def clip_arguments() -> ClipArguments:
        parameters = parameters_of([as_torch_optimizer])
        return {
            "key": "0",
            "default_model": parameters,
            "optimizer": as_torch_optimizer,
            "parameters": parameters,
            "gradients": _OwnGradients(optimizer),
            "layout_keywords": layout_keywords,
        }

    def clip(limit: float, algorithm: str, norm_type: float = 2.0) -> Tensor:
        """Clips, and leaves the step open for the optimizer's `step` to finish."""
        arguments = clip_arguments()
        arguments.update({"limit": limit, "algorithm": algorithm, "norm_type": norm_type})
        return attachment.prepare(**arguments, same_step=True).apply().norm

    def clip_grad_norm(
        original: object, max_norm: float, norm_type: float = 2.0, filter_params_fn: object = None
    ) -> Tensor:
        if filter_params_fn is not None:
            raise ValueError(
                "gradclip does not take filter_params_fn. To count replicated parameters once, "
                "pass replicated_over= to attach."
            )
        return clip(max_norm, "norm", norm_type)

    def clip_grad_value(clip_value: float) -> None:
        clip(clip_value, "value")

    def step(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        return driver.step(as_torch_optimizer, original, *args, **kwargs).output

    driver = standalone_driver(attachment, [as_torch_optimizer], clip_arguments)
    attachment.wrap(optimizer, "clip_grad_norm", clip_grad_norm)
    attachment.add(optimizer, "clip_grad_value", clip_grad_value)
    attachment.wrap(optimizer, "step", step)
    attachment.travel_with(as_torch_optimizer)


def _layout_keywords(attachment: Attachment, optimizer: _OSS) -> dict[str, object]:
    """Returns the Clipper's keywords that say that each gradient lies whole on one rank."""
    users_groups = attachment.options.get("sharded_over")
    if isinstance(users_groups, Mapping):
        # `sharded_over` cannot say that a gradient is whole, so it is turned into a `layout`.
        del attachment.options["sharded_over"]
        shardings = {
            parameter: Sharding(groups, whole=True) for parameter, groups in users_groups.items()
        }
        return {"layout": shardings.get}
    if "sharded_over" in attachment.options:
        return {}
    if optimizer.world_size != dist.get_world_size():
        raise ValueError(
            "This OSS covers only some of the ranks. Use sharded_over= to say which ranks hold "
            "different gradients, and include the ranks of this OSS."
        )
    sharding = Sharding(optimizer.group, whole=True)
    return {"layout": lambda parameter: sharding}
