"""The adapter for TorchRec's GradientClippingOptimizer, whose own step clips."""

import enum
from collections.abc import Callable, Mapping
from typing import Protocol, cast

from torch import Tensor
from torch.distributed import ProcessGroup
from torch.optim import Optimizer

from gradclip import Attachment, Clipper
from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._driver import ClipArguments, standalone_driver
from gradclip.integrations._objects import is_a


class _ClippingOptimizer(Protocol):
    """TorchRec's `GradientClippingOptimizer`, which clips and then steps `_optimizer`."""

    params: Mapping[str, Tensor]  # The parameters by name.
    _optimizer: Optimizer
    _clipping: enum.Enum  # Its value is "norm", "value" or "none".
    _max_gradient: float
    _norm_type: float
    _enable_global_grad_clip: bool  # Without it, each rank clips by the norm of its own shards.
    # The parameters of `param_to_pgs`, under the process groups that shard them.
    _sharded_params: Mapping[tuple[ProcessGroup, ...], list[Tensor]]
    _step_num: int
    _last_total_grad_norm: Tensor


def install(attachment: Attachment, optimizer: _ClippingOptimizer) -> None:
    """Replaces the optimizer's step with one that clips the dense parameters through gradclip."""
    attachment.require_version("torchrec", "1.1", "1.9")
    attachment.require(optimizer, "_clipping", "_max_gradient", "_norm_type", "_optimizer")
    attachment.require(optimizer, "_enable_global_grad_clip", "_sharded_params", "_step_num")
    attachment.require_stock_clip("torchrec", optimizer, "step", "clip_grad_norm_")
    as_torch_optimizer = cast(Optimizer, optimizer)
    parameters = _dense_parameters(as_torch_optimizer)
    dense_ids = set(map(id, parameters))
    named = {name: each for name, each in optimizer.params.items() if id(each) in dense_ids}
    layout_keywords = _layout_keywords(attachment, optimizer, parameters)
    clipper = attachment.clipper("0", named, **layout_keywords)
    try:
        clipper.is_sharded(parameters)
    except ValueError as error:
        raise ValueError(f"gradclip.attach needs model= or param_to_pgs here. {error}") from None

    def clip_arguments() -> ClipArguments:
        is_off = optimizer._clipping.value == "none"
        return {
            "key": "0",
            "default_model": named,
            "optimizer": as_torch_optimizer,
            "limit": 0 if is_off else optimizer._max_gradient,
            "algorithm": optimizer._clipping,
            "norm_type": optimizer._norm_type,
            "layout_keywords": layout_keywords,
            "parameters": parameters,
            "stepped": False,  # The fused embeddings in its parameter groups are left alone.
        }

    driver = standalone_driver(attachment, [as_torch_optimizer], clip_arguments)

    def step(original: Callable[..., None], *args: object, **kwargs: object) -> None:
        if optimizer._step_num == 0 and any(parameter.is_meta for parameter in parameters):
            original(*args, **kwargs)  # This is a dry run, as during planning.
            return
        driver.step(as_torch_optimizer, optimizer._optimizer.step, *args, **kwargs)
        if attachment.report is not None:
            optimizer._last_total_grad_norm = attachment.report.norm
        optimizer._step_num += 1

    def post_load_state_dict(original: Callable[[], None]) -> None:
        """A CombinedOptimizer loads its members' state itself, and then calls only this method."""
        attachment.expect_state()
        original()

    attachment.wrap(optimizer, "step", step)
    attachment.travel_with(as_torch_optimizer)
    attachment.wrap(optimizer, "post_load_state_dict", post_load_state_dict)


def _dense_parameters(optimizer: Optimizer) -> list[Tensor]:
    """Returns the parameters that have a gradient to clip, from wrapped optimizers at any depth.

    A fused embedding optimizer updates its weights in the backward pass, and leaves no gradient.
    """
    if is_a(optimizer, "torchrec", "FusedOptimizer"):
        return []
    wrapped = getattr(optimizer, "_optimizer", None)
    if wrapped is not None and hasattr(wrapped, "params"):  # It wraps another of TorchRec's.
        return _dense_parameters(wrapped)
    members = getattr(optimizer, "optimizers", ())  # A CombinedOptimizer's names and optimizers.
    if not members:
        return parameters_of([optimizer])
    return [parameter for _, member in members for parameter in _dense_parameters(member)]


def _layout_keywords(
    attachment: Attachment, optimizer: _ClippingOptimizer, parameters: list[Tensor]
) -> dict[str, object]:
    """Returns the Clipper's keywords for TorchRec's own settings, unless the user has given any."""
    if "sharded_over" in attachment.options or "scope" in attachment.options:
        return {}
    if optimizer._enable_global_grad_clip:
        groups_by_parameter = {
            parameter: groups
            for groups, sharded_parameters in optimizer._sharded_params.items()
            for parameter in sharded_parameters
        }
        return {"sharded_over": groups_by_parameter or None}
    if _are_sharded(parameters):
        attachment.warn_once(
            "These gradients are sharded, and with enable_global_grad_clip=False each rank clips "
            "and skips by the norm of its own shard."
        )
    return {"scope": "local"}


def _are_sharded(parameters: list[Tensor]) -> bool:
    try:
        return Clipper(parameters).is_sharded()
    except ValueError:  # These are shards that do not name their process group, as under FSDP1.
        return True
