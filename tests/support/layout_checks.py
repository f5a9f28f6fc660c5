"""Runs steps on all ranks, to see whether the check of the layout refuses them."""

import torch
import torch.distributed as dist

from exact import DEVICE


def refusals(step, steps=5):
    """What the ranks raise in the first step in which any does, joined; or "" if none does."""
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
    """The same values on every rank that gives the same numbers."""
    generator = torch.Generator().manual_seed(hash(seeds) % 2**32)
    return torch.randn(size, generator=generator).to(DEVICE, dtype)


def parameter(size=6, dtype=torch.float32):
    return torch.nn.Parameter(torch.zeros(size, dtype=dtype, device=DEVICE))
