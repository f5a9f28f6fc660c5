"""Which ranks hold which gradients under DeepSpeed: ZeRO, experts, tensor shards and stages."""

import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from gradclip import Sharding

_EXPERT_NUMBER = re.compile(r"(?<=\bdeepspeed_experts\.)\d+")


def check_supported(engine: Any) -> None:
    optimizer, parameters = engine.optimizer, list(engine.module.parameters())
    folding = getattr(engine, "_autoep_folding_spec", None)
    obstacles = {
        "an engine without an optimizer": optimizer is None,
        "AutoEP folded with tensor parallelism": folding is not None and folding.tp_size > 1,
        "a fused QKV weight whose key and value rows are on all tensor-parallel ranks": any(
            hasattr(p, "_ds_replicated_kv_reducer") for p in parameters
        ),
        "Muon, which replaces gradients by updates": any(
            getattr(p, "use_muon", False) for p in parameters
        ),
        "ZenFlow": getattr(engine, "zenflow", False),
        "Apex's amp": hasattr(engine, "amp_enabled") and engine.amp_enabled(),
        "gradients offloaded to NVMe": getattr(optimizer, "swap_optimizer", False),
        "torch_autocast in fp16": getattr(engine, "torch_autocast_z0_gradscaler", None)
        or getattr(optimizer, "torch_autocast_gradscaler", None),
    }
    for obstacle, present in obstacles.items():
        if present:
            raise RuntimeError(f"gradclip cannot clip under DeepSpeed with {obstacle}")


class EngineLayout:
    """What a Clipper needs to know of an engine.

    Args:
        partitions: The parameters of DeepSpeed's optimizer wrapper, each with the group over which
            ZeRO cuts its gradient, or None.

    Attributes:
        model: The module, or with DeepSpeed's `MoE` layers its named parameters.
        parameters: Those to clip, if the optimizer has more than the module.
        keywords: For the Clipper.
        cuts_rows: Whether some rank holds only a part of a gradient.
    """

    def __init__(self, engine: Any, partitions: dict[Tensor, Any]) -> None:
        from deepspeed.utils import bwc

        module, mpu = engine.module, engine.mpu
        self._partitions = partitions
        self._tensor_group = None
        if bwc.bwc_tensor_model_parallel_world_size(mpu) > 1:
            self._tensor_group = bwc.bwc_tensor_model_parallel_group(mpu)
        self._tied = dict(getattr(module, "get_tied_weights_and_groups", list)())
        self._shardings: dict[Tensor, Sharding] = {}
        named = dict(self._with_all_experts(module))
        own = set(module.parameters())
        outside = [parameter for parameter in partitions if parameter not in own]
        for parameter in outside:
            self._describe(parameter, parameter)
        self.model = named if len(named) > len(own) else module
        self.parameters = [*named.values(), *outside] if outside else None
        self.keywords: dict[str, Any] = {"layout": self._shardings.get} if self._shardings else {}
        if bwc.bwc_pipeline_parallel_world_size(mpu) > 1:
            self.keywords["sharded_over"] = bwc.bwc_pipeline_parallel_group(mpu)
        self.cuts_rows = any(s.sharded_over and not s.whole for s in self._shardings.values())

    def _with_all_experts(self, module: nn.Module) -> Iterator[tuple[str, Tensor]]:
        """Each rank numbers its experts from 0. Here they get the numbers that DeepSpeed's
        checkpoints use, and other ranks' experts get stand-ins without memory or gradient, so that
        every expert has its own name, norm and state on all ranks."""
        for name, parameter in module.named_parameters():
            group, number = _expert_group(parameter), _EXPERT_NUMBER.search(name)
            if group is None or number is None:
                yield name, self._describe(parameter, parameter)
                continue
            before, after = name[: number.start()], name[number.end() :]
            count = len(module.get_submodule(before.rstrip(".")))  # type: ignore[arg-type]
            for rank in range(group.size()):
                held = parameter
                if rank != group.rank():
                    held = nn.Parameter(parameter.new_zeros(()).expand(parameter.shape))
                self._describe(held, parameter, on_one_rank=True)
                yield f"{before}{rank * count + int(number[0])}{after}", held

    def _describe(self, held: Tensor, like: Tensor, on_one_rank: bool = False) -> Tensor:
        marks = (getattr(like, mark, False) for mark in ("model_parallel", "tensor_model_parallel"))
        cuts = [self._partitions.get(like), self._tensor_group if any(marks) else None]
        groups = tuple(group for group in (*cuts, _expert_group(like)) if group is not None)
        if groups or like in self._tied:
            whole = on_one_rank and len(groups) == 1
            self._shardings[held] = Sharding(groups or None, self._tied.get(like), whole)
        return held


def _expert_group(parameter: Tensor) -> Any:
    """The ranks that hold other experts of the same layer, if there are any."""
    if getattr(parameter, "allreduce", True):
        return None
    from deepspeed.utils import groups

    group = groups._get_expert_parallel_group(parameter.group_name)  # type: ignore[attr-defined]
    return group if group.size() > 1 else None
