"""Times contenders in turn, round after round, so that drift in the machine hits all alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from operator import truediv
from typing import TypeVar

import torch
from torch import Tensor, nn

Call = Callable[[], object]
Contender = TypeVar("Contender")
Reading = TypeVar("Reading")


def wall_time(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def warm_time(call: Call) -> float:
    """The time of the second of two calls, which finds its code and data in the caches."""
    call()
    return wall_time(call)


def interleave(
    contenders: Mapping[str, Call],
    prepare: Call,
    rounds: int,
    clock: Callable[[Call], float] = wall_time,
) -> dict[str, float]:
    """Each contender's seconds. `prepare` runs, untimed, before every call."""
    return paired(in_turn(contenders, prepare, rounds, clock))


def in_turn(
    contenders: Mapping[str, Contender],
    prepare: Call,
    rounds: int,
    clock: Callable[[Contender], Reading],
) -> dict[str, list[Reading]]:
    """What `clock` read for each contender in each round, after one more round to warm up."""
    names = list(contenders)
    times: dict[str, list[Reading]] = {name: [] for name in names}
    for turn in range(rounds + 1):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            prepare()
            times[name].append(clock(contenders[name]))
    return times


def paired(times: Mapping[str, list[float]]) -> dict[str, float]:
    """Returns each contender's seconds, without the first round, which only warms up.

    The first contender gets its median. Each other contender gets that median times its own median
    ratio to the first within a round.
    """
    base = next(iter(times.values()))[1:]
    return {
        name: statistics.median(base) * statistics.median(map(truediv, seconds[1:], base))
        for name, seconds in times.items()
    }


def gpt2_shapes() -> list[tuple[int, ...]]:
    """GPT-2's 148 parameters, with 124 million elements."""
    width = 768
    block: list[tuple[int, ...]] = [(width,)] * 4
    for rows, columns in ((1, 3), (1, 1), (1, 4), (4, 1)):
        block += [(rows * width, columns * width), (columns * width,)]
    return [(50257, width), (1024, width), *block * 12, (width,), (width,)]


def _gradient(shape: tuple[int, ...], generator: torch.Generator, *, heavy_tailed: bool) -> Tensor:
    """Returns seeded float32 values on the generator's device."""
    values = torch.randn(shape, generator=generator, device=generator.device).mul_(0.01)
    if heavy_tailed:
        # Each row gets a log-normal scale, as the rows of an output layer's gradient follow their
        # tokens' probabilities. The largest scales are capped, so the norm stays near the others'.
        rows = (shape[0],) + (1,) * (len(shape) - 1)
        exponents = torch.randn(rows, generator=generator, device=generator.device)
        values.mul_(exponents.mul_(3).sub_(6).clamp_(max=6).exp2_())
    return values


class Workload:
    """Parameters with seeded gradients, which `refill` restores.

    There is one buffer for each shape. Each buffer is one gradient, unless `split` cuts it up.
    Several dtypes take turns. The values are Gaussian, unless `heavy_tailed` is set.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[int, ...]],
        dtype: torch.dtype | Sequence[torch.dtype],
        device: str = "cpu",
        split: Callable[[Tensor], Sequence[Tensor]] = lambda buffer: [buffer],
        *,
        heavy_tailed: bool = False,
    ) -> None:
        generator = torch.Generator(device).manual_seed(0)
        dtypes = cycle([dtype] if isinstance(dtype, torch.dtype) else dtype)
        self._saved = [
            _gradient(shape, generator, heavy_tailed=heavy_tailed).to(next(dtypes))
            for shape in shapes
        ]
        self.buffers = [saved.clone() for saved in self._saved]
        self.grads = [grad for buffer in self.buffers for grad in split(buffer)]
        self.parameters: list[Tensor] = [nn.Parameter(grad.clone()) for grad in self.grads]
        for parameter, grad in zip(self.parameters, self.grads, strict=True):
            parameter.grad = grad
        self.bytes = sum(grad.nbytes for grad in self.grads)

    def refill(self) -> None:
        torch._foreach_copy_(self.buffers, self._saved)


def print_row(*cells: str | float) -> None:
    """One line of a Markdown table."""
    texts = (cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))
