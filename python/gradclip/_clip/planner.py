"""Finds a Clipper's parameters on each call, and plans anew when they have changed."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from gradclip import _native
from gradclip._clip.groups import Group
from gradclip._clip.layers import Layers, check_patterns, patterns_of
from gradclip._layout.plan import Answers, Plan, PlanBuilder, PlanCache
from gradclip._layout.rows import row_map
from gradclip._layout.sharding import ShardingOptions
from gradclip._torch.modules import prefixes, unwrapped
from gradclip._torch.names import NamedParameter, named_parameters, shape_of
from gradclip._torch.parameters import (
    ParamsAndGrads,
    are_modules,
    as_list,
    find,
    materialize_iterator,
)
from gradclip._torch.scaler import clipped_models
from gradclip._torch.stages import unstaged


def model_items(model: Any) -> tuple[list[Any], list[str], Any]:
    """Modules or parameters; the names that the caller gave, if any; and the stages' group."""
    model = materialize_iterator(model, "the model")
    items, stages = unstaged(list(as_list(model.items() if isinstance(model, Mapping) else model)))
    names = []
    if items and all(isinstance(item, tuple) and len(item) == 2 for item in items):
        names = [unwrapped(str(name)) for name, _ in items]
        items = [parameter for _, parameter in items]
    for i, item in enumerate(() if are_modules(items) else items):
        if not isinstance(item, Tensor):
            raise TypeError(f"expected tensors, but item {i} is of type {type(item).__name__}")
    _check_no_step_in_backward(items)
    return items, names, stages


def _check_no_step_in_backward(items: list[Any]) -> None:
    for module in prefixes(items) if are_modules(items) else ():
        for hook, _ in vars(module).get("_comm_hooks", ()):
            if getattr(hook, "__qualname__", "").startswith("_hook_then_optimizer."):
                raise ValueError(
                    "this DistributedDataParallel steps during the backward pass, before any norm "
                    "is known. Leave out _register_fused_optim, and step an optimizer afterwards"
                )


