"""Merges the states of all pipeline stages, so that a checkpoint loads under any pipeline split."""

import json

import torch.distributed as dist

from gradclip import Attachment


def state_of_all_stages(attachment: Attachment, pipeline_group: dist.ProcessGroup | None) -> str:
    """Returns the attachment's state as JSON, with the parameters of every stage in it.

    All ranks of `pipeline_group` must call this function.
    """
    own_state = dict(attachment.state_dict())
    states: list[object] = [own_state]
    if pipeline_group is not None and pipeline_group.size() > 1:
        states = [None] * pipeline_group.size()
        dist.all_gather_object(states, own_state, pipeline_group)
    return json.dumps(_merge(states))


def resume_from_json(attachment: Attachment, text: str | None) -> None:
    """Loads a state from JSON. `text` is None for a checkpoint that was made without gradclip."""
    if text is None:
        attachment.resume(None)
        return
    try:
        state = json.loads(text)
    except (TypeError, ValueError) as error:
        raise ValueError(f"This checkpoint's gradclip state is damaged: {error}") from None
    attachment.resume(state)


def _merge(states: list[object]) -> object:
    """Returns the union of nested dicts.

    The stages' states differ only in the parameters' names, which are keys. So any value that is
    not a dict is taken from the first stage that has it.
    """
    if not isinstance(states[0], dict):
        return states[0]
    dicts = [state for state in states if isinstance(state, dict)]
    keys = dict.fromkeys(key for state in dicts for key in state)
    return {key: _merge([state[key] for state in dicts if key in state]) for key in keys}
