"""What the diagnostic features add to the steps of models that have many small tensors.

The features work tensor by tensor, so such models are their worst case. benchmarks/tracing.py times
a large step, and benchmarks/report.py times the command.
"""

import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import gradclip
from benchmarks.ranks import Rows, on_ranks, slowest_rank
from gradclip._cli.bench.timing import Call, in_turn, interleave, paired, print_header, print_row

LIMIT = 1e-3  # Every step clips.
TRAINER_STEPS = 5

Make = Callable[[], tuple[nn.Module, Tensor]]
"""Returns a new model, and a batch for it."""


def small_mlp() -> tuple[nn.Module, Tensor]:
    layers = [nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4)]
    return nn.Sequential(*layers), torch.randn(32, 64)


def deep_transformer() -> tuple[nn.Module, Tensor]:
    """It has 48 layers of width 64, and 576 parameters."""
    layers = [nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True) for _ in range(48)]
    return nn.Sequential(*layers), torch.randn(2, 16, 64)


class Experts(nn.Module):
    """Gives each of 64 experts an equal share of the batch. An expert has three matrices."""

    def __init__(self) -> None:
        super().__init__()
        self.experts = nn.ModuleList(
            nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(3))) for _ in range(64)
        )

    def forward(self, batch: Tensor) -> Tensor:
        pairs = zip(self.experts, batch.chunk(len(self.experts)), strict=True)
        return batch + torch.cat([expert(share) for expert, share in pairs])


def many_experts() -> tuple[nn.Module, Tensor]:
    """It has 3,072 matrices."""
    return nn.Sequential(*(Experts() for _ in range(16))), torch.randn(256, 32)


class Loop:
    """A model of its own, with the ways to take a training step on it."""

    def __init__(self, make: Make) -> None:
        torch.manual_seed(0)
        self.model, self.batch = make()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-6, foreach=True)

    def backward(self) -> None:
        self.model(self.batch).square().mean().backward()

    def backward_in_anomaly_mode(self) -> None:
        with torch.autograd.set_detect_anomaly(True):
            self.backward()

    def find_nonfinite(self) -> None:
        gradclip.find_nonfinite(self.model, self.backward)

    def step(self) -> None:
        self.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def clipper_step(
    make: Make,
    passes: Callable[[Loop], None] = Loop.backward,
    micro_batches: int = 1,
    **options: Any,
) -> Call:
    """Returns a function that takes one step with a Clipper, and notes each micro-batch."""
    loop = Loop(make)
    clipper = gradclip.Clipper(loop.model, gradclip.Norm(LIMIT), **options)

    def step() -> None:
        for index in range(micro_batches):
            clipper.note(sample=index)
            passes(loop)
        clipper.step(loop.optimizer)
        loop.optimizer.zero_grad()

    return step


def tracing(make: Make, micro_batches: int = 1, **options: Any) -> dict[str, Call]:
    return {
        "without": clipper_step(make, Loop.backward, micro_batches),
        "with": clipper_step(make, Loop.backward, micro_batches, trace=True, **options),
        "anomaly mode": clipper_step(make, Loop.backward_in_anomaly_mode, micro_batches),
    }


def finding_nonfinite(make: Make) -> dict[str, Call]:
    return {
        "without": clipper_step(make),
        "with": clipper_step(make, Loop.find_nonfinite),
        "anomaly mode": clipper_step(make, Loop.backward_in_anomaly_mode),
    }


def sketching(make: Make, folder: Path) -> dict[str, Call]:
    return {
        "without": clipper_step(make, log=folder / "plain.jsonl"),
        "with": clipper_step(make, log=folder / "sketched.jsonl", sketch=10**6),
    }


def clipping_in_backward(make: Make) -> dict[str, Call]:
    """The peer clips each gradient by its own norm, which is all that torch's function can do."""
    plain, ours, peer = Loop(make), Loop(make), Loop(make)
    gradclip.clip_in_backward(ours.model, LIMIT)

    def clip_alone(parameter: Tensor) -> None:
        nn.utils.clip_grad_norm_(parameter, LIMIT)

    for parameter in peer.model.parameters():
        parameter.register_post_accumulate_grad_hook(clip_alone)
    return {"without": plain.step, "with": ours.step, "torch's clip in each hook": peer.step}


