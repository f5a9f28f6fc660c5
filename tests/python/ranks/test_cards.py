"""Two ranks with a card each, over NCCL. These need no stand-in, so they run on real cards too."""

import math
import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffload, CPUOffloadPolicy, OffloadPolicy, fully_shard
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor, Partial, Replicate
from torch.nn.parallel import DistributedDataParallel

import gradclip
from exact import DEVICE, ORDERS, assert_close, exact_norm, with_grad
from models import Block, batch, loss_of, transformer
from ranks import assert_same_on_all_ranks, mine, on_ranks

pytestmark = [
    pytest.mark.any_device,
    pytest.mark.skipif(DEVICE != "cuda", reason="needs two GPUs, or make gpu-sim"),
]


def wrapped(kind):
    model, offload = transformer(), kind.endswith("offloaded")
    if kind == "ddp":
        return DistributedDataParallel(model.to(DEVICE))
    if kind.startswith("fsdp1"):
        return FSDP(
            model,
            device_id=torch.cuda.current_device(),
            auto_wrap_policy=ModuleWrapPolicy([Block]),
            cpu_offload=CPUOffload(offload),
            use_orig_params=True,
        )
    mesh = init_device_mesh(DEVICE, (2,))
    for module in (model[1], model[2], model):
        policy = CPUOffloadPolicy() if offload else OffloadPolicy()
        fully_shard(module, mesh=mesh, offload_policy=policy)
    return model


def norms_of_training(model, rule, device, part, parts):
    optimizer = torch.optim.AdamW(model.parameters(), 0.05, eps=1e-2, fused=True)
    clipper, reports = gradclip.Clipper(model, rule), []
    for step in range(3):
        tokens = batch(step, part, parts).to(device)
        loss_of(model(tokens), tokens).backward()
        reports.append(clipper.step(optimizer))
        optimizer.zero_grad()
    assert all(report.clipped for report in reports)
    return [report.grad_norm for report in reports]


@pytest.mark.parametrize("rule", ["norm(0.2)", "agc(0.05)"])
@pytest.mark.parametrize("kind", ["ddp", "fsdp1", "fsdp2", "fsdp1 offloaded", "fsdp2 offloaded"])
@on_ranks(2)
def test_training_follows_one_cpu_process(kind, rule):
    norms = norms_of_training(wrapped(kind), rule, DEVICE, dist.get_rank(), 2)
    assert_same_on_all_ranks(norms)
    assert norms == pytest.approx(norms_of_training(transformer(), rule, "cpu", 0, 1), 1e-4)


@pytest.mark.parametrize("order", ORDERS)
@on_ranks(2)
def test_the_norm_of_uneven_shards_is_exact(order):
    values = torch.randn(9001, generator=torch.Generator().manual_seed(0))
    shard = mine(values[:77], values[77:]).to(DEVICE)
    expected = exact_norm([values], order)
    for _ in range(2):  # Only the first call reads the header.
        assert gradclip.get_total_norm(shard, order, sharded_over=dist.group.WORLD) == expected


@on_ranks(2)
def test_one_rank_on_the_portable_path():
    parameter = with_grad([mine(3, 4)])
    with mock.patch.dict(os.environ, GRADCLIP_CUDA_KERNELS=mine("1", "0")):
        norm = gradclip.clip_grad_norm_(parameter, 1, sharded_over=dist.group.WORLD)
    assert_same_on_all_ranks(norm.item())
    assert_close(parameter.grad, [mine(0.6, 0.8)])


@on_ranks(2)
def test_a_rank_without_gradients():
    parameter = with_grad([3, 4])
    parameter.grad = mine(parameter.grad, None)
    assert gradclip.clip_grad_norm_(parameter, 1, sharded_over=dist.group.WORLD).item() == 5


@on_ranks(2)
def test_copies_that_differ_raise_on_both_ranks():
    shard, expert = with_grad([mine(3, 4)]), with_grad([mine(5, 6)])
    with pytest.raises(RuntimeError, match="gradients of parameter 1, but these differ"):
        gradclip.clip_grad_norm_([shard, expert], 1, sharded_over={shard: dist.group.WORLD})
    assert expert.grad.item() == mine(5, 6)


@on_ranks(2)
def test_partial_gradients_are_summed_first():
    mesh = init_device_mesh(DEVICE, (2,))
    weight = torch.zeros(2, device=DEVICE)
    term = torch.tensor(mine([1.0, 5.0], [2.0, -1.0]), device=DEVICE)
    parameter = torch.nn.Parameter(DTensor.from_local(weight, mesh, [Replicate()]))
    parameter.grad = DTensor.from_local(term, mesh, [Partial()])
    assert gradclip.clip_grad_norm_(parameter, 1).item() == 5
    assert_close(parameter.grad, [0.6, 0.8])


@pytest.mark.parametrize("fused", [False, True])
@on_ranks(2)
def test_a_nan_on_one_rank_skips_the_step_on_both(fused):
    parameter = with_grad([mine(3, math.nan)])
    optimizer = torch.optim.SGD([parameter], 1, fused=fused)
    clipper = gradclip.Clipper([parameter], gradclip.Norm(1), sharded_over=dist.group.WORLD)
    assert clipper.step(optimizer).skipped and parameter.item() == 0
    parameter.grad.fill_(mine(3, 4))
    assert clipper.step(optimizer).grad_norm == 5
    assert_close(parameter, [mine(-0.6, -0.8)])
