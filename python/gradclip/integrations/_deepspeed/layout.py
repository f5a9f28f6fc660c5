"""Which ranks hold which gradients under DeepSpeed: ZeRO, experts, tensor shards and stages."""

import re
from collections.abc import Iterator, Mapping
from typing import cast

from torch import Tensor, nn
from torch.distributed import ProcessGroup

from gradclip import Sharding
from gradclip.integrations._deepspeed.gradients import FlatRuns
from gradclip.integrations._deepspeed.protocols import Engine, ExpertParameter

_EXPERT_NUMBER = re.compile(r"(?<=\bdeepspeed_experts\.)\d+")


def check_supported(engine: Engine) -> None:
    """Raises RuntimeError if the engine uses a feature under which gradclip cannot clip."""
    feature = _unsupported_feature(engine)
    if feature is not None:
        raise RuntimeError(f"gradclip cannot clip under DeepSpeed with {feature}.")


def _unsupported_feature(engine: Engine) -> str | None:
    """Returns the first such feature. Most of these attributes exist in only some versions."""
    optimizer = engine.optimizer
    if optimizer is None:
        return "an engine without an optimizer"
    folding = getattr(engine, "_autoep_folding_spec", None)
    if folding is not None and folding.tp_size > 1:
        return "AutoEP folded with tensor parallelism"
    parameters = list(engine.module.parameters())
    if any(hasattr(parameter, "_ds_replicated_kv_reducer") for parameter in parameters):
        return "a fused QKV weight whose key and value rows are on all tensor-parallel ranks"
    if any(getattr(parameter, "use_muon", False) for parameter in parameters):
        return "Muon, which replaces gradients by updates"
    if getattr(engine, "zenflow", False):
        return "ZenFlow"
    if hasattr(engine, "amp_enabled") and engine.amp_enabled():
        return "Apex's amp"
    if getattr(optimizer, "swap_optimizer", False):
        return "gradients offloaded to NVMe"
    scaler_without_zero = getattr(engine, "torch_autocast_z0_gradscaler", None)
    if scaler_without_zero or getattr(optimizer, "torch_autocast_gradscaler", None):
        return "torch_autocast in fp16"
    return None


class _Layout:
    """The Clipper's `layout`. It is also the `FlatLayout` from which sketches learn ZeRO's runs."""

    def __init__(self, shardings: Mapping[Tensor, Sharding], runs: FlatRuns) -> None:
        self._shardings = shardings
        self._runs = runs

    def __call__(self, parameter: Tensor) -> Sharding | None:
        return self._shardings.get(parameter)

    def flat_run(self, parameter: Tensor) -> tuple[tuple[int, ...], int] | None:
        return self._runs.get(parameter)


