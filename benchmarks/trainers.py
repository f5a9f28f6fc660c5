"""What clipping adds to each framework's own step, stock beside attached."""

import contextlib
import gc
import io
import logging
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module, util
from typing import Any
from unittest import mock

import torch

import gradclip
from benchmarks.ranks import Rows, on_ranks
from benchmarks.step import Split
from benchmarks.trainer_loops import LOOPS, Attach, Loop
from gradclip import _native
from gradclip._cli.bench.timing import in_turn, print_header, print_row, wall_time

LIMITS = {"under the limit": 1e9, "clipping": 1e-3}
SIDES: dict[str, Attach] = {"stock": lambda *_, **__: None, "attached": gradclip.attach}


class Stopwatch:
    """Times from the end of each backward pass to the end of AdamW's arithmetic."""

    def __init__(self, adam: Callable[..., None]) -> None:
        self.steps: list[Split] = []
        self._adam, self._start = adam, 0.0

    def end_of_backward(self) -> None:
        self.steps.append(Split(0, 0))
        self._start = time.perf_counter()

    def adam(self, *arguments: Any, **keywords: Any) -> None:
        inside = self.steps[-1].inside + wall_time(partial(self._adam, *arguments, **keywords))
        self.steps[-1] = Split(time.perf_counter() - self._start - inside, inside)


def _in_reads(loop: Loop, contender: tuple[float, Attach]) -> Split:
    """The medians of one short run, without its first step."""
    module = import_module("torch.optim.adam")
    watch = Stopwatch(module.adam)
    with mock.patch.object(module, "adam", watch.adam), contextlib.redirect_stdout(io.StringIO()):
        elements = loop(*contender, watch.end_of_backward)
    # Buffers take turns, so that none is read from the cache.
    floors = [_native.Floor([torch.ones(elements)]) for _ in range(3)]
    read = statistics.median(wall_time(partial(each.touch, True, False)) for each in floors * 3)
    return Split(*(statistics.median(times) / read for times in zip(*watch.steps[1:], strict=True)))


def _measure(name: str, rounds: int) -> Rows:
    logging.disable(logging.WARNING)
    if not name.startswith(("DeepSpeed", "Megatron", "torchtitan")):  # These run without ranks.
        torch.distributed.destroy_process_group()
        for variable in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
            del os.environ[variable]
    contenders = {
        f"{side}, {case}": (limit, attach)
        for case, limit in LIMITS.items()
        for side, attach in SIDES.items()
    }
    splits = in_turn(contenders, gc.collect, rounds, partial(_in_reads, LOOPS[name][1]))
    # The stock step's own arithmetic is no part of the clip. An optimizer that is handed the factor
    # takes longer than that.
    stock = [each.inside for key in splits if key.startswith("stock") for each in splits[key]]
    row: dict[str, Any] = {"trainer": name}
    for key, runs in splits.items():
        row[key] = statistics.median(each.outside for each in runs)
        if key.startswith("attached"):
            inside = statistics.median(each.inside for each in runs)
            row[f"{key}, inside"] = inside - statistics.median(stock)
    return [row]


def run(rounds: int) -> Rows:
    columns = [f"{side}, {case}" for case in LIMITS for side in SIDES]
    columns.append("attached, clipping, inside")
    print_header("reads after backward", *columns)
    rows = []
    # glibc then keeps freed memory. Page faults would take most of the time, and blur the rest.
    os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**40))
    for name, (package, _) in LOOPS.items():
        if util.find_spec(package) is None:
            print_row(f"{name}: not installed")
            continue
        rows += on_ranks(1, partial(_measure, name), max(1, rounds // 3))
        print_row(name, *(rows[-1][column] for column in columns))
    return rows
