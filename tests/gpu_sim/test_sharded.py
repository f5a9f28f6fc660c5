"""FSDP1 and FSDP2 on two ranks with a card each, over NCCL and Gloo, with real values."""

import functools
import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import CPUOffload, CPUOffloadPolicy, OffloadPolicy, fully_shard
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

import gradclip
from exact import exact_norm
from models import Block, batch, loss_of, transformer
from ranks import assert_same_on_all_ranks, on_ranks


@functools.cache
def group_of(backend):
    return dist.new_group(backend=backend)


def sharded(kind, offload, group):
    model = transformer()
    if kind == "fsdp1":
        return FSDP(
            model,
            group,
            device_id=dist.get_rank(),
            auto_wrap_policy=ModuleWrapPolicy([Block]),
            cpu_offload=CPUOffload(offload),
            use_orig_params=True,
        )
    mesh = DeviceMesh.from_group(group, "cuda")
    for module in (model[1], model[2], model):
        policy = CPUOffloadPolicy() if offload else OffloadPolicy()
        fully_shard(module, mesh=mesh, offload_policy=policy)
    return model


def all_gradients(model):
    grads = [p.grad for p in model.parameters() if p.grad is not None]
    mine = [getattr(grad, "_local_tensor", grad).cpu() for grad in grads]
    everyones = [None, None]
    dist.all_gather_object(everyones, mine)
    return everyones[0] + everyones[1]


def train(model, rule, device, part, parts):
    """Each step's norm. With a rule, the Clipper steps; without, the function clips."""
    optimizer = torch.optim.AdamW(model.parameters(), 0.05, eps=1e-2, fused=True)
    clipper, history = gradclip.Clipper(model, rule), []
    for step in range(3):
        tokens = batch(step, part, parts).to(device)
        loss_of(model(tokens), tokens).backward()
        exact = exact_norm(all_gradients(model)) if parts > 1 else None
        if rule is None:
            norm = gradclip.clip_grad_norm_(model, 0.2).item()
            optimizer.step()
        else:
            report = clipper.step(optimizer)
            norm = report.grad_norm
            assert report.clipped
        if exact is not None:
            portable = os.environ["GRADCLIP_CUDA_KERNELS"] == "0"
            assert norm == (pytest.approx(exact, 1e-5) if portable else exact)
        optimizer.zero_grad()
        history.append(norm)
    return history


@pytest.mark.parametrize("offload", [False, True], ids=["on the card", "offloaded"])
@pytest.mark.parametrize("kind", ["fsdp1", "fsdp2"])
@pytest.mark.parametrize("backend", ["gloo", "nccl"])
@on_ranks(2)
def test_training_follows_one_cpu_process(backend, kind, offload):
    # The last case has one rank on each path.
    cases = [(None, "1"), ("norm(0.2)", "1"), ("agc(0.05)", "1"), (None, str(dist.get_rank()))]
    for rule, switch in cases:
        os.environ["GRADCLIP_CUDA_KERNELS"] = switch
        norms = train(sharded(kind, offload, group_of(backend)), rule, "cuda", dist.get_rank(), 2)
        assert_same_on_all_ranks(norms)
        assert norms == pytest.approx(train(transformer(), rule, "cpu", 0, 1), 1e-4)
