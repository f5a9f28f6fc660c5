"""Carries the rule's state in the checkpoints of a Megatron-Core optimizer."""

import json
from collections.abc import Callable
from typing import Any

from torch.distributed import ProcessGroup

from gradclip import Attachment
from gradclip.integrations._megatron.protocols import MegatronOptimizer, chained_optimizers
from gradclip.integrations._stages import resume_from_json, state_of_all_stages

_STATE_KEY = Attachment.STATE_KEY


def add_state_to_checkpoints(
    attachment: Attachment, optimizer: MegatronOptimizer, pipeline_group: ProcessGroup
) -> None:
    """Puts the rule's state into the state of the first leaf optimizer.

    Megatron ignores an unknown key there, so the checkpoint also loads without gradclip.
    """

    def state_dict(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        """Only some ranks call this method, so each saves its own stage's state."""
        state = original(*args, **kwargs)
        _state_of_first_leaf(optimizer, state)[_STATE_KEY] = json.dumps(attachment.state_dict())
        return state

    def sharded_state_dict(
        original: Callable[..., object], *args: object, **kwargs: object
    ) -> object:
        """All ranks call this method, but plain values are saved from only the first rank."""
        state = original(*args, **kwargs)
        merged = state_of_all_stages(attachment, pipeline_group)
        _state_of_first_leaf(optimizer, state)[_STATE_KEY] = merged
        return state

    def load_state_dict(original: Callable[..., object], state_dict: object) -> object:
        resume_from_json(attachment, _state_of_first_leaf(optimizer, state_dict).get(_STATE_KEY))
        return original(state_dict)

    guard = _ReentryGuard()
    attachment.wrap(optimizer, "state_dict", guard.outermost_only(state_dict))
    attachment.wrap(optimizer, "sharded_state_dict", guard.outermost_only(sharded_state_dict))
    attachment.wrap(optimizer, "load_state_dict", guard.outermost_only(load_state_dict))


def _state_of_first_leaf(optimizer: MegatronOptimizer, state: Any) -> dict[str, Any]:
    """Returns the first leaf's dict within `state`, which nests as the chains do."""
    while members := chained_optimizers(optimizer):
        if len(members) > 1:  # A chain with one member passes that member's state on unchanged.
            state = state[0]
        optimizer = members[0]
    leaf_state: dict[str, Any] = state
    return leaf_state


class _ReentryGuard:
    """Keeps hooks from running twice when the optimizer's hooked methods call each other."""

    def __init__(self) -> None:
        self._is_inside_hook = False

    def outermost_only(self, hook: Callable[..., object]) -> Callable[..., object]:
        def guarded(original: Callable[..., object], *args: object, **kwargs: object) -> object:
            if self._is_inside_hook:
                return original(*args, **kwargs)
            self._is_inside_hook = True
            try:
                return hook(original, *args, **kwargs)
            finally:
                self._is_inside_hook = False

        return guarded
