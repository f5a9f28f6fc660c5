"""What DistributedDataParallel and `Join` state outright."""

from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from gradclip._clip.check import advice
from gradclip._layout.plan import Plan
from gradclip._torch.modules import walk
from gradclip._torch.parameters import are_modules


def data_parallel_modules(items: list[Any]) -> list[Any]:
    modules = (module for root in items for module in walk(root)) if are_modules(items) else ()
    return [module for module in modules if isinstance(module, DistributedDataParallel)]


def sharded_over_replicas(items: list[Any], parameters: list[Any], plan: Plan) -> str:
    """`parameters` are in the plan's order."""
    for wrapper in data_parallel_modules(items):
        replicas = set(dist.get_process_group_ranks(wrapper.process_group))
        ignored = wrapper.parameters_to_ignore
        synced = {id(p) for name, p in wrapper.module.named_parameters() if name not in ignored}
        pairs = zip(parameters, plan.shardings, strict=True)
        kinds = {id(kind): kind for p, kind in pairs if id(p) in synced and p.requires_grad}
        for kind in kinds.values():
            tied = {group.ranks for group in kind.replicated_over}
            for group in (*kind.sharded_over, *plan.stages):
                both = sorted(replicas.intersection(group.ranks))
                if len(both) > 1 and group.ranks not in tied:
                    return advice.counted_twice(both, "DistributedDataParallel makes them equal")
    return ""


def is_joining(joinables: Sequence[Any]) -> bool:
    """Whether one of these is used in `Join`, where a rank may run out of data before the
    others."""
    configs = [each._join_config for each in joinables if hasattr(each, "_join_config")]
    return any(config.enable and not config.throw_on_early_termination for config in configs)
