"""torch's pipeline stages and schedules, which hold their modules and name their process group."""

import sys
from typing import Any

import torch.distributed as dist


def is_schedule_or_stage(model: object) -> bool:
    pipelining = sys.modules.get("torch.distributed.pipelining")
    if pipelining is None:
        return False
    kinds = (pipelining.stage._PipelineStageBase, pipelining.schedules._PipelineSchedule)
    return issubclass(type(model), kinds)


def unstaged(items: list[Any]) -> tuple[list[Any], "dist.ProcessGroup | None"]:
    """Returns the modules and the process group of pipeline stages or schedules.

    Any other items are returned as they are, with None for the group.
    """
    if not items or not is_schedule_or_stage(items[0]) or not all(map(is_schedule_or_stage, items)):
        return items, None
    stages = [stage for item in items for stage in _stages_of(item)]
    group = stages[0].group or dist.group.WORLD
    if any((stage.group or dist.group.WORLD) is not group for stage in stages):
        raise ValueError(
            "These pipeline stages have different process groups. Pass their modules, and name the "
            "groups in sharded_over=."
        )
    return [stage.submod for stage in stages], group


def _stages_of(schedule_or_stage: Any) -> list[Any]:
    if hasattr(schedule_or_stage, "submod"):
        return [schedule_or_stage]
    if hasattr(schedule_or_stage, "_stages"):
        return list(schedule_or_stage._stages)
    return [schedule_or_stage._stage]
