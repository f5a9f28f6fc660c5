"""The functions under torch.compile: each is one opaque operator that runs the eager flow."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

from gradclip._backends.base import Question
from gradclip._flow import calls
from gradclip._flow.find import Found, dtensor_type
from gradclip._flow.layout import Told

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_LOCAL = Told(scope="local")


def never_traced(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Makes a call a graph break. torch.compiler.disable alone would import the compiler."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if torch.compiler.is_compiling():
            result: _Result = torch.compiler.disable(function)(*args, **kwargs)
            return result
        return function(*args, **kwargs)

    return call


def traced_gradients(parameters: Any, told: Told, own: bool = False) -> list[Tensor] | None:
    """The gradients, if the call is being compiled and is local. Otherwise None.

    `parameters` is a list. With `own`, tensors in it are themselves the gradients.
    """
    if not torch.compiler.is_compiling() or told.names_groups:
        return None
    if parameters and isinstance(parameters[0], nn.Module):
        parameters, own = [p for module in parameters for p in module.parameters()], False
    grads = []
    for parameter in dict.fromkeys(parameters):
        grad = parameter if own else parameter.grad
        spread = isinstance(parameter, dtensor_type()) or isinstance(grad, dtensor_type())
        if spread or hasattr(parameter, "_fsdp_flattened"):
            return None
        if grad is not None:
            grads.append(grad.detach())
    return grads


def _found(grads: list[Tensor]) -> Found:
    return Found(grads, list(grads))


def _norm_like(grads: list[Tensor], float64: bool) -> Tensor:
    wide = float64 or any(grad.dtype in (torch.float64, torch.complex128) for grad in grads)
    return grads[0].new_empty((), dtype=torch.float64 if wide else torch.float32)


@torch.library.custom_op("gradclip::total_norm", mutates_args=())
def total_norm(grads: list[Tensor], order: float, float64: bool, strict: bool) -> Tensor:
    return calls.clip_norm(_found(grads), _LOCAL, Question(order, float64=float64), strict)


@torch.library.custom_op("gradclip::clip_norm", mutates_args=("grads",))
def clip_norm(
    grads: list[Tensor], order: float, max_norm: float, eps: float, strict: bool
) -> Tensor:
    return calls.clip_norm(_found(grads), _LOCAL, Question(order, max_norm, eps), strict)


@torch.library.custom_op("gradclip::clip_with_norm", mutates_args=("grads",))
def clip_with_norm(grads: list[Tensor], norm: Tensor, max_norm: float, eps: float) -> None:
    calls.clip_with_norm(_found(grads), norm, max_norm, eps)


@torch.library.custom_op("gradclip::clip_value", mutates_args=("grads",))
def clip_value(grads: list[Tensor], limit: float) -> None:
    calls.clip_value(_found(grads), _LOCAL, limit)


total_norm.register_fake(lambda grads, order, float64, strict: _norm_like(grads, float64))
clip_norm.register_fake(lambda grads, order, max_norm, eps, strict: _norm_like(grads, False))
