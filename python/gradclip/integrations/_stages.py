"""One state for all pipeline stages, for checkpoints that can be loaded under another split."""

import json
from typing import Any

import torch.distributed as dist

from gradclip import Attachment


def state_of_all_stages(attachment: Attachment, pipeline_group: Any) -> str:
    """The attachment's state as JSON, with every stage's parameters in it.

    All ranks of `pipeline_group`, which may be None, must call this.
    """
    states = [dict(attachment.state_dict())]
    if pipeline_group is not None and pipeline_group.size() > 1:
        mine, states = states[0], states * pipeline_group.size()
        dist.all_gather_object(states, mine, pipeline_group)
    return json.dumps(_union(states))


def resume_from_json(attachment: Attachment, text: str | None) -> None:
    """Loads such a state. None stands for a checkpoint that was made without gradclip."""
    try:
        state = None if text is None else json.loads(text)
    except (TypeError, ValueError) as error:
        raise ValueError(f"this checkpoint's gradclip state is damaged: {error}") from None
    attachment.resume(state)


def _union(values: list[Any]) -> Any:
    """Stages differ only in the parameters' names, which are keys."""
    if not isinstance(values[0], dict):
        return values[0]
    keys = dict.fromkeys(key for value in values for key in value)
    return {key: _union([value[key] for value in values if key in value]) for key in keys}
