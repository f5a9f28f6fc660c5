"""The functions in one process, beside torch, BLAS and the memory floor."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import utils

import gradclip
from gradclip import _native
from gradclip._bench.timing import Call, Workload, gpt2_shapes, interleave, print_header, print_row

WORKLOADS: dict[str, tuple[list[tuple[int, ...]], torch.dtype]] = {
    "GPT-2 fp32": (gpt2_shapes(), torch.float32),
    "GPT-2 bf16": (gpt2_shapes(), torch.bfloat16),
    "GPT-2 fp16": (gpt2_shapes(), torch.float16),
    "LoRA, 448 × 8,192": ([(8, 1024)] * 448, torch.float32),
    "5,000 × 256": ([(256,)] * 5000, torch.float32),
}
# A name, the order (None to clip by value), and the limit. Elements have deviation 0.01.
CASES: list[tuple[str, float | None, float]] = [
    ("under the limit", 2.0, 6e4),
    ("clipping", 2.0, 1.0),
    ("by value", None, 0.01),
    ("order 1, under the limit", 1.0, 1e9),
    ("order inf, under the limit", math.inf, 6e4),
]


def _contenders(work: Workload, order: float | None, limit: float, clips: bool) -> dict[str, Call]:
    arguments = (work.parameters, limit) if order is None else (work.parameters, limit, order)
    name = "clip_grad_value_" if order is None else "clip_grad_norm_"
    views = _native.Floor(work.grads)
    contenders: dict[str, Call] = {
        "gradclip": partial(getattr(gradclip, name), *arguments),
        "torch": partial(getattr(utils, name), *arguments),
        "foreach": partial(getattr(utils, name), *arguments, foreach=True),
        "no foreach": partial(getattr(utils, name), *arguments, foreach=False),
        "floor": partial(views.touch, read=order is not None, rewrite=clips or order is None),
    }
    if order == 2 and not clips and work.grads[0].dtype == torch.float32:
        flat = [grad.view(-1) for grad in work.grads]
        contenders["dot"] = lambda: torch.stack([torch.dot(x, x) for x in flat]).sum().sqrt()
    return contenders


def measure(rounds: int) -> Iterator[dict[str, Any]]:
    """One row a workload and case, with each contender's seconds."""
    for label, (shapes, dtype) in WORKLOADS.items():
        work = Workload(shapes, dtype)
        large = work.bytes > 2**27
        for case, order, limit in CASES if large else CASES[:3]:
            contenders = _contenders(work, order, limit, clips=case == "clipping")
            seconds = interleave(contenders, work.refill, rounds if large else 4 * rounds)
            yield {"gradients": label, "case": case, "tensors": len(shapes), **seconds}


def run(rounds: int) -> list[dict[str, Any]]:
    peers = ("torch", "foreach", "no foreach", "dot")
    print_header(
        "gradients", "case", "ms", *(f"× faster: {peer}" for peer in peers), "time / floor"
    )
    rows = []
    for row in measure(rounds):
        ours = row["gradclip"]
        ratios = (row[peer] / ours if peer in row else "" for peer in peers)
        print_row(row["gradients"], row["case"], 1e3 * ours, *ratios, ours / row["floor"])
        rows.append(row)
    return rows