def trainer_run(folder: Path, *, trace: bool) -> Callable[[], float]:
    """Returns a function that trains a narrow Llama briefly, and returns its median step's time."""
    transformers = import_module("transformers")
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=32,
        num_attention_heads=4,
    )
    arguments = transformers.TrainingArguments(
        folder, max_steps=TRAINER_STEPS, save_strategy="no", use_cpu=True, disable_tqdm=True
    )
    samples = [{"input_ids": row, "labels": row} for row in torch.randint(256, (100, 8))]
    model = transformers.LlamaForCausalLM(config)
    with contextlib.redirect_stdout(io.StringIO()):  # Libraries print notices when they start.
        trainer = transformers.Trainer(model, arguments, train_dataset=samples)
    gradclip.attach(trainer, trace=trace)
    starts: list[float] = []
    model.register_forward_pre_hook(lambda *_: starts.append(time.perf_counter()))

    def train() -> float:
        starts.clear()
        with contextlib.redirect_stdout(io.StringIO()):
            trainer.train()
        return statistics.median(end - start for start, end in pairwise(starts))

    return train


def checking_replicas(rounds: int) -> Rows:
    """Runs on each rank. It times only the clip, on 3,072 gradients that are equal on all ranks."""
    loop = Loop(many_experts)
    loop.backward()
    plain, checked = gradclip.Clipper(loop.model), gradclip.Clipper(loop.model, check_replicas=1)
    contenders = {"without": plain.clip, "with": checked.clip}
    for _ in range(10):  # The first calls also check the layout.
        plain.clip()
        checked.clip()
    return [interleave(contenders, lambda: None, rounds, slowest_rank)]


def timed_cases(rounds: int, folder: Path) -> Iterator[tuple[str, str, Mapping[str, float]]]:
    """Yields each case's feature, model, and seconds by contender."""

    def timed(contenders: Mapping[str, Call]) -> dict[str, float]:
        return interleave(contenders, lambda: None, rounds)

    mlp, deep, experts = "small MLP, 64 micro-batches", "48 narrow layers", "3,072 expert matrices"
    yield "trace=True", mlp, timed(tracing(small_mlp, 64))
    yield "trace=True, save_inputs=", mlp, timed(tracing(small_mlp, 64, save_inputs=folder))
    yield "trace=True", deep, timed(tracing(deep_transformer))
    yield "trace=True", experts, timed(tracing(many_experts))
    trainers = {
        "without": trainer_run(folder, trace=False),
        "with": trainer_run(folder, trace=True),
    }
    times = in_turn(trainers, lambda: None, rounds, lambda train: train())
    yield "trace=True", "narrow Llama in the Trainer", paired(times)
    yield "find_nonfinite", deep, timed(finding_nonfinite(deep_transformer))
    yield "sketch=", deep, timed(sketching(deep_transformer, folder))
    yield "clip_in_backward", deep, timed(clipping_in_backward(deep_transformer))
    yield "clip_in_backward", experts, timed(clipping_in_backward(many_experts))
    (seconds,) = on_ranks(2, checking_replicas, rounds)
    yield "check_replicas=1", f"{experts}, two ranks, the clip alone", seconds


def run(rounds: int) -> Iterator[dict[str, Any]]:
    """Times whole steps with and without each feature, in turn with a peer if there is one."""
    print_header("Feature", "Model", "ms without it", "ms added", "Peer", "ms that the peer adds")
    with tempfile.TemporaryDirectory() as folder:
        for feature, model, seconds in timed_cases(rounds, Path(folder)):
            plain = seconds["without"]
            added = {name: 1e3 * (each - plain) for name, each in seconds.items()}
            peer = next((name for name in seconds if name not in ("without", "with")), "")
            print_row(feature, model, 1e3 * plain, added["with"], peer, added.get(peer, ""))
            yield {"feature": feature, "model": model, **seconds}
