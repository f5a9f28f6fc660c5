"""The functions under torch.compile: each is one opaque operator that runs the eager code."""

from typing import Any

import torch
from torch import Tensor, nn

from gradclip._clip import calls
from gradclip._layout.sharding import LOCAL, ShardingOptions
from gradclip._rules.arguments import checked_limit
from gradclip._torch.stages import is_schedule_or_stage
from gradclip._torch.tensors import is_dtensor


def traced_gradients(
    parameters: list[Any], options: ShardingOptions, attribute: str | None
) -> list[Tensor] | None:
    """Returns the gradients if torch.compile is tracing a local call, and otherwise None.

    With no `attribute`, the tensors in `parameters` are themselves the gradients.
    """
    if not torch.compiler.is_compiling() or options.names_groups:
        return None
    is_staged = bool(parameters) and is_schedule_or_stage(parameters[0])
    if is_staged or not isinstance(options.scope, str):
        return None
    if parameters and isinstance(parameters[0], nn.Module):
        parameters = [p for module in parameters for p in module.parameters()]
        attribute = attribute or "grad"
    grads = []
    for parameter in dict.fromkeys(parameters):
        grad = getattr(parameter, attribute, None) if attribute else parameter
        if is_dtensor(parameter) or is_dtensor(grad) or hasattr(parameter, "_fsdp_flattened"):
            return None
        if grad is not None:
            grads.append(grad.detach())
    return grads


def traced_limit(limit: float | Tensor) -> tuple[float, Tensor | None]:
    """Returns a limit as the operators take it: a number, and a tensor that overrides the number.

    A number becomes part of the graph. So a limit that has changed since the first call is passed
    as a tensor, and does not make each call compile again.
    """
    from torch.fx.experimental.symbolic_shapes import has_static_value

    if isinstance(limit, Tensor):
        return 0.0, limit.detach()
    if has_static_value(limit):
        return float(limit), None
    return 0.0, torch.ones((), dtype=torch.float64, device="cpu") * limit


def _checked_limit(number: float, tensor: Tensor | None, name: str) -> float:
    """Checks the pair that `traced_limit` returns, and gives the limit as one number."""
    return checked_limit(number if tensor is None else tensor, name)


def _distinct(grads: list[Tensor]) -> list[Tensor]:
    """Makes the gradients distinct objects, so that one that two parameters share counts twice."""
    if len(set(map(id, grads))) == len(grads):
        return grads
    return [grad.detach() for grad in grads]


def _empty_norm(grads: list[Tensor], *, float64: bool) -> Tensor:
    if float64 or any(grad.dtype in (torch.float64, torch.complex128) for grad in grads):
        return grads[0].new_empty((), dtype=torch.float64)
    return grads[0].new_empty((), dtype=torch.float32)


@torch.library.custom_op("gradclip::total_norm", mutates_args=())
def total_norm(
    grads: list[Tensor], order: float, float64: bool, error_if_nonfinite: bool
) -> Tensor:
    dtype = torch.float64 if float64 else None
    return calls.clip_norm(
        _distinct(grads), None, LOCAL, order, dtype=dtype, error_if_nonfinite=error_if_nonfinite
    )


@torch.library.custom_op("gradclip::clip_norm", mutates_args=("grads",))
def clip_norm(
    grads: list[Tensor],
    limit: float,
    tensor: Tensor | None,
    order: float,
    eps: float,
    error_if_nonfinite: bool,
    local: bool,
) -> Tensor:
    max_norm = _checked_limit(limit, tensor, "max_norm")
    options = LOCAL if local else ShardingOptions()
    return calls.clip_norm(
        _distinct(grads),
        None,
        options,
        order,
        max_norm=max_norm,
        eps=eps,
        error_if_nonfinite=error_if_nonfinite,
    )


@torch.library.custom_op("gradclip::clip_with_norm", mutates_args=("grads",))
def clip_with_norm(
    grads: list[Tensor], limit: float, tensor: Tensor | None, norm: Tensor, eps: float, local: bool
) -> None:
    options = LOCAL if local else ShardingOptions()
    calls.clip_with_norm(grads, None, options, norm, _checked_limit(limit, tensor, "max_norm"), eps)


@torch.library.custom_op("gradclip::clip_value", mutates_args=("grads",))
def clip_value(grads: list[Tensor], limit: float, tensor: Tensor | None) -> None:
    calls.clip_value(grads, None, LOCAL, _checked_limit(limit, tensor, "clip_value"))


total_norm.register_fake(
    lambda grads, order, float64, error_if_nonfinite: _empty_norm(grads, float64=float64)
)
clip_norm.register_fake(lambda grads, *settings: _empty_norm(grads, float64=False))
