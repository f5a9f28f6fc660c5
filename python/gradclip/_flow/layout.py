"""Who counts which gradient, and over which axes the counts are combined.

All of it follows from the parameters and the caller's arguments, never from which gradients this
rank happens to have, so every rank runs the same collectives. It is worked out anew on each call.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Literal, NamedTuple, TypeAlias

import torch.distributed as dist
from torch import Tensor

from gradclip._flow.axes import Axis, Ranks, named_axes, reaches_first, spanning
from gradclip._flow.find import Found, is_distributed
from gradclip._flow.placements import WHOLE, Placement, placements_of, unplaced

Groups: TypeAlias = "dist.ProcessGroup | dist.device_mesh.DeviceMesh | Sequence[Groups]"
ShardedOver: TypeAlias = "Groups | Mapping[Tensor, Groups] | None"
ReplicatedOver: TypeAlias = "Mapping[Tensor, Groups] | None"
Scope: TypeAlias = Literal["global", "local"]


@dataclass(slots=True)
class Told:
    """The layout keywords of a call."""

    sharded_over: ShardedOver = None
    replicated_over: ReplicatedOver = None
    scope: Scope = "global"

    def __post_init__(self) -> None:
        if self.scope not in ("global", "local"):
            raise ValueError(f"scope must be 'global' or 'local', but it is {self.scope!r}")
        if self.replicated_over is not None and not isinstance(self.replicated_over, Mapping):
            raise TypeError("replicated_over= takes a mapping from parameter to group")
        if self.scope == "local" and self.names_groups:
            raise ValueError("scope='local' contradicts sharded_over= and replicated_over=")

    @property
    def staged(self) -> bool:
        """Whether other ranks hold other parameters."""
        return self.sharded_over is not None and not isinstance(self.sharded_over, Mapping)

    @property
    def names_groups(self) -> bool:
        return self.sharded_over is not None or bool(self.replicated_over)


class Share(NamedTuple):
    """This rank's part in one parameter."""

    placement: Placement = WHOLE
    split_by: tuple[Axis, ...] = ()  # Its entry in a sharded_over mapping.
    counted: bool = True  # It goes into the total from this rank.
    leads: bool = True  # It goes into its own, per-parameter norm from this rank.


@dataclass(slots=True)
class Layout:
    shares: list[Share] | None = None  # None if all are plain and counted.
    meshes: list[Axis] = field(default_factory=list)
    mapped: list[Axis] = field(default_factory=list)  # From a sharded_over mapping.
    stages: list[Axis] = field(default_factory=list)  # From a call-wide sharded_over.
    by_parameter: bool = False  # sharded_over is a mapping.
    refusal: Exception | None = None

    @property
    def axes(self) -> list[Axis]:
        return self.meshes + self.mapped + self.stages

    def combine(self, tensor: Tensor, largest: bool, axes: list[Axis] | None = None) -> Tensor:
        """Reduces over each axis in turn. Ranks that an earlier axis made equal add only once."""
        axes = self.axes if axes is None else axes
        for i, axis in enumerate(axes):
            if any(min(axis.ranks & earlier.ranks) != dist.get_rank() for earlier in axes[:i]):
                tensor = tensor.new_zeros(tensor.shape)
            tensor = axis.all_reduce(tensor, largest)
        return tensor


def lay_out(found: Found, told: Told) -> Layout:
    if told.scope == "local":
        return Layout()
    if told.names_groups and told.sharded_over not in ({}, [], ()) and not is_distributed():
        raise ValueError("groups were named, but torch.distributed is not initialized")
    placements, refusal = placements_of(found, vouched=told.sharded_over is not None)
    if placements is None and not told.names_groups:
        return Layout(refusal=unplaced(found, None, ()))

    per_parameter = isinstance(told.sharded_over, Mapping)
    own = bool(found.parameters) and found.parameters[0] is found.grads[0]
    split = _by_parameter(told.sharded_over if per_parameter else None, "sharded_over", own)
    copies = _by_parameter(told.replicated_over, "replicated_over", own)
    everywhere = [] if per_parameter else named_axes(told.sharded_over, "sharded_over")
    if not told.staged:
        refusal = refusal or unplaced(found, placements, split)
    placements = placements or [WHOLE] * len(found.parameters)

    distinct = dict.fromkeys(placements)
    layout = Layout(by_parameter=per_parameter, refusal=refusal)
    layout.meshes = spanning([(p.ranks, p.axes) for p in distinct if p.axes])
    # Ranks may list their parameters in any order, so mapped axes go by size and stride.
    mapped = {axis.ranks: axis for axes in dict.fromkeys(split.values()) for axis in axes}
    for ranks in sorted(mapped, key=lambda ranks: (-len(ranks), max(ranks) - min(ranks))):
        _extend(layout, layout.mapped, mapped[ranks])
    for axis in everywhere:
        _extend(layout, layout.stages, axis)

    # Parameters fall into a few kinds. Loops over all of them are left to map and zip, for speed.
    ids = list(map(id, found.parameters)) if split or copies else []
    entries = (map(each.get, ids, repeat(())) if each else repeat(()) for each in (split, copies))
    kinds = list(zip(placements, *entries, strict=False))
    shares = {kind: _share(layout, everywhere, *kind) for kind in dict.fromkeys(kinds)}
    layout.shares = list(map(shares.__getitem__, kinds))
    return layout


def _by_parameter(mapping: Any, argument: str, own: bool) -> dict[int, tuple[Axis, ...]]:
    """Keyed by id. With `own` the call was given gradients, which take their parameters' entry."""
    if not mapping:
        return {}
    if not all(issubclass(kind, Tensor) for kind in set(map(type, mapping))):
        raise TypeError(f"the keys of {argument}= must be parameters")
    named = list(mapping.values())
    distinct = dict(zip(map(id, named), named, strict=True))
    known = {key: tuple(named_axes(groups, argument)) for key, groups in distinct.items()}
    axes = dict(zip(map(id, mapping), map(known.__getitem__, map(id, named)), strict=True))
    for parameter in mapping if own else ():
        if parameter.is_leaf and parameter.grad is not None:
            axes.setdefault(id(parameter.grad), axes[id(parameter)])
    return axes


def _extend(layout: Layout, chain: list[Axis], axis: Axis) -> None:
    """Adds an axis, unless its ranks already agree."""
    if not any(axis.ranks <= earlier.ranks for earlier in layout.axes):
        chain.append(axis)


def _share(
    layout: Layout,
    everywhere: list[Axis],
    placement: Placement,
    split: tuple[Axis, ...],
    copies: tuple[Axis, ...],
) -> Share:
    me = dist.get_rank()
    sharded = [axis.ranks for axis in split] + [a.ranks for _, a in placement.sharded]
    if any(len(axis.ranks & ranks) > 1 for axis in copies for ranks in sharded):
        layout.refusal = ValueError(
            "a parameter is in replicated_over= for ranks that it is also sharded over"
        )
    spreads: list[Ranks] = [axis.ranks for axis in (*split, *everywhere)]
    if placement.ranks:
        spreads.append(placement.ranks)

    def first_along(axes: list[Axis]) -> bool:
        return all(reaches_first(me, axis.ranks, spreads) for axis in axes)

    leads = placement.first and first_along(layout.meshes + layout.mapped)
    first_copy = all(min(a.ranks & b.ranks) == me for a in copies for b in everywhere)
    return Share(placement, split, leads and first_copy and first_along(layout.stages), leads)
