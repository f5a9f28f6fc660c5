"""Time at ten times the elements, tensors and groups, and the fixed cost of each way to clip."""

from functools import partial
from typing import Any

import torch
from torch import nn

import gradclip
from gradclip import Clipper, Norm
from gradclip._cli.bench.timing import (
    Call,
    Workload,
    interleave,
    print_header,
    print_row,
    warm_time,
)

# Elements start above the size of most caches, so that both sizes come from memory.
PAIRS = {
    "elements, from 25 million": ([(250_000,)] * 100, [(2_500_000,)] * 100),
    "tensors, from 2,000": ([(1,)] * 2_000, [(1,)] * 20_000),
}


class IdleOptimizer(torch.optim.Optimizer):
    """Its step does nothing, so that a step's time is the clipping's."""

    def step(self, closure: Any = None) -> Any:
        return None


def _sizes(pair: tuple[list[Any], list[Any]], rounds: int) -> dict[str, float]:
    works = [Workload(shapes, torch.float32) for shapes in pair]
    calls = {
        name: partial(gradclip.clip_grad_norm_, work.parameters, 1e-3)
        for name, work in zip(("small", "large"), works, strict=True)
    }

    def refill() -> None:
        for work in works:
            work.refill()

    return interleave(calls, refill, rounds)


def _first_call(groups: int) -> Call:
    """Makes a Clipper with one pattern for each layer, and clips once."""
    model = nn.ModuleDict({"layers": nn.ModuleList(nn.Linear(4, 4) for _ in range(groups))})
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    settings = [{"params": f"layers.{i}.*", "rule": Norm(1e3)} for i in range(groups)]
    return lambda: Clipper(model, Norm(1e3), groups=settings).clip()


def _fixed_costs(rounds: int) -> dict[str, float]:
    """All are under the limit, and all end with a step that does nothing."""
    parameters = Workload([(10,)] * 300, torch.float32).parameters
    optimizer, attached = IdleOptimizer(parameters, {}), IdleOptimizer(parameters, {})
    gradclip.attach(attached, rule=Norm(1e3))
    contenders: dict[str, Call] = {
        "clip_grad_norm_": lambda: (gradclip.clip_grad_norm_(parameters, 1e3), optimizer.step()),
        "Clipper.step": partial(Clipper(parameters, Norm(1e3)).step, optimizer),
        "attach": attached.step,
        "torch": lambda: (nn.utils.clip_grad_norm_(parameters, 1e3), optimizer.step()),
        "step alone": optimizer.step,
    }
    return interleave(contenders, lambda: None, 20 * rounds, warm_time)


def run(rounds: int) -> list[dict[str, Any]]:
    pairs = {label: _sizes(pair, rounds) for label, pair in PAIRS.items()}
    pairs["pattern groups, from 30: the first call"] = interleave(
        {"small": _first_call(30), "large": _first_call(300)}, lambda: None, rounds
    )
    print_header("ten times the", "ms before", "ms after", "× the time")
    for label, seconds in pairs.items():
        small, large = seconds["small"], seconds["large"]
        print_row(label, 1e3 * small, 1e3 * large, large / small)

    seconds = _fixed_costs(rounds)
    added = {name: time - seconds["step alone"] for name, time in seconds.items()}
    print_header("300 tiny tensors, warm", "µs", "× faster: torch")
    for name in ("clip_grad_norm_", "Clipper.step", "attach"):
        print_row(name, 1e6 * added[name], added["torch"] / added[name])
    return [{"case": label, **row} for label, row in {**pairs, "300 tiny tensors": seconds}.items()]
