"""The parameters that Megatron-Core clips by a norm of their own, as groups of the Clipper."""

from typing import Any

from torch import Tensor

from gradclip import Attachment, Rule


def separate_groups(
    attachment: Attachment, named: dict[str, Tensor], model_config: Any, optimizer_config: Any
) -> list[dict[str, Any]]:
    """They follow from the settings, so that a stage without such parameters has them too."""
    indexer_limit = getattr(optimizer_config, "dsa_indexer_clip_grad", None)
    if indexer_limit is not None:  # Megatron then clips detached heads with the rest.
        members = [each for name, each in named.items() if "indexer" in name.split(".")[:-1]]
        rule = Rule.from_settings(max(indexer_limit, 0))
        return [{"name": "indexer", "params": members, "rule": rule}]

    members = [each for each in named.values() if getattr(each, "grad_norm_group", None)]
    if getattr(model_config, "mtp_detach_heads", False) and model_config.mtp_num_layers:
        rule_of_heads = _like_the_main_rule(attachment, max(optimizer_config.clip_grad, 0))
        return [{"name": "mtp", "params": members, "rule": rule_of_heads}]
    if members:
        raise RuntimeError(
            "gradclip cannot clip under Megatron with a grad_norm_group that mtp_detach_heads did "
            "not set, since other stages cannot know of it. Use attach's groups= instead"
        )
    return []


def _like_the_main_rule(attachment: Attachment, limit: float) -> Any:
    if attachment.keeps_limit:
        return Rule.from_settings(limit)
    if attachment.wants_limit:
        return Rule.parse(attachment.rule, limit or float("inf"))
    return attachment.rule
