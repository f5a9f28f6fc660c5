"""What `trace=True` adds to a training step of GPT-2."""

import statistics
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import torch

import gradclip
from gradclip import _native
from gradclip._cli.bench.timing import print_header, print_row, wall_time
from gradclip._clip.trace.passes import Passes
from gradclip._clip.trace.tracer import Tracer

TOKENS = 1024


def run(rounds: int) -> list[dict[str, Any]]:
    """A step's time varies by more than tracing takes, so the time within tracing is read
    directly."""
    transformers = import_module("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    model.loss_type = "ForCausalLM"  # Its default, of which it warns unless told.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    floor = _native.Floor([parameter.detach() for parameter in model.parameters()])
    tracing: list[float] = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            results = []
            tracing.append(wall_time(lambda: results.append(method(*arguments))))
            return results[0]

        return call

    def step() -> None:
        tokens = torch.randint(model.config.vocab_size, (1, TOKENS))
        clipper.note(samples=tokens[:, 0])
        model(input_ids=tokens, labels=tokens).loss.backward()
        clipper.step(optimizer)
        optimizer.zero_grad()

    samples = []
    with (
        mock.patch.object(Passes, "_measure", timed(Passes._measure)),
        mock.patch.object(Tracer, "finish_step", timed(Tracer.finish_step)),
        mock.patch.object(Tracer, "watch", timed(Tracer.watch)),
    ):
        clipper = gradclip.Clipper(model, gradclip.Norm(1.0), trace=True)
        for _ in range(rounds // 2 + 2):
            tracing.clear()
            whole = wall_time(step)
            samples.append((whole, sum(tracing), wall_time(partial(floor.touch, True, False))))
    whole, added, read = map(statistics.median, zip(*samples[1:], strict=True))
    print_header("a step", "ms", "ms of tracing", "% of the step", "reads")
    print_row(
        f"GPT-2, {TOKENS:,} tokens", 1e3 * whole, 1e3 * added, 100 * added / whole, added / read
    )
    return [{"step": whole, "tracing": added, "read": read}]
