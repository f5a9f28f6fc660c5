"""What clipping during the backward pass costs, and how close it comes to the exact clip.

``python -m benchmarks.in_backward`` prints the time and the peak memory of a GPT-2 step.
``python -m benchmarks.in_backward --cosines`` downloads distilgpt2, and prints the cosines.
docs/in-backward.md has the method.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import accumulate
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn

import gradclip
from gradclip._cli.bench.timing import in_turn, print_header, print_row

LIMIT = 0.1  # It is below the norm of the timed model, so every timed step clips.
MEMORY_TOKENS = 32  # With so few tokens the gradients set the peak, and not the activations.
COSINE_STEPS = 24
SPIKE_STEP = 20


class Training:
    """Takes steps of one model in several ways. Each parameter has an AdamW of its own.

    Attributes:
        tokens: The batch.
        clipping: The seconds that the latest step has spent on clipping.
    """

    def __init__(self, model: nn.Module, tokens: Tensor, clock: Callable[[], float]) -> None:
        self._model = model
        self.tokens = tokens
        self._clock = clock
        self._optimizers: dict[Tensor, torch.optim.Optimizer] = {
            each: torch.optim.AdamW([each], lr=1e-5, fused=True) for each in model.parameters()
        }
        self._started = 0.0
        self.clipping = 0.0

    def _backward(self) -> None:
        self._model(input_ids=self.tokens, labels=self.tokens).loss.backward()

    def _start_timer(self, _: object = None) -> None:
        self._started = self._clock()

    def _stop_timer(self, _: object = None) -> None:
        self.clipping += self._clock() - self._started

    def _step(self, parameter: Tensor) -> None:
        self._optimizers[parameter].step()
        parameter.grad = None

    @contextmanager
    def _hooks(self, *hooks: Callable[[Tensor], object]) -> Iterator[None]:
        """Runs these hooks on each gradient, and then steps its parameter."""

        def run(parameter: Tensor) -> None:
            for hook in hooks:
                hook(parameter)
            self._stop_timer()
            self._step(parameter)

        handles = [each.register_hook(self._start_timer) for each in self._optimizers]
        handles += [each.register_post_accumulate_grad_hook(run) for each in self._optimizers]
        yield
        for handle in handles:
            handle.remove()

    # Each of these sets a contender up, and gives the function that takes its step.

    @contextmanager
    def no_clip(self) -> Iterator[Callable[[], None]]:
        with self._hooks():
            yield self._backward

    @contextmanager
    def in_backward(self) -> Iterator[Callable[[], None]]:
        # A step of the biases alone does the checks that only a run's first step has.
        with self._hooks():
            clipper = gradclip.clip_in_backward(self._model, LIMIT)
            torch.stack(
                [each.sum() for each in self._optimizers if each.dim() == 1]
            ).sum().backward()
            yield self._backward
            clipper.detach()

    @contextmanager
    def per_tensor(self) -> Iterator[Callable[[], None]]:
        with self._hooks(lambda parameter: nn.utils.clip_grad_norm_(parameter, LIMIT)):
            yield self._backward

    @contextmanager
    def exact(self) -> Iterator[Callable[[], None]]:
        def step() -> None:
            self._backward()
            self._start_timer()
            gradclip.clip_grad_norm_(self._model, LIMIT)
            self._stop_timer()
            for parameter in self._optimizers:
                self._step(parameter)

        yield step

    @contextmanager
    def two_passes(self) -> Iterator[Callable[[], None]]:
        """As in LOMO, a first pass only measures. The graph is kept for the second pass."""
        norms = []

        def measure(parameter: Tensor) -> None:
            norms.append(torch.linalg.vector_norm(parameter.grad))
            parameter.grad = None

        def step() -> None:
            loss = self._model(input_ids=self.tokens, labels=self.tokens).loss
            self._start_timer()
            handles = [
                each.register_post_accumulate_grad_hook(measure) for each in self._optimizers
            ]
            loss.backward(retain_graph=True)
            for handle in handles:
                handle.remove()
            norm = torch.linalg.vector_norm(torch.stack(norms))
            self._stop_timer()
            with self._hooks(lambda each: nn.utils.clip_grads_with_norm_(each, LIMIT, norm)):
                loss.backward()

        yield step


def _peak_bytes(step: Callable[[], None]) -> int:
    """Returns the most memory that torch's allocator holds during a step, above its start."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        step()
    assert profile.profiler is not None
    events = [
        each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"
    ]
    events.sort(key=lambda event: event.start_ns())
    return int(max(accumulate(event.nbytes() for event in events)))


