"""Compares the replicas of each gradient by a checksum of their bits, for `check_replicas`."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip._backend.gradients import in_plan_order
from gradclip._layout.plan import Plan
from gradclip._layout.resolved import ResolvedSharding
from gradclip._layout.sharding import ShardingOptions
from gradclip._torch.groups import Ranks, ReduceGroup, named_groups, whole_scope
from gradclip._torch.modules import prefixes
from gradclip._torch.parameters import ParamsAndGrads, are_modules
from gradclip._torch.wrappers import ddp_modules_in

_INTEGERS_BY_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class Mismatch(NamedTuple):
    """A parameter whose replicas have different gradients.

    `ranks` are those that differ from the majority, or all of them if there is no majority.
    """

    name: str
    ranks: list[int]


@torch.no_grad()
def mismatches(
    items: list[Any], found: ParamsAndGrads, plan: Plan, options: ShardingOptions
) -> list[Mismatch]:
    """Returns the parameters whose replicas differ. It communicates, and waits for the device."""
    grads = in_plan_order(found.locals, plan, cut=True)
    ranks_by_index = []
    for group, indices in _replica_groups(items, plan, options):
        ranks = sorted(group.ranks)
        table = _gather_checksums(group, [grads[index] for index in indices], found.device)
        for index, checksums in zip(indices, table, strict=True):
            if len(set(checksums)) == 1:
                continue
            ((usual, votes),) = Counter(checksums).most_common(1)
            differing = ranks
            if 2 * votes > len(ranks):
                pairs = zip(ranks, checksums, strict=True)
                differing = [rank for rank, checksum in pairs if checksum != usual]
            ranks_by_index.append((index, differing))
    if not ranks_by_index:  # Listing the parameters is slow, and most steps need no name.
        return []
    parameters = plan.native.parameters()
    return [Mismatch(parameters[index].name, differing) for index, differing in ranks_by_index]


def describe(found: list[Mismatch]) -> str:
    """Returns the text of the warning."""
    name, ranks = found[0]
    where = f"on rank {ranks[0]}"
    if len(ranks) > 1:
        where = f"among ranks {', '.join(map(str, ranks))}"
    more = f", and so do {len(found) - 1} more" if len(found) > 1 else ""
    return (
        f"The replicas of the gradient of {name!r} differ {where}{more}. Either an all-reduce is "
        "missing, or hardware is failing. See replica_mismatches in each report."
    )


def _gather_checksums(
    group: ReduceGroup, grads: list[Tensor | None], device: torch.device
) -> list[list[int]]:
    """Returns, for each gradient, the checksums of the group's ranks in ascending order."""
    ranks = sorted(group.ranks)
    counts = torch.tensor([len(grads), -len(grads)], device="cpu")
    group.all_reduce(counts, largest=True)
    if counts.sum() != 0:
        raise ValueError(
            f"check_replicas takes ranks {ranks} to hold replicas of the same parameters, but they "
            "list different numbers of them. Name pipeline stages in sharded_over=."
        )
    table = torch.zeros(len(ranks), len(grads), dtype=torch.int64, device="cpu")
    checksums = {i: _checksum(grad).to(device) for i, grad in enumerate(grads) if grad is not None}
    if checksums:
        own_row = table[ranks.index(dist.get_rank())]
        own_row[list(checksums)] = torch.stack(list(checksums.values())).cpu().long()
    group.all_reduce(table)
    return table.T.tolist()


def _checksum(gradient: Tensor) -> Tensor:
    """Adds up the elements' bits, with wrap-around.

    Any one flipped bit changes the sum. Neither the strides nor the device do.
    """
    values = gradient
    if values.layout != torch.strided:
        values = values.detach().resolve_conj()
        if values.is_sparse:
            values = values.coalesce()
        values = values.values()
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    integer = _INTEGERS_BY_SIZE[values.element_size()]
    return values.resolve_neg().view(integer).sum(dtype=integer)


def _wrappers_replica_groups(items: list[Any]) -> list[ReduceGroup]:
    """Returns the groups of replicas that only a wrapper knows of: DDP's, and FSDP1's."""
    if not are_modules(items):
        return []
    groups: list[dist.ProcessGroup | None] = [
        module.process_group for module in ddp_modules_in(items)
    ]
    for module in prefixes(items):
        handle = vars(module).get("_handle")
        if handle is not None and handle.uses_sharded_strategy:
            groups.append(getattr(module, "_inter_node_pg", None))
        elif handle is not None:
            groups.append(handle.process_group)
    return named_groups(list({id(group): group for group in groups}.values()), "check_replicas")


def _replica_groups(
    items: list[Any], plan: Plan, options: ShardingOptions
) -> list[tuple[ReduceGroup, list[int]]]:
    """Returns each group of ranks that hold replicas, with the indices of those parameters."""
    data_parallel = _wrappers_replica_groups(items)
    # Parameters that are sharded alike share one object.
    kinds = {id(sharding): sharding for sharding in plan.shardings}
    layout_groups = {
        group.ranks: group
        for sharding in kinds.values()
        for group in (*sharding.mesh_groups, *sharding.sharded_over)
    }
    if not (data_parallel or layout_groups or options.names_groups) and options.scope != "local":
        data_parallel = whole_scope(options.scope)

    def groups_of(sharding: ResolvedSharding) -> list[ReduceGroup]:
        differing = (*sharding.mesh_shards, *sharding.sharded_over, *sharding.partial, *plan.stages)
        mesh = set(sharding.mesh)
        beside_mesh = [g for g in layout_groups.values() if len(mesh.intersection(g.ranks)) <= 1]
        replicated = [
            group
            for group in (*data_parallel, *sharding.mesh_groups, *beside_mesh)
            if all(group.shared_ranks(other) == 1 for other in differing)
        ]
        return list({g.ranks: g for g in (*replicated, *sharding.replicated_over)}.values())

    groups_by_kind = {key: groups_of(sharding) for key, sharding in kinds.items()}
    groups: dict[Ranks, ReduceGroup] = {}
    indices: dict[Ranks, list[int]] = defaultdict(list)
    for index, sharding in enumerate(plan.shardings):
        for group in groups_by_kind[id(sharding)]:
            groups[group.ranks] = group
            indices[group.ranks].append(index)
    # All ranks must take their groups in the same order.
    return [(groups[ranks], indices[ranks]) for ranks in sorted(groups, key=sorted)]
