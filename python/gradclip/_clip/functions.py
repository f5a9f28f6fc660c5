"""The four functions of torch.nn.utils, with the same signatures, and `scale_gradients_`."""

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

# Each function has two paths. While torch.compile traces a local call, the call becomes one
# operator of `compiled`. Every other call runs `calls` eagerly, as a graph break.
_eager_clip_norm = never_traced(calls.clip_norm)
_eager_clip_with_norm = never_traced(calls.clip_with_norm)


def _as_items(parameters: Parameters | None, warn_at: int = 0) -> list[Any]:
    """Converts `parameters` to a list.

    In a distributed run None becomes ``[None]``, so that the TypeError comes after the all-reduce
    and the other ranks do not hang.
    """
    if parameters is None and is_distributed():
        return [None]
    return as_list(parameters, warn_at)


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

    The norm covers all gradient elements on all ranks, and counts each element once. For the
    orders 1, 2 and ±inf it is correctly rounded. A call that raises has written nothing.

    Args:
        parameters: A module, a parameter, a PipelineStage, an iterable of one of these kinds, or a
            pipeline schedule.
        max_norm: The limit. A limit of 0 zeroes the gradients, and inf only measures them.
        norm_type: The order of the norm. It may be ``"inf"`` or ``"-inf"``.
        error_if_nonfinite: Raise RuntimeError if the norm is NaN or infinite.
        foreach: This has no effect, because every call is batched.
        eps: A number that is added to the norm before dividing.
        sharded_over: The ranks that hold different gradients, beyond what DTensor and FSDP say. For
            pipeline stages, pass a process group or a mesh. For tensors that you shard by hand,
            pass a mapping to a group from a parameter, a module, or a pattern for parameters'
            names. It may also be a sequence of these.
        replicated_over: A mapping such as ``{embedding.weight: group}``, for parameters that
            several pipeline stages hold, as tied embeddings are. The group has the ranks that hold
            the replicas. The gradient then counts once.
        averaged_over: The ranks over which the gradients have yet to be averaged.
        scope: The ranks that train together: ``"global"`` for all, or a process group. With
            ``"local"``, this rank clips its gradients by their own norm, and runs no collective.
        layout: A function that gives a parameter's `Sharding`, or None.
        grad_attr: The attribute of a parameter that holds its gradient.

    Returns:
        The norm before clipping, as a plain 0-dim tensor that is equal on all ranks. It is float32,
        unless the call is local and a gradient is float64. Where torch would return a DTensor, the
        result also has `full_tensor` and `to_local`.

    Raises:
        ValueError: The limit is negative or NaN, or the groups contradict each other.
        TypeError: An item is not a tensor, or a gradient is not floating-point.
        RuntimeError: The gradients overlap, have been freed, or contradict the layout; the ranks
            differ in their arguments; or another rank has raised an error.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> model(torch.ones(3)).backward()
        >>> gradclip.clip_grad_norm_(model, 1.0)
        tensor(2.)
        >>> model.bias.grad
        tensor([0.5000])
    """
    options = ShardingOptions(sharded_over, replicated_over, scope, layout, averaged_over)
    items = _as_items(parameters, warn_at=4)
    grads = compiled.traced_gradients(items, options, grad_attr)
    if grads is None:
        return _check_and_clip_norm(
            items, grad_attr, options, max_norm, norm_type, eps, error_if_nonfinite
        )
    if not grads:
        return torch.zeros((), dtype=torch.float32)
    limit, limit_tensor = compiled.traced_limit(max_norm)
    order, eps = checked_order(norm_type), checked_eps(eps)
    norm: Tensor = compiled.clip_norm(
        grads,
        limit,
        limit_tensor,
        order,
        eps,
        error_if_nonfinite=error_if_nonfinite,
        local=scope == "local",
    )
    return norm


@never_traced
def _check_and_clip_norm(
    items: list[Any],
    grad_attr: str,
    options: ShardingOptions,
    max_norm: float,
    norm_type: float | str,
    eps: float,
    error_if_nonfinite: bool,
) -> Tensor:
    order = 2.0
    try:
        order = checked_order(norm_type)
        limit, eps = checked_limit(max_norm, "max_norm"), checked_eps(eps)
    except (TypeError, ValueError) as error:  # The other ranks must hear of it.
        return calls.clip_norm(items, grad_attr, options, order, error=error)
    return calls.clip_norm(
        items,
        grad_attr,
        options,
        order,
        max_norm=limit,
        eps=eps,
        error_if_nonfinite=error_if_nonfinite,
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
    """Returns the norm of some tensors, or of a module's gradients. It writes nothing.

    Args:
        tensors: A tensor or an iterable of tensors. For modules, pipeline stages or a schedule, the
            norm is that of their gradients.
        norm_type: The order of the norm. It may be ``"inf"`` or ``"-inf"``.
        error_if_nonfinite: Raise RuntimeError if the norm is NaN or infinite.
        foreach: This has no effect, because every call is batched.
        dtype: The result's dtype. In a local call, float64 also gives float64's precision.
        sharded_over: The ranks that hold different tensors. See `clip_grad_norm_`.
        replicated_over: The tensors that are replicated among those ranks. See `clip_grad_norm_`.
        averaged_over: The ranks over which the tensors have yet to be averaged.
        scope: The ranks that train together: ``"global"``, ``"local"``, or a process group.
        layout: A function that gives a tensor's `Sharding`, or None.
        grad_attr: If this is given, `tensors` are parameters, and it names their gradients.

    Returns:
        The norm over all ranks, as a plain 0-dim tensor.

    Raises:
        ValueError: The order is NaN, or the groups contradict each other.
        TypeError: An item is not a floating-point tensor, or `dtype` is not floating-point.
        RuntimeError: The tensors have been freed or contradict the layout; the ranks differ in
            their arguments; or another rank has raised an error.

    Example:
        >>> gradclip.get_total_norm([torch.tensor([3.0]), torch.tensor([4.0])])
        tensor(5.)
    """
    order, error = 2.0, None
    try:
        order = checked_order(norm_type)
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(f"dtype must be a floating-point dtype, but it is {dtype}.")
    except (TypeError, ValueError) as bad_argument:  # The other ranks must hear of it.
        error = bad_argument
    options = ShardingOptions(sharded_over, replicated_over, scope, layout, averaged_over)
    items = _as_items(tensors)
    grads = None if error else compiled.traced_gradients(items, options, grad_attr)
    if grads is None:
        return _eager_clip_norm(
            items,
            grad_attr,
            options,
            order,
            dtype=dtype,
            error_if_nonfinite=error_if_nonfinite,
            is_get_total_norm=True,
            error=error,
        )
    norm: Tensor
    if grads:
        float64 = dtype == torch.float64
        norm = compiled.total_norm(
            grads, order, float64=float64, error_if_nonfinite=error_if_nonfinite
        )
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
    """Multiplies the gradients in place by ``min(1, max_norm / (total_norm + eps))``.

    Every shard is scaled alike, so this runs no collective. It accepts the layout keywords so that
    one set of them serves all four functions.

    Args:
        parameters: Anything that `clip_grad_norm_` takes.
        max_norm: The limit.
        total_norm: The gradients' norm, such as the result of `get_total_norm`.
        foreach: This has no effect, because every call is batched.
        eps: A number that is added to the norm before dividing.
        sharded_over: This has no effect on the result.
        replicated_over: This has no effect on the result.
        averaged_over: This has no effect on the result.
        scope: The ranks that train together. They must all pass the same norm.
        layout: This has no effect on the result.
        grad_attr: The attribute of a parameter that holds its gradient.

    Raises:
        ValueError: The limit is negative or NaN, or the norm is negative or not one number.
        TypeError: An item is not a tensor, or a gradient is not floating-point.
        RuntimeError: The gradients overlap or have been freed, or ranks that train together pass
            different norms in step after step.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> model(torch.ones(3)).backward()
        >>> norm = gradclip.get_total_norm(model)
        >>> gradclip.clip_grads_with_norm_(model, 1.0, norm)
        >>> model.bias.grad
        tensor([0.5000])
    """
    eps = checked_eps(eps)
    items = as_list(parameters)
    options = ShardingOptions(sharded_over, replicated_over, scope, layout, averaged_over)
    grads = compiled.traced_gradients(items, options, grad_attr)
    if grads is None:
        limit = checked_limit(max_norm, "max_norm")
        _eager_clip_with_norm(items, grad_attr, options, total_norm, limit, eps)
    elif grads:
        limit, limit_tensor = compiled.traced_limit(max_norm)
        norm = torch.as_tensor(total_norm).detach()
        compiled.clip_with_norm(grads, limit, limit_tensor, norm, eps, local=scope == "local")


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
    """Clamps each gradient element in place to ``[-clip_value, clip_value]``. NaN stays NaN.

    It communicates only if gradients must be summed over ranks first, as Partial ones must.

    Args:
        parameters: Anything that `clip_grad_norm_` takes.
        clip_value: The largest magnitude that an element may keep.
        foreach: This has no effect, because every call is batched.
        sharded_over: The ranks that hold different gradients. See `clip_grad_norm_`.
        replicated_over: This has no effect on the result.
        averaged_over: The ranks over which the gradients have yet to be averaged.
        scope: With ``"local"``, this rank clamps its own terms, and runs no collective.
        layout: A function that gives a parameter's `Sharding`, or None.
        grad_attr: The attribute of a parameter that holds its gradient.

    Raises:
        ValueError: The limit is negative or NaN.
        TypeError: An item is not a tensor, or a gradient is not floating-point.
        RuntimeError: The gradients are complex, overlap, or have been freed.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> model(torch.tensor([-4.0, 0.5, 4.0])).backward()
        >>> gradclip.clip_grad_value_(model, 1.0)
        >>> model.weight.grad
        tensor([[-1.0000,  0.5000,  1.0000]])
    """
    options = ShardingOptions(sharded_over, replicated_over, scope, layout, averaged_over)
    items = as_list(parameters)
    grads = compiled.traced_gradients(items, options, grad_attr)
    if grads is None:
        _check_and_clip_value(items, grad_attr, options, clip_value)
    elif grads:
        compiled.clip_value(grads, *compiled.traced_limit(clip_value))


@never_traced
def _check_and_clip_value(
    items: list[Any], grad_attr: str, options: ShardingOptions, clip_value: float
) -> None:
    error = None
    try:
        limit = checked_limit(clip_value, "clip_value")
    except (TypeError, ValueError) as bad_argument:  # The other ranks must hear of it.
        limit, error = math.inf, bad_argument
    calls.clip_value(items, grad_attr, options, limit, error)


@never_traced
def scale_gradients_(tensors: Iterable[Tensor | None], factor: float) -> None:
    """Multiplies tensors in place by a factor, with the same rounding as a clip.

    It is meant for the factor that `PendingClip.hand_off` returns. Half types are multiplied in
    float32.

    Args:
        tensors: The gradients themselves, and not their parameters. None entries are ignored.
        factor: The factor. With 1, nothing is written.

    Raises:
        ValueError: The factor is negative or NaN.
        TypeError: An item is not a floating-point tensor.
        RuntimeError: The tensors overlap, or have been freed.

    Example:
        >>> gradients = [torch.tensor([3.0, 4.0]), None]
        >>> gradclip.scale_gradients_(gradients, 0.5)
        >>> gradients[0]
        tensor([1.5000, 2.0000])
    """
    if factor != 1:
        present = [tensor for tensor in as_list(tensors) if tensor is not None]
        calls.scale(present, checked_limit(factor, "factor"))
