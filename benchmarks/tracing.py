"""What `trace=True` adds to a sound training step of GPT-2, beside torch's anomaly mode."""

import contextlib
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any
from unittest import mock

import torch

import gradclip
from gradclip._cli.bench.timing import print_header, print_row, wall_time
from gradclip._clip.trace.gradient_hooks import GradientHooks
from gradclip._clip.trace.probes import Probes
from gradclip._clip.trace.tracer import Tracer

TOKENS = 1024
MOST_ROUNDS = 3  # A step takes several seconds on a CPU.

# All of tracing's work happens inside these methods, and none of them calls another.
ENTRY_POINTS = [
    (Tracer, "note"),
    (Probes, "begin_model_call"),
    (Probes, "add_call"),
    (Probes, "_add_gradient"),
    (GradientHooks, "_measure"),
    (Tracer, "finish_step"),
]


@contextlib.contextmanager
def timed_tracing() -> Iterator[list[float]]:
    """Yields a list, to which each call of an entry point adds its seconds."""
    seconds: list[float] = []

    def timed(method: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: Any, **keywords: Any) -> None:
            start = time.perf_counter()
            method(*arguments, **keywords)
            seconds.append(time.perf_counter() - start)

        return call

    with contextlib.ExitStack() as stack:
        for owner, name in ENTRY_POINTS:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        yield seconds


def run(rounds: int) -> list[dict[str, Any]]:
    """Times tracing and anomaly mode, in turns.

    A step's time varies by more than tracing takes, so tracing is timed within its hooks, and the
    rest of that step is the plain step. Anomaly mode is timed as a whole step.
    """
    transformers = import_module("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config())
    model.loss_type = "ForCausalLM"  # This is its default, of which it warns unless it is set.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    tokens = torch.randint(model.config.vocab_size, (1, TOKENS))
    untraced = gradclip.Clipper(model, gradclip.Norm(1.0))

    def backward() -> None:
        model(input_ids=tokens, labels=tokens).loss.backward()

    def backward_in_anomaly_mode() -> None:
        with torch.autograd.set_detect_anomaly(True):
            backward()

    def time_step(clipper: gradclip.Clipper, passes: Callable[[], object]) -> float:
        def step() -> None:
            clipper.note(samples=tokens[:, 0])
            passes()
            clipper.step(optimizer)
            optimizer.zero_grad()

        gc.collect()  # A full collection of the imported modules would land in some one step.
        return wall_time(step)

    time_step(untraced, backward)
    samples = []
    for _ in range(min(rounds, MOST_ROUNDS)):
        with timed_tracing() as seconds:
            traced = gradclip.Clipper(model, gradclip.Norm(1.0), trace=True)
            whole = time_step(traced, backward)
            assert traced._tracer is not None
            traced._tracer.close()
        plain = whole - sum(seconds)
        samples.append((plain, sum(seconds), time_step(untraced, backward_in_anomaly_mode) - plain))
    plain, tracing, anomaly = map(statistics.median, zip(*samples, strict=True))

    print_header(f"GPT-2, {TOKENS:,} tokens", "ms a step", "ms added", "% added")
    added = {"trace=True": tracing, "anomaly mode": anomaly}
    for name, extra in added.items():
        print_row(name, 1e3 * plain, 1e3 * extra, 100 * extra / plain)
    return [{"step": plain, **added}]
