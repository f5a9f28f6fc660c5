"""Gives each parameter the name and the shape that the model's author gave it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from gradclip._torch.fsdp import fsdp2_groups, fsdp2_shards
from gradclip._torch.modules import prefixes
from gradclip._torch.parameters import ParamsAndGrads, are_modules


class NamedParameter(NamedTuple):
    """One parameter as it was before FSDP1 flattened it.

    Attributes:
        name: Its name in the unwrapped model.
        owner: The index of the found parameter that holds it.
        shape: Its shape. If there is a `spec`, this is the shape of the tensor-parallel shard.
        module: The module that it belongs to, if that is known.
        run: Under FSDP1, the first of its elements that this rank holds, and their number.
        flat_slice: Where those elements lie in the owner, if the owner is a flat parameter.
        spec: Under FSDP1 over tensor parallelism, its DTensorSpec.
    """

    name: str
    owner: int
    shape: tuple[int, ...]
    module: nn.Module | None = None
    run: tuple[int, int] | None = None
    flat_slice: slice | None = None
    spec: Any = None

    @property
    def whole_shape(self) -> tuple[int, ...]:
        return tuple(getattr(self.spec, "shape", self.shape))


def named_parameters(
    items: list[Any], given_names: Mapping[int, str], found: ParamsAndGrads
) -> list[NamedParameter]:
    """Names the found parameters, and splits FSDP1's flat parameters into the original ones.

    A name comes from the modules in `items`, or else from `given_names`, which has names by
    ``id(parameter)``. A parameter that has neither is named by its position.
    """
    modules = prefixes(items) if are_modules(items) else {}
    shards = fsdp2_shards(fsdp2_groups(list(modules)))
    homes: dict[int, tuple[str, nn.Module]] = {}
    for module, prefix in modules.items():
        for name, shown in module._parameters.items():
            homes.setdefault(id(shards.get(id(shown), shown)), (prefix + name, module))

    originals = _fsdp1_originals(found, modules)
    result = []
    for index, parameter in enumerate(found.parameters):
        key = id(parameter)
        if key in originals:
            result += [each._replace(owner=index) for each in originals[key]]
        elif key in homes:
            name, module = homes[key]
            result.append(NamedParameter(name, index, shape_of(parameter), module))
        else:
            name = given_names.get(key, str(index))
            result.append(NamedParameter(name, index, shape_of(parameter)))
    return result


def shape_of(parameter: Tensor) -> tuple[int, ...]:
    """Returns a parameter's shape, or (0,) for that of a lazy module that has not run yet."""
    if nn.parameter.is_lazy(parameter):
        return (0,)
    return tuple(parameter.shape)


def _fsdp1_originals(
    found: ParamsAndGrads, modules: dict[nn.Module, str]
) -> dict[int, list[NamedParameter]]:
    """Returns the original parameters in each parameter that FSDP1 shows, under the latter's id."""
    originals: dict[int, list[NamedParameter]] = {}
    for handle in found.handles:
        flat = handle.flat_param
        described = zip(flat._param_infos, flat._shapes, flat._shard_param_infos, strict=True)
        for index, (info, shape, shard) in enumerate(described):
            size = shard.numel_in_shard or 0
            original = NamedParameter(
                name=modules.get(info.module, "") + info.param_name,
                owner=0,
                shape=tuple(shape),
                module=info.module,
                run=(shard.intra_param_start_idx or 0, size),
                spec=flat._param_extensions[index],
            )
            if handle._use_orig_params:
                originals[id(flat._params[index])] = [original]
            else:
                start = shard.offset_in_shard or 0
                original = original._replace(flat_slice=slice(start, start + size))
                originals.setdefault(id(flat), []).append(original)
    return originals
