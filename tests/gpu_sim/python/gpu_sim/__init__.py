"""Counts what a piece of code asks of the stand-in GPU. It can be imported only under `run`."""

import ctypes
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

runtime = ctypes.CDLL("libcuda.so.1")
runtime.sim_list.restype = runtime.sim_races.restype = ctypes.c_char_p
runtime.sim_host_offset.restype = ctypes.c_size_t
for _switch in (runtime.sim_set_computing, runtime.sim_computing, runtime.sim_set_dry_run):
    _switch.restype = ctypes.c_bool


class Call(NamedTuple):
    kind: str  # kernel, fill, copy, collective, wait, graph or query
    name: str
    device: int
    stream: int


@dataclass
class Cost:
    calls: list[Call] = field(default_factory=list)
    peak_bytes: int = 0  # On the current device, beyond what was allocated at the start.

    def named(self, *kinds):
        return [call.name for call in self.calls if call.kind in kinds]

    @property
    def launches(self):
        """Kernels and fills."""
        return len(self.named("kernel", "fill"))

    @property
    def own_kernels(self):
        """The launches of gradclip's kernels."""
        return [call for call in self.calls if call.kind == "kernel" and "gradclip" in call.name]

    @property
    def copies(self):
        return len(self.named("copy"))

    @property
    def waits(self):
        """The times that the host waited for work that it did not know to have ended."""
        return len(self.named("wait"))

    @property
    def waits_for_new_work(self):
        """Without those for an event from before the count, which leave the queue as full as it
        is."""
        return self.waits - self.named("wait").count("earlier_event")


@contextmanager
def counted():
    """Gives a Cost, which is filled in when the block ends."""
    cost = Cost()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    runtime.sim_list(True)
    try:
        yield cost
    finally:
        for line in runtime.sim_list(False).decode().splitlines():
            kind, name, device, stream = line.split()
            cost.calls.append(Call(kind, name, int(device), int(stream)))
        cost.peak_bytes = torch.cuda.max_memory_allocated() - before


@contextmanager
def races():
    """A race does not end the process in this block. Afterwards, the list describes each."""
    found = []
    runtime.sim_races(True)
    try:
        yield found
    finally:
        found += runtime.sim_races(False).decode().splitlines()


@contextmanager
def without_values():
    """Nothing is computed in this block, so its tensors may be larger than the host's memory."""
    before = runtime.sim_set_computing(False)
    try:
        yield
    finally:
        runtime.sim_set_computing(before)
