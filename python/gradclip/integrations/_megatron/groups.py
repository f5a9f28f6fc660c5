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
        rule = _by_norm(attachment, max(indexer_limit, 0))
        return [{"name": "indexer", "params": members, "rule": rule}]

    members = [each for each in named.values() if getattr(each, "grad_norm_group", None)]
    if getattr(model_config, "mtp_detach_heads", False) and model_config.mtp_num_layers:
        rule_of_heads = _like_the_main_rule(attachment, max(optimizer_config.clip_grad, 0))
        return [{"name": "mtp", "params": members, "rule": rule_of_heads}]
    declared = {group.get("name") for group in attachment.options["groups"]}
    if any(each.grad_norm_group not in declared for each in members):  # type: ignore[attr-defined]
        raise RuntimeError(
            "gradclip cannot clip under Megatron with a grad_norm_group that mtp_detach_heads did "
            "not set, since other stages cannot know of it. Give attach's groups= one of that name"
        )
    return []


def _by_norm(attachment: Attachment, limit: float) -> Rule:
    order = 2.0 if attachment.norm_type is None else attachment.norm_type
    eps = 1e-6 if attachment.eps is None else attachment.eps
    return Rule.from_settings(limit, "norm", order, eps)


def _like_the_main_rule(attachment: Attachment, limit: float) -> Any:
    if attachment.keeps_limit:
        return _by_norm(attachment, limit)
    if attachment.wants_limit:
        return Rule.parse(attachment.rule, limit or float("inf"))
    return attachment.rule
