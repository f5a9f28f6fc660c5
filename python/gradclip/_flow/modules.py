"""Walks a module tree, past the wrappers that frameworks add."""

from typing import Any

from torch import Tensor, nn

WRAPPER_NAMES = frozenset(
    {
        "_orig_mod",
        "_fsdp_wrapped_module",
        "_checkpoint_wrapped_module",
        "_forward_module",
        "_original_module",
        "_dmp_wrapped_module",
    }
)
# These keep the model under the name "module". Elsewhere that name is the user's own.
_WRAPPER_CLASSES = frozenset(
    {"DistributedDataParallel", "DataParallel", "ShardedDataParallel", "DeepSpeedEngine"}
)


def walk(root: nn.Module) -> dict[nn.Module, str]:
    """Each module once, in torch's order, with the prefix of its parameters' names."""
    found: dict[nn.Module, str] = {}

    def visit(module: nn.Module, prefix: str) -> None:
        found[module] = prefix
        for name, child in module._modules.items():
            if child is None or child in found:
                continue
            wrapped = name in WRAPPER_NAMES or (
                name == "module"
                and any(c.__name__ in _WRAPPER_CLASSES for c in type(module).__mro__)
            )
            visit(child, prefix if wrapped else f"{prefix}{name}.")

    visit(root, "")
    return found


def fsdp1_handles(modules: dict[nn.Module, str]) -> list[Any]:
    """An FSDP1 wrapper's handle knows its parameters, and the group that they are sharded over."""
    wrappers = (module for module in modules if "_fsdp_wrapped_module" in module._modules)
    handles = (vars(wrapper).get("_handle") for wrapper in wrappers)
    return [handle for handle in handles if handle is not None]


def fsdp2_shards(modules: dict[nn.Module, str]) -> dict[int, Tensor]:
    """After a forward pass FSDP2 may show gathered parameters, while the gradients are on the
    sharded ones. Maps the former, by id, to the latter."""
    shards = {}
    kinds = {kind for kind in set(map(type, modules)) if hasattr(kind, "_get_fsdp_state")}
    for module in modules if kinds else ():
        if type(module) not in kinds:
            continue
        state = module._get_fsdp_state()  # type: ignore[operator]
        groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
        for group in groups:
            for entry in group.fsdp_params if group and not group.is_sharded else ():
                shown = getattr(entry._module_info.module, entry._module_info.param_name)
                shards[id(shown)] = entry.sharded_param
    return shards
