"""Turns the parameters that Megatron-Core clips by a separate norm into groups of the Clipper."""

import math
from collections.abc import Mapping

from torch import Tensor

from gradclip import Attachment, Rule
from gradclip.integrations._megatron.protocols import ModelConfig, OptimizerConfig

# The group of multi-token prediction heads, under `mtp_detach_heads`. The name is Megatron's.
DETACHED_HEADS = "mtp"


def separate_groups(
    attachment: Attachment,
    named_parameters: Mapping[str, Tensor],
    model_config: ModelConfig,
    optimizer_config: OptimizerConfig,
) -> list[dict[str, object]]:
    """Returns the groups in the form that a Clipper's ``groups=`` takes.

    Which groups exist follows from the settings alone. So all pipeline stages have the same groups,
    even a stage that has none of their parameters.
    """
    indexer_limit = getattr(optimizer_config, "dsa_indexer_clip_grad", None)
    if indexer_limit is not None:  # Megatron then clips detached heads with the rest of the model.
        indexers = [
            parameter
            for name, parameter in named_parameters.items()
            if "indexer" in name.split(".")[:-1]
        ]
        rule: object = attachment.framework_rule(indexer_limit, "norm", 2.0)
        return [{"name": "indexer", "params": indexers, "rule": rule}]

    marked = [parameter for parameter in named_parameters.values() if norm_group_of(parameter)]
    if getattr(model_config, "mtp_detach_heads", False) and model_config.mtp_num_layers:
        rule = _same_rule_as_model(attachment, max(optimizer_config.clip_grad, 0))
        return [{"name": DETACHED_HEADS, "params": marked, "rule": rule}]

    users_groups = {group.get("name") for group in attachment.options["groups"]}
    if any(norm_group_of(parameter) not in users_groups for parameter in marked):
        raise RuntimeError(
            "gradclip cannot clip under Megatron with a grad_norm_group that mtp_detach_heads did "
            "not set, because the other stages cannot know of it. Pass a group of that name in "
            "attach's groups=."
        )
    return []


def norm_group_of(parameter: Tensor) -> str | None:
    """Returns the name under which Megatron takes a separate norm for this parameter, if any."""
    return getattr(parameter, "grad_norm_group", None)


def _same_rule_as_model(attachment: Attachment, limit: float) -> object:
    """Returns the rule that clips the rest of the model, given Megatron's limit."""
    if not attachment.rule_may_clip:
        return attachment.framework_rule(limit, "norm", 2.0)
    if attachment.wants_limit:
        return Rule.parse(attachment.rule, limit or math.inf)
    return attachment.rule
