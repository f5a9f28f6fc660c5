"""Walks a module tree, past the wrappers that frameworks add."""

from torch import nn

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


def prefixes(roots: list[nn.Module]) -> dict[nn.Module, str]:
    """Stages keep their names, unless these collide: then each gets its position in front."""
    walks = [walk(root) for root in roots]
    names = [
        prefix + name
        for modules in walks
        for module, prefix in modules.items()
        for name in module._parameters
    ]
    numbered = len(walks) > 1 and len(set(names)) < len(names)
    return {
        module: f"{i}.{prefix}" if numbered else prefix
        for i, modules in enumerate(walks)
        for module, prefix in modules.items()
    }


def unwrapped(name: str) -> str:
    """A name from `named_parameters`, without what wrappers have added."""
    return ".".join(p for p in name.split(".") if p not in WRAPPER_NAMES).removeprefix("module.")
