"""Trains a small language model through corrupted batches under three rules, and plots the loss."""

import argparse
from pathlib import Path

import text
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import gradclip

RULES = {"no clipping": None, "Norm(1.0)": gradclip.Norm(1.0), "ZClip()": gradclip.ZClip()}
CONTEXT, EVERY, BURST = 8, 5, 4


def loss_of(model: nn.Module, rows: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(rows[:, :-1]), rows[:, -1])


def train(rule: gradclip.Rule | None, steps: int, bad: list[int]) -> list[float]:
    """The loss on held-out text, every few steps. The model predicts the next byte."""
    torch.manual_seed(0)
    layers = [nn.Embedding(256, 16), nn.Flatten(), nn.Linear(16 * CONTEXT, 256), nn.GELU()]
    model = nn.Sequential(*layers, nn.Linear(256, 256))
    tokens, held_out = text.as_bytes().tensor_split([-40_000])
    check = text.batch(held_out, 4096, CONTEXT + 1, 0)
    optimizer = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9)
    clipper, losses = gradclip.Clipper(model, rule, max_skips=None), []
    for step in range(steps):
        rows = text.batch(tokens, 1024, CONTEXT + 1, step)
        if any(first <= step < first + BURST for first in bad):
            rows = text.corrupted(rows, ord("qzjx"[step % BURST]))
        loss_of(model, rows).backward()
        clipper.step(optimizer)
        optimizer.zero_grad()
        if step % EVERY == 0:
            with torch.no_grad():
                losses.append(loss_of(model, check).item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--steps", type=int, default=800)
    arguments = parser.parse_args()
    bad = [arguments.steps * i // 4 + 1 for i in (1, 2, 3)]
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    for (name, rule), width in zip(RULES.items(), (1.5, 4, 1.5), strict=True):
        losses = train(rule, arguments.steps, bad)
        print(f"{name}: final loss {losses[-1]:.3f}")
        axes.plot(range(0, arguments.steps, EVERY), losses, label=name, linewidth=width)
    for step in bad:
        axes.axvline(
            step,
            color="grey",
            linestyle=":",
            label=f"{BURST} corrupted batches" if step == bad[0] else None,
        )
    axes.set(xlabel="step", ylabel="held-out loss", ylim=(1.5, 3.5))
    figure.legend(loc="outside right upper")
    figure.savefig(arguments.picture, dpi=100)


if __name__ == "__main__":
    main()
