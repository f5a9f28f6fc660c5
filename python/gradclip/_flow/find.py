"""Finds the gradients behind what the caller passed."""

import sys
import types
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gradclip import _native
from gradclip._flow.modules import fsdp1_handles, fsdp2_shards, walk

Parameters: TypeAlias = Tensor | nn.Module | Iterable[Tensor] | Iterable[nn.Module]


@dataclass(slots=True)
class Found:
    parameters: list[Tensor]
    grads: list[Tensor | None]
    plain: bool = False  # There is no subclass of Tensor among them.
    handles: Sequence[Any] = ()  # FSDP1's.
    refusal: Exception | None = None  # Raised only after this rank has joined the collectives.

    @property
    def device(self) -> torch.device:
        """Where the norm is returned: as in torch, with the first gradient."""
        for tensors in (self.grads, self.parameters):
            for tensor in tensors:
                if tensor is not None:
                    return tensor.device
        return torch.device("cpu")


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def dtensor_type() -> Any:
    """DTensor, without the slow import: if nobody imported it, no tensor is one."""
    return getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())


def listed(parameters: Any, warn_at: int = 0) -> list[Any]:
    if type(parameters) is list:
        return parameters.copy()
    if isinstance(parameters, Tensor | nn.Module):
        return [parameters]
    if not isinstance(parameters, Iterable) or isinstance(parameters, str):
        raise TypeError(f"expected a module or tensors, but got a {type(parameters).__name__}")
    items = list(parameters)
    if warn_at and not items and isinstance(parameters, types.GeneratorType):
        warnings.warn(
            "`parameters` is an empty generator, no gradient clipping will occur.",
            stacklevel=warn_at,
        )
    return items


def are_modules(items: list[Any]) -> bool:
    first = bool(items) and isinstance(items[0], nn.Module)
    return first and all(isinstance(item, nn.Module) for item in items)


def find(items: list[Any], attribute: str | None = "grad", handles: Sequence[Any] = ()) -> Found:
    """`items` are modules, or tensors. With no attribute, tensors are themselves the gradients."""
    if are_modules(items):
        modules = {module: prefix for root in items for module, prefix in walk(root).items()}
        items = [p for module in modules for p in module._parameters.values() if p is not None]
        attribute = attribute or "grad"
        if is_distributed():
            handles = fsdp1_handles(modules)
            if shards := fsdp2_shards(modules):
                items = [shards.get(id(p), p) for p in items]
    try:
        found = Found(*_native.gradients(items, attribute), handles)
    except TypeError as error:
        tensors = [item for item in items if isinstance(item, Tensor)]
        return Found(tensors, [None] * len(tensors), False, handles, error)
    if not handles:
        return found
    padding = {id(h.flat_param): h.flat_param._shard_numel_padded for h in handles}
    for i, grad in enumerate(found.grads if any(padding.values()) else ()):
        if grad is not None and padding.get(id(found.parameters[i])):
            # FSDP1's padding is no element: its zeros would be the norm of order -inf.
            found.grads[i] = grad[: grad.numel() - padding[id(found.parameters[i])]]
    return found
