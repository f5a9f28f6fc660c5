"""What Megatron-Core's parameters are called in the whole model, and which ranks hold them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, cast

from megatron.core import parallel_state
from megatron.core.tensor_parallel import (
    ColumnParallelLinear,
    RowParallelLinear,
    VocabParallelEmbedding,
)
from torch import Tensor, nn
from torch.distributed import ProcessGroup

from gradclip import Sharding
from gradclip.integrations._megatron.groups import norm_group_of
from gradclip.integrations._megatron.protocols import ModelChunk

# These layers' weights are sharded. Megatron marks a weight as such only if it has initialized it.
_TENSOR_PARALLEL_LAYERS = (ColumnParallelLinear, RowParallelLinear, VocabParallelEmbedding)
# The second group is an expert's number. Each rank numbers its own experts from 0.
_EXPERT_NUMBER = re.compile(r"(local_experts\.|linear_fc\d\.(?:weight|bias))(\d+)")
_OUTPUT_WEIGHT = re.compile(r"(lm_head\.)?output_layer\.weight$")


class _LocatedParameter(NamedTuple):
    name: str  # Its name in the model as it would be without pipeline parallelism.
    parameter: Tensor
    path: list[nn.Module]  # The modules from the chunk down to the one that owns the parameter.


class StageLayout:
    """The parameters of this rank's pipeline stage, and how each is sharded.

    All ranks of one stage list the same parameters, in the same order.

    Args:
        chunks: The stage's model chunks.
        has_distributed_optimizer: Whether the gradients are sharded over the data-parallel ranks.
        with_replicas: Also name the data-parallel replicas, which `check_replicas` compares.

    Attributes:
        named_parameters: The parameters by name. Another rank's expert is an empty tensor here.
        shardings: Each parameter's `Sharding`, under the parameter's id.
        pipeline_group: The ranks that hold the other stages.
        splits_rows: Whether this rank's shard of some gradient does not show the gradient's rows.
    """

    def __init__(
        self, chunks: Sequence[ModelChunk], *, has_distributed_optimizer: bool, with_replicas: bool
    ) -> None:
        self._first_chunk = chunks[0]  # All chunks have the same process groups.
        self._has_distributed_optimizer = has_distributed_optimizer
        self._with_replicas = with_replicas
        self._tensor_group = _tensor_parallel_group(self._first_chunk)
        self.pipeline_group = self._first_chunk.pp_group

        self.shardings: dict[int, Sharding] = {}
        named: dict[str, Tensor] = {}
        for chunk in chunks:
            for local_name, own_parameter, path in _locate_parameters(cast(nn.Module, chunk)):
                sharding = self._sharding(own_parameter, path)
                for name, parameter in self._with_other_experts(local_name, own_parameter).items():
                    if named.setdefault(name, parameter) is not parameter:
                        raise RuntimeError(
                            f"gradclip cannot tell apart two parameters named {name!r} on this "
                            "rank. Pass the chunks of only one Megatron model as model=."
                        )
                    self.shardings[id(parameter)] = sharding
        self.named_parameters = {name: named[name] for name in sorted(named, key=_natural_order)}

        is_sharded = any(sharding.sharded_over for sharding in self.shardings.values())
        self.splits_rows = is_sharded or has_distributed_optimizer

    def _sharding(self, parameter: Tensor, path: list[nn.Module]) -> Sharding:
        chunk = self._first_chunk
        sharded_over: list[ProcessGroup | None] = []
        if _is_expert_parallel(parameter):
            tensor_group = _expert_tensor_parallel_group(path)
            data_group = chunk.intra_expt_dp_group
            self._check_groups_nest(tensor_group.size())
            sharded_over.append(chunk.ep_group)
        else:
            tensor_group = self._tensor_group
            data_group = chunk.intra_dp_cp_group
        if _is_tensor_parallel(parameter, owner=path[-1]):
            sharded_over.append(tensor_group)
        if self._has_distributed_optimizer:
            sharded_over.append(data_group)

        replicated_over: list[ProcessGroup | None] = []
        if self._with_replicas and self._has_distributed_optimizer:
            # A chunk has this group only if there are several instances of the optimizer.
            replicated_over.append(getattr(chunk, "inter_dist_opt_group", None))
        elif self._with_replicas:
            replicated_over.append(data_group)
        if getattr(parameter, "shared_embedding", False):
            replicated_over.append(_embedding_group(path))
        elif getattr(parameter, "shared", False):
            raise RuntimeError(
                "gradclip cannot clip under Megatron with a parameter that is marked `shared` but "
                "is not a tied embedding, because it cannot tell which ranks hold the replicas."
            )
        return Sharding(
            sharded_over=_with_several_ranks(sharded_over),
            replicated_over=_with_several_ranks(replicated_over),
        )

    def _check_groups_nest(self, expert_tensor_size: int) -> None:
        tensor_size = self._tensor_group.size()
        all_experts_size = expert_tensor_size * self._first_chunk.ep_group.size()
        for size in (expert_tensor_size, all_experts_size):
            if size % tensor_size != 0 and tensor_size % size != 0:
                raise RuntimeError(
                    "gradclip cannot clip under Megatron with tensor parallelism over "
                    f"{tensor_size} ranks and experts over {size} ranks. One of these numbers must "
                    "divide the other."
                )

    def _with_other_experts(self, name: str, parameter: Tensor) -> dict[str, Tensor]:
        """Returns the parameter by name. For an expert, it adds a placeholder for each other rank.

        The names then have the experts' numbers in the whole model.
        """
        match = _EXPERT_NUMBER.search(name)
        if match is None or not _is_expert_parallel(parameter):
            return {name: parameter}
        group = self._first_chunk.ep_group
        experts_per_rank = self._first_chunk.config.num_moe_experts // group.size()
        prefix, local_number, suffix = name[: match.start(2)], int(match[2]), name[match.end(2) :]
        experts = {}
        for rank in range(group.size()):
            global_name = f"{prefix}{rank * experts_per_rank + local_number}{suffix}"
            if rank == group.rank():
                experts[global_name] = parameter
            else:
                experts[global_name] = _placeholder_like(parameter)
        return experts


def _locate_parameters(chunk: nn.Module) -> list[_LocatedParameter]:
    """Returns each of the chunk's parameters once, with its name and the modules above it."""
    located: dict[int, _LocatedParameter] = {}
    for prefix, path in _walk("", [chunk]):
        for key, parameter in path[-1].named_parameters(recurse=False):
            name = prefix + key
            # Both replicas of a tied embedding get one name, so that they fall into one group.
            if getattr(parameter, "shared", False):
                name = _OUTPUT_WEIGHT.sub("embedding.word_embeddings.weight", name)
            located.setdefault(id(parameter), _LocatedParameter(name, parameter, path))
    return list(located.values())


