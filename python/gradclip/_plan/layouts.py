"""The built-in layouts: each gives a parameter's Sharding, as a caller's would."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from gradclip._find.parameters import is_dtensor
from gradclip._plan.sharding import Layout, Sharding, ShardingOptions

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


def keyword_layout(options: ShardingOptions, of_gradients: bool) -> Layout:
    """What the mappings in `sharded_over` and `replicated_over` say. With `of_gradients` the call
    was given gradients, which take their parameters' entries."""
    pieces = [_by_id(each, "sharded_over", of_gradients) for each in options.mappings]
    copies = _by_id(options.replicated_over or {}, "replicated_over", of_gradients)

    def layout(parameter: Tensor) -> Sharding | None:
        groups = [each[id(parameter)] for each in pieces if id(parameter) in each]
        if not groups and id(parameter) not in copies:
            return None
        return Sharding(groups or None, copies.get(id(parameter)))

    return layout


def _by_id(mapping: Mapping[Tensor, Any], argument: str, of_gradients: bool) -> dict[int, Any]:
    if not all(isinstance(key, Tensor) for key in mapping):
        raise TypeError(f"the keys of {argument}= must be parameters")
    entries = {id(parameter): groups for parameter, groups in mapping.items()}
    for parameter in mapping if of_gradients else ():
        if parameter.is_leaf and parameter.grad is not None:
            entries.setdefault(id(parameter.grad), entries[id(parameter)])
    return entries
