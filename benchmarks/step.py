"""The Clipper: what it adds to an optimizer's step, and the cost of each rule."""

import math
import statistics
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module, util
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch

from benchmarks import training
from gradclip import AGC, AutoClip, Clipper, Norm, SkipSpikes, ZClip, _native
from gradclip._cli.bench.timing import (
    Call,
    Workload,
    gpt2_shapes,
    in_turn,
    interleave,
    print_header,
    print_row,
    wall_time,
)

# Each with its share of the rounds. Only the fused step is changed by the Clipper, and needs many.
OPTIMIZERS: dict[str, tuple[Callable[..., torch.optim.Optimizer], float]] = {
    "fused AdamW": (partial(torch.optim.AdamW, fused=True), 1.5),
    "AdamW": (torch.optim.AdamW, 0.3),
    "SGD": (torch.optim.SGD, 0.7),
}


class Split(NamedTuple):
    """A call's seconds outside the optimizer's arithmetic, and inside it."""

    outside: float
    inside: float


def _split(arithmetic: str, call: Call) -> Split:
    """Times a call, and within it the function that does the optimizer's arithmetic.

    A wrapper or a hook on the optimizer's step would not do. The Clipper would then write the
    gradients itself, and hand a fused optimizer no factor.
    """
    module = import_module(f"torch.optim.{arithmetic}")
    original, inside = getattr(module, arithmetic), []

    def timed(*arguments: Any, **keywords: Any) -> None:
        inside.append(wall_time(partial(original, *arguments, **keywords)))

    with mock.patch.object(module, arithmetic, timed):
        whole = wall_time(call)
    return Split(whole - sum(inside), sum(inside))


def _median_and_error(values: Sequence[float]) -> tuple[float, float]:
    """The standard error comes from the median deviation, which outliers do not move."""
    median = statistics.median(values)
    deviation = statistics.median(abs(value - median) for value in values)
    return median, 1.86 * deviation / math.sqrt(len(values))


def _with_every_option(work: Workload, log: Path) -> Clipper:
    named = [(f"blocks.{i // 12}.weight_{i % 12}", p) for i, p in enumerate(work.parameters)]
    rules = [SkipSpikes(), ZClip()]
    return Clipper(named, rules, per_parameter=True, layers=2, log=log, check_replicas=100)


def _added(work: Workload, name: str, rounds: int, log: Path) -> list[dict[str, Any]]:
    """The time outside the step is read directly. Only the change inside it, which is a fused
    optimizer writing the gradients back, is a difference of large times."""
    make, share = OPTIMIZERS[name]
    optimizer = make(work.parameters, lr=1e-6)
    optimizer.step()
    split = partial(_split, "sgd" if name == "SGD" else "adam")
    contenders: dict[str, Call] = {
        "read": partial(_native.Floor(work.buffers).touch, read=True, rewrite=False),
        "step alone": optimizer.step,
        "under the limit": partial(Clipper(work.parameters, Norm(1e4)).step, optimizer),
        "clipping": partial(Clipper(work.parameters, Norm(1.0)).step, optimizer),
    }
    if name == "fused AdamW":
        contenders["clipping, every option on"] = partial(
            _with_every_option(work, log).step, optimizer
        )
        contenders["torch"] = lambda: (
            torch.nn.utils.clip_grad_norm_(work.parameters, 1.0),
            optimizer.step(),
        )
    times = in_turn(contenders, work.refill, max(3, math.ceil(share * rounds)), split)
    reads = [each.outside for each in times.pop("read")[1:]]
    alone = times.pop("step alone")[1:]
    rows = []
    for case, (_, *splits) in times.items():
        turns = list(zip(splits, alone, reads, strict=True))
        outside = [(ours.outside - plain.outside) / read for ours, plain, read in turns]
        inside = [(ours.inside - plain.inside) / read for ours, plain, read in turns]
        rows.append(
            {
                "optimizer": name,
                "case": case,
                "seconds": statistics.median(map(sum, splits)),
                "reads outside": _median_and_error(outside),
                "reads inside": _median_and_error(inside),
            }
        )
    return rows


def _rules(work: Workload, rounds: int) -> dict[str, float]:
    """All scale the gradients: their norm is about 110, and AutoClip's limit is the norm."""
    contenders: dict[str, Call] = {
        "Norm": Clipper(work.parameters, Norm(1.0)).clip,
        "ZClip": Clipper(work.parameters, ZClip()).clip,
        "AutoClip": Clipper(work.parameters, AutoClip()).clip,
        "per-parameter norms": partial(
            _reported, Clipper(work.parameters, Norm(1.0), per_parameter=True)
        ),
        "AGC": Clipper(work.parameters, AGC()).clip,
    }
    if util.find_spec("timm"):
        contenders["timm"] = partial(
            import_module("timm.utils").adaptive_clip_grad, work.parameters
        )
    return interleave(contenders, work.refill, rounds)


def _reported(clipper: Clipper) -> dict[str, Any]:
    return clipper.clip().as_dict()


def run(rounds: int) -> list[dict[str, Any]]:
    work, rows = Workload(gpt2_shapes(), torch.float32), []
    print_header("GPT-2 fp32", "case", "ms", "reads added outside the step", "and inside it")
    with tempfile.TemporaryDirectory() as folder:
        for name in OPTIMIZERS:
            for row in _added(work, name, rounds, Path(folder, "steps.jsonl")):
                reads = (
                    "{:.2f} ± {:.2f}".format(*row[f"reads {at}"]) for at in ("outside", "inside")
                )
                print_row(name, row["case"], 1e3 * row["seconds"], *reads)
                rows.append(row)
    seconds = _rules(work, math.ceil(rounds / 2))
    print_header("rule", "ms", "time / Norm", "× faster: timm")
    for name in ("ZClip", "AutoClip", "per-parameter norms", "AGC"):
        timm = seconds.get("timm", math.nan) / seconds[name] if name == "AGC" else ""
        print_row(name, 1e3 * seconds[name], seconds[name] / seconds["Norm"], timm)
    del work
    return [*rows, {"case": "rules", **seconds}, *training.run(rounds)]
