"""Lets a state whose keys vary pass through `torch.distributed.checkpoint` (DCP).

To load, DCP asks the present run for its state, flattens it, and reads exactly those keys. A key
that the checkpoint lacks is an error, which DCP raises before `load_state_dict` could say what
should start afresh. So a `State` takes on the checkpoint's keys just before DCP reads them.
"""

import copy
from collections import OrderedDict
from collections.abc import ItemsView, Mapping
from typing import TYPE_CHECKING, Any

import torch

from gradclip._torch import frames

if TYPE_CHECKING:
    from torch.distributed.checkpoint.metadata import Metadata

_Path = tuple[str | int, ...]


class State(dict[str, Any]):
    """A dict that takes on the checkpoint's keys when DCP is about to load into it.

    If the checkpoint has nothing in its place, the dict ends up empty.
    """

    _fitted_to: "Metadata | None" = None

    def items(self) -> ItemsView[str, Any]:  # type: ignore[override]
        # DCP offers an object no hook. But its planner walks the state through this method, within
        # ``LoadPlanner.set_up_planner(state_dict, metadata)``, which is public.
        metadata, whole_state = frames.checkpoint_being_loaded()
        if metadata is not None:
            self._take_keys_of(metadata, whole_state)
        return super().items()

    def _take_keys_of(self, metadata: "Metadata", whole_state: object) -> None:
        if not getattr(metadata, "planner_data", None):
            return  # This checkpoint holds the whole state under one key.
        if metadata is self._fitted_to:
            return
        self._fitted_to = metadata
        path = _path_to(self, whole_state)
        if path is None:
            return
        placeholders = _placeholders_below(path, metadata)
        if placeholders:
            _add_empty_dicts(placeholders, self)
        self.clear()
        self.update(placeholders)

    def __deepcopy__(self, memo: dict[int, object]) -> "State":
        return State(copy.deepcopy(dict(self), memo))

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles as an OrderedDict, which ``torch.load(weights_only=True)`` accepts."""
        return OrderedDict, (), None, None, iter(super().items())


def was_absent(state: object) -> bool:
    """Returns whether DCP has found nothing for this state in the checkpoint."""
    return isinstance(state, State) and not state


def _path_to(wanted: State, container: object) -> _Path | None:
    """Returns the keys that lead from `container` to `wanted`, as DCP writes such a path."""
    if container is wanted:
        return ()
    children: list[tuple[str | int, object]] = []
    if isinstance(container, Mapping):
        children = [(str(key), container[key]) for key in container]
    elif isinstance(container, list):
        children = list(enumerate(container))
    for key, child in children:
        rest = _path_to(wanted, child)
        if rest is not None:
            return (key, *rest)
    return None


def _placeholders_below(prefix: _Path, metadata: "Metadata") -> dict[str, Any]:
    """Returns nested dicts with a placeholder for each of the checkpoint's values below a path."""
    from torch.distributed.checkpoint._traverse import set_element
    from torch.distributed.checkpoint.metadata import TensorStorageMetadata

    placeholders: dict[str, Any] = {}
    for key, path in metadata.planner_data.items():
        if len(path) <= len(prefix) or tuple(path[: len(prefix)]) != prefix:
            continue
        entry = metadata.state_dict_metadata[key]
        placeholder = None
        if isinstance(entry, TensorStorageMetadata):  # DCP loads a tensor in place.
            placeholder = torch.empty(entry.size, dtype=entry.properties.dtype)
        set_element(placeholders, path[len(prefix) :], placeholder)
    return placeholders


def _add_empty_dicts(saved: dict[str, Any], present: Mapping[str, object]) -> None:
    """Puts back the empty dicts that a state has, since DCP stores nothing for an empty dict."""
    for key in present:
        if isinstance(present[key], Mapping) and not present[key]:
            saved.setdefault(key, {})
    if "rules" in saved:  # This is a Clipper's state, which always has these two keys.
        saved.setdefault("learned", {})
        saved.setdefault("parameters", {})
    for key, value in saved.items():
        if not isinstance(value, dict):
            continue
        present_value = present.get(key)
        if not isinstance(present_value, Mapping):
            present_value = {}
        _add_empty_dicts(value, present_value)
