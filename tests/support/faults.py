"""A small model into which a test can put a NaN or an infinity, at a place that it chooses."""

import math

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Layer(nn.Module):
    """Its faults are set in buffers, so that sound and bad calls run the same compiled code."""

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 8), nn.Linear(8, 8)
        self.register_buffer("gain", torch.ones(()), persistent=False)
        self.register_buffer("floor", torch.ones(()), persistent=False)

    def forward(self, x):
        hidden = self.up(x).tanh() * self.gain
        # The derivative of sqrt is infinite at 0, where its value is finite.
        return x + self.down(hidden + (0 * hidden + self.floor).sqrt())

    def fail(self, phase):
        """Makes the next calls fail in the phase "forward" or "backward". None mends the layer."""
        self.gain.fill_(math.nan if phase == "forward" else 1)
        self.floor.fill_(0 if phase == "backward" else 1)


class Model(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        torch.manual_seed(0)
        self.head = nn.Linear(8, 1)  # It is defined first, and runs last.
        self.layers = nn.ModuleList(Layer() for _ in range(3))
        self.embed = nn.Linear(4, 8)
        self.reentrant = reentrant

    def forward(self, x):
        x = self.embed(x)
        for layer in self.layers:
            if self.reentrant is None:
                x = layer(x)
            else:
                x = checkpoint(layer, x, use_reentrant=self.reentrant)
        return self.head(x)


def inputs(seed, device="cpu"):
    return torch.randn(16, 4, generator=torch.Generator().manual_seed(seed)).to(device)


def place_of(origin):
    return origin and (origin.module, origin.phase, origin.rank, origin.micro_batch)
