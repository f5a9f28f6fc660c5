"""Gives each found parameter the name and shape that its author gave it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from gradclip._torch.fsdp import fsdp2_shards
from gradclip._torch.modules import prefixes
from gradclip._torch.parameters import ParamsAndGrads, are_modules


class NamedParameter(NamedTuple):
    """One parameter as it was before any flattening."""

    name: str
    owner: int  # The position, among those found, of the parameter that holds it.
    shape: tuple[int, ...]
    module: nn.Module | None = None
    run: tuple[int, int] | None = None  # FSDP1: this rank's first element of it, and how many.
    cut: slice | None = None  # FSDP1: where those lie in a flat parameter.
    spec: Any = (
        None  # FSDP1 over tensor parallelism: the DTensorSpec. `shape` is then the local one.
    )

    @property
    def whole_shape(self) -> tuple[int, ...]:
        return tuple(getattr(self.spec, "shape", self.shape))


def named_parameters(
    items: list[Any], names: Mapping[int, str], found: ParamsAndGrads
) -> list[NamedParameter]:
    """`names` are those that the caller gave, by id."""
    modules = prefixes(items) if are_modules(items) else {}
    shards = fsdp2_shards(list(modules))
    homes: dict[int, tuple[str, nn.Module | None]] = {}
    for module, prefix in modules.items():
        for name, shown in module._parameters.items():
            homes.setdefault(id(shards.get(id(shown), shown)), (prefix + name, module))
    pieces = _fsdp1_pieces(found.handles, modules)
    result = []
    for i, parameter in enumerate(found.tensors.parameters):
        name, home = homes.get(id(parameter), (names.get(id(parameter), str(i)), None))
        whole = [NamedParameter(name, i, shape_of(parameter), home)]
        result += [piece._replace(owner=i) for piece in pieces.get(id(parameter), whole)]
    return result


def shape_of(parameter: Tensor) -> tuple[int, ...]:
    """A lazy module's parameter has none before its first use."""
    lazy = nn.parameter.is_lazy(parameter)
    return (0,) if lazy else tuple(parameter.shape)


def _fsdp1_pieces(
    handles: Sequence[Any], modules: dict[nn.Module, str]
) -> dict[int, list[NamedParameter]]:
    """For each parameter that FSDP1 shows, by id, the original parameters in it."""
    pieces: dict[int, list[NamedParameter]] = {}
    for handle in handles:
        flat = handle.flat_param
        described = zip(flat._param_infos, flat._shapes, flat._shard_param_infos, strict=True)
        for i, (info, shape, shard) in enumerate(described):
            run = (shard.intra_param_start_idx or 0, shard.numel_in_shard or 0)
            name = modules.get(info.module, "") + info.param_name
            piece = NamedParameter(name, 0, tuple(shape), info.module, run)
            piece = piece._replace(spec=flat._param_extensions[i])
            if handle._use_orig_params:
                pieces[id(flat._params[i])] = [piece]
                continue
            first = shard.offset_in_shard or 0
            cut = slice(first, first + run[1])
            pieces.setdefault(id(flat), []).append(piece._replace(cut=cut))
    return pieces
