"""What a state needs in order to pass through `torch.distributed.checkpoint` (DCP).

DCP flattens a state into keys, and has two habits that do not suit a Clipper:

- To load, it asks the present run for its state, and reads exactly those keys. A key that the
  checkpoint lacks is an error, raised before `load_state_dict` can say what should start afresh.
- To save, it takes a key that several ranks share for one value, and keeps any rank's. Pipeline
  stages may hold different parameters under the same names, and ranks that train apart have
  states of their own.
"""

import copy
import warnings
from collections import OrderedDict
from collections.abc import ItemsView, Mapping
from typing import Any

import torch
import torch.distributed as dist

from gradclip._layout.sharding import ShardingOptions
from gradclip._torch import frames
from gradclip._torch.groups import ranks_in
from gradclip._torch.parameters import is_distributed

_BY_STAGE = "by_stage"
_PER_STAGE = ("learned", "parameters")


class State(dict[str, Any]):
    """A dict that takes on the checkpoint's keys when DCP is about to load into it.

    If the checkpoint has nothing in its place, it ends up empty.
    """

    _fitted_to: Any = None

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        # DCP offers an object no hook. But its planner walks the state, through this method,
        # within ``LoadPlanner.set_up_planner(state_dict, metadata)``, which is public.
        metadata, whole_state = frames.checkpoint_being_loaded()
        if metadata is not None:
            self._fit(metadata, whole_state)
        return super().items()

    def _fit(self, metadata: Any, whole_state: Any) -> None:
        from torch.distributed.checkpoint._traverse import set_element

        if not getattr(metadata, "planner_data", None) or metadata is self._fitted_to:
            return  # This checkpoint holds the whole state under one key.
        self._fitted_to = metadata
        here = _path_to(self, whole_state)
        if here is None:
            return
        saved: dict[str, Any] = {}
        for key, path in metadata.planner_data.items():
            if len(path) > len(here) and tuple(path[: len(here)]) == here:
                entry = metadata.state_dict_metadata[key]
                is_tensor = hasattr(entry, "properties")
                blank = torch.empty(entry.size, dtype=entry.properties.dtype) if is_tensor else None
                set_element(saved, path[len(here) :], blank)
        if saved:
            _add_empty_dicts(saved, self)
        self.clear()
        self.update(saved)

    def __deepcopy__(self, memo: dict[int, Any]) -> "State":
        return State(copy.deepcopy(dict(self), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """Files hold it as an OrderedDict, which ``torch.load(weights_only=True)`` accepts."""
        return OrderedDict, (), None, None, iter(super().items())


def _path_to(wanted: State, value: Any) -> tuple[str | int, ...] | None:
    """Where `wanted` lies within `value`, as DCP writes such a path."""
    if value is wanted:
        return ()
    children: list[tuple[str | int, Any]] = []
    if isinstance(value, Mapping):
        children = [(str(key), value[key]) for key in value]
    elif isinstance(value, list):
        children = list(enumerate(value))
    for key, child in children:
        if (rest := _path_to(wanted, child)) is not None:
            return (key, *rest)
    return None


def _add_empty_dicts(saved: dict[str, Any], present: Mapping[str, Any]) -> None:
    """DCP stores nothing for an empty dict, so put back those that a state always has."""
    for key in present:
        if isinstance(present[key], Mapping) and not present[key]:
            saved.setdefault(key, {})
    if "rules" in saved:
        for key in _PER_STAGE:
            saved.setdefault(key, {})
    for key, value in saved.items():
        if isinstance(value, dict):
            inner = present.get(key)
            _add_empty_dicts(value, inner if isinstance(inner, Mapping) else {})


def was_absent(state: Any) -> bool:
    """Whether DCP has found nothing for this state in the checkpoint."""
    return isinstance(state, State) and not state


def refuse_or_warn(strict: bool) -> None:
    """For a Clipper whose state was absent."""
    if strict:
        raise ValueError(
            "this checkpoint has no state for the Clipper. With strict=False, it goes on without"
        )
    warnings.warn("this checkpoint has no state for the Clipper, so none is loaded", stacklevel=1)


def _stage(groups: Any) -> str:
    """This rank's place in each of the groups, or meshes, whose ranks hold other parameters."""
    if isinstance(groups, list | tuple):
        return ",".join(map(_stage, groups))
    if hasattr(groups, "get_coordinate"):
        return ",".join(map(str, groups.get_coordinate()))
    return str(groups.rank())


def _island(sharding: ShardingOptions) -> str:
    """Tells apart the ranks, or groups of them, that train apart."""
    if sharding.scope == "global" or not is_distributed():
        return ""
    return f"rank{ranks_in(sharding.scope)[0]}"


def _own_key(sharding: ShardingOptions) -> str:
    return ",".join(filter(None, (_island(sharding), _stage(sharding.stages))))


def for_saving(state: Mapping[str, Any], sharding: ShardingOptions) -> State:
    """A Clipper's state. What differs between ranks is repeated under a key of this one's own."""
    result = State(state)
    if _island(sharding) and dist.get_world_size() > 1:
        keys = (*_PER_STAGE, "steps", "skips_in_a_row")
        result[_BY_STAGE] = {_own_key(sharding): {key: state[key] for key in keys}}
    elif state["staged"] and state["parameters"]:
        result[_BY_STAGE] = {_own_key(sharding): {key: state[key] for key in _PER_STAGE}}
    return result


def for_loading(state: Any, sharding: ShardingOptions, present: Any, strict: bool) -> Any:
    """A Clipper's state, in which this stage's own entries replace those of other stages.

    `present` returns the state as it is now.
    """
    if not isinstance(state, Mapping) or not isinstance(state.get(_BY_STAGE), Mapping):
        return state
    stages = state[_BY_STAGE]
    shared = {key: value for key, value in state.items() if key != _BY_STAGE}
    own = stages.get(_own_key(sharding), {})
    if state.get("staged") is not True or not _share_names(stages):
        return _overlaid(shared, own)
    now = present()
    if not now["parameters"] or _names_in(own) == set(now["parameters"]):
        return _overlaid(shared, own)
    cause = (
        "its pipeline stages were cut otherwise, and number their layers alike, so the layers' "
        "own averages cannot be told apart"
    )
    if strict:
        raise ValueError(
            f"cannot load this Clipper state: {cause}. Give the Clipper named parameters, by their "
            "names in the whole model. With strict=False, the rules start afresh"
        )
    warnings.warn(f"part of the saved state starts afresh: {cause}", stacklevel=1)
    return {**shared, **{key: now[key] for key in ("rules", *_PER_STAGE)}}


def _names_in(stage: Any) -> set[str]:
    names = stage.get("parameters") if isinstance(stage, Mapping) else None
    return set(names) if isinstance(names, Mapping) else set()


def _share_names(stages: Mapping[str, Any]) -> bool:
    """Whether one name stands for different parameters. Copies of a tied weight learn alike."""
    seen: dict[tuple[str, str], Any] = {}
    for stage in stages.values():
        learned = stage.get("learned") if isinstance(stage, Mapping) else None
        for rule, entry in learned.items() if isinstance(learned, Mapping) else ():
            averages = entry.get("averages") if isinstance(entry, Mapping) else None
            for name, average in averages.items() if isinstance(averages, Mapping) else ():
                if seen.setdefault((rule, name), average) != average:
                    return True
    return False


def _overlaid(below: Any, above: Any) -> Any:
    if isinstance(below, Mapping) and isinstance(above, Mapping):
        return {**below, **{key: _overlaid(below.get(key), above[key]) for key in above}}
    return above
