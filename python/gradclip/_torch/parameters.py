"""Finds the parameters and gradients behind what the caller passed."""

import inspect
import operator
import sys
import types
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any, TypeAlias, TypeGuard

import torch
import torch.distributed as dist
from torch import Tensor, nn

from gradclip._native import IdentitySet as IdentitySet
from gradclip._native import ParamsAndGrads as ParamsAndGrads
from gradclip._torch import fsdp
from gradclip._torch.stages import is_schedule_or_stage
from gradclip._torch.tensors import dtensor_type

Parameters: TypeAlias = Tensor | nn.Module | Iterable[Tensor] | Iterable[nn.Module]

_WORLD = dist.distributed_c10d._world if dist.is_available() else None
_NO_CONTEXT = nullcontext()


def is_distributed() -> bool:
    """Returns whether torch.distributed is initialized. It is quicker than torch's own test."""
    return _WORLD is not None and _WORLD.default_pg is not None


def has_peers() -> bool:
    """Returns whether there is more than one rank. It is quicker than `dist.get_world_size`."""
    group = None if _WORLD is None else _WORLD.default_pg
    return group is not None and group.size() > 1


def process_groups() -> list["dist.ProcessGroup"]:
    """Returns all the process groups that this rank is a member of."""
    if _WORLD is None:
        return []
    return list(_WORLD.pg_map)


def as_list(parameters: object, warn_at: int = 0) -> list[Any]:
    """Converts a tensor, a module, a pipeline stage or an iterable to a list.

    Args:
        warn_at: If this is not 0, an empty generator gives torch's warning, at this stack level.
    """
    if type(parameters) is list:
        return parameters
    if isinstance(parameters, Tensor | nn.Module) or is_schedule_or_stage(parameters):
        return [parameters]
    if not isinstance(parameters, Iterable) or isinstance(parameters, str):
        raise TypeError(
            f"gradclip expected a module or tensors, but got a {type(parameters).__name__}."
        )
    items = list(parameters)
    if warn_at and not items and isinstance(parameters, types.GeneratorType):
        warnings.warn(
            "`parameters` is an empty generator, no gradient clipping will occur.",
            stacklevel=warn_at,
        )
    return items


def materialize_iterator(parameters: Any, argument: str) -> Any:
    """Converts an iterator to a list, so that it can be read in every step.

    Anything else is returned as it is. `argument` names the iterator in an error message.
    """
    if not isinstance(parameters, Iterator):
        return parameters
    # A generator that has not finished may simply have nothing to give, as on an empty stage.
    is_unfinished = inspect.isgenerator(parameters) and parameters.gi_frame is not None
    items = list(parameters)
    if not items and not is_unfinished:
        raise ValueError(
            f"{argument} is an iterator with nothing left in it. An optimizer may have used it up: "
            "make a list of it first, and pass that list to both."
        )
    return items


def are_modules(items: list[Any]) -> TypeGuard[list[nn.Module]]:
    if not items or not isinstance(items[0], nn.Module):
        return False
    return len(items) == 1 or all(isinstance(item, nn.Module) for item in items)


def have_same_objects(first: list[Any], second: list[Any]) -> bool:
    """Returns whether two lists hold the very same modules or tensors, in the same order."""
    return len(first) == len(second) and all(map(operator.is_, first, second))


def find(
    items: list[Any],
    attribute: str | None = "grad",
    *,
    named: bool = False,
    only: list[list[Tensor]] | None = None,
    of_optimizers: list[list[Tensor]] | None = None,
    grads_by_id: Mapping[int, Tensor] | None = None,
) -> ParamsAndGrads:
    """Finds one call's parameters and their gradients on this rank.

    It raises nothing for a bad item. The result holds the error until the other ranks know of it.

    Args:
        items: Modules, or tensors.
        attribute: The attribute that holds a parameter's gradient. With None, the tensors in
            `items` are themselves the gradients.
        named: Make the plan's signature cover the parameters' names too.
        only: Take only these parameters. `items` then supply their names and their layout.
        of_optimizers: The optimizers' parameters. Those that are not taken anyway come last.
        grads_by_id: The gradients by ``id(parameter)``, if they are not kept in an attribute.
    """
    has_modules, distributed = are_modules(items), is_distributed()
    found = ParamsAndGrads(items, has_modules, named, distributed)
    error = None
    if has_modules:
        attribute = attribute or "grad"
        if found.wrappers:
            error = _look_inside_fsdp(found)
    marks: tuple[str, ...] = ()
    if distributed or "torch_xla.distributed.fsdp" in sys.modules:
        marks = fsdp.marks(has_peers=has_peers())
    found.fetch(attribute, dtensor_type(), marks, only, of_optimizers, grads_by_id)
    if error is None and attribute == "grad" and grads_by_id is None:
        error = _error_if_gradients_are_elsewhere(found)
    if error is not None and found.error is None:
        found.error = error
    return found


def _look_inside_fsdp(found: ParamsAndGrads) -> Exception | None:
    """Notes FSDP1's handles, and puts FSDP2's shards in the place of gathered parameters.

    Returns an error if FSDP2 holds gradients back.
    """
    found.handles = fsdp.fsdp1_handles(found.wrappers)
    groups = fsdp.fsdp2_groups(found.wrappers)
    if shards := fsdp.fsdp2_shards(groups):
        found.parameters = [shards.get(id(each), each) for each in found.parameters]
    return fsdp.unsynced_error(groups, only_where_sync_is_off=True)


def _error_if_gradients_are_elsewhere(found: ParamsAndGrads) -> Exception | None:
    if found.in_main_grad:
        return RuntimeError(
            "Some of these parameters keep their gradient in .main_grad and have no .grad, so the "
            "norm would leave them out. Pass grad_attr='main_grad'. If only some parameters have a "
            "main_grad, set `p.grad = p.main_grad` for those first."
        )
    if found.any_gradient or found.plain:
        return None
    groups = fsdp.fsdp2_groups(fsdp.fsdp2_owners(found.parameters))
    return fsdp.unsynced_error(groups, only_where_sync_is_off=False)


def on_own_gpu(found: ParamsAndGrads) -> AbstractContextManager[object]:
    """Makes the parameters' GPU the current device, from which CUDA messages are sent.

    NCCL hangs if a rank uses a different GPU for a group than it did before.
    """
    if not found.distributed or not torch.cuda.is_initialized():
        return _NO_CONTEXT
    # FSDP1's handles come first, because FSDP1 may have offloaded its parameters.
    for holder in chain(found.handles, found.parameters, found.grads):
        if holder is not None and holder.device.type == "cuda":
            return torch.cuda.device(holder.device)
    return _NO_CONTEXT
