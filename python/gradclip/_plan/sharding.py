"""How a caller says who holds what."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import torch.distributed as dist
from torch import Tensor

Groups: TypeAlias = "dist.ProcessGroup | dist.device_mesh.DeviceMesh | Sequence[Groups]"
ShardedOver: TypeAlias = (
    "Groups | Mapping[Tensor, Groups] | Sequence[Groups | Mapping[Tensor, Groups]] | None"
)
ReplicatedOver: TypeAlias = "Mapping[Tensor, Groups] | None"
Scope: TypeAlias = Literal["global", "local"]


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
    """

    sharded_over: "Groups | None" = None
    replicated_over: "Groups | None" = None
    whole: bool = False
    mesh: Any = None
    placements: tuple[Any, ...] | None = None


Layout: TypeAlias = Callable[[Tensor], Sharding | None]


@dataclass(slots=True)
class ShardingOptions:
    """The layout keywords of a call."""

    sharded_over: ShardedOver = None
    replicated_over: ReplicatedOver = None
    scope: Scope = "global"
    layout: Layout | None = None

    def __post_init__(self) -> None:
        if self.scope not in ("global", "local"):
            raise ValueError(f"scope must be 'global' or 'local', but it is {self.scope!r}")
        if self.replicated_over is not None and not isinstance(self.replicated_over, Mapping):
            raise TypeError("replicated_over= takes a mapping from parameter to group")
        if self.layout is not None and not callable(self.layout):
            raise TypeError("layout= takes a function from a parameter to a Sharding")
        if self.scope == "local" and self.names_groups:
            raise ValueError(
                "scope='local' contradicts sharded_over=, replicated_over= and layout="
            )

    @property
    def names_groups(self) -> bool:
        named = self.sharded_over is not None or self.layout is not None
        return named or bool(self.replicated_over)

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
    def mappings(self) -> list[Mapping[Tensor, Any]]:
        return [item for item in self._items() if isinstance(item, Mapping)]
