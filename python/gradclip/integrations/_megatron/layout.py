"""What Megatron-Core's parameters are called in the whole model, and which ranks hold them."""

import re
from typing import Any

from megatron.core import parallel_state
from megatron.core.tensor_parallel import (
    ColumnParallelLinear,
    RowParallelLinear,
    VocabParallelEmbedding,
)
from torch import Tensor, nn

from gradclip import Sharding

# Their weights are split. Megatron marks them so only when it initializes them itself.
_SPLIT_LAYERS = (ColumnParallelLinear, RowParallelLinear, VocabParallelEmbedding)
# A rank numbers its own experts from 0.
_EXPERT_NUMBER = re.compile(r"(local_experts\.|linear_fc\d\.(?:weight|bias))(\d+)")
_OUTPUT_WEIGHT = re.compile(r"(lm_head\.)?output_layer\.weight$")


class StageLayout:
    """This rank's pipeline stage. Ranks of one stage list the same parameters, in one order.

    Attributes:
        named: The parameters by name. Another rank's expert is an empty tensor here.
        shardings: Each one's `Sharding`, by id.
        pipeline_group: The ranks that hold the other stages.
        cuts_rows: Whether the rows of some gradient cannot be told from this rank's piece.
    """

    def __init__(self, chunks: list[Any], distributed_optimizer: bool, with_replicas: bool) -> None:
        """`with_replicas` also names the data-parallel copies, for `check_replicas`."""
        self._with_replicas = with_replicas
        self._wrapper = chunks[0]
        self._distributed_optimizer = distributed_optimizer
        self.pipeline_group = self._wrapper.pp_group
        self._tensor_group: Any = getattr(self._wrapper, "tp_group", None)
        if self._tensor_group is None:  # Before 0.15.
            self._tensor_group = parallel_state.get_tensor_model_parallel_group()
        self.shardings: dict[int, Sharding] = {}
        named: dict[str, Tensor] = {}
        for chunk in chunks:
            for name, parameter, path in _parameters(chunk):
                sharding = self._sharding(parameter, path)
                for its_name, tensor in self._spread(name, parameter).items():
                    if named.setdefault(its_name, tensor) is not tensor:
                        raise RuntimeError(
                            f"gradclip cannot tell apart two parameters named {its_name!r} on this "
                            "rank; model= takes the chunks of one Megatron model"
                        )
                    self.shardings[id(tensor)] = sharding
        self.named = dict(sorted(named.items(), key=lambda item: _in_number_order(item[0])))
        is_cut = any(sharding.sharded_over for sharding in self.shardings.values())
        self.cuts_rows = is_cut or distributed_optimizer

    def _sharding(self, parameter: Tensor, path: list[Any]) -> Sharding:
        wrapper = self._wrapper
        tensor_group, data_group, groups = self._tensor_group, wrapper.intra_dp_cp_group, []
        if _is_spread_expert(parameter):
            tensor_group, data_group = _expert_tensor_group(path), wrapper.intra_expt_dp_group
            groups.append(wrapper.ep_group)
            self._check_nested(tensor_group.size())
        is_split = isinstance(path[-1], _SPLIT_LAYERS) and parameter is path[-1].weight
        if is_split or getattr(parameter, "tensor_model_parallel", False):
            groups.append(tensor_group)
        copies = []
        if self._distributed_optimizer:
            groups.append(data_group)
        if self._with_replicas:
            instances = getattr(wrapper, "inter_dist_opt_group", None)
            copies.append(instances if self._distributed_optimizer else data_group)
        is_tied = getattr(parameter, "shared_embedding", False)
        if getattr(parameter, "shared", False) and not is_tied:
            raise RuntimeError(
                "gradclip cannot clip under Megatron with a parameter that is marked `shared` but "
                "is no tied embedding, since it cannot tell which ranks hold its copies"
            )
        if is_tied:
            copies.append(_embedding_group(path))
        return Sharding(sharded_over=_real(groups), replicated_over=_real(copies))

    def _check_nested(self, expert_tensor_size: int) -> None:
        tensor_size = self._tensor_group.size()
        for size in (expert_tensor_size, expert_tensor_size * self._wrapper.ep_group.size()):
            if size % tensor_size and tensor_size % size:
                raise RuntimeError(
                    f"gradclip cannot clip under Megatron with tensor parallelism over "
                    f"{tensor_size} ranks and experts over {size}: one must divide the other"
                )

    def _spread(self, name: str, parameter: Tensor) -> dict[str, Tensor]:
        """An expert's parameter, and its counterparts on the other ranks, by their own names."""
        found = _EXPERT_NUMBER.search(name) if _is_spread_expert(parameter) else None
        if found is None:
            return {name: parameter}
        group = self._wrapper.ep_group
        each = self._wrapper.config.num_moe_experts // group.size()
        before, after = name[: found.start(2)], name[found.end(2) :]
        return {
            f"{before}{rank * each + int(found[2])}{after}": (
                parameter if rank == group.rank() else _placeholder(parameter)
            )
            for rank in range(group.size())
        }


def _parameters(chunk: nn.Module) -> list[tuple[str, Tensor, list[Any]]]:
    """Each parameter's name in the unsplit model, and the modules that lead to it."""
    found: dict[int, tuple[str, Tensor, list[Any]]] = {}

    def visit(prefix: str, path: list[Any]) -> None:
        module = path[-1]
        for key, parameter in module.named_parameters(recurse=False):
            name = prefix + key
            if getattr(parameter, "shared", False):  # Both copies then fall into one group.
                name = _OUTPUT_WEIGHT.sub("embedding.word_embeddings.weight", name)
            found.setdefault(id(parameter), (name, parameter, path))
        for key, child in module.named_children():
            if key.isdigit() and getattr(child, "layer_number", None):  # A stage counts from 0.
                key = str(child.layer_number - 1)
            visit("" if not prefix and key == "module" else f"{prefix}{key}.", [*path, child])

    visit("", [chunk])
    return list(found.values())


def _placeholder(expert: Tensor) -> Tensor:
    """Stands for another rank's expert, which is clipped in the same group as this one."""
    placeholder = nn.Parameter(expert.new_empty(0))
    vars(placeholder)["grad_norm_group"] = getattr(expert, "grad_norm_group", None)
    return placeholder


def _real(groups: list[Any]) -> list[Any] | None:
    return [group for group in groups if group is not None and group.size() > 1] or None


def _in_number_order(name: str) -> list[Any]:
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _is_spread_expert(parameter: Tensor) -> bool:
    return not getattr(parameter, "allreduce", True)


def _expert_tensor_group(path: list[Any]) -> Any:
    groups = (getattr(module, "tp_group", None) for module in path if _holds_experts(module))
    return next(groups, None) or parallel_state.get_expert_tensor_parallel_group()


def _holds_experts(module: Any) -> bool:
    return hasattr(module, "num_local_experts") and not hasattr(module, "router")


def _embedding_group(path: list[Any]) -> Any:
    groups = (module.embd_group for module in path if hasattr(module, "embd_group"))
    return next(groups, None) or parallel_state.get_embedding_group()
