"""The four functions of torch.nn.utils, with the same signatures."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradclip import _compiled
from gradclip._arguments import checked_eps, checked_limit, checked_order
from gradclip._backends.base import Question
from gradclip._flow import calls
from gradclip._flow.find import Parameters, find, listed
from gradclip._flow.layout import ReplicatedOver, Scope, ShardedOver, Told

_Result = TypeVar("_Result")


@_compiled.never_traced
def _run(
    call: Callable[..., _Result], items: list[Any], attribute: str | None, *arguments: Any
) -> _Result:
    return call(find(items, attribute), *arguments)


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
    scope: Scope = "global",
) -> Tensor:
    """Multiplies the gradients by ``min(1, max_norm / (norm + eps))``, and returns the norm.

    The norm is that of all gradient elements on all ranks, as a plain 0-dim tensor. For orders 1,
    2 and ±inf it is correctly rounded. A call that raises has written nothing.

    Args:
        parameters: A module, a list of modules, a parameter, or an iterable of parameters.
        max_norm: The limit. 0 zeroes the gradients, and inf only measures.
        norm_type: The order of the norm; may be ``"inf"`` or ``"-inf"``.
        error_if_nonfinite: Raise RuntimeError if the norm is NaN or infinite.
        foreach: Has no effect; every call is batched.
        eps: Added to the norm before dividing.
        sharded_over: A process group, a mesh or a sequence of them, whose ranks hold different
            gradients, beyond what DTensor and FSDP say; or a mapping from parameter to such.
        replicated_over: A mapping from parameter to a group whose copies of it count once.
        scope: ``"local"`` clips this rank's shards by their own norm, with no collective.
    """
    question = Question(
        checked_order(norm_type), checked_limit(max_norm, "max_norm"), checked_eps(eps)
    )
    told = Told(sharded_over, replicated_over, scope)
    items = listed(parameters, warn_at=3)
    grads = _compiled.traced_gradients(items, told)
    if grads is None:
        return _run(calls.clip_norm, items, "grad", told, question, error_if_nonfinite)
    if not grads:
        return torch.zeros((), dtype=torch.float32)
    norm: Tensor = _compiled.clip_norm(
        grads, question.order, question.max_norm, question.eps, error_if_nonfinite
    )
    return norm


def get_total_norm(
    tensors: Parameters,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
    dtype: torch.dtype | None = None,
    *,
    sharded_over: ShardedOver = None,
    replicated_over: ReplicatedOver = None,
    scope: Scope = "global",
) -> Tensor:
    """Returns the norm of some tensors, or of a module's gradients; see `clip_grad_norm_`.

    ``dtype`` sets the result's dtype. float64 also gives float64's precision, in a local call.
    """
    if dtype is not None and not dtype.is_floating_point:
        raise TypeError(f"dtype must be a floating-point dtype, but it is {dtype}")
    question = Question(checked_order(norm_type), float64=dtype == torch.float64)
    told = Told(sharded_over, replicated_over, scope)
    items = listed(tensors)
    grads = _compiled.traced_gradients(items, told, own=True)
    if grads is None:
        norm = _run(calls.clip_norm, items, None, told, question, error_if_nonfinite)
    elif grads:
        norm = _compiled.total_norm(grads, question.order, question.float64, error_if_nonfinite)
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
    scope: Scope = "global",
) -> None:
    """Multiplies the gradients by ``min(1, max_norm / (total_norm + eps))``.

    Every layout is scaled alike. Its keywords are accepted so that one set serves all calls.
    """
    limit, eps = checked_limit(max_norm, "max_norm"), checked_eps(eps)
    items = listed(parameters)
    grads = _compiled.traced_gradients(items, Told(sharded_over, replicated_over, scope))
    if grads is None:
        _run(calls.clip_with_norm, items, "grad", total_norm, limit, eps)
    elif grads:
        _compiled.clip_with_norm(grads, torch.as_tensor(total_norm).detach(), limit, eps)


def clip_grad_value_(
    parameters: Parameters,
    clip_value: float,
    foreach: bool | None = None,
    *,
    sharded_over: ShardedOver = None,
    replicated_over: ReplicatedOver = None,
    scope: Scope = "global",
) -> None:
    """Clamps each gradient element to ``[-clip_value, clip_value]``. NaN stays NaN.

    It communicates only to sum Partial gradients first, which ``scope="local"`` turns off.
    """
    limit = checked_limit(clip_value, "clip_value")
    told = Told(sharded_over, replicated_over, scope)
    items = listed(parameters)
    grads = _compiled.traced_gradients(items, told)
    if grads is None:
        _run(calls.clip_value, items, "grad", told, limit)
    elif grads:
        _compiled.clip_value(grads, limit)
