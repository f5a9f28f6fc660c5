"""The four functions of torch.nn.utils, with the same signatures."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from gradclip._clip import calls, compiled
from gradclip._layout.sharding import (
    AveragedOver,
    Layout,
    ReplicatedOver,
    Scope,
    ShardedOver,
    ShardingOptions,
)
from gradclip._rules.arguments import checked_eps, checked_limit, checked_order
from gradclip._torch.compiler import never_traced
from gradclip._torch.parameters import Parameters, as_list, is_distributed

_total_norm = never_traced(calls.clip_norm)
_clip_with_norm = never_traced(calls.clip_with_norm)


def _items(parameters: Any, warn_at: int = 0) -> list[Any]:
    """None is refused as any other item that is no tensor: once the other ranks know."""
    return [None] if parameters is None and is_distributed() else as_list(parameters, warn_at)


def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
    *,
    eps: float = 1e-6,
    sharded_over: ShardedOver = None,
    replicated_over: ReplicatedOver = None,
    averaged_over: AveragedOver = None,
    scope: Scope = "global",
    layout: Layout | None = None,
    grad_attr: str = "grad",
) -> Tensor:
    """Multiplies the gradients by ``min(1, max_norm / (norm + eps))``, and returns the norm.

    The norm is that of all gradient elements on all ranks, as a plain 0-dim tensor. For orders 1,
    2 and ±inf it is correctly rounded. A call that raises has written nothing.

    Args:
        parameters: A module, a parameter, a PipelineStage, an iterable of one of these kinds, or a
            pipeline schedule.
        max_norm: The limit. 0 zeroes the gradients, and inf only measures.
        norm_type: The order of the norm; may be ``"inf"`` or ``"-inf"``.
        error_if_nonfinite: Raise RuntimeError if the norm is NaN or infinite.
        foreach: Has no effect; every call is batched.
        eps: Added to the norm before dividing.
        sharded_over: Ranks that hold different gradients, beyond what DTensor and FSDP say. For
            pipeline stages, a process group or a mesh. For tensors that you shard by hand, a
            mapping to a group from a parameter, a module, or a pattern for parameters' names. Or a
            sequence of these.
        replicated_over: Such a mapping, to a group whose copies of a parameter count once.
        averaged_over: Ranks over which the gradients are still to be averaged.
        scope: The ranks that train together: ``"global"`` for all, or a group. ``"local"`` clips
            this rank's shards by their own norm, with no collective.
        layout: A function from a parameter to its `Sharding`, or to None.
        grad_attr: The attribute of a parameter that holds its gradient.

    Raises:
        ValueError: For a negative or NaN limit, or groups that contradict each other.
        TypeError: For something that is no tensor, or a gradient that is not floating-point.
        RuntimeError: For gradients that overlap, have been freed, or contradict the layout; if
            ranks differ in their arguments; and on the other ranks, when one rank raises.
    """
    options = ShardingOptions(sharded_over, replicated_over, scope, layout, averaged_over)
    items = _items(parameters, warn_at=4)
    grads = compiled.traced_gradients(items, options, grad_attr)
    if grads is None:
        return _clip_norm(items, grad_attr, options, max_norm, norm_type, eps, error_if_nonfinite)
    if not grads:
        return torch.zeros((), dtype=torch.float32)
    limit, tensor = compiled.traced_limit(max_norm)
    order, eps = checked_order(norm_type), checked_eps(eps)
    is_local = scope == "local"
    norm: Tensor = compiled.clip_norm(
        grads, limit, tensor, order, eps, error_if_nonfinite, is_local
    )
    return norm


@never_traced
def _clip_norm(
    items: list[Any],
    grad_attr: str,
    options: ShardingOptions,
    max_norm: float,
    norm_type: float | str,
    eps: float,
    error_if_nonfinite: bool,
) -> Tensor:
    order, error = 2.0, None
    try:
        order = checked_order(norm_type)
        limit, eps = checked_limit(max_norm, "max_norm"), checked_eps(eps)
    except (TypeError, ValueError) as bad:  # The other ranks must hear of it.
        limit, eps, error = math.inf, 0.0, bad
    return calls.clip_norm(
        items, grad_attr, options, order, limit, eps, False, error_if_nonfinite, error
    )


def get_total_norm(
    tensors: Parameters,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
    dtype: torch.dtype | None = None,
    *,
    sharded_over: ShardedOver = None,
    replicated_over: ReplicatedOver = None,
    averaged_over: AveragedOver = None,
    scope: Scope = "global",
    layout: Layout | None = None,
    grad_attr: str | None = None,
) -> Tensor:
    """Returns the norm of some tensors, or of a module's gradients.

    Arguments and errors are as in `clip_grad_norm_`, and:

    Args:
        dtype: The result's dtype. float64 also gives float64's precision, in a local call.
        grad_attr: If given, `tensors` are parameters, and this attribute holds their gradients.
    """
    order, error = 2.0, None
    try:
        order = checked_order(norm_type)
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"dtype must be a floating-point dtype, but it is {dtype}")
    except (TypeError, ValueError) as bad:
        error = bad
    float64 = dtype == torch.float64
    options = ShardingOptions(sharded_over, replicated_over, scope, layout, averaged_over)
    items = _items(tensors)
    grads = None if error else compiled.traced_gradients(items, options, grad_attr)
    if grads is None:
        norm = _total_norm(
            items, grad_attr, options, order, math.inf, 0.0, float64, error_if_nonfinite, error
        )
    elif grads:
        norm = compiled.total_norm(grads, order, float64, error_if_nonfinite)
    else:
        norm = torch.zeros((), dtype=torch.float32)
    return norm if dtype is None else norm.to(dtype)


def clip_grads_with_norm_(
    parameters: Parameters,
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
    *,
    eps: float = 1e-6,
    sharded_over: ShardedOver = None,
    replicated_over: ReplicatedOver = None,
    averaged_over: AveragedOver = None,
    scope: Scope = "global",
    layout: Layout | None = None,
    grad_attr: str = "grad",
) -> None:
    """Multiplies the gradients by ``min(1, max_norm / (total_norm + eps))``.

    Arguments and errors are as in `clip_grad_norm_`. It runs no collective: every layout is scaled
    alike, and the layout keywords are accepted so that one set serves all calls. Ranks within the
    `scope` must pass the same norm.
    """
    eps = checked_eps(eps)
    items = as_list(parameters)
    options = ShardingOptions(sharded_over, replicated_over, scope, layout, averaged_over)
    grads = compiled.traced_gradients(items, options, grad_attr)
    if grads is None:
        limit = checked_limit(max_norm, "max_norm")
        _clip_with_norm(items, grad_attr, options, total_norm, limit, eps)
    elif grads:
        norm = torch.as_tensor(total_norm).detach()
        compiled.clip_with_norm(
            grads, *compiled.traced_limit(max_norm), norm, eps, scope == "local"
        )


def clip_grad_value_(
    parameters: Parameters,
    clip_value: float,
    foreach: bool | None = None,
    *,
    sharded_over: ShardedOver = None,
    replicated_over: ReplicatedOver = None,
    averaged_over: AveragedOver = None,
    scope: Scope = "global",
    layout: Layout | None = None,
    grad_attr: str = "grad",
) -> None:
    """Clamps each gradient element to ``[-clip_value, clip_value]``. NaN stays NaN.

    Arguments and errors are as in `clip_grad_norm_`; complex gradients raise RuntimeError. It
    communicates only to sum Partial gradients first, which ``scope="local"`` turns off.
    """
    options = ShardingOptions(sharded_over, replicated_over, scope, layout, averaged_over)
    items = as_list(parameters)
    grads = compiled.traced_gradients(items, options, grad_attr)
    if grads is None:
        _clip_value(items, grad_attr, options, clip_value)
    elif grads:
        compiled.clip_value(grads, *compiled.traced_limit(clip_value))


@never_traced
def _clip_value(
    items: list[Any], grad_attr: str, options: ShardingOptions, clip_value: float
) -> None:
    error = None
    try:
        limit = checked_limit(clip_value, "clip_value")
    except (TypeError, ValueError) as bad:  # The other ranks must hear of it.
        limit, error = math.inf, bad
    calls.clip_value(items, grad_attr, options, limit, error)


@never_traced
def scale_gradients_(tensors: Iterable[Tensor | None], factor: float) -> None:
    """Multiplies tensors in place as a clip does, by the factor from `PendingClip.hand_off`.

    Half types are multiplied in float32. Entries that are None are passed over. Errors are those
    of `clip_grad_norm_`.
    """
    if factor != 1:
        items = [tensor for tensor in as_list(tensors) if tensor is not None]
        calls.scale(items, None, checked_limit(factor, "factor"))
