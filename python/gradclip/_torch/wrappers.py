"""Finds the wrappers that keep a model in step across ranks, such as DistributedDataParallel.

A parameter does not know its wrapper, and most callers pass `model.parameters()`. So these
functions search the garbage collector's objects, which takes some tens of milliseconds.
"""

import gc
from collections.abc import Sequence
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gradclip._torch.modules import has_base_named, prefixes
from gradclip._torch.parameters import are_modules

# "DDP" is the class that torch's `replicate` adds to a module.
_DATA_PARALLEL_CLASSES = frozenset(
    {
        "DistributedDataParallel",
        "DDP",
        "FullyShardedDataParallel",
        "FSDPModule",
        "ShardedDataParallel",
        "DeepSpeedEngine",
    }
)
_STAGE_CLASSES = frozenset({"_PipelineStageBase"})

_Object = TypeVar("_Object")


def live_instances(kind: type[_Object]) -> list[_Object]:
    """Returns the live objects of a class that is written in Python, or of its subclasses."""
    classes = [kind]
    for each in classes:
        classes.extend(each.__subclasses__())
    return [each for each in gc.get_referrers(*classes) if issubclass(type(each), kind)]


def _live_modules_and_stages() -> list[Any]:
    # It goes by type, since `isinstance` would run the code of proxies and of lazy modules.
    objects = gc.get_objects()
    kinds = {id(kind): kind for kind in map(type, objects)}
    wanted = {key for key, kind in kinds.items() if _is_module_or_stage(kind)}
    return [each for each in objects if id(type(each)) in wanted]


class LiveWrappers:
    """All the wrappers that this process has at the moment. Do not keep it: it holds the models.

    Attributes:
        data_parallel: The modules that DDP, FSDP or a similar wrapper synchronizes.
        stages: The modules of torch's pipeline stages.
        prepared: The modules that Accelerate has prepared. For training, it wraps them too.
    """

    def __init__(self, items: list[Any]) -> None:
        """Modules in `items` are looked at too, since `gc.freeze` may hide them from the search."""
        self.data_parallel: list[nn.Module] = []
        self.stages: list[nn.Module] = []
        self.prepared: list[nn.Module] = []
        given = prefixes(items) if are_modules(items) else ()
        candidates = {id(each): each for each in (*given, *_live_modules_and_stages())}
        for each in candidates.values():
            attributes = vars(each)
            if not isinstance(each, nn.Module):
                if "submod" in attributes:
                    self.stages.append(each.submod)
            elif "_modules" not in attributes:
                continue  # Its constructor has not run.
            elif has_base_named(type(each), _DATA_PARALLEL_CLASSES):
                self.data_parallel.append(each)
            elif attributes.get("_is_accelerate_prepared"):
                self.prepared.append(each)


def _is_module_or_stage(kind: type) -> bool:
    return issubclass(kind, nn.Module) or has_base_named(kind, _STAGE_CLASSES)


def managed_parameters(wrapper: nn.Module) -> list[Tensor]:
    """Returns a wrapper's parameters, without those that DDP has been told to ignore."""
    if not isinstance(wrapper, DistributedDataParallel):
        return list(wrapper.parameters())
    if "parameters_to_ignore" not in vars(wrapper):
        return []  # Its constructor has failed.
    named = wrapper.module.named_parameters()
    return [parameter for name, parameter in named if name not in wrapper.parameters_to_ignore]


def ddp_modules_in(items: list[Any]) -> list[DistributedDataParallel]:
    """Returns the DistributedDataParallel modules among the items and their children."""
    if not are_modules(items):
        return []
    return [module for module in prefixes(items) if isinstance(module, DistributedDataParallel)]


def ddp_modules_around(parameters: Sequence[Tensor]) -> list[DistributedDataParallel]:
    """Searches for the DistributedDataParallel modules that manage any of these parameters."""
    ids = set(map(id, parameters))
    wrappers = live_instances(DistributedDataParallel)
    return [each for each in wrappers if not ids.isdisjoint(map(id, managed_parameters(each)))]


def ddp_ranks(wrapper: DistributedDataParallel) -> list[int]:
    return dist.get_process_group_ranks(wrapper.process_group)


def ddp_is_set_to_reduce(wrapper: DistributedDataParallel) -> bool:
    """Returns False if the user has taken over DDP's all-reduce, by no_sync() or by a hook."""
    # The second flag still shows a forward pass under no_sync() after that context has ended.
    is_syncing = wrapper.require_backward_grad_sync and wrapper.require_forward_param_sync
    return is_syncing and not vars(wrapper).get("_comm_hooks")


def ddp_misses_trainable_parameters(wrapper: DistributedDataParallel) -> bool:
    """Returns whether parameters were unfrozen or added after DDP had listed those to reduce."""
    reduced = wrapper._get_ddp_logging_data().get("num_parameter_tensors")
    trainable = sum(parameter.requires_grad for parameter in managed_parameters(wrapper))
    return reduced is not None and trainable > reduced


def join_settings(joinable: object) -> object | None:
    """Returns the settings of a `Join` under which a rank may run out of data early, or None.

    They stay on the DDP module or the optimizer after the context has ended.
    """
    settings = getattr(joinable, "_join_config", None)
    if settings is None or not settings.enable or settings.throw_on_early_termination:
        return None
    return settings  # type: ignore[no-any-return]


def is_held_by_join(joinable: object) -> bool:
    """Searches for a `Join` context that has this DDP module or optimizer."""
    from torch.distributed.algorithms.join import Join

    contexts = live_instances(Join)
    return any(each is joinable for join in contexts for each in vars(join).get("_joinables", ()))
