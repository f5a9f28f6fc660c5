"""Walks a module tree, and names its modules as if no framework had wrapped them."""

from torch import nn

# The attributes under which wrappers keep the module that they wrap.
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
# These classes keep the model under the name "module". In other classes that name is the user's.
_WRAPPER_CLASSES = frozenset(
    {"DistributedDataParallel", "DataParallel", "ShardedDataParallel", "DeepSpeedEngine"}
)


def has_base_named(kind: type, names: frozenset[str]) -> bool:
    """Returns whether a class or one of its bases has one of these names. It imports nothing."""
    return any(base.__name__ in names for base in kind.__mro__)


def _is_wrapped_child(parent: nn.Module, name: str) -> bool:
    if name == "module":
        return has_base_named(type(parent), _WRAPPER_CLASSES)
    return name in WRAPPER_NAMES


def walk(root: nn.Module) -> dict[nn.Module, str]:
    """Returns each module once, in torch's order, with the prefix of its parameters' names."""
    found: dict[nn.Module, str] = {}

    def visit(module: nn.Module, prefix: str) -> None:
        found[module] = prefix
        for name, child in module._modules.items():
            if child is None or child in found:
                continue
            if _is_wrapped_child(module, name):
                visit(child, prefix)
            else:
                visit(child, f"{prefix}{name}.")

    visit(root, "")
    return found


def prefixes(roots: list[nn.Module]) -> dict[nn.Module, str]:
    """Walks several models, such as pipeline stages.

    If their parameters' names collide, each model's position is put in front of its names. A model
    that is listed again, bare or in another wrapper, counts as one model.
    """
    models: dict[frozenset[nn.Module], dict[nn.Module, str]] = {}
    for root in roots:
        modules = walk(root)
        identity = frozenset([module for module in modules if module._parameters] or [root])
        models[identity] = modules | models.get(identity, {})
    names = [
        prefix + name
        for modules in models.values()
        for module, prefix in modules.items()
        for name in module._parameters
    ]
    names_collide = len(models) > 1 and len(set(names)) < len(names)
    result = {}
    for position, modules in enumerate(models.values()):
        for module, prefix in modules.items():
            result[module] = f"{position}.{prefix}" if names_collide else prefix
    return result


def unwrapped(name: str) -> str:
    """Removes from a name of `named_parameters` what wrappers have added to it."""
    path = [part for part in name.split(".") if part not in WRAPPER_NAMES]
    return ".".join(path).removeprefix("module.")


def refuse_step_in_backward(roots: list[nn.Module]) -> None:
    """Raises ValueError if a DistributedDataParallel has been given a fused optimizer."""
    for module in prefixes(roots):
        for hook, _ in vars(module).get("_comm_hooks", ()):
            if getattr(hook, "__qualname__", "").startswith("_hook_then_optimizer."):
                raise ValueError(
                    "This DistributedDataParallel steps during the backward pass, before any norm "
                    "is known. Leave out _register_fused_optim, and step an optimizer afterwards."
                )
