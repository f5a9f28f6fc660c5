"""The small language model that wrong_gradients.py trains, and its data."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

VOCABULARY = 61  # No number of ranks divides it, so some shards are uneven.
WIDTH = 32
HEAD_WIDTH = 8
LENGTH = 16
BATCH = 16
PADDING = -100


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            layer(x).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return cast(Tensor, self.out(mixed.transpose(1, 2).flatten(2)))


class FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.down(F.gelu(self.up(x))))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(WIDTH), Attention()
        self.norm2, self.mlp = nn.LayerNorm(WIDTH), FeedForward()

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return cast(Tensor, x + self.mlp(self.norm2(x)))


class LanguageModel(nn.Module):
    """A transformer of two blocks. Its initial weights are exact in bfloat16."""

    def __init__(self, *, is_tied: bool = False) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embed: nn.Module = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleDict({"0": Block(), "1": Block()})
        self.norm: nn.Module = nn.LayerNorm(WIDTH)
        self.head: nn.Module = nn.Linear(WIDTH, VOCABULARY, bias=False)
        if is_tied:
            self.embed.weight = self.head.weight
        self.bfloat16().float()

    def keep_stage(self, stage: int) -> None:
        """Removes what the other of two pipeline stages holds."""
        del self.blocks[str(1 - stage)]
        if stage == 0:
            self.norm, self.head = nn.Identity(), nn.Identity()
        else:
            self.embed = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x)
        for block in self.blocks.values():
            x = block(x)
        return cast(Tensor, self.head(self.norm(x)))


def batch_of(step: int) -> tuple[Tensor, Tensor]:
    """Returns one step's tokens and labels. The sequences differ in length."""
    generator = torch.Generator().manual_seed(step)
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH + 1), generator=generator)
    lengths = torch.randint(LENGTH // 2, LENGTH + 1, (BATCH, 1), generator=generator)
    return tokens[:, :-1], tokens[:, 1:].masked_fill(torch.arange(LENGTH) >= lengths, PADDING)


def summed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float().flatten(0, 1), labels.flatten(), reduction="sum")


def token_count(labels: Tensor) -> int:
    return int((labels != PADDING).sum())