class EngineLayout:
    """Describes an engine's parameters, and the ranks that hold them, for a Clipper.

    Args:
        engine: The engine.
        zero_groups: The parameters that DeepSpeed's optimizer wrapper clips. Each maps to the
            process group over which ZeRO shards its gradient, or to None without ZeRO.
        zero_runs: Where this rank's shards lie under ZeRO. Only sketches need them.

    Attributes:
        model: The engine's module. If it has `MoE` layers whose experts lie on several ranks, this
            is a dict of named parameters, which includes the other ranks' experts.
        parameters: The parameters to clip, if the optimizer has some that the module lacks.
        keywords: The Clipper's keywords that describe the layout.
        splits_rows: Whether some rank holds only a shard of a gradient.
        has_unplaced_shards: Whether something other than ZeRO has split a gradient.
        shares_micro_batches: Whether several ranks work on one micro-batch, stages apart.
    """

    def __init__(
        self, engine: Engine, zero_groups: Mapping[Tensor, ProcessGroup | None], zero_runs: FlatRuns
    ) -> None:
        from deepspeed.utils import bwc

        module, mpu = engine.module, engine.mpu
        self._zero_groups = zero_groups
        self._runs = dict(zero_runs)
        self.has_unplaced_shards = False
        self._tensor_parallel_group: ProcessGroup | None = None
        if bwc.bwc_tensor_model_parallel_world_size(mpu) > 1:
            self._tensor_parallel_group = bwc.bwc_tensor_model_parallel_group(mpu)
        self._tied_groups = _groups_of_tied_weights(module)
        self._shardings: dict[Tensor, Sharding] = {}

        named = dict(self._name_and_record_parameters(module))
        in_module = set(module.parameters())
        only_in_optimizer = [parameter for parameter in zero_groups if parameter not in in_module]
        for parameter in only_in_optimizer:
            self._record_sharding(parameter, like=parameter)

        self.shares_micro_batches = (
            self._tensor_parallel_group is not None
            or getattr(engine, "sequence_parallel_size", 1) > 1
            or any(_expert_parallel_group(parameter) is not None for parameter in in_module)
        )
        self.model: nn.Module | dict[str, Tensor] = module
        if len(named) > len(in_module):
            self.model = named
        self.parameters: list[Tensor] | None = None
        if only_in_optimizer:
            self.parameters = [*named.values(), *only_in_optimizer]

        self.keywords: dict[str, object] = {}
        if self._runs:
            self.keywords["layout"] = _Layout(self._shardings, self._runs)
        elif self._shardings:  # The layout is called in every step, and a dict's method is quicker.
            self.keywords["layout"] = self._shardings.get
        if bwc.bwc_pipeline_parallel_world_size(mpu) > 1:
            self.keywords["sharded_over"] = bwc.bwc_pipeline_parallel_group(mpu)
        self.splits_rows = any(
            sharding.sharded_over and not sharding.whole for sharding in self._shardings.values()
        )

    def _name_and_record_parameters(self, module: nn.Module) -> Iterator[tuple[str, Tensor]]:
        """Yields the module's named parameters, with all ranks' experts, and records each sharding.

        Each rank numbers its own experts from 0. Here they get the numbers that DeepSpeed's
        checkpoints use. Another rank's expert gets a placeholder that has no memory and no
        gradient. So every expert has its own name, norm and state, which are the same on all ranks.
        """
        for name, parameter in module.named_parameters():
            expert_group = _expert_parallel_group(parameter)
            number = _EXPERT_NUMBER.search(name)
            if expert_group is None or number is None:
                self._record_sharding(parameter, like=parameter)
                yield name, parameter
                continue
            prefix, suffix = name[: number.start()], name[number.end() :]
            local_experts = cast(nn.ModuleList, module.get_submodule(prefix.rstrip(".")))
            for rank in range(expert_group.size()):
                if rank == expert_group.rank():
                    expert = parameter
                else:
                    expert = nn.Parameter(parameter.new_zeros(()).expand(parameter.shape))
                self._record_sharding(expert, like=parameter, is_single_expert=True)
                global_number = rank * len(local_experts) + int(number[0])
                yield f"{prefix}{global_number}{suffix}", expert

    def _record_sharding(
        self, parameter: Tensor, *, like: Tensor, is_single_expert: bool = False
    ) -> None:
        """Records that `parameter` is sharded in the way that DeepSpeed shards `like`."""
        candidates = [self._zero_groups.get(like)]
        if getattr(like, "model_parallel", False) or getattr(like, "tensor_model_parallel", False):
            candidates.append(self._tensor_parallel_group)
        candidates.append(_expert_parallel_group(like))
        groups = tuple(group for group in candidates if group is not None)
        splitting = candidates[1:-1] if is_single_expert else candidates[1:]
        if any(group is not None for group in splitting):
            self.has_unplaced_shards = True
        if like in self._runs:
            self._runs[parameter] = self._runs[like]
        if groups or like in self._tied_groups:
            self._shardings[parameter] = Sharding(
                sharded_over=groups or None,
                replicated_over=self._tied_groups.get(like),
                # An expert lies whole on one rank, unless a second group shards it further.
                whole=is_single_expert and len(groups) == 1,
            )


def _groups_of_tied_weights(module: nn.Module) -> dict[Tensor, ProcessGroup]:
    """Returns each tied weight of a `PipelineModule`, with the stages that hold its replicas."""
    get_tied_weights = getattr(module, "get_tied_weights_and_groups", None)
    if get_tied_weights is None:
        return {}
    return dict(get_tied_weights())


def _expert_parallel_group(parameter: Tensor) -> ProcessGroup | None:
    """Returns the ranks that hold the other experts of this parameter's layer, if there are any."""
    if getattr(parameter, "allreduce", True):  # DeepSpeed sets this to False on experts.
        return None
    from deepspeed.utils import groups

    group_name = cast(ExpertParameter, parameter).group_name
    group: ProcessGroup = groups._get_expert_parallel_group(group_name)
    if group.size() == 1:
        return None
    return group
