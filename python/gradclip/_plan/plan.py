"""The plan for one list of parameters, and the cache that spares building it on each call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist

from gradclip import _native
from gradclip._find import fsdp
from gradclip._find.names import NamedParameter, named_parameters
from gradclip._find.parameters import Found, process_groups
from gradclip._plan.groups import fused, named_groups
from gradclip._plan.layouts import dtensor_layout, fsdp1_layout, keyword_layout
from gradclip._plan.sharding import Sharding, ShardingOptions
from gradclip._plan.spreads import Spread, Spreads

Answers = Sequence[Sharding | None]  # Of the caller's layout, for each parameter; or none at all.


@dataclass(slots=True)
class Plan:
    """It holds no tensor, module or process group. Its lists have one entry for each parameter
    that the engine knows: FSDP1's flat ones may stand for several."""

    native: _native.Plan
    communicates: bool
    error: str = ""  # A ValueError's, for when this rank has joined the collectives.
    owners: list[int] | None = None  # Each one's place among those found, if that differs.
    cuts: dict[int, slice] = field(default_factory=dict)  # Where only a stretch of it counts.
    partial: dict[int, Spread] = field(default_factory=dict)
    spreads: list[Spread] = field(default_factory=list)  # In a Clipper's plan.
    by_rows: list[int] = field(default_factory=list)  # Those whose rules need row norms.

    def cut_into(self, named: list[NamedParameter]) -> None:
        self.cuts = {i: each.cut for i, each in enumerate(named) if each.cut is not None}
        self.owners = [each.owner for each in named] if self.cuts else None


class Placed:
    """Where the found parameters lie: their Spreads, and what is wrong with them."""

    def __init__(self, found: Found, options: ShardingOptions, answers: Answers) -> None:
        self._options, self._found = options, found
        self.spreads = Spreads(found.handles[0].device.type if found.handles else "")
        self.error = ""
        self._shardings: list[list[Sharding | None]] = []
        parameters, grads = found.tensors.parameters, found.tensors.grads
        self.places = [0] * len(parameters)
        if options.scope == "local":
            return
        if not found.distributed and (options.stages or any(options.mappings)):
            raise ValueError("groups were named, but torch.distributed is not initialized")
        if not all(isinstance(answer, Sharding | None) for answer in answers):
            raise TypeError("a layout must return a gradclip.Sharding, or None")
        of_gradients = bool(parameters) and parameters[0] is grads[0]
        managed, told = fsdp1_layout(found.handles), keyword_layout(options, of_gradients)
        marks = () if options.pipelined else fsdp.marks(found.distributed)
        if found.tensors.plain and not (found.handles or options.names_groups or marks):
            return
        for i, (parameter, grad) in enumerate(zip(parameters, grads, strict=True)):
            known = dtensor_layout(grad) or dtensor_layout(parameter) or managed(parameter)
            shardings = [known, told(parameter), answers[i] if answers else None]
            described = any(each is not None for each in shardings)
            self._shardings.append(shardings)
            if described:
                self.places[i] = self.spreads.place_of(shardings)
            elif any(getattr(parameter, mark, None) is True for mark in marks):
                self.error = (
                    "these parameters belong to FullyShardedDataParallel, and do not say how they "
                    "are sharded. With torch's, pass the wrapped model itself, not "
                    "model.parameters(); or name the shard group with sharded_over=; or choose "
                    "scope='local'"
                )

    def places_of(self, named: list[NamedParameter]) -> list[int]:
        """FSDP1 keeps the placements of tensor-parallel parameters apart from them."""
        places = [self.places[each.owner] for each in named]
        for i, each in enumerate(named):
            if each.spec is None or self._options.scope == "local":
                continue
            if hasattr(each.spec, "placements"):
                inner = Sharding(mesh=each.spec.mesh, placements=each.spec.placements)
                places[i] = self.spreads.place_of([inner, *self._shardings[each.owner]])
            else:
                self.error = "FSDP1 has flattened a tensor whose sharding gradclip cannot read"
        return places

    def layout(self) -> _native.Layout:
        """Call it once all Spreads are known. It adds to `error`."""
        options, kinds = self._options, self.spreads.kinds
        local = options.scope == "local" or not self._found.distributed
        # Groups count for parameters that are named but not passed, too.
        named = {id(groups): groups for each in options.mappings for groups in each.values()}
        mapped = named_groups(list(named.values()), "sharded_over")
        mapped += [group for kind in kinds for group in kind.sharded_over]
        # A rank whose mapping is empty would leave the others waiting, so it tells them.
        nothing = not local and isinstance(options.sharded_over, Mapping) and not named
        if nothing and not mapped and not any(kind.mesh_groups for kind in kinds):
            mapped = named_groups(dist.group.WORLD, "sharded_over")
        stages = named_groups(options.stages, "sharded_over")
        layout = _native.lay_out(0 if local else dist.get_rank(), kinds, mapped, stages, fused)
        layout.pipelined, layout.names_nothing = options.pipelined, nothing
        tensors = self._found.tensors
        if tensors.parameters and tensors.parameters[0] is tensors.grads[0]:
            layout.serial = 0  # Gradients are new objects in each step, and so may their plan be.
        layout.cut_by_caller = bool(mapped) and not nothing
        if options.sharded_over is None and any(kind.outside for kind in kinds):
            self.error = (
                f"rank {dist.get_rank()} is outside the mesh of one of its parameters; say with "
                "sharded_over= which ranks hold different gradients"
            )
        self.error = self.error or layout.error or max(kind.error for kind in kinds)
        return layout

    def partial(self, places: list[int]) -> dict[int, Spread]:
        kinds = self.spreads.kinds
        return {i: kinds[place] for i, place in enumerate(places) if kinds[place].partial}


