"""torch's pipeline stages and schedules, which hold their modules and name their group."""

import sys
from typing import Any

import torch.distributed as dist


def is_schedule_or_stage(model: Any) -> bool:
    pipelining = sys.modules.get("torch.distributed.pipelining")
    if pipelining is None:
        return False
    kinds = (pipelining.stage._PipelineStageBase, pipelining.schedules._PipelineSchedule)
    return isinstance(model, kinds)


def unstaged(items: list[Any]) -> tuple[list[Any], Any]:
    """If these are stages or schedules, their modules and their group. Else themselves and None."""
    if not items or not is_schedule_or_stage(items[0]) or not all(map(is_schedule_or_stage, items)):
        return items, None
    stages = [stage for item in items for stage in _stages_of(item)]
    group = stages[0].group or dist.group.WORLD
    if any((stage.group or dist.group.WORLD) is not group for stage in stages):
        raise ValueError(
            "these pipeline stages have different process groups; pass their modules, and name "
            "the groups in sharded_over="
        )
    return [stage.submod for stage in stages], group


def _stages_of(item: Any) -> list[Any]:
    if hasattr(item, "submod"):
        return [item]
    return list(item._stages) if hasattr(item, "_stages") else [item._stage]
