"""Reads how each gradient is spread off DTensor placements and FSDP1 handles."""

import itertools
import sys
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist

from gradclip._flow.axes import Axis, Ranks, dim_axes, fused, group_axis, ranks_of
from gradclip._flow.find import Found, dtensor_type, is_distributed

FLAT = -1  # In place of a tensor dimension: FSDP1 cuts the flattened tensor.


@dataclass(slots=True, eq=False)
class Placement:
    ranks: Ranks = frozenset()  # The mesh.
    axes: list[Axis] = field(default_factory=list)  # Its dimensions.
    sharded: list[tuple[int, Axis]] = field(default_factory=list)  # With the dimension cut.
    first: bool = True  # This rank holds the first of the copies within the mesh.
    partial: list[Axis] = field(default_factory=list)  # The gradient is a sum over these...
    divisor: int = 1  # ...divided by this.
    first_term: bool = True  # This rank comes first along all dimensions that sum.
    refusal: Exception | None = None


WHOLE = Placement()
_numbered: dict[int, tuple[object, int]] = {}
_numbers: dict[object, int] = {}
_count = itertools.count()
_UNSHARDED = Placement()  # Whole as well, but FSDP1 has said so.


def placements_of(found: Found, vouched: bool) -> tuple[list[Placement] | None, Exception | None]:
    """One for each parameter, or None if all are whole; and a reason to refuse them.

    `vouched`: the caller has said what the gradients are sharded over.
    """
    managed = _fsdp1_placements(found.handles)
    refusal = None
    if found.plain and not managed:
        return None, refusal
    if found.plain:
        placements = [managed.get(key, WHOLE) for key in map(id, found.parameters)]
        return placements, next((p.refusal for p in set(managed.values()) if p.refusal), None)
    dtensor = dtensor_type()
    known: dict[tuple[int, Any], Placement] = {}
    placements = []
    for parameter, grad in zip(found.parameters, found.grads, strict=True):
        placed: Any = grad if isinstance(grad, dtensor) else parameter
        if isinstance(placed, dtensor):
            spec = placed._spec
            key = (id(spec.mesh), _number(spec.placements))
            placement = known.get(key)
            if placement is None:
                placement = known[key] = _dtensor_placement(spec.mesh, spec.placements)
        else:
            placement = managed.get(id(parameter), WHOLE)
        placements.append(placement)
    for placement in (*known.values(), *set(managed.values())):
        if placement.ranks or not vouched:  # Another stage's mesh is fine once stages are named.
            refusal = refusal or placement.refusal
    return (placements if known or managed else None), refusal


def _number(placements: tuple[Any, ...]) -> int:
    """The same for equal placements. Hashing them is slow, and FSDP2 shows the same tuples in
    every step, so the answer is kept by id; the entry keeps that id in use."""
    entry = _numbered.get(id(placements))
    if entry is None:
        if len(_numbered) > 2**14:
            _numbered.clear()
        entry = _numbered[id(placements)] = (
            placements,
            _numbers.setdefault(placements, next(_count)),
        )
    return entry[1]


def _dtensor_placement(mesh: Any, placements: tuple[Any, ...]) -> Placement:
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        refusal = ValueError(
            f"rank {dist.get_rank()} is outside the mesh of one of its parameters; say with "
            "sharded_over= which ranks hold different gradients"
        )
        return Placement(first=False, refusal=refusal)
    result = Placement(ranks_of(mesh))
    for dim, placement in enumerate(placements):
        for axis in dim_axes(mesh, [dim]):
            result.axes.append(axis)
            if hasattr(placement, "dim"):  # Shard, or the strided shard of FSDP2 over TP.
                result.sharded.append((placement.dim, axis))
                continue
            result.first = result.first and coordinate[dim] == 0
            if placement.is_replicate():
                continue
            if type(placement).__name__ != "Partial" or placement.reduce_op not in ("sum", "avg"):
                result.refusal = ValueError(
                    f"a gradient has the placement {placement!r}; redistribute it to Shard, "
                    "Replicate, or a Partial sum or average"
                )
                continue
            result.partial.append(axis)
            if placement.reduce_op == "avg":
                result.divisor *= len(axis.ranks)
            else:
                result.first_term = result.first_term and coordinate[dim] == 0
    whole_mesh = len(result.partial) == len(result.axes)
    result.partial = fused(result.partial, result.ranks if whole_mesh else None)
    return result


def _fsdp1_placements(handles: Any) -> dict[int, Placement]:
    managed = {}
    by_group: dict[Any, Placement] = {}
    for handle in handles:
        flat, placement = handle.flat_param, _UNSHARDED
        if handle.uses_sharded_strategy:
            if handle.process_group not in by_group:
                axis = group_axis(handle.process_group, handle.device.type)
                by_group[handle.process_group] = Placement(axis.ranks, [axis], [(FLAT, axis)])
            placement = by_group[handle.process_group]
            placement.refusal = placement.refusal or _fsdp1_refusal(handle)
        shown = flat._params if handle._use_orig_params else [flat]
        managed.update(dict.fromkeys(map(id, shown), placement))
    return managed


def _fsdp1_refusal(handle: Any) -> Exception | None:
    flat = handle.flat_param
    if any(extension is not None for extension in flat._param_extensions):
        return ValueError("FSDP1 over tensor parallelism hides the placements; use fully_shard")
    gathered = flat.grad is not None and flat.grad.shape != flat._sharded_size
    if gathered or handle._training_state.name == "SUMMON_FULL_PARAMS":
        return RuntimeError(
            "FSDP has not sharded these gradients; clip after a backward pass outside no_sync(), "
            "and outside summon_full_params()"
        )
    return None


def unplaced(
    found: Found, placements: list[Placement] | None, named: Container[int]
) -> Exception | None:
    """The FSDP of torch, XLA and FairScale mark parameters, but only their modules know the group.

    `named`: the ids of the parameters whose groups the caller has given.
    """
    marks = ["_fsdp_flattened"] if is_distributed() and dist.get_world_size() > 1 else []
    if "torch_xla.distributed.fsdp" in sys.modules or (marks and "fairscale" in sys.modules):
        marks.append("_is_sharded")
    for mark in marks if placements is None or WHOLE in placements else ():
        for i, parameter in enumerate(found.parameters):
            whole = placements is None or placements[i] is WHOLE
            if whole and parameter.__dict__.get(mark) and id(parameter) not in named:
                return ValueError(
                    "these parameters belong to FullyShardedDataParallel, and do not say how they "
                    "are sharded. With torch's, pass the wrapped model itself, not "
                    "model.parameters(); or name the shard group with sharded_over=; or choose "
                    "scope='local'"
                )
    return None
