"""Compares the copies of replicated gradients, by a checksum of their bits."""

from collections import Counter, defaultdict
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gradclip._backend.gradients import in_plan_order
from gradclip._clip.check.wrappers import data_parallel_modules
from gradclip._layout.plan import Plan
from gradclip._layout.sharding import ShardingOptions
from gradclip._torch.groups import Ranks, ReduceGroup, named_groups, whole_scope
from gradclip._torch.modules import walk
from gradclip._torch.parameters import ParamsAndGrads, are_modules

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def _checksum(gradient: Tensor) -> Tensor:
    """The elements' bits, added up with wrap-around. Any one flipped bit changes it, and neither
    strides nor the device do."""
    values = gradient.detach().resolve_conj()
    if values.layout != torch.strided:
        values = (values.coalesce() if values.is_sparse else values).values()
    if values.is_complex():
        values = torch.view_as_real(values)
    integer = _INTEGERS[values.element_size()]
    return values.resolve_neg().view(integer).sum(dtype=integer).long()


def _data_parallel_groups(items: list[Any]) -> list[Any]:
    """Those that only a wrapper knows: DDP's, and the replicas of FSDP1."""
    groups = [module.process_group for module in data_parallel_modules(items)]
    for module in (m for root in items for m in walk(root)) if are_modules(items) else ():
        if (handle := vars(module).get("_handle")) is not None:
            copies = getattr(module, "_inter_node_pg", None)
            groups.append(copies if handle.uses_sharded_strategy else handle.process_group)
    return list({id(group): group for group in groups if group is not None}.values())


def _copies(
    items: list[Any], plan: Plan, options: ShardingOptions
) -> list[tuple[ReduceGroup, list[int]]]:
    """Each group of ranks that hold copies, with the parameters that they hold."""
    everywhere = named_groups(_data_parallel_groups(items), "check_replicas")
    spanned = {g.ranks: g for s in plan.shardings for g in (*s.mesh_groups, *s.sharded_over)}
    if not (everywhere or spanned or options.names_groups) and options.scope != "local":
        everywhere = whole_scope(options.scope)
    stages = plan.stages
    groups: dict[Ranks, ReduceGroup] = {}
    members: dict[Ranks, list[int]] = defaultdict(list)
    for i, sharding in enumerate(plan.shardings):
        cutting = [set(g.ranks) for g in (*sharding.mesh_shards, *sharding.sharded_over, *stages)]
        cutting += [set(g.ranks) for g in sharding.partial]
        beside = (g for g in spanned.values() if len(set(sharding.mesh) & set(g.ranks)) <= 1)
        candidates = [*everywhere, *sharding.mesh_groups, *beside]
        whole = [g for g in candidates if all(len(cut & set(g.ranks)) == 1 for cut in cutting)]
        for group in {g.ranks: g for g in (*whole, *sharding.replicated_over)}.values():
            groups[group.ranks] = group
            members[group.ranks].append(i)
    # All ranks take their groups in one order.
    return [(groups[ranks], members[ranks]) for ranks in sorted(groups, key=sorted)]


@torch.no_grad()
def mismatches(
    items: list[Any], found: ParamsAndGrads, plan: Plan, options: ShardingOptions
) -> list[dict[str, Any]]:
    """The parameters whose copies differ, each with the ranks that differ from the majority; or,
    where there is none, with all. It communicates, and waits for the device."""
    grads = in_plan_order(found.locals, plan, cut=True)
    names = [info.name for info in plan.native.parameters()]
    result = []
    for group, members in _copies(items, plan, options):
        counts = torch.tensor([len(members), -len(members)], device="cpu")
        group.all_reduce(counts, largest=True)
        if counts.sum() != 0:
            raise ValueError(
                f"check_replicas takes ranks {sorted(group.ranks)} to hold copies of the same "
                "parameters, but they list different numbers; name pipeline stages in sharded_over="
            )
        sums = {i: _checksum(grads[i]).to(found.device) for i in members if grads[i] is not None}
        known = dict(zip(sums, torch.stack([*sums.values()]).tolist() if sums else (), strict=True))
        ranks = sorted(group.ranks)
        table = torch.zeros(len(ranks), len(members), dtype=torch.int64, device="cpu")
        table[ranks.index(dist.get_rank())] = torch.tensor([known.get(i, 0) for i in members])
        group.all_reduce(table)
        for i, column in zip(members, table.T.tolist(), strict=True):
            ((usual, votes),) = Counter(column).most_common(1)
            if votes < len(ranks):
                pairs = zip(ranks, column, strict=True)
                odd = [rank for rank, its in pairs if its != usual or 2 * votes <= len(ranks)]
                result.append({"name": names[i], "ranks": odd})
    return result


def describe(found: list[dict[str, Any]]) -> str:
    first, more = found[0], f", and so do {len(found) - 1} more" if len(found) > 1 else ""
    ranks = ", ".join(map(str, first["ranks"]))
    where = f"on rank {ranks}" if len(first["ranks"]) == 1 else f"among ranks {ranks}"
    return (
        f"the copies of the gradient of {first['name']!r} differ {where}{more}. Either an "
        "all-reduce is missing, or hardware is failing; see replica_mismatches in each report"
    )
