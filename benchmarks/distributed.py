"""Sharded gradients, beside torch, FSDP1's method, and the clip that people write by hand."""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.nn.utils import clip_grad_norm_ as torch_clip

import gradclip
from benchmarks.ranks import WIDTHS, Rows, layers, on_ranks, refiller, slowest_rank
from gradclip._cli.bench.timing import Call, interleave, print_header, print_row


@torch.no_grad()
def _by_hand(parameters: list[nn.Parameter]) -> Tensor:
    local = [p.grad.to_local() for p in parameters if isinstance(p.grad, DTensor)]
    total = torch.stack(torch._foreach_norm(local)).square().sum()
    dist.all_reduce(total)
    torch._foreach_mul_(local, (1 / (total.sqrt() + 1e-6)).clamp(max=1))
    return total.sqrt()


def _measure(rounds: int) -> Rows:
    mesh, rows = init_device_mesh("cpu", (dist.get_world_size(),)), []

    def function(parameters: Any) -> Call:
        return partial(gradclip.clip_grad_norm_, parameters, 1.0)

    def compare(case: str, model: nn.Module, calls: dict[str, Call]) -> None:
        refill = refiller([p.grad for p in model.parameters() if p.grad is not None])
        for call in [*calls.values()] * 6:  # The first calls check the layout.
            refill()
            call()
        rows.append({"case": case, **interleave(calls, refill, 8 * rounds, slowest_rank)})

    for millions, width in WIDTHS.items():
        model = layers(width)
        fully_shard(model, mesh=mesh)
        model(torch.ones(width)).sum().backward()
        parameters = list(model.parameters())
        calls: dict[str, Call] = {
            "function": function(parameters),
            "Clipper": gradclip.Clipper(parameters, gradclip.Norm(1.0)).clip,
            "peer": partial(torch_clip, parameters, 1.0),
            "by hand": partial(_by_hand, parameters),
        }
        compare(f"FSDP2, {millions} M", model, calls)

        wrapped = FullyShardedDataParallel(
            layers(width), device_id=torch.device("cpu"), use_orig_params=True
        )
        wrapped(torch.ones(width)).sum().backward()
        calls = {"function": function(wrapped), "peer": partial(wrapped.clip_grad_norm_, 1.0)}
        compare(f"FSDP1, {millions} M", wrapped, calls)

    norms = nn.ParameterList(
        DTensor.from_local(torch.ones(256), mesh, [Replicate()]) for _ in range(100)
    )
    for parameter in norms:
        parameter.grad = DTensor.from_local(torch.ones(256), mesh, [Partial()])
    calls = {"function": function(list(norms)), "peer": partial(torch_clip, list(norms), 1.0)}
    compare("100 Partial", norms, calls)
    return rows


def run(rounds: int) -> Rows:
    print_header("layout", "ranks", "call", "ms", "× faster: torch", "× faster: by hand")
    rows = []
    for size in (2, 4):
        for row in on_ranks(size, _measure, rounds):
            for call in filter(row.__contains__, ("function", "Clipper")):
                peers = (
                    row[peer] / row[call] if peer in row else "" for peer in ("peer", "by hand")
                )
                print_row(row["case"], str(size), call, 1e3 * row[call], *peers)
            rows.append({"ranks": size, **row})
    return rows
