"""The built-in layouts. Like a caller's layout, each gives the Sharding of a parameter."""

from torch import Tensor, nn

from gradclip import _native
from gradclip._layout.sharding import Groups, GroupsByParameter, Layout, Sharding, ShardingOptions
from gradclip._torch.names import NamedParameter
from gradclip._torch.parameters import ParamsAndGrads
from gradclip._torch.tensors import is_dtensor


def dtensor_layout(tensor: Tensor | None) -> Sharding | None:
    if not is_dtensor(tensor):
        return None
    return Sharding(mesh=tensor._spec.mesh, placements=tensor._spec.placements)


def fsdp1_layout(found: ParamsAndGrads) -> Layout:
    """Returns the layout of the parameters that FSDP1 manages."""
    shardings = {}
    for handle in found.handles:
        sharding = Sharding()
        if handle.uses_sharded_strategy:
            sharding = Sharding(mesh=handle.process_group)
        flat = handle.flat_param
        shown = flat._params if handle._use_orig_params else [flat]
        shardings.update(dict.fromkeys(map(id, shown), sharding))
    return lambda parameter: shardings.get(id(parameter))


def keyword_layout(
    options: ShardingOptions, found: ParamsAndGrads, named: list[NamedParameter]
) -> Layout:
    """Returns the layout that `sharded_over`, `replicated_over` and `averaged_over` describe."""
    sharded = [_groups_by_id(mapping, found, named) for mapping in options.mappings]
    replicated = _groups_by_id(options.replicated_over or {}, found, named)

    def layout(parameter: Tensor) -> Sharding | None:
        key = id(parameter)
        groups = [by_id[key] for by_id in sharded if key in by_id]
        if not groups and key not in replicated and options.averaged_over is None:
            return None
        return Sharding(groups or None, replicated.get(key), averaged_over=options.averaged_over)

    return layout


def _groups_by_id(
    mapping: GroupsByParameter, found: ParamsAndGrads, named: list[NamedParameter]
) -> dict[int, Groups]:
    """Resolves a mapping's keys. Bare gradients take the entries of their parameters."""
    if found.are_gradients:
        named = []
    by_id: dict[int, Groups] = {}
    for key, groups in mapping.items():
        for parameter in _parameters_for_key(key, found.parameters, named):
            by_id[id(parameter)] = groups
            if found.are_gradients and parameter.is_leaf and parameter.grad is not None:
                by_id.setdefault(id(parameter.grad), groups)
    return by_id


def _parameters_for_key(
    key: object, parameters: list[Tensor], named: list[NamedParameter]
) -> list[Tensor]:
    if isinstance(key, Tensor):
        return [key]
    if isinstance(key, nn.Module):
        # Under FSDP, the module may show other tensors than those that were found for it.
        modules = set(key.modules())
        held = [parameters[each.owner] for each in named if each.module in modules]
        return [*key.parameters(), *held]
    if not isinstance(key, str):
        raise TypeError(
            "The keys of sharded_over= and replicated_over= must be parameters, modules, or "
            f"patterns for parameters' names, but one is a {type(key).__name__}."
        )
    if parameters and all(each.name.isdigit() for each in named):
        raise ValueError(
            f"These tensors have no names to match {key!r} with. Either pass the model itself, or "
            "use a module as the key."
        )
    matches = _native.NameIndex([each.name for each in named]).matches(key)
    return [parameters[named[index].owner] for index in matches]
