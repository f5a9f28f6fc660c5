"""Reads a Clipper's `layers` keyword, which is "auto", a depth, or patterns for names."""

from collections.abc import Sequence
from typing import Any

from gradclip._torch.modules import has_base_named, prefixes
from gradclip._torch.parameters import are_modules

Layers = int | str | Sequence[str] | None

# Each of these puts one more level in front of every name, as in "base_model.model.layers.0".
_PEFT_WRAPPERS = frozenset({"PeftModel", "PeftMixedModel", "BaseTuner"})


def past_peft(layers: Layers, items: list[Any], names: Sequence[str] | None) -> Layers:
    """Adds to a depth the levels that PEFT has put above the model. Other values are kept."""
    if not isinstance(layers, int):
        return layers
    if not are_modules(items):
        if names and all(name.startswith("base_model.model.") for name in names):
            return layers + 2
        return layers
    depth, outer_prefix = layers, ""
    for module, prefix in prefixes(items).items():
        is_wrapper = has_base_named(type(module), _PEFT_WRAPPERS)
        if is_wrapper and prefix.startswith(outer_prefix) and prefix.count(".") < depth:
            depth, outer_prefix = depth + 1, prefix
    return depth


def patterns_of(layers: Layers) -> list[str]:
    """Returns the patterns in `layers`. A depth and "auto" have none."""
    if layers is None or layers == "auto" or isinstance(layers, int):
        return []
    if isinstance(layers, str):
        return [layers]
    return list(layers)
