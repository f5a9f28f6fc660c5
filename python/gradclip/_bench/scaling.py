"""Time at ten times the elements, and at ten times the tensors."""

from functools import partial
from typing import Any

import torch

import gradclip
from gradclip._bench.timing import Workload, interleave, print_header, print_row

# Elements start above the size of a cache, so that both sizes come from memory.
PAIRS = {
    "elements, from 25 million": ([(250_000,)] * 100, [(2_500_000,)] * 100),
    "tensors, from 2,000": ([(1,)] * 2_000, [(1,)] * 20_000),
}


def run(rounds: int) -> list[dict[str, Any]]:
    print_header("ten times the", "× the time")
    rows = []
    for label, pair in PAIRS.items():
        works = [Workload(shapes, torch.float32) for shapes in pair]
        calls = {
            str(i): partial(gradclip.clip_grad_norm_, w.parameters, 1e-3)
            for i, w in enumerate(works)
        }
        seconds = interleave(calls, partial(_refill, works), rounds)
        print_row(label, seconds["1"] / seconds["0"])
        rows.append({"case": label, **seconds})
    return rows


def _refill(works: list[Workload]) -> None:
    for work in works:
        work.refill()
