"""Runs steps on all ranks, to see whether the layout check refuses them."""

import torch
import torch.distributed as dist
from torch import nn

from exact import DEVICE


def refusals(step, steps=5):
    """Returns what the ranks raise in the first step in which any does, or "" if none does."""
    for number in range(steps):
        message = ""
        try:
            step(number)
        except RuntimeError as error:
            message = str(error)
        messages = [None] * dist.get_world_size()
        dist.all_gather_object(messages, message)
        if any(messages):
            return "\n".join(messages)
    return ""


def drawn(*seeds, size=6, dtype=torch.float32):
    """Returns random values, which are the same on every rank that gives the same seeds."""
    generator = torch.Generator().manual_seed(hash(seeds) % 2**32)
    return torch.randn(size, generator=generator).to(DEVICE, dtype)


def parameter(size=6, dtype=torch.float32):
    return nn.Parameter(torch.zeros(size, dtype=dtype, device=DEVICE))


def network(seed=0, inputs=4, outputs=3):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(inputs, 5), nn.Tanh(), nn.Linear(5, outputs)).to(DEVICE)


def own_batch(*seeds, width=4):
    """Returns inputs that differ from rank to rank."""
    return drawn(*seeds, dist.get_rank(), size=(3, width))


def loss_on(model, inputs):
    return (model(inputs) - 2).square().mean()
