"""The plan for one list of parameters, and the cache that spares building it on each call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist

from gradclip import _native
from gradclip._layout.layouts import dtensor_layout, fsdp1_layout, keyword_layout
from gradclip._layout.resolved import ResolvedSharding, ResolvedShardings
from gradclip._layout.sharding import Sharding, ShardingOptions
from gradclip._torch import fsdp
from gradclip._torch.groups import ReduceGroup, fused, named_groups, ranks_in, whole_scope
from gradclip._torch.names import NamedParameter, named_parameters
from gradclip._torch.parameters import ParamsAndGrads, process_groups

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
    partial: dict[int, ResolvedSharding] = field(default_factory=dict)
    shardings: list[ResolvedSharding] = field(default_factory=list)
    by_rows: list[int] = field(default_factory=list)  # Those whose rules need row norms.
    groups: list[ReduceGroup] = field(default_factory=list)  # All that the layout names.
    stages: list[ReduceGroup] = field(default_factory=list)


class PlanBuilder:
    """Works out where the found parameters lie, and makes their plan.

    Attributes:
        places: For each parameter of the plan, the position of its sharding in `shardings.kinds`.
        error: What is wrong with the parameters, to be raised after the collectives.
    """

    def __init__(
        self,
        found: ParamsAndGrads,
        options: ShardingOptions,
        answers: Answers,
        named: list[NamedParameter],
    ) -> None:
        """`named` may be empty, where each found parameter is one of the plan."""
        self._options, self._found, self._named = options, found, named
        self.shardings = ResolvedShardings(found.handles[0].device.type if found.handles else "")
        self.error = ""
        self._groups: list[ReduceGroup] = []
        self._descriptions: list[list[Sharding | None]] = []
        self.places = [0] * len(found.tensors.parameters)
        self._place_found(answers)
        if named:
            self.places = [self._place_of_named(each) for each in named]

    def _place_found(self, answers: Answers) -> None:
        options, found = self._options, self._found
        parameters, grads = found.tensors.parameters, found.tensors.grads
        if options.scope == "local":
            return
        averages = options.averaged_over is not None
        if not found.distributed and (options.stages or any(options.mappings) or averages):
            raise ValueError("groups were named, but torch.distributed is not initialized")
        if not all(isinstance(answer, Sharding | None) for answer in answers):
            raise TypeError("a layout must return a gradclip.Sharding, or None")
        of_gradients = bool(parameters) and parameters[0] is grads[0]
        managed = fsdp1_layout(found.handles)
        told = keyword_layout(options, parameters, None if of_gradients else self._named)
        marks = () if options.pipelined else fsdp.marks(found.distributed)
        if found.tensors.plain and not (found.handles or options.names_groups or marks):
            return
        for i, (parameter, grad) in enumerate(zip(parameters, grads, strict=True)):
            known = dtensor_layout(grad) or dtensor_layout(parameter) or managed(parameter)
            shardings = [known, told(parameter), answers[i] if answers else None]
            described = any(each is not None for each in shardings)
            self._descriptions.append(shardings)
            if described:
                self.places[i] = self.shardings.place_of(shardings)
            elif any(getattr(parameter, mark, None) is True for mark in marks):
                self.error = (
                    "these parameters belong to FullyShardedDataParallel, and do not say how they "
                    "are sharded. With torch's, pass the wrapped model itself, not "
                    "model.parameters(); or name the shard group with sharded_over=; or choose "
                    "scope='local'"
                )

    def _place_of_named(self, named: NamedParameter) -> int:
        """FSDP1 keeps the placements of a tensor-parallel parameter in a spec of its own."""
        if named.spec is None or self._options.scope == "local":
            return self.places[named.owner]
        if not hasattr(named.spec, "placements"):
            self.error = "FSDP1 has flattened a tensor whose sharding gradclip cannot read"
            return self.places[named.owner]
        inner = Sharding(mesh=named.spec.mesh, placements=named.spec.placements)
        return self.shardings.place_of([inner, *self._descriptions[named.owner]])

    def layout(self) -> _native.Layout:
        """For the shardings that are known so far. It adds to `error`."""
        options, kinds = self._options, self.shardings.kinds
        local = options.scope == "local" or not self._found.distributed
        # Groups count for parameters that are named but not passed, too.
        named = {id(groups): groups for each in options.mappings for groups in each.values()}
        mapped = named_groups(list(named.values()), "sharded_over")
        mapped += [group for kind in kinds for group in kind.sharded_over]
        # A rank whose mapping is empty would leave the others waiting, so it tells them.
        nothing = not local and isinstance(options.sharded_over, Mapping) and not named
        if nothing and not mapped and not any(kind.mesh_groups for kind in kinds):
            mapped = whole_scope(options.scope)
        stages = named_groups(options.stages, "sharded_over")
        averaged = named_groups(options.averaged_over, "averaged_over")
        averaged += [group for kind in kinds for group in kind.averaged_over]
        rank = 0 if local else dist.get_rank()
        layout = _native.lay_out(rank, kinds, [*mapped, *averaged], stages, fused)
        spread = (group for kind in kinds for group in (*kind.mesh_groups, *kind.replicated_over))
        self._groups = list({g.ranks: g for g in (*spread, *mapped, *averaged, *stages)}.values())
        self._check_scope()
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

    def _check_scope(self) -> None:
        if isinstance(self._options.scope, str):
            return
        inside = ranks_in(self._options.scope)
        for group in self._groups:
            if not set(group.ranks) <= set(inside):
                self.error = (
                    f"these gradients are spread over ranks {sorted(group.ranks)}, but scope= has "
                    f"only {inside}; name there all the ranks that train together"
                )

    def build(self, make_native: Callable[[_native.Layout], _native.Plan]) -> Plan:
        layout = self.layout()
        plan = Plan(make_native(layout), layout.communicates, self.error)
        plan.shardings = [self.shardings.kinds[place] for place in self.places]
        plan.groups, plan.stages = self._groups, named_groups(self._options.stages, "sharded_over")
        plan.partial = {i: each for i, each in enumerate(plan.shardings) if each.partial}
        plan.cuts = {i: each.cut for i, each in enumerate(self._named) if each.cut is not None}
        if plan.cuts:
            plan.owners = [each.owner for each in self._named]
            if any(each.averaged_over for each in plan.shardings):
                plan.error = "averaged_over= needs FSDP1's use_orig_params=True"
        return plan


def plan_without_groups(
    items: list[Any], found: ParamsAndGrads, options: ShardingOptions, answers: Answers
) -> Plan:
    """For the functions. They need names only for mappings, and inside FSDP1's flat parameters."""
    named = named_parameters(items, {}, found) if found.handles or options.picks_by_name else []
    builder = PlanBuilder(found, options, answers, named)
    return builder.build(lambda layout: _native.Plan(layout, builder.places))


class PlanCache:
    """The latest few plans, each with the signature of all that it was built from."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: list[tuple[_native.Signature, Plan]] = []

    def get(
        self,
        found: ParamsAndGrads,
        options: ShardingOptions,
        build: Callable[[ParamsAndGrads, ShardingOptions, Answers], Plan],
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
            signature.add(options.averaged_over)
        for known, plan in self._entries:
            if signature.fits(known):
                return plan
        plan = build(found, options, answers)
        self._entries = [(signature, plan), *self._entries[: self._size - 1]]
        return plan


def _facts(handle: Any) -> list[Any]:
    """A handle's parameters and their shards are set once, when it is made."""
    return [handle, handle.process_group, handle.uses_sharded_strategy]
