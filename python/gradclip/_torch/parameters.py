"""Finds the parameters and gradients behind what the caller passed."""

import inspect
import sys
import types
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gradclip import _native
from gradclip._torch import fsdp
from gradclip._torch.stages import is_schedule_or_stage

Parameters: TypeAlias = Tensor | nn.Module | Iterable[Tensor] | Iterable[nn.Module]

_WORLD: Any = dist.distributed_c10d._world if dist.is_available() else None


class ParamsAndGrads(NamedTuple):
    """One call's parameters, each once, and a gradient or None for each."""

    tensors: _native.ParameterGrads
    handles: Sequence[Any]  # FSDP1's.
    distributed: bool
    error: Exception | None  # To be raised once the other ranks know.

    @property
    def device(self) -> torch.device:
        """Where the norm is returned: as in torch, with the first gradient."""
        for tensors in (self.tensors.grads, self.tensors.parameters):
            for tensor in tensors:
                if tensor is not None:
                    device: torch.device = tensor.device
                    return device
        return torch.device("cpu")


def is_distributed() -> bool:
    return _WORLD is not None and _WORLD.default_pg is not None


def process_groups() -> list[Any]:
    return list(_WORLD.pg_map)


def dtensor_type() -> Any:
    """DTensor, without the slow import: if nobody imported it, no tensor is one. Then None."""
    return getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)


def is_dtensor(tensor: Any) -> bool:
    return isinstance(tensor, dtensor_type() or ())


def as_list(parameters: Any, warn_at: int = 0) -> list[Any]:
    if type(parameters) is list:
        return parameters
    if isinstance(parameters, Tensor | nn.Module) or is_schedule_or_stage(parameters):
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


def materialize_iterator(parameters: Any, argument: str) -> Any:
    """For parameters that are read in every step: an iterator becomes a list."""
    if not isinstance(parameters, Iterator):
        return parameters
    # A generator that has not begun may simply have nothing to give, as on an empty stage.
    is_fresh = inspect.isgenerator(parameters) and parameters.gi_frame is not None
    items = list(parameters)
    if not items and not is_fresh:
        raise ValueError(
            f"{argument} is an iterator with nothing left in it. An optimizer may have used it up: "
            "make a list of it first, and pass that to both"
        )
    return items


def are_modules(items: list[Any]) -> TypeGuard[list[nn.Module]]:
    first = bool(items) and isinstance(items[0], nn.Module)
    return first and all(isinstance(item, nn.Module) for item in items)


def find(
    items: list[Any],
    attribute: str | None = "grad",
    *,
    named: bool = False,
    only: list[list[Tensor]] | None = None,
    of_optimizers: list[list[Tensor]] | None = None,
    grads_by_id: Mapping[int, Tensor] | None = None,
) -> ParamsAndGrads:
    """`items` are modules, or tensors. With no attribute, tensors are themselves the gradients.

    Args:
        named: The signature is also to cover the parameters' names.
        only: Take these parameters alone; `items` then supply names and layout.
        of_optimizers: Optimizers' parameters. Those that are not taken anyway come last.
        grads_by_id: The gradients by their parameters' ids, where they are no attribute.
    """
    modules, distributed = are_modules(items), is_distributed()
    tensors = _native.ParameterGrads(items, modules, named)
    handles: Sequence[Any] = ()
    marks: tuple[str, ...] = ()
    error = None
    if modules:
        attribute = attribute or "grad"
        if distributed and (wrappers := tensors.wrappers):
            handles = fsdp.fsdp1_handles(wrappers)
            if shards := fsdp.fsdp2_shards(wrappers):
                tensors.parameters = [shards.get(id(p), p) for p in tensors.parameters]
            error = fsdp.unsynced_error(wrappers, every=False)
    if distributed or "torch_xla.distributed.fsdp" in sys.modules:
        marks = fsdp.marks(distributed)
    tensors.fetch(attribute, dtensor_type(), marks, only, of_optimizers, grads_by_id)
    if attribute == "grad" and grads_by_id is None:
        error = error or _error_if_elsewhere(tensors)
    return ParamsAndGrads(tensors, handles, distributed, tensors.error or error)


def _error_if_elsewhere(tensors: _native.ParameterGrads) -> Exception | None:
    if tensors.in_main_grad:
        return RuntimeError(
            "some of these parameters keep their gradient in .main_grad and have no .grad, so the "
            "norm would leave them out. Pass grad_attr='main_grad'; if only some have one, set "
            "`p.grad = p.main_grad` for those first"
        )
    if tensors.any_gradient or tensors.plain:
        return None
    return fsdp.unsynced_error(fsdp.fsdp2_owners(tensors.parameters), every=True)