class Planner:
    def __init__(
        self,
        model: tuple[list[Any], list[str]],
        groups: Sequence[Group],
        options: ShardingOptions,
        engine: _native.Engine,
        by_rows: bool,
        layers: Layers,
    ) -> None:
        """`by_rows`: some rule needs row norms, so the plan depends on shapes. With
        ``layers="auto"`` it depends on which parameters are frozen."""
        self._finds_layers, self._layer_patterns = layers == "auto", patterns_of(layers)
        self.items, names = model
        self._names = {id(p): name for p, name in zip(self.items[::-1], names[::-1], strict=False)}
        self._by_position = not names and not are_modules(self.items)
        if self._by_position:  # A call may take only some of them.
            self._names = {key: str(i) for i, key in enumerate(dict.fromkeys(map(id, self.items)))}
        self._groups, self._options, self._engine, self._by_rows = groups, options, engine, by_rows
        self._plans = PlanCache(4)
        self.selection: list[Tensor] | None = None  # The `parameters=` of the latest call.
        clipped_models.add(self)

    @property
    def sharding(self) -> ShardingOptions:
        return self._options

    def find_and_plan(
        self,
        grad_attr: str,
        selection: list[Tensor] | None,
        of_optimizers: list[list[Tensor]] | None,
        grads_by_id: Mapping[int, Tensor] | None,
    ) -> tuple[ParamsAndGrads, Plan]:
        """Finds one call's parameters and gradients, and their plan. It never communicates."""
        self.selection = None if selection is None else list(selection)
        found = find(
            self.items,
            grad_attr,
            named=True,
            only=None if self.selection is None else [self.selection],
            of_optimizers=of_optimizers,
            grads_by_id=grads_by_id,
        )
        return found, self._plan(found)

    def find_without_gradients(self, selection: list[Tensor] | None) -> ParamsAndGrads:
        """Finds the selected parameters, or all of the model's."""
        return find(self.items, only=None if selection is None else [selection], grads_by_id={})

    def parameters(self) -> list[Tensor]:
        parameters: list[Tensor] = find(self.items, grads_by_id={}).tensors.parameters
        return parameters

    def check_positions(self, state: Any) -> None:
        """Parameters without names go by their position, which a shorter list may have shifted."""
        sizes = state.get("parameters") if isinstance(state, Mapping) else None
        if not self._by_position or not isinstance(sizes, Mapping) or state.get("staged"):
            return
        if str(len(self._names)) in sizes:
            raise ValueError(
                "cannot load this Clipper state: it is for a longer list of parameters, and these "
                "have no names to find their own part by. Give the Clipper the model, or named "
                "parameters"
            )

    def _plan(self, found: ParamsAndGrads) -> Plan:
        shapes: Any = ()
        if self._by_rows:
            shapes = [str((shape_of(p), p.layout)) for p in found.tensors.parameters]
        if self._finds_layers:
            shapes = [shapes, [p.requires_grad for p in found.tensors.parameters]]
        return self._plans.get(found, self._options, self._build_or_defer, shapes)

    def plan_without_gradients(self, selection: list[Tensor] | None) -> Plan:
        """Builds a plan with the parameters' present sizes, for saving and loading the state."""
        found = self.find_without_gradients(selection)
        layout = self._options.layout
        answers = list(map(layout, found.tensors.parameters)) if layout else []
        return self._build(found, self._options, answers)

    def _build_or_defer(
        self, found: ParamsAndGrads, options: ShardingOptions, answers: Answers
    ) -> Plan:
        """The other ranks are about to wait for this one, so an error goes into the plan."""
        try:
            _check_no_step_in_backward(self.items)
            return self._build(found, options, answers)
        except ValueError as error:
            if not found.distributed:
                raise
            plan = self._build(found, options, answers, ungrouped=True)
            plan.error = str(error)
            return plan

    def _build(
        self,
        found: ParamsAndGrads,
        options: ShardingOptions,
        answers: Answers,
        ungrouped: bool = False,
    ) -> Plan:
        named = named_parameters(self.items, self._names, found)
        builder = PlanBuilder(found, options, answers, named)
        infos = []
        for each, place in zip(named, builder.places, strict=True):
            size_is_known = not builder.shardings.kinds[place].sharded_over
            size = math.prod(each.whole_shape) if size_is_known else 0
            in_model = each.owner < found.tensors.in_model
            infos.append(_native.ParameterInfo(each.name, size, place, in_model=in_model))
            infos[-1].is_frozen = not found.tensors.parameters[each.owner].requires_grad
        if ungrouped:
            return builder.build(lambda layout: self._engine.plan(layout, infos, [], True))
        if self._layer_patterns and not options.pipelined:  # Another stage may have the match.
            everything = named_parameters(self.items, self._names, find(self.items, grads_by_id={}))
            check_patterns(self._layer_patterns, [each.name for each in everything])
        others = self._sort_into_groups(found, named, infos, options.pipelined)
        by_rows = []
        if self._by_rows:  # A first plan tells each parameter's group.
            grouped = self._engine.plan(builder.layout(), infos, others).parameters()
            for i, info in enumerate(grouped):
                if self._engine.needs_rows(info.group) and 0 not in named[i].whole_shape:
                    by_rows.append(i)
            self._map_rows(found, named, infos, builder, by_rows)
        plan = builder.build(lambda layout: self._engine.plan(layout, infos, others))
        plan.by_rows = by_rows
        return plan

    def _map_rows(
        self,
        found: ParamsAndGrads,
        named: list[NamedParameter],
        infos: list[_native.ParameterInfo],
        builder: PlanBuilder,
        chosen: list[int],
    ) -> None:
        parameters, grads = found.tensors.parameters, found.tensors.grads
        try:
            for i in chosen:
                owner = named[i].owner
                weight, grad = parameters[owner], grads[owner]
                if self._options.scope == "local" and named[i].run is None:
                    weight, grad = getattr(weight, "_local_tensor", weight), None
                infos[i].rows = row_map(
                    named[i], weight, grad, builder.shardings, infos[i].sharding
                )
        except ValueError as error:
            builder.error = builder.error or str(error)

    def _sort_into_groups(
        self,
        found: ParamsAndGrads,
        named: list[NamedParameter],
        infos: list[_native.ParameterInfo],
        lenient: bool,
    ) -> list[str]:
        """Places the members that are objects; the engine matches the patterns. Returns the names
        of all the model's parameters, of which this call may have taken only some."""
        if len(self._groups) == 1:
            return []
        whole = find(self.items, grads_by_id={})
        everything = named_parameters(self.items, self._names, whole)
        known = {id(each.module) for each in everything} | set(map(id, whole.tensors.parameters))
        positions: dict[int, list[int]] = {}
        for i, each in enumerate(named):
            for key in (id(found.tensors.parameters[each.owner]), id(each.module)):
                positions.setdefault(key, []).append(i)
        for g, group in enumerate(self._groups):
            for member in group.members:
                if isinstance(member, str):
                    continue
                is_module = isinstance(member, nn.Module)
                inner = [*member.modules(), *member.parameters()] if is_module else [member]
                matches = [i for item in inner for i in positions.get(id(item), ())]
                if not (matches or lenient or any(id(item) in known for item in inner)):
                    raise ValueError(
                        f"a {type(member).__name__} in the group {group.name!r} matches none of "
                        "the model's parameters; sharding replaces parameters, so name them, or "
                        "take them after wrapping"
                    )
                for i in matches:
                    infos[i].put_in_group(g)
        return [each.name for each in everything]