def plan_without_groups(found: Found, options: ShardingOptions, answers: Answers) -> Plan:
    """For the functions, which know no names."""
    placed = Placed(found, options, answers)
    apart = any(spec is not None for h in found.handles for spec in h.flat_param._param_extensions)
    named = named_parameters([], {}, found) if apart else []
    places = placed.places_of(named) if apart else placed.places
    layout = placed.layout()
    plan = Plan(_native.Plan(layout, places), layout.communicates, placed.error)
    plan.partial = placed.partial(places)
    if apart:
        plan.cut_into(named)
        return plan
    # FSDP1's padding is no element: its zeros would be the norm of order -inf.
    flats = {id(h.flat_param): h.flat_param for h in found.handles}
    for i, parameter in enumerate(found.tensors.parameters if flats else ()):
        flat = flats.get(id(parameter))
        if flat is not None and flat._shard_numel_padded:
            plan.cuts[i] = slice(flat._sharded_size.numel() - flat._shard_numel_padded)
    return plan


class PlanCache:
    """The latest few plans, each with the signature of all that it was built from."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: list[tuple[_native.Signature, Plan]] = []

    def get(
        self,
        found: Found,
        options: ShardingOptions,
        build: Callable[[Found, ShardingOptions, Answers], Plan],
        extra: Any = None,
    ) -> Plan:
        """`extra` is whatever else `build` reads. If it is given, so are the parameters' ids."""
        tensors, layout, names_groups = found.tensors, options.layout, options.names_groups
        answers = () if layout is None else list(map(layout, tensors.parameters))
        if extra is not None or names_groups or found.handles:
            tensors.watch_identities()
        signature = tensors.take_signature()
        signature.add([options.scope, extra, process_groups() if found.distributed else None])
        if found.handles:
            signature.add([_facts(handle) for handle in found.handles])
        if names_groups:
            mappings = [*options.mappings, options.replicated_over or {}]
            if any(mappings) and tensors.parameters and tensors.parameters[0] is tensors.grads[0]:
                return build(found, options, answers)  # Gradients are new objects in each step.
            dicts = [each if isinstance(each, dict) else dict(each) for each in mappings]
            signature.add([options.stages, options.pipelined, dicts, answers, layout is None])
        for known, plan in self._entries:
            if signature.fits(known):
                return plan
        plan = build(found, options, answers)
        self._entries = [(signature, plan), *self._entries[: self._size - 1]]
        return plan


def _facts(handle: Any) -> list[Any]:
    """A handle's parameters and their shards are set once, when it is made."""
    return [handle, handle.process_group, handle.uses_sharded_strategy]
