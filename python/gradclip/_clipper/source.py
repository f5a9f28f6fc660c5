"""Where a Clipper's parameters and gradients come from, and what they are called."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor, nn

from gradclip._flow.find import Found, are_modules, find, listed
from gradclip._flow.modules import WRAPPER_NAMES, fsdp2_shards, walk


class Entry(NamedTuple):
    """One parameter as its author wrote it, before any flattening."""

    name: str
    owner: int  # The position, among those found, of the parameter that holds it.
    shape: tuple[int, ...]
    module: nn.Module | None = None
    start: int = 0  # FSDP1: its first element on this rank.
    cut: slice | None = None  # FSDP1: where it lies in a flat parameter.


@dataclass
class Source:
    items: list[Any]  # Modules, or parameters.
    names: dict[int, str] = field(default_factory=dict)  # By id, if the caller gave names.
    attribute: str = "grad"
    # The rest is for frameworks.
    only: list[Tensor] | None = None  # Clip these; `items` then supply names and layout.
    gradients: Callable[[], dict[int, Tensor]] | None = None  # By id, if kept apart.
    closed: bool = False  # An optimizer's further parameters have nothing to check.
    unsplit: bool = False  # A gradient in a sharded_over mapping is whole on one rank.

    @staticmethod
    def of(model: Any) -> "Source":
        items = listed(model.items() if isinstance(model, Mapping) else model, warn_at=4)
        names = {}
        if items and all(isinstance(item, tuple) and len(item) == 2 for item in items):
            names = {id(parameter): _unwrapped(str(name)) for name, parameter in reversed(items)}
            items = [parameter for _, parameter in items]
        refusal = None if are_modules(items) else find(items).refusal
        if refusal is not None:
            raise refusal
        return Source(items, names)

    def find(self, stepped: list[Tensor]) -> tuple[Found, set[int]]:
        """Also finds the `stepped` parameters that are not to be clipped, and gives their ids:
        they are still unscaled, and checked for NaN."""
        found = find(self.items, self.attribute)
        outside: set[int] = set()
        if self.attribute != "grad":
            stepped = []
        if stepped or self.only is not None:
            present, stepping = set(map(id, found.parameters)), set(map(id, stepped))
            chosen = present if self.only is None else set(map(id, self.only))
            outside = stepping - chosen
            if outside and chosen and outside == stepping:
                raise ValueError(
                    "the optimizer has none of the Clipper's parameters. Build both after wrapping "
                    "the model; if the optimizer has master copies, give the Clipper those"
                )
            if present != chosen | outside:
                wanted = [p for p in found.parameters if id(p) in chosen or id(p) in outside]
                again = find([*wanted, *(self.only or ()), *stepped], self.attribute, found.handles)
                again.refusal = again.refusal or found.refusal
                found = again
        return found, outside

    def entries(self, found: Found) -> list[Entry]:
        modules = self._modules()
        shards = fsdp2_shards(modules)
        homes: dict[int, tuple[str, nn.Module | None]] = {}
        for module, prefix in modules.items():
            for name, shown in module._parameters.items():
                homes.setdefault(id(shards.get(id(shown), shown)), (prefix + name, module))
        pieces = _fsdp1_pieces(found.handles, modules)
        entries = []
        for i, parameter in enumerate(found.parameters):
            name, home = homes.get(id(parameter), (self.names.get(id(parameter), str(i)), None))
            whole = [Entry(name, i, tuple(parameter.shape), home)]
            entries += [piece._replace(owner=i) for piece in pieces.get(id(parameter), whole)]
        return entries

    def _modules(self) -> dict[nn.Module, str]:
        """Stages keep their names, unless these collide: then each gets its position in front."""
        walks = [walk(root) for root in self.items] if are_modules(self.items) else []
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


def _unwrapped(name: str) -> str:
    return ".".join(p for p in name.split(".") if p not in WRAPPER_NAMES).removeprefix("module.")


def _fsdp1_pieces(handles: Any, modules: dict[nn.Module, str]) -> dict[int, list[Entry]]:
    """For each parameter that FSDP1 shows, by id, the original parameters in it."""
    pieces: dict[int, list[Entry]] = {}
    for handle in handles:
        flat = handle.flat_param
        described = zip(flat._param_infos, flat._shapes, flat._shard_param_infos, strict=True)
        for i, (info, shape, shard) in enumerate(described):
            name = modules[info.module] + info.param_name
            entry = Entry(name, 0, tuple(shape), info.module, shard.intra_param_start_idx or 0)
            if handle._use_orig_params:
                pieces[id(flat._params[i])] = [entry]
                continue
            first = shard.offset_in_shard or 0
            cut = slice(first, first + (shard.numel_in_shard or 0))
            pieces.setdefault(id(flat), []).append(entry._replace(cut=cut))
    return pieces
