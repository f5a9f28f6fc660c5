"""What FSDP's modules know, and their parameters do not."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor


def marks(distributed: bool) -> tuple[str, ...]:
    """The attributes that the FSDP of torch, XLA and FairScale set on sharded parameters."""
    names = ("_fsdp_flattened",) if distributed and dist.get_world_size() > 1 else ()
    if "torch_xla.distributed.fsdp" in sys.modules or (names and "fairscale" in sys.modules):
        return (*names, "_is_sharded")
    return names


def fsdp1_handles(modules: Sequence[Any]) -> list[Any]:
    """An FSDP1 wrapper's handle knows its parameters, and the group that they are sharded over."""
    wrappers = (module for module in modules if "_fsdp_wrapped_module" in module._modules)
    handles = (vars(wrapper).get("_handle") for wrapper in wrappers)
    return [handle for handle in handles if handle is not None]


def fsdp1_error(handles: Sequence[Any]) -> Exception | None:
    for handle in handles:
        flat = handle.flat_param
        if not handle.uses_sharded_strategy:
            continue
        grad = flat.grad
        gathered = grad is not None and grad.shape != flat._sharded_size
        if gathered or handle._training_state.name == "SUMMON_FULL_PARAMS":
            return RuntimeError(
                "FSDP has not sharded these gradients; clip after a backward pass outside "
                "no_sync(), and outside summon_full_params()"
            )
    return None


def fsdp2_groups(modules: Sequence[Any]) -> Iterator[Any]:
    for module in modules:
        if hasattr(type(module), "_get_fsdp_state"):
            state = module._get_fsdp_state()
            groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
            yield from filter(None, groups)


def fsdp2_shards(modules: Sequence[Any]) -> dict[int, Tensor]:
    """After a forward pass FSDP2 may show gathered parameters, while the gradients are on the
    sharded ones. Maps the former, by id, to the latter."""
    shards = {}
    for group in fsdp2_groups(modules):
        for entry in () if group.is_sharded else group.fsdp_params:
            shown = getattr(entry._module_info.module, entry._module_info.param_name)
            shards[id(shown)] = entry.sharded_param
    return shards


def fsdp2_owners(parameters: Sequence[Tensor]) -> list[Any]:
    """The FSDP2 modules that hold any of these parameters. It is slow."""
    registry = sys.modules.get("torch.distributed._composable_state")
    ids = set(map(id, parameters))
    return [
        module
        for module in list(getattr(registry, "_module_state_mapping", ()))
        for group in fsdp2_groups([module])
        if any(id(entry.sharded_param) in ids for entry in group.fsdp_params)
    ]


def unsynced_error(modules: Sequence[Any], every: bool) -> Exception | None:
    """Unless `every`, it looks only at the modules whose gradient sync is off."""
    for group in fsdp2_groups(modules):
        if (every or not (group.reduce_grads and group.all_reduce_grads)) and _holds_back(group):
            return RuntimeError(
                "FSDP2 still holds gradients that it has not reduced, so gradclip and the "
                "optimizer do not see them; call set_requires_gradient_sync(True) before the last "
                "backward pass of a step"
            )
    return None


def _holds_back(group: Any) -> bool:
    return getattr(group, "_partial_reduce_output", None) is not None or any(
        getattr(entry, "unsharded_accumulated_grad", None) is not None
        or getattr(getattr(entry, "_unsharded_param", None), "grad", None) is not None
        for entry in group.fsdp_params
    )
