"""The functions in one process, beside torch, BLAS and the memory floor."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import torch
from torch.nn import utils

import gradclip
from gradclip import _native
from gradclip._cli.bench.timing import (
    Call,
    Workload,
    gpt2_shapes,
    interleave,
    print_header,
    print_row,
    wall_time,
    warm_time,
)


class Case(NamedTuple):
    name: str
    order: float | None  # None clips by value.
    limit: float  # Elements have deviation 0.01.
    clips: bool
    warm: bool = False


UNDER, CLIPPING = Case("under the limit", 2.0, 6e4, False), Case("clipping", 2.0, 1.0, True)
USUAL = [UNDER, CLIPPING, Case("by value", None, 0.01, True)]
ORDERS = [
    Case("order 1, under the limit", 1.0, 1e9, False),
    Case("order inf, under the limit", math.inf, 6e4, False),
]
OTHER_ORDERS = [Case(f"order {order}, under the limit", order, 1e9, False) for order in (1.5, 3)]
WARM = [case._replace(name=f"{case.name}, warm", warm=True) for case in (UNDER, CLIPPING)]

_gpt2 = partial(Workload, gpt2_shapes())
_float32 = partial(Workload, dtype=torch.float32)
_matrices = partial(_float32, [(2048, 2048)] * 8)
WORKLOADS: dict[str, tuple[Callable[[], Workload], list[Case]]] = {
    "GPT-2 fp32": (partial(_gpt2, torch.float32), USUAL + ORDERS),
    "GPT-2 bf16": (partial(_gpt2, torch.bfloat16), USUAL + ORDERS),
    "GPT-2 fp16": (partial(_gpt2, torch.float16), USUAL + ORDERS),
    "48 × 442,368, heavy tails": (
        partial(_float32, [(384, 1152)] * 48, heavy_tailed=True),
        OTHER_ORDERS,
    ),
    "Column halves": (partial(_matrices, split=lambda x: x.chunk(2, dim=1)), USUAL),
    "Odd and even columns": (partial(_matrices, split=lambda x: (x[:, ::2], x[:, 1::2])), USUAL),
    "LoRA, 448 × 8,192": (partial(_float32, [(8, 1024)] * 448), USUAL + WARM),
    "5,000 × 256": (partial(_float32, [(256,)] * 5000), USUAL + WARM),
}


_LEGEND = """
"torch" is torch's default call, and "foreach" and "no foreach" set its foreach= argument. "dot"
only takes the norm, with BLAS. The floor is the memory traffic that a call cannot avoid. A "warm"
call follows another one, so it finds its gradients in the cache."""


def _clip_call(package: Any, work: Workload, case: Case, **keywords: bool) -> Call:
    if case.order is None:
        return partial(package.clip_grad_value_, work.parameters, case.limit, **keywords)
    # A warm call follows another with no refill, and needs a lower limit to clip again.
    limits = cycle([case.limit, case.limit / 2] if case.warm else [case.limit])
    return lambda: package.clip_grad_norm_(work.parameters, next(limits), case.order, **keywords)


def _contenders(work: Workload, case: Case) -> dict[str, Call]:
    floor = _native.Floor(work.buffers)
    contenders: dict[str, Call] = {
        "gradclip": _clip_call(gradclip, work, case),
        "torch": _clip_call(utils, work, case),
        "floor": partial(floor.touch, read=case.order is not None, rewrite=case.clips),
    }
    if case in (UNDER, CLIPPING):  # In the other cases these would add a minute.
        contenders["foreach"] = _clip_call(utils, work, case, foreach=True)
        contenders["no foreach"] = _clip_call(utils, work, case, foreach=False)
    if case == UNDER and all(x.dtype == torch.float32 and x.is_contiguous() for x in work.grads):
        flat = [grad.view(-1) for grad in work.grads]
        contenders["dot"] = lambda: torch.stack([torch.dot(x, x) for x in flat]).sum().sqrt()
    return contenders


def measure(rounds: int) -> Iterator[dict[str, Any]]:
    """One row a workload and case, with each contender's seconds."""
    for label, (make, cases) in WORKLOADS.items():
        work = make()
        turns = rounds if work.bytes >= 2**26 else 3 * rounds
        for case in cases:
            clock = warm_time if case.warm else wall_time
            seconds = interleave(_contenders(work, case), work.refill, turns, clock)
            yield {"gradients": label, "case": case.name, "tensors": len(work.grads), **seconds}


def run(rounds: int) -> Iterator[dict[str, Any]]:
    peers = ("torch", "foreach", "no foreach", "dot")
    print_header(
        "gradients", "case", "ms", *(f"× faster: {peer}" for peer in peers), "time / floor"
    )
    for row in measure(rounds):
        ours = row["gradclip"]
        ratios = (row[peer] / ours if peer in row else "" for peer in peers)
        print_row(row["gradients"], row["case"], 1e3 * ours, *ratios, ours / row["floor"])
        yield row
    print(_LEGEND)
