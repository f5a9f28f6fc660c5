"""Reads what FSDP's modules know about their parameters, and the parameters themselves do not."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

if TYPE_CHECKING:
    from torch.distributed.fsdp._flat_param import FlatParamHandle


def marks(*, has_peers: bool) -> tuple[str, ...]:
    """Returns the attributes that the FSDP of torch, XLA or FairScale sets on its parameters."""
    names = []
    if has_peers:
        names.append("_fsdp_flattened")
    if "torch_xla.distributed.fsdp" in sys.modules or (has_peers and "fairscale" in sys.modules):
        names.append("_is_sharded")
    return tuple(names)


def fsdp1_handles(modules: Sequence[nn.Module]) -> list["FlatParamHandle"]:
    """Returns the handles of the FSDP1 wrappers. A handle knows its parameters and their group."""
    wrappers = (module for module in modules if "_fsdp_wrapped_module" in module._modules)
    handles = (vars(wrapper).get("_handle") for wrapper in wrappers)
    return [handle for handle in handles if handle is not None]


def fsdp1_error(handles: Sequence["FlatParamHandle"]) -> Exception | None:
    """Returns an error if FSDP1's gradients are not in their sharded form at the moment."""
    for handle in handles:
        if not handle.uses_sharded_strategy:
            continue
        flat = handle.flat_param
        is_gathered = flat.grad is not None and flat.grad.shape != flat._sharded_size
        if is_gathered or handle._training_state.name == "SUMMON_FULL_PARAMS":
            return RuntimeError(
                "FSDP has not sharded these gradients. Clip after a backward pass outside "
                "no_sync(), and outside summon_full_params()."
            )
    return None


def fsdp2_groups(modules: Sequence[Any]) -> list[Any]:
    """Returns the FSDPParamGroup objects of those modules that FSDP2 has sharded."""
    groups: list[Any] = []
    for module in modules:
        if hasattr(type(module), "_get_fsdp_state"):
            state = module._get_fsdp_state()
            groups += getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    return [group for group in groups if group is not None]


def fsdp2_shards(groups: Sequence[Any]) -> dict[int, Tensor]:
    """Returns the sharded parameter behind each gathered one, under the gathered one's id.

    After a forward pass a module may show gathered parameters, but the gradients go to the shards.
    """
    shards = {}
    for group in groups:
        if group.is_sharded:
            continue
        for entry in group.fsdp_params:
            shown = getattr(entry._module_info.module, entry._module_info.param_name)
            shards[id(shown)] = entry.sharded_param
    return shards


def fsdp2_owners(parameters: Sequence[Tensor]) -> list[nn.Module]:
    """Returns the FSDP2 modules that hold any of these parameters. It is slow."""
    registry = sys.modules.get("torch.distributed._composable_state")
    ids = set(map(id, parameters))
    return [
        module
        for module in list(getattr(registry, "_module_state_mapping", ()))
        for group in fsdp2_groups([module])
        if any(id(entry.sharded_param) in ids for entry in group.fsdp_params)
    ]


def unsynced_error(groups: Sequence[Any], *, only_where_sync_is_off: bool) -> Exception | None:
    """Returns an error if FSDP2 holds gradients that it has not reduced."""
    for group in groups:
        if only_where_sync_is_off and group.reduce_grads and group.all_reduce_grads:
            continue
        if _has_unreduced_gradients(group):
            return RuntimeError(
                "FSDP2 still holds gradients that it has not reduced, so gradclip and the "
                "optimizer do not see them. Call set_requires_gradient_sync(True) before the last "
                "backward pass of a step."
            )
    return None


def _has_unreduced_gradients(group: Any) -> bool:
    # Which of these attributes exist depends on torch's version, and on whether a pass has run.
    if getattr(group, "_partial_reduce_output", None) is not None:
        return True
    for entry in group.fsdp_params:
        if getattr(entry, "unsharded_accumulated_grad", None) is not None:
            return True
        gathered = getattr(entry, "_unsharded_param", None)
        if gathered is not None and gathered.grad is not None:
            return True
    return False
