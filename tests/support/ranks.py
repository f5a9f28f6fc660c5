"""Runs a test's body on real processes, which are kept from one test to the next.

They talk over Gloo. With GRADCLIP_TEST_DEVICE=cuda they talk over NCCL, and each has its own card
if there are enough.
"""

import atexit
import functools
import importlib
import multiprocessing
import os
import socket
import traceback
from contextlib import contextmanager
from datetime import timedelta
from multiprocessing.connection import wait

import torch
import torch.distributed as dist

from exact import DEVICE

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "torch.distributed.fsdp", "torch._dynamo", "pytest"])
_POOLS = {}
_DEVICE_TYPE = "cuda" if torch.device(DEVICE).type == "cuda" else "cpu"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _choose_card(rank, size):
    cards = torch.cuda.device_count()
    if cards < size:
        # NCCL refuses two ranks of one host on one card. As separate hosts they use sockets.
        os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
        os.environ.update(LOCAL_RANK=str(rank % cards))
    torch.cuda.set_device(rank % cards)


def _serve(rank, size, port, pipe):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), DS_ACCELERATOR=_DEVICE_TYPE)
    os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size), OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    if _DEVICE_TYPE == "cuda":
        os.environ["GPU_SIM_CARDS"] = str(max(size, 2))
        _choose_card(rank, size)
    backend = "nccl" if _DEVICE_TYPE == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=timedelta(seconds=90))
    while True:
        module, name, kwargs = pipe.recv()
        try:
            getattr(importlib.import_module(module), name).__wrapped__(**kwargs)
            if _DEVICE_TYPE == "cuda":
                torch.cuda.synchronize()  # On the stand-in, torch's watchdog would see no end.
            pipe.send(None)
        except BaseException:
            pipe.send(f"rank {rank}: {traceback.format_exc()}")


class _Pool:
    def __init__(self, size):
        port = free_port()
        self.pipes, self.processes = [], []
        for rank in range(size):
            mine, theirs = _CONTEXT.Pipe()
            self.pipes.append(mine)
            self.processes.append(_CONTEXT.Process(target=_serve, args=(rank, size, port, theirs)))
            self.processes[-1].start()
            theirs.close()
        atexit.register(self.close)

    def run(self, job, may_die):
        for pipe in self.pipes:
            pipe.send(job)
        waiting = list(self.pipes)
        while waiting:
            ready = wait(waiting, timeout=150)
            assert ready, "a rank hangs"
            for pipe in ready:
                waiting.remove(pipe)
                try:
                    failure = pipe.recv()
                except EOFError:
                    failure = None if self.pipes.index(pipe) in may_die else "a rank died"
                if failure is not None:
                    raise AssertionError(failure)

    def close(self):
        for process in self.processes:
            process.kill()


def on_ranks(size, pool="shared", may_die=()):
    """Tests that name the same `pool` share processes; None gives a test its own."""

    def decorate(body):
        @functools.wraps(body)
        def test(**kwargs):
            ranks = _POOLS.pop((size, pool), None) or _Pool(size)
            try:
                ranks.run((body.__module__, body.__name__, kwargs), may_die)
                if pool is not None:
                    _POOLS[size, pool], ranks = ranks, None
            finally:
                if ranks is not None:
                    ranks.close()

        return test

    return decorate


@functools.cache
def mesh(*shape):
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh(_DEVICE_TYPE, shape, mesh_dim_names=tuple("abc"[: len(shape)]))


def mine(*values):
    return values[dist.get_rank()]


def assert_same_on_all_ranks(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    assert all(each == value for each in values), values


@contextmanager
def collectives():
    """Afterwards, the list holds the name of each collective that Gloo ran."""
    names = []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield names
    names += [event.name for event in profile.events() if event.name.startswith("gloo:")]
