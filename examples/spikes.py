"""Trains a small language model through corrupted batches, then asks `gradclip report` about them.

The run also has two things that are not spikes: large norms at the start, and a lasting rise when
the loss is given more weight.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import text
import torch
from torch import Tensor, nn

import gradclip

HEAVIER_FROM = 260
CORRUPTED = (120, 190, 191, 192, 350)
CONTEXT, WIDTH = 16, 32


class Transformer(nn.Module):
    """Predicts the next byte. The head shares the embedding's weights."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(256, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.0, batch_first=True, norm_first=True)
            for _ in range(3)
        )
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.embedding(tokens) + self.positions.weight
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return self.norm(hidden) @ self.embedding.weight.T


def train(log: Path, steps: int) -> None:
    torch.manual_seed(0)
    model, tokens = Transformer(), text.as_bytes()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    rules = [gradclip.SkipSpikes(), gradclip.Norm(1.0)]
    clipper = gradclip.Clipper(model, rules, layers=2, log=log)
    for step in range(1, steps + 1):
        batch = 1000 + step
        rows = text.batch(tokens, 48, CONTEXT + 1, seed=batch)
        if step in CORRUPTED:
            rows = text.corrupted(rows, ord("~"))
        loss = nn.functional.cross_entropy(model(rows[:, :-1]).mT, rows[:, 1:])
        (loss if step < HEAVIER_FROM else 4 * loss).backward()
        clipper.step(optimizer, fields={"loss": loss, "batch": batch})
        optimizer.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="where to draw the run")
    parser.add_argument("--log", type=Path, help="keep the step log in this file")
    parser.add_argument("--steps", type=int, default=400)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        log = arguments.log or Path(folder, "steps.jsonl")
        train(log, arguments.steps)
        batches = (1000 + step for step in CORRUPTED if step <= arguments.steps)
        print("corrupted batches:", *batches, flush=True)
        command = ["gradclip", "report", log, "--plot", arguments.picture]
        subprocess.run([sys.executable, "-m", *command], check=True)


if __name__ == "__main__":
    main()
