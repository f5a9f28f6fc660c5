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

LIMITS = {"under the limit": 1e9, "clipping": 1.0}
PEERS = ("torch", "by hand", "tuned by hand")


def _norm_by_hand(shards: list[Tensor]) -> Tensor:
    total = torch.stack(torch._foreach_norm(shards)).square().sum()
    dist.all_reduce(total)
    return total.sqrt()


@torch.no_grad()
def _by_hand(parameters: list[Any], limit: float) -> None:
    """Takes the shards through the public `to_local`, and multiplies them in every step."""
    shards = [parameter.grad.to_local() for parameter in parameters]
    torch._foreach_mul_(shards, (limit / (_norm_by_hand(shards) + 1e-6)).clamp(max=1))


@torch.no_grad()
def _tuned_by_hand(parameters: list[Any], limit: float) -> None:
    """Takes the shards from a private attribute, and writes nothing under the limit."""
    shards = [parameter.grad._local_tensor for parameter in parameters]
    norm = _norm_by_hand(shards)
    if norm > limit:
        torch._foreach_mul_(shards, limit / (norm + 1e-6))


def _fsdp2_calls(model: nn.Module, limit: float) -> dict[str, Call]:
    parameters = list(model.parameters())
    return {
        "function": partial(gradclip.clip_grad_norm_, parameters, limit),
        "Clipper": gradclip.Clipper(parameters, gradclip.Norm(limit)).clip,
        "Clipper of the model": gradclip.Clipper(model, gradclip.Norm(limit)).clip,
        "torch": partial(torch_clip, parameters, limit),
        "by hand": partial(_by_hand, parameters, limit),
        "tuned by hand": partial(_tuned_by_hand, parameters, limit),
    }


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
        for module in [*list(model.children())[::5], model]:
            fully_shard(module, mesh=mesh)
        model(torch.ones(width)).sum().backward()
        for case, limit in LIMITS.items():
            compare(f"FSDP2, {millions} M, {case}", model, _fsdp2_calls(model, limit))

        wrapped = FullyShardedDataParallel(
            layers(width), device_id=torch.device("cpu"), use_orig_params=True
        )
        wrapped(torch.ones(width)).sum().backward()
        calls: dict[str, Call] = {
            "function": function(wrapped),
            "torch": partial(wrapped.clip_grad_norm_, 1.0),
        }
        compare(f"FSDP1, {millions} M, clipping", wrapped, calls)

    norms = nn.ParameterList(
        DTensor.from_local(torch.ones(256), mesh, [Replicate()]) for _ in range(100)
    )
    for parameter in norms:
        parameter.grad = DTensor.from_local(torch.ones(256), mesh, [Partial()])
    calls = {"function": function(list(norms)), "torch": partial(torch_clip, list(norms), 1.0)}
    compare("100 Partial, clipping", norms, calls)
    return rows


def run(rounds: int) -> Rows:
    print_header("layout", "ranks", "call", "ms", *(f"× faster: {peer}" for peer in PEERS))
    rows = []
    for size in (2, 4):
        for row in on_ranks(size, _measure, rounds):
            for call in (name for name in row if name not in ("case", *PEERS)):
                peers = (row[peer] / row[call] if peer in row else "" for peer in PEERS)
                print_row(row["case"], str(size), call, 1e3 * row[call], *peers)
            rows.append({"ranks": size, **row})
    return rows
