"""A Clipper's model: finds its parameters in each call, and gets their plan."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor

from gradclip import _native
from gradclip._clip.groups import Group
from gradclip._clip.layers import Layers, patterns_of
from gradclip._layout.builder import ClipperNeeds, PlanBuilder
from gradclip._layout.plan import Plan, PlanCache
from gradclip._layout.sharding import ShardingOptions
from gradclip._torch.modules import refuse_step_in_backward, unwrapped
from gradclip._torch.parameters import (
    ParamsAndGrads,
    are_modules,
    as_list,
    find,
    have_same_objects,
    materialize_iterator,
)
from gradclip._torch.stages import unstaged

# One entry for each live Clipper. A scaler may serve any of them, and a Clipper does not learn of
# its scaler before its first step.
_live_planners: "weakref.WeakSet[Planner]" = weakref.WeakSet()


def model_items(model: Any) -> tuple[list[Any], list[str], "dist.ProcessGroup | None"]:
    """Converts what a Clipper takes as its model.

    Returns:
        The modules or parameters, the names that the caller gave them (if any), and the process
        group of the pipeline stages (if those were given).
    """
    model = materialize_iterator(model, "The model")
    if isinstance(model, Mapping):
        model = model.items()
    items, stage_group = unstaged(list(as_list(model)))
    names = []
    if items and all(isinstance(item, tuple) and len(item) == 2 for item in items):
        names = [unwrapped(str(name)) for name, _ in items]
        items = [parameter for _, parameter in items]
    if are_modules(items):
        refuse_step_in_backward(items)
        return items, names, stage_group
    for index, item in enumerate(items):
        if not isinstance(item, Tensor):
            raise TypeError(
                f"gradclip expected tensors, but item {index} is of type {type(item).__name__}."
            )
    return items, names, stage_group


class Planner:
    """Holds a Clipper's model, and the cache of its plans.

    Args:
        model: The items and the names from `model_items`.
        by_rows: Whether any rule needs row norms.

    Attributes:
        items: The modules or parameters.
        sharding: The Clipper's layout keywords.
        selection: The `parameters=` of the latest call.
        unnamed_count: If the parameters have no names, and so are named by their positions, this
            is their number. Otherwise it is None.
    """

    def __init__(
        self,
        model: tuple[list[Any], list[str]],
        groups: Sequence[Group],
        options: ShardingOptions,
        engine: _native.Engine,
        by_rows: bool,
        layers: Layers,
    ) -> None:
        self.items, names = model
        self.sharding = options
        self.selection: list[Tensor] | None = None
        self.unnamed_count: int | None = None
        self.names: dict[int, str] = {}
        if not names and not are_modules(self.items):
            # The positions are fixed now, since a call may take only some of the parameters.
            for item in self.items:
                self.names.setdefault(id(item), str(len(self.names)))
            self.unnamed_count = len(self.names)
        for item, name in zip(self.items, names, strict=False):
            self.names.setdefault(id(item), name)
        self._needs = ClipperNeeds(
            engine=engine,
            names=self.names,
            groups=[(group.name, group.members) for group in groups],
            by_rows=by_rows,
            finds_layers=layers == "auto",
            layer_patterns=patterns_of(layers),
        )
        self._plans = PlanCache(4, self._needs)
        _live_planners.add(self)

    def find_and_plan(
        self,
        grad_attr: str,
        selection: list[Tensor] | None,
        of_optimizers: list[list[Tensor]] | None,
        grads_by_id: Mapping[int, Tensor] | None,
    ) -> tuple[ParamsAndGrads, Plan]:
        """Finds one call's parameters and gradients, and their plan. It never communicates."""
        self.selection, only = None, None
        if selection is not None:
            self.selection = list(selection)
            only = [self.selection]
        found = find(
            self.items,
            grad_attr,
            named=True,
            only=only,
            of_optimizers=of_optimizers,
            grads_by_id=grads_by_id,
        )
        return found, self._plans.get(self.items, found, self.sharding)

    def find_without_gradients(self, selection: list[Tensor] | None) -> ParamsAndGrads:
        """Finds the selected parameters, or all of the model's."""
        only = None if selection is None else [selection]
        return find(self.items, only=only, grads_by_id={})

    def parameters(self) -> list[Tensor]:
        parameters: list[Tensor] = self.find_without_gradients(None).parameters
        return parameters

    def parameters_outside_call(self) -> list[Tensor]:
        """Returns the parameters of all live Clippers that the latest call may have left out.

        A call without `parameters=` has found all of this model, so Clippers of the same model add
        nothing. The result may repeat a parameter, and may hold some of the call's own.
        """
        parameters: list[Tensor] = []
        for planner in list(_live_planners):
            has_same_model = planner is self or have_same_objects(planner.items, self.items)
            if has_same_model and self.selection is None:
                continue
            parameters += planner.parameters() if are_modules(planner.items) else planner.items
        return parameters

    def plan_without_gradients(self, selection: list[Tensor] | None) -> Plan:
        """Builds a plan with the parameters' present sizes, for saving and loading the state."""
        found = self.find_without_gradients(selection)
        layout = self.sharding.layout
        answers = list(map(layout, found.parameters)) if layout else []
        return PlanBuilder(self.items, found, self.sharding, answers, self._needs).build()
