"""How a caller says who holds what."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import torch.distributed as dist
from torch import Tensor

Groups: TypeAlias = "dist.ProcessGroup | dist.device_mesh.DeviceMesh | Sequence[Groups]"
GroupsByParameter: TypeAlias = "Mapping[Any, Groups]"  # Keys: parameters, modules or name patterns.
ShardedOver: TypeAlias = "Groups | GroupsByParameter | Sequence[Groups | GroupsByParameter] | None"
ReplicatedOver: TypeAlias = "GroupsByParameter | None"
AveragedOver: TypeAlias = "Groups | None"
Scope: TypeAlias = "Literal['global', 'local'] | dist.ProcessGroup | dist.device_mesh.DeviceMesh"


class Sharding(NamedTuple):
    """Who holds one parameter's gradient. A *layout* is a function from a parameter to this, or to
    None for a gradient that needs no description; pass it as ``layout=``.

    Every rank of a group that is named here must name it for at least one parameter.

    Attributes:
        sharded_over: Groups whose ranks hold different pieces of the gradient.
        replicated_over: Groups, among the call's ``sharded_over``, whose ranks hold copies of it.
        whole: One rank of `sharded_over` holds all of the gradient, and the others none.
        mesh: A device mesh over which it is spread as a DTensor would be. Or a process group,
            without `placements`, whose ranks hold runs of the flattened tensor, as under FSDP1.
            All its ranks list the same parameters.
        placements: For each dimension of the mesh: Shard, Replicate or Partial.
        averaged_over: Groups over which the gradient is still to be averaged.
    """

    sharded_over: "Groups | None" = None
    replicated_over: "Groups | None" = None
    whole: bool = False
    mesh: Any = None
    placements: tuple[Any, ...] | None = None
    averaged_over: AveragedOver = None


Layout: TypeAlias = Callable[[Tensor], Sharding | None]


@dataclass(slots=True)
class ShardingOptions:
    """The layout keywords of a call."""

    sharded_over: ShardedOver = None
    replicated_over: ReplicatedOver = None
    scope: Scope = "global"
    layout: Layout | None = None
    averaged_over: AveragedOver = None

    def __post_init__(self) -> None:
        if self.scope not in ("global", "local") and not _is_group(self.scope):
            raise ValueError(
                "scope must be 'global', 'local', or a process group or mesh that this rank is "
                f"in, but it is {self.scope!r}"
            )
        if self.replicated_over is not None and not isinstance(self.replicated_over, Mapping):
            raise TypeError("replicated_over= takes a mapping from parameter to group")
        if self.layout is not None and not callable(self.layout):
            raise TypeError("layout= takes a function from a parameter to a Sharding")
        if self.scope == "local" and self.names_groups:
            raise ValueError(
                "scope='local' contradicts sharded_over=, replicated_over=, averaged_over= and "
                "layout=. For ranks that train together, apart from the rest, pass their group"
            )

    @property
    def names_groups(self) -> bool:
        named = self.sharded_over is not None or self.layout is not None
        return named or bool(self.replicated_over) or self.averaged_over is not None

    def with_stages(self, group: Any) -> "ShardingOptions":
        """With the group that the model itself names for its pipeline stages, if any."""
        if group is None or self.scope == "local" or any(group is each for each in self.stages):
            return self
        given = [item for item in self._items() if item is not None]
        return replace(self, sharded_over=[*given, group])

    def _items(self) -> list[Any]:
        given = self.sharded_over
        return list(given) if isinstance(given, list | tuple) else [given]

    @property
    def pipelined(self) -> bool:
        """Whether other ranks hold other parameters."""
        items = self._items()
        return not items or any(not isinstance(item, Mapping | None) for item in items)

    @property
    def stages(self) -> list[Any]:
        return [item for item in self._items() if not isinstance(item, Mapping | None)]

    @property
    def mappings(self) -> list[GroupsByParameter]:
        return [item for item in self._items() if isinstance(item, Mapping)]

    @property
    def picks_by_name(self) -> bool:
        """Whether a mapping has a module or a pattern for a key."""
        mappings = (*self.mappings, self.replicated_over or {})
        return any(not isinstance(key, Tensor) for each in mappings for key in each)


def _is_group(scope: Any) -> bool:
    if hasattr(scope, "get_coordinate"):
        return scope.get_coordinate() is not None
    return dist.is_available() and isinstance(scope, dist.ProcessGroup)


LOCAL = ShardingOptions(scope="local")
