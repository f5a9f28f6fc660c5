"""Builds the plan for one list of parameters, for the functions and for a Clipper alike."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch.distributed as dist
from torch import Tensor, nn

from gradclip import _native
from gradclip._layout.layouts import dtensor_layout, fsdp1_layout, keyword_layout
from gradclip._layout.resolved import ResolvedSharding, ResolvedShardings
from gradclip._layout.rows import row_map
from gradclip._layout.sharding import Sharding, ShardingOptions
from gradclip._torch import fsdp
from gradclip._torch.groups import ReduceGroup, fused, named_groups, ranks_in, whole_scope
from gradclip._torch.modules import refuse_step_in_backward
from gradclip._torch.names import NamedParameter, named_parameters
from gradclip._torch.parameters import ParamsAndGrads, are_modules, find, has_peers
from gradclip._torch.tensors import local_tensor


@dataclass(slots=True)
class Plan:
    """What stays the same from step to step. It holds no tensor, module or process group.

    Indices count the parameters as the engine knows them. They differ from the found parameters
    only under FSDP1, where one flat parameter may stand for several original ones.

    Attributes:
        native: The engine's plan.
        communicates: Whether taking the norm runs a collective.
        error: The message of a ValueError, or "". It is raised after the norm's collectives.
        owners: Each parameter's index among the found parameters, or None if they are the same.
        flat_slices: Where a parameter lies in its owner, if the owner is a flat parameter.
        shardings: Each parameter's sharding.
        partial: The shardings of the gradients that must be summed over ranks first.
        by_rows: The parameters whose rules need row norms.
        groups: All the groups that the layout names.
        stages: The groups among them whose ranks hold different parameters.
    """

    native: _native.Plan
    communicates: bool
    error: str = ""
    owners: list[int] | None = None
    flat_slices: dict[int, slice] = field(default_factory=dict)
    shardings: list[ResolvedSharding] = field(default_factory=list)
    partial: dict[int, ResolvedSharding] = field(default_factory=dict)
    by_rows: list[int] = field(default_factory=list)
    groups: list[ReduceGroup] = field(default_factory=list)
    stages: list[ReduceGroup] = field(default_factory=list)


class ClipperNeeds(NamedTuple):
    """What a Clipper's plan must provide, beyond the layout that the functions need.

    Attributes:
        engine: The engine, which matches the patterns of groups and layers.
        names: The names that the caller gave, by ``id(parameter)``.
        groups: Each group's name and members. The main group comes first.
        by_rows: Whether any rule needs row norms. The plan then depends on the shapes.
        finds_layers: Whether ``layers="auto"``. The plan then depends on what is frozen.
        layer_patterns: The patterns in ``layers=``.
    """

    engine: _native.Engine
    names: Mapping[int, str]
    groups: Sequence[tuple[str, Sequence[Tensor | nn.Module | str]]]
    by_rows: bool
    finds_layers: bool
    layer_patterns: list[str]


class PlanBuilder:
    """Works out each parameter's sharding, and then the collectives and the engine's plan.

    Args:
        items: The modules or tensors in which the parameters were found.
        answers: What the caller's `layout` says about each found parameter, if there is a layout.
        needs: It is None for the functions.
    """

    def __init__(
        self,
        items: list[Any],
        found: ParamsAndGrads,
        options: ShardingOptions,
        answers: Sequence[Sharding | None],
        needs: ClipperNeeds | None,
    ) -> None:
        self._items = items
        self._found = found
        self._options = options
        self._answers = answers
        self._needs = needs

    def build_or_defer_error(self) -> Plan:
        """Builds the plan for a step.

        Other ranks are about to wait for this one. So if a Clipper's groups or layers do not fit
        the model, this builds a plan without them, which holds the error.
        """
        if self._needs is None:
            return self.build()
        try:
            if are_modules(self._items):
                refuse_step_in_backward(self._items)
            return self.build()
        except ValueError as error:
            if not self._found.distributed:
                raise
            plan = self.build(ungrouped=True)
            plan.error = str(error)
            return plan

    def build(self, *, ungrouped: bool = False) -> Plan:
        found, needs = self._found, self._needs
        self._error = ""
        self._shardings = ResolvedShardings(found.handles[0].device.type if found.handles else "")
        # The functions need names only for mappings, and inside FSDP1's flat parameters.
        self._named: list[NamedParameter] = []
        if needs is not None:
            self._named = named_parameters(self._items, needs.names, found)
        elif found.handles or self._options.picks_by_name:
            self._named = named_parameters(self._items, {}, found)
        kinds = self._resolve_shardings()

        by_rows: list[int] = []
        if needs is None:
            layout = self._lay_out()
            native = _native.Plan(layout, kinds)
        else:
            infos = self._describe_parameters(kinds)
            all_names: list[str] = []
            if not ungrouped:
                self._check_layer_patterns(needs)
                all_names = self._assign_groups(needs, infos)
                by_rows = self._map_rows(needs, infos, all_names)
            layout = self._lay_out()
            native = needs.engine.plan(layout, infos, all_names, without_patterns=ungrouped)

        plan = Plan(native, layout.communicates, self._error, by_rows=by_rows, groups=self._groups)
        plan.stages = named_groups(self._options.stages, "sharded_over")
        plan.shardings = [self._shardings.kinds[kind] for kind in kinds]
        plan.partial = {i: each for i, each in enumerate(plan.shardings) if each.partial}
        for index, named in enumerate(self._named):
            if named.flat_slice is not None:
                plan.flat_slices[index] = named.flat_slice
        if plan.flat_slices:
            plan.owners = [named.owner for named in self._named]
            if any(each.averaged_over for each in plan.shardings):
                plan.error = "averaged_over= needs FSDP1's use_orig_params=True."
        return plan

    # Shardings.

    def _resolve_shardings(self) -> list[int]:
        """Returns an index into `_shardings.kinds` for each of the plan's parameters."""
        descriptions = self._describe_found()
        kinds = [0] * len(self._found.parameters)
        for index, description in enumerate(descriptions):
            if any(each is not None for each in description):
                kinds[index] = self._shardings.index_of(description)
        if not self._named:
            return kinds

        named_kinds = []
        for named in self._named:
            kind = kinds[named.owner]
            # FSDP1 keeps the placements of a tensor-parallel parameter in a spec of its own.
            if named.spec is not None and self._options.scope != "local":
                if hasattr(named.spec, "placements"):
                    inner = Sharding(mesh=named.spec.mesh, placements=named.spec.placements)
                    kind = self._shardings.index_of([inner, *descriptions[named.owner]])
                else:
                    self._error = (
                        "FSDP1 has flattened a tensor whose sharding gradclip cannot read."
                    )
            named_kinds.append(kind)
        return named_kinds

    def _describe_found(self) -> list[list[Sharding | None]]:
        """Returns, for each found parameter, what torch, the keywords and the layout say about it.

        The list is empty if nothing can be sharded.
        """
        options, found, answers = self._options, self._found, self._answers
        if options.scope == "local":
            return []
        has_groups = options.stages or any(options.mappings) or options.averaged_over is not None
        if has_groups and not found.distributed:
            raise ValueError("Process groups were named, but torch.distributed is not initialized.")
        if not all(isinstance(answer, Sharding | None) for answer in answers):
            raise TypeError("A layout must return a gradclip.Sharding, or None.")
        by_fsdp1 = fsdp1_layout(found)
        by_keywords = keyword_layout(options, found, self._named)
        marks = () if options.pipelined else fsdp.marks(has_peers=has_peers())
        if found.plain and not (found.handles or options.names_groups or marks):
            return []

        descriptions = []
        for index, (parameter, grad) in enumerate(zip(found.parameters, found.grads, strict=True)):
            by_torch = dtensor_layout(grad) or dtensor_layout(parameter) or by_fsdp1(parameter)
            description = [by_torch, by_keywords(parameter), answers[index] if answers else None]
            descriptions.append(description)
            is_described = any(each is not None for each in description)
            if not is_described and any(getattr(parameter, mark, None) is True for mark in marks):
                self._error = (
                    "These parameters belong to FullyShardedDataParallel, and do not say how they "
                    "are sharded. With torch's FSDP, pass the wrapped model itself, and not "
                    "model.parameters(). Otherwise name the shard group with sharded_over=, or "
                    "choose scope='local'."
                )
        return descriptions

    # Collectives.

    def _lay_out(self) -> _native.Layout:
        """Chooses the collectives for the shardings that are known so far, and sets `_groups`."""
        options, kinds = self._options, self._shardings.kinds
        is_local = options.scope == "local" or not self._found.distributed
        # A mapping's groups take part even if this rank was not given the parameters that it names.
        values = {id(groups): groups for each in options.mappings for groups in each.values()}
        mapped = named_groups(list(values.values()), "sharded_over")
        mapped += [group for kind in kinds for group in kind.sharded_over]
        # A rank whose mapping is empty would leave the other ranks waiting, so it tells them.
        has_empty_mapping = (
            not is_local and isinstance(options.sharded_over, Mapping) and not values
        )
        if has_empty_mapping and not mapped and not any(kind.mesh_groups for kind in kinds):
            mapped = whole_scope(options.scope)
        stages = named_groups(options.stages, "sharded_over")
        averaged = named_groups(options.averaged_over, "averaged_over")
        averaged += [group for kind in kinds for group in kind.averaged_over]

        rank = 0 if is_local else dist.get_rank()
        layout = _native.lay_out(rank, kinds, [*mapped, *averaged], stages, fused)
        layout.pipelined = options.pipelined
        layout.has_empty_mapping = has_empty_mapping
        layout.sharded_by_caller = bool(mapped) and not has_empty_mapping
        if self._found.are_gradients:
            layout.serial = 0  # Gradients are new objects in each step, and so their plan may be.

        others = [group for kind in kinds for group in (*kind.mesh_groups, *kind.replicated_over)]
        by_ranks = {group.ranks: group for group in (*others, *mapped, *averaged, *stages)}
        self._groups = list(by_ranks.values())
        self._check_scope()
        if options.sharded_over is None and any(kind.is_outside_mesh for kind in kinds):
            self._error = (
                f"Rank {dist.get_rank()} is outside the mesh of one of its parameters. Say with "
                "sharded_over= which ranks hold different gradients."
            )
        # Of several errors, `max` picks the same one whatever the order of the parameters.
        self._error = self._error or layout.error or max(kind.error for kind in kinds)
        return layout

    def _check_scope(self) -> None:
        if isinstance(self._options.scope, str):
            return
        scope_ranks = ranks_in(self._options.scope)
        for group in self._groups:
            if not set(group.ranks) <= set(scope_ranks):
                self._error = (
                    f"These gradients are spread over ranks {sorted(group.ranks)}, but scope= has "
                    f"only {scope_ranks}. Name there all the ranks that train together."
                )

    # What only a Clipper needs.

    def _describe_parameters(self, kinds: list[int]) -> list[_native.ParameterInfo]:
        found, infos = self._found, []
        for named, kind in zip(self._named, kinds, strict=True):
            size = math.prod(named.whole_shape)
            if self._shardings.kinds[kind].sharded_over:
                size = 0  # Nothing says how large the other ranks' shards are.
            in_model = named.owner < found.in_model
            info = _native.ParameterInfo(named.name, size, kind, in_model=in_model)
            info.is_frozen = not found.parameters[named.owner].requires_grad
            infos.append(info)
        return infos

    def _whole_model(self, needs: ClipperNeeds) -> tuple[list[Tensor], list[NamedParameter]]:
        """Returns all the model's parameters, of which a call may have taken only some."""
        whole = find(self._items, grads_by_id={})
        return whole.parameters, named_parameters(self._items, needs.names, whole)

    def _check_layer_patterns(self, needs: ClipperNeeds) -> None:
        if not needs.layer_patterns or self._options.pipelined:  # Another stage may have the match.
            return
        _, all_named = self._whole_model(needs)
        names = [named.name for named in all_named]
        index = _native.NameIndex(names)
        for pattern in needs.layer_patterns:
            # A module's name stands for all of its parameters.
            if names and not index.matches(pattern) and not index.matches(f"{pattern}.*"):
                raise ValueError(
                    f"{pattern!r} in layers= matches none of the model's parameters, which have "
                    f"names such as {names[len(names) // 2]!r}."
                )

    def _assign_groups(self, needs: ClipperNeeds, infos: list[_native.ParameterInfo]) -> list[str]:
        """Puts each parameter into the group that lists it, or that lists one of its modules.

        Returns the names of all the model's parameters, with which the engine checks patterns.
        """
        if len(needs.groups) == 1:
            return []
        all_parameters, all_named = self._whole_model(needs)
        ids_in_model = {id(named.module) for named in all_named} | set(map(id, all_parameters))
        indices_by_id = defaultdict(list)
        for index, named in enumerate(self._named):
            indices_by_id[id(self._found.parameters[named.owner])].append(index)
            indices_by_id[id(named.module)].append(index)

        for group_index, (name, members) in enumerate(needs.groups):
            for member in members:
                if isinstance(member, str):
                    continue
                ids = [id(member)]
                if isinstance(member, nn.Module):
                    ids = [*map(id, member.modules()), *map(id, member.parameters())]
                indices = [index for key in ids for index in indices_by_id.get(key, ())]
                if not indices and not self._options.pipelined and ids_in_model.isdisjoint(ids):
                    raise ValueError(
                        f"A {type(member).__name__} in the group {name!r} matches none of the "
                        "model's parameters. Sharding replaces parameters, so give their names, or "
                        "take them from the model after wrapping it."
                    )
                for index in indices:
                    infos[index].put_in_group(group_index)
        return [named.name for named in all_named]

    def _map_rows(
        self, needs: ClipperNeeds, infos: list[_native.ParameterInfo], all_names: list[str]
    ) -> list[int]:
        """Adds a row map to each parameter whose rule needs one, and returns their indices."""
        if not needs.by_rows:
            return []
        # Only the engine matches patterns, so a first plan tells each parameter's group.
        grouped = needs.engine.plan(self._lay_out(), infos, all_names).parameters()
        indices = [
            index
            for index, info in enumerate(grouped)
            if needs.engine.needs_rows(info.group) and 0 not in self._named[index].whole_shape
        ]
        try:
            for index in indices:
                named, info = self._named[index], infos[index]
                weight, grad = self._found.parameters[named.owner], self._found.grads[named.owner]
                if self._options.scope == "local" and named.run is None:
                    weight, grad = local_tensor(weight), None
                info.rows = row_map(named, weight, grad, self._shardings, info.sharding)
        except ValueError as error:
            self._error = self._error or str(error)
        return indices