def print_costs(tokens: int, rounds: int, clock: Callable[[], float]) -> None:
    transformers = import_module("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(use_cache=False)
    model = transformers.GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # This is its default, of which it warns unless it is told.
    training = Training(model, torch.randint(config.vocab_size, (1, MEMORY_TOKENS)), clock)
    contenders = {
        "No clip": training.no_clip,
        "`clip_in_backward`": training.in_backward,
        "Each tensor by itself": training.per_tensor,
        "The exact clip, after backward": training.exact,
        "Two passes": training.two_passes,
    }
    with training.no_clip() as step:
        step()  # This creates the optimizers' state.
    peaks = {}
    for name, contender in contenders.items():
        with contender() as step:
            peaks[name] = _peak_bytes(step)

    def take_step(name: str) -> tuple[float, float]:
        """Returns the step's seconds, and its seconds of clipping."""
        with contenders[name]() as step:
            training.clipping, start = 0.0, clock()
            step()
            return clock() - start, training.clipping

    training.tokens = torch.randint(config.vocab_size, (1, tokens))
    times = in_turn({name: name for name in contenders}, model.train, rounds, take_step)
    medians = {
        name: [statistics.median(column) for column in zip(*readings[1:], strict=True)]
        for name, readings in times.items()
    }
    plain_step, plain_hooks = medians["No clip"]
    title = f"GPT-2, {tokens} tokens"
    memory = f"peak MiB, {MEMORY_TOKENS} tokens"
    print_header(title, "ms a step", "ms of clipping", "% added by clipping", memory)
    for name, (whole, clipping) in medians.items():
        added = clipping - plain_hooks
        print_row(name, 1e3 * whole, 1e3 * added, 100 * added / plain_step, peaks[name] / 2**20)


def print_cosines() -> None:
    """Fine-tunes distilgpt2 under a limit of 1. One batch consists of random tokens."""
    transformers = import_module("transformers")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    model.loss_type = "ForCausalLM"
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    text = " ".join(" ".join(topics.values()).split())
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)

    true_norms: dict[Tensor, Tensor] = {}
    for each in model.parameters():
        each.register_hook(lambda grad, key=each: true_norms.update({key: grad.norm()}))
    gradclip.clip_in_backward(model, max_norm=1.0)
    cosines: dict[str, list[float]] = {"`clip_in_backward`": [], "Each tensor by itself": []}
    for step in range(COSINE_STEPS):
        rows = tokens[torch.randint(len(tokens) - 64, (2, 1)) + torch.arange(64)]
        if step == SPIKE_STEP:
            rows = torch.randint_like(rows, model.config.vocab_size)
        model(input_ids=rows, labels=rows).loss.backward()
        # Each tensor is only multiplied by a factor, so the tensors' norms give the cosine.
        true = torch.stack([true_norms[each] for each in model.parameters()])
        received = torch.stack([each.grad.norm() for each in model.parameters()])
        for values, norms in zip(cosines.values(), (received, true.clamp(max=1)), strict=True):
            values.append(float(torch.cosine_similarity(true, norms, dim=0)))
        optimizer.step()
        optimizer.zero_grad()

    print_header("cosine", "first step", "median of the others", "their lowest", "random tokens")
    for name, values in cosines.items():
        others = values[1:SPIKE_STEP] + values[SPIKE_STEP + 1 :]
        cells = (values[0], statistics.median(others), min(others), values[SPIKE_STEP])
        print_row(name, *(f"{cell:.3f}" for cell in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cosines", action="store_true", help="measure the direction")
    parser.add_argument("--tokens", type=int, default=512, help="tokens in a step")
    parser.add_argument("--rounds", type=int, default=2, help="timed steps of each contender")
    parser.add_argument("--cpu-time", action="store_true", help="use one thread and its CPU time")
    arguments = parser.parse_args()
    clock = time.perf_counter
    if arguments.cpu_time:
        torch.set_num_threads(1)
        clock = time.process_time
    if arguments.cosines:
        print_cosines()
    else:
        print_costs(arguments.tokens, arguments.rounds, clock)


if __name__ == "__main__":
    main()