def module_names(chunks: Iterable[nn.Module]) -> dict[nn.Module, str]:
    """Returns each module's name in the model as it would be without pipeline parallelism."""
    walked = (each for chunk in chunks for each in _walk("", [chunk]))
    return {path[-1]: prefix.removesuffix(".") for prefix, path in walked}


def _walk(prefix: str, path: list[nn.Module]) -> Iterator[tuple[str, list[nn.Module]]]:
    """Yields the prefix and the path of the last module in `path`, and of all modules in it."""
    yield prefix, path
    for key, child in path[-1].named_children():
        layer_number = getattr(child, "layer_number", None)
        if key.isdigit() and layer_number:
            # Each stage counts its layers from 0. `layer_number` counts all layers from 1.
            child_prefix = f"{prefix}{layer_number - 1}."
        elif key == "module" and not prefix:  # Megatron's wrappers keep the model here.
            child_prefix = ""
        else:
            child_prefix = f"{prefix}{key}."
        yield from _walk(child_prefix, [*path, child])


def _placeholder_like(expert: Tensor) -> Tensor:
    """Returns an empty parameter for another rank's expert, in the same norm group as `expert`."""
    placeholder = nn.Parameter(expert.new_empty(0))
    placeholder.grad_norm_group = norm_group_of(expert)  # type: ignore[attr-defined]
    return placeholder


def _natural_order(name: str) -> list[int | str]:
    """Returns a sort key under which layer 9 comes before layer 10."""
    return [int(token) if token.isdigit() else token for token in re.split(r"(\d+)", name)]


def _is_expert_parallel(parameter: Tensor) -> bool:
    """Returns whether the parameter is an expert's, and is reduced over the experts' own groups."""
    return not getattr(parameter, "allreduce", True)


def _is_tensor_parallel(parameter: Tensor, *, owner: nn.Module) -> bool:
    if isinstance(owner, _TENSOR_PARALLEL_LAYERS) and parameter is owner.weight:
        return True
    return bool(getattr(parameter, "tensor_model_parallel", False))


# Process groups. A module that does not name its own group uses Megatron's global group.


def _with_several_ranks(groups: Iterable[ProcessGroup | None]) -> list[ProcessGroup] | None:
    """Returns the groups that have more than one rank, or None if there are no such groups."""
    return [group for group in groups if group is not None and group.size() > 1] or None


def _tensor_parallel_group(chunk: ModelChunk) -> ProcessGroup:
    group: ProcessGroup | None = getattr(chunk, "tp_group", None)
    if group is None:  # A chunk has this attribute from 0.15 on.
        return cast(ProcessGroup, parallel_state.get_tensor_model_parallel_group())
    return group


def _expert_tensor_parallel_group(path: list[nn.Module]) -> ProcessGroup:
    group = None
    for module in path:
        # This finds the module that holds the experts, and not the MoE layer around it.
        if hasattr(module, "num_local_experts") and not hasattr(module, "router"):
            group = getattr(module, "tp_group", None)
            break
    return cast(ProcessGroup, group or parallel_state.get_expert_tensor_parallel_group())


def _embedding_group(path: list[nn.Module]) -> ProcessGroup:
    """Returns the ranks that hold the replicas of a tied embedding."""
    groups = (module.embd_group for module in path if hasattr(module, "embd_group"))
    return cast(ProcessGroup, next(groups, None) or parallel_state.get_embedding_group())
