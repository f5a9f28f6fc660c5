"""Lets ranks whose Clippers have different states save them in one distributed checkpoint.

`torch.distributed.checkpoint` takes a key that several ranks share for one value, and keeps any
rank's. But pipeline stages may hold different parameters under the same names, and ranks that train
apart have states of their own. So each rank repeats what is its own under ``by_stage``, with a key
that only the ranks with the same state share.
"""

from collections.abc import Mapping
from typing import Any

import torch.distributed as dist

from gradclip._layout.sharding import ShardingOptions
from gradclip._torch.checkpoints import State
from gradclip._torch.groups import is_mesh, ranks_in
from gradclip._torch.parameters import is_distributed

BY_STAGE = "by_stage"
_KEYS_OF_A_STAGE = ("learned", "parameters")
_KEYS_OF_A_SCOPE = (*_KEYS_OF_A_STAGE, "steps", "skips_in_a_row")


def own_key(sharding: ShardingOptions) -> str:
    """Returns this rank's key in ``by_stage``."""
    parts = [_scope_key(sharding), _stage_key(sharding.stages)]
    return ",".join(part for part in parts if part)


def _scope_key(sharding: ShardingOptions) -> str:
    """Returns a key that tells apart the ranks, or groups of ranks, that train apart."""
    if sharding.scope == "global" or not is_distributed():
        return ""
    return f"rank{ranks_in(sharding.scope)[0]}"


def _stage_key(groups: Any) -> str:
    """Returns this rank's place in each group or mesh whose ranks hold other parameters."""
    if isinstance(groups, list | tuple):
        return ",".join(map(_stage_key, groups))
    if is_mesh(groups):
        return ",".join(map(str, groups.get_coordinate() or ()))
    return str(groups.rank())


def add_own_entries(state: Mapping[str, Any], sharding: ShardingOptions) -> State:
    """Returns the state, with what differs between ranks repeated under this rank's key."""
    result = State(state)
    if _scope_key(sharding) and dist.get_world_size() > 1:
        result[BY_STAGE] = {own_key(sharding): {key: state[key] for key in _KEYS_OF_A_SCOPE}}
    elif state["staged"] and state["parameters"]:
        result[BY_STAGE] = {own_key(sharding): {key: state[key] for key in _KEYS_OF_A_STAGE}}
    return result


def prefer_own_entries(state: Mapping[str, Any], sharding: ShardingOptions) -> Mapping[str, Any]:
    """Returns the state, with this rank's own entries in place of those that any rank saved."""
    by_stage = state.get(BY_STAGE)
    if not isinstance(by_stage, Mapping):
        return state
    own_entries = by_stage.get(own_key(sharding))
    if not isinstance(own_entries, Mapping):
        return state
    return _merged(state, own_entries)


def _merged(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two nested dicts. Where both have a value, that of `above` wins."""
    result = dict(below)
    for key in above:
        if isinstance(result.get(key), Mapping) and isinstance(above[key], Mapping):
            result[key] = _merged(result[key], above[key])
        else:
            result[key] = above[key]
    return result
