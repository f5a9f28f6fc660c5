"""Carries the rule's state in the checkpoints of a Megatron-Core optimizer."""

import json
from typing import Any

from gradclip import Attachment
from gradclip.integrations._stages import resume_from_json, state_of_all_stages

_KEY = Attachment.STATE_KEY


def add_state(attachment: Attachment, optimizer: Any, pipeline_group: Any) -> None:
    """The state lies in the first part's, where Megatron ignores it if gradclip is absent."""
    busy = False  # An optimizer's own methods call each other.

    def once(hook: Any) -> Any:
        def call(original: Any, *args: Any, **kwargs: Any) -> Any:
            nonlocal busy
            if busy:
                return original(*args, **kwargs)
            busy = True
            try:
                return hook(original, *args, **kwargs)
            finally:
                busy = False

        return call

    def first(state: Any) -> Any:
        part = optimizer
        while chained := getattr(part, "chained_optimizers", None):
            if len(chained) > 1:  # A chain of one passes its part's state on as it is.
                state = state[0]
            part = chained[0]
        return state

    def state_dict(original: Any, *args: Any, **kwargs: Any) -> Any:
        """Only some ranks call this, each for its own stage."""
        state = original(*args, **kwargs)
        first(state)[_KEY] = json.dumps(attachment.state_dict())
        return state

    def sharded_state_dict(original: Any, *args: Any, **kwargs: Any) -> Any:
        """All ranks call this, and plain values are saved from the first alone."""
        state = original(*args, **kwargs)
        first(state)[_KEY] = state_of_all_stages(attachment, pipeline_group)
        return state

    def load_state_dict(original: Any, state_dict: Any) -> Any:
        resume_from_json(attachment, first(state_dict).get(_KEY))
        return original(state_dict)

    for hook in (state_dict, sharded_state_dict, load_state_dict):
        attachment.wrap(optimizer, hook.__name__, once(hook))
