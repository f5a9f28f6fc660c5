"""The built-in layouts: each gives a parameter's Sharding, as a caller's would."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from gradclip import _native
from gradclip._layout.sharding import GroupsByParameter, Layout, Sharding, ShardingOptions
from gradclip._torch.names import NamedParameter
from gradclip._torch.parameters import is_dtensor

UNSHARDED = Sharding()


def dtensor_layout(tensor: Any) -> Sharding | None:
    if not is_dtensor(tensor):
        return None
    return Sharding(mesh=tensor._spec.mesh, placements=tensor._spec.placements)


def fsdp1_layout(handles: Sequence[Any]) -> Layout:
    shardings = {}
    for handle in handles:
        flat = handle.flat_param
        sharded = handle.uses_sharded_strategy
        sharding = Sharding(mesh=handle.process_group) if sharded else UNSHARDED
        shown = flat._params if handle._use_orig_params else [flat]
        shardings.update(dict.fromkeys(map(id, shown), sharding))
    return lambda parameter: shardings.get(id(parameter))


def keyword_layout(
    options: ShardingOptions, parameters: list[Tensor], named: list[NamedParameter] | None
) -> Layout:
    """What `sharded_over`, `replicated_over` and `averaged_over` say of each parameter.

    `named` is None if the call was given gradients, which take their parameters' entries.
    """
    pieces = [_by_id(each, parameters, named) for each in options.mappings]
    copies = _by_id(options.replicated_over or {}, parameters, named)

    def layout(parameter: Tensor) -> Sharding | None:
        groups = [each[id(parameter)] for each in pieces if id(parameter) in each]
        if not groups and id(parameter) not in copies and options.averaged_over is None:
            return None
        its_copies = copies.get(id(parameter))
        return Sharding(groups or None, its_copies, averaged_over=options.averaged_over)

    return layout


def _by_id(
    mapping: GroupsByParameter, parameters: list[Tensor], named: list[NamedParameter] | None
) -> dict[int, Any]:
    entries: dict[int, Any] = {}
    for key, groups in mapping.items():
        for parameter in _picked(key, parameters, named or []):
            entries[id(parameter)] = groups
            if named is None and parameter.is_leaf and parameter.grad is not None:
                entries.setdefault(id(parameter.grad), groups)
    return entries


def _picked(key: Any, parameters: list[Tensor], named: list[NamedParameter]) -> list[Tensor]:
    if isinstance(key, Tensor):
        return [key]
    if isinstance(key, nn.Module):  # Under FSDP it may show other tensors than those found.
        inside = set(key.modules())
        held = [parameters[each.owner] for each in named if each.module in inside]
        return [*key.parameters(), *held]
    if not isinstance(key, str):
        raise TypeError(
            "the keys of sharded_over= and replicated_over= must be parameters, modules, or "
            f"patterns for parameters' names, but one is a {type(key).__name__}"
        )
    if parameters and all(each.name.isdigit() for each in named):
        raise ValueError(
            f"these tensors have no names to match {key!r} with; pass the model itself, or use a "
            "module as the key"
        )
    matches = _native.NameIndex([each.name for each in named]).matches(key)
    return [parameters[named[i].owner] for i in matches]
