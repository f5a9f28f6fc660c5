"""Real text that needs no download: the language reference that Python ships."""

from pydoc_data.topics import topics

import torch
from torch import Tensor

TEXT = " ".join(" ".join(topics.values()).split())


def as_bytes() -> Tensor:
    return torch.tensor(list(TEXT.encode()))


def batch(tokens: Tensor, rows: int, length: int, seed: int) -> Tensor:
    starts = torch.randint(
        len(tokens) - length, (rows, 1), generator=torch.Generator().manual_seed(seed)
    )
    return tokens[starts + torch.arange(length)]


def corrupted(rows: Tensor, token: int = 0) -> Tensor:
    """What a broken data loader gives: one rare token, over and over."""
    return torch.full_like(rows, token)
