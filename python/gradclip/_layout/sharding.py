"""The ways in which a caller says which ranks hold which gradients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import torch.distributed as dist
from torch import Tensor

from gradclip._pickles import public
from gradclip._torch.groups import is_mesh

if TYPE_CHECKING:
    from torch.distributed.tensor import Placement

Groups: TypeAlias = "dist.ProcessGroup | dist.device_mesh.DeviceMesh | Sequence[Groups]"
GroupsByParameter: TypeAlias = "Mapping[Any, Groups]"  # Keys: parameters, modules or name patterns.
ShardedOver: TypeAlias = "Groups | GroupsByParameter | Sequence[Groups | GroupsByParameter] | None"
ReplicatedOver: TypeAlias = "GroupsByParameter | None"
AveragedOver: TypeAlias = "Groups | None"
Scope: TypeAlias = "Literal['global', 'local'] | dist.ProcessGroup | dist.device_mesh.DeviceMesh"


@public
class Sharding(NamedTuple):
    """Says which ranks hold one parameter's gradient.

    A *layout* is a function that takes a parameter, and returns its Sharding, or None if the
    gradient needs no description. Pass it as ``layout=`` to the functions or to a Clipper. Every
    rank of a group that is named here must name that group for at least one parameter.

    Args:
        sharded_over: The groups whose ranks hold different shards of the gradient.
        replicated_over: The groups, among the call's own ``sharded_over``, whose ranks hold
            replicas of the gradient.
        whole: One rank of `sharded_over` holds the whole gradient, and the others hold none of it.
        mesh: A device mesh over which the gradient is spread as a DTensor would be. It may also be
            a process group, without `placements`, whose ranks hold consecutive runs of the
            flattened tensor, as under FSDP1. All its ranks must list the same parameters.
        placements: Shard, Replicate or Partial, for each dimension of the mesh.
        averaged_over: The groups over which the gradient has yet to be averaged.

    Raises:
        TypeError: The call that uses the layout raises this, if a mesh lacks its placements or a
            group has the wrong type.

    Example:
        >>> tensor_parallel_group = None  # In a distributed run, this is a process group.
        >>> def layout(parameter):
        ...     if getattr(parameter, "tensor_model_parallel", False):
        ...         return gradclip.Sharding(sharded_over=tensor_parallel_group)
        ...     return None
        >>> model = torch.nn.Linear(3, 1)
        >>> model.weight.tensor_model_parallel = True
        >>> model(torch.ones(3)).backward()
        >>> gradclip.clip_grad_norm_(model, 1.0, layout=layout)
        tensor(2.)
    """

    sharded_over: "Groups | None" = None
    replicated_over: "Groups | None" = None
    whole: bool = False
    mesh: "dist.device_mesh.DeviceMesh | dist.ProcessGroup | None" = None
    placements: "tuple[Placement, ...] | None" = None
    averaged_over: AveragedOver = None


Layout: TypeAlias = Callable[[Tensor], Sharding | None]


@dataclass(slots=True)
class ShardingOptions:
    """A call's layout keywords, which `clip_grad_norm_` describes.

    Attributes:
        names_groups: Whether any keyword other than `scope` has been given.
    """

    sharded_over: ShardedOver = None
    replicated_over: ReplicatedOver = None
    scope: Scope = "global"
    layout: Layout | None = None
    averaged_over: AveragedOver = None
    names_groups: bool = field(init=False)

    def __post_init__(self) -> None:
        if self.scope not in ("global", "local") and not _is_own_group(self.scope):
            raise ValueError(
                "scope must be 'global', 'local', or a process group or mesh that this rank is "
                f"in, but it is {self.scope!r}."
            )
        if self.replicated_over is not None and not isinstance(self.replicated_over, Mapping):
            raise TypeError("replicated_over= takes a mapping from parameter to group.")
        if self.layout is not None and not callable(self.layout):
            raise TypeError("layout= takes a function from a parameter to a Sharding.")
        self.names_groups = (
            self.sharded_over is not None
            or self.layout is not None
            or self.averaged_over is not None
            or bool(self.replicated_over)
        )
        if self.scope == "local" and self.names_groups:
            raise ValueError(
                "scope='local' contradicts sharded_over=, replicated_over=, averaged_over= and "
                "layout=. If some ranks train together, apart from the rest, pass their group."
            )

    def with_stages(self, group: "dist.ProcessGroup | None") -> "ShardingOptions":
        """Adds the group that a pipeline schedule names for its stages to `sharded_over`."""
        if group is None or self.scope == "local" or any(group is each for each in self.stages):
            return self
        given = [entry for entry in self._entries() if entry is not None]
        return replace(self, sharded_over=[*given, group])

    def _entries(self) -> list[Any]:
        if isinstance(self.sharded_over, list | tuple):
            return list(self.sharded_over)
        return [self.sharded_over]

    @property
    def pipelined(self) -> bool:
        """Whether the caller says that other ranks hold other parameters."""
        return not self._entries() or bool(self.stages)

    @property
    def stages(self) -> list[Groups]:
        """The entries of `sharded_over` that are groups."""
        return [entry for entry in self._entries() if not isinstance(entry, Mapping | None)]

    @property
    def mappings(self) -> list[GroupsByParameter]:
        """The entries of `sharded_over` that name groups for single parameters."""
        return [entry for entry in self._entries() if isinstance(entry, Mapping)]

    @property
    def picks_by_name(self) -> bool:
        """Whether any mapping has a module or a pattern among its keys."""
        mappings = (*self.mappings, self.replicated_over or {})
        return any(not isinstance(key, Tensor) for mapping in mappings for key in mapping)


def _is_own_group(scope: object) -> bool:
    if is_mesh(scope):
        return scope.get_coordinate() is not None
    return dist.is_available() and isinstance(scope, dist.ProcessGroup)


LOCAL = ShardingOptions(scope="local")
