"""The Clipper's `layers`, as the caller writes them: "auto", a depth, or patterns for names."""

from collections.abc import Sequence
from typing import Any

from gradclip import _native
from gradclip._torch.modules import prefixes
from gradclip._torch.parameters import are_modules

Layers = int | str | Sequence[str] | None

# Each puts one more part in front of every name: "base_model.model.layers.0".
_PEFT_WRAPPERS = frozenset({"PeftModel", "PeftMixedModel", "BaseTuner"})


def past_peft(layers: Layers, items: list[Any], names: Sequence[str] | None) -> Layers:
    """Adds to a depth the levels that PEFT has put in between."""
    if not isinstance(layers, int):
        return layers
    if not are_modules(items):
        is_wrapped = names and all(name.startswith("base_model.model.") for name in names)
        return layers + 2 if is_wrapped else layers
    depth, outer = layers, ""
    for module, prefix in prefixes(items).items():
        is_wrapper = any(kind.__name__ in _PEFT_WRAPPERS for kind in type(module).__mro__)
        if is_wrapper and prefix.startswith(outer) and prefix.count(".") < depth:
            depth, outer = depth + 1, prefix
    return depth


def patterns_of(layers: Layers) -> list[str]:
    if layers is None or layers == "auto" or isinstance(layers, int):
        return []
    return [layers] if isinstance(layers, str) else list(layers)


def check_patterns(patterns: list[str], names: list[str]) -> None:
    """A module's name stands for all that it holds."""
    if not (patterns and names):
        return
    index = _native.NameIndex(names)
    for pattern in patterns:
        if index.matches(pattern) or index.matches(f"{pattern}.*"):
            continue
        raise ValueError(
            f"{pattern!r} in layers= matches none of the model's parameters, which have names "
            f"such as {names[len(names) // 2]!r}"
        )
