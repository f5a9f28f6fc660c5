"""Runs a benchmark on Gloo ranks of this machine."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from gradclip._cli.bench.timing import Call, wall_time

Rows = list[dict[str, Any]]


def on_ranks(size: int, body: Callable[[int], Rows], rounds: int) -> Rows:
    threads = max(1, torch.get_num_threads() // size)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_rank, (size, threads, folder, body, rounds), size)  # type: ignore[attr-defined, no-untyped-call]
        rows: Rows = json.loads(Path(folder, "rows").read_bytes())
    return rows


def _rank(
    rank: int, size: int, threads: int, folder: str, body: Callable[[int], Rows], rounds: int
) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
    warnings.simplefilter("ignore")  # The peers' deprecation notices would bury the table.
    torch.set_num_threads(threads)
    dist.init_process_group("gloo", Path(folder, "store").as_uri(), world_size=size, rank=rank)
    rows = body(rounds)
    if rank == 0:
        Path(folder, "rows").write_text(json.dumps(rows), encoding="utf-8")
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group(None)


def slowest_rank(call: Call) -> float:
    dist.barrier()
    times = torch.tensor(wall_time(call), dtype=torch.float64)
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return times.item()


WIDTHS = {"0.6": 64, "9.9": 256}  # By millions of elements in all.


def layers(width: int) -> nn.Module:
    """300 parameters."""
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(width, width) for _ in range(150)))


def refiller(grads: list[Any]) -> Call:
    local = [getattr(grad, "_local_tensor", grad) for grad in grads]
    saved = [torch.randn_like(grad) for grad in local]
    return lambda: torch._foreach_copy_(local, saved)
