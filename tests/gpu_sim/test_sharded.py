"""FSDP1 and FSDP2 on two ranks with a card each, over Gloo, with real values."""

import functools
import os

import gpu_sim
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import CPUOffload, CPUOffloadPolicy, OffloadPolicy, fully_shard
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.testing._internal.distributed.fake_pg import FakeStore

import gradclip
from exact import exact_norm, with_grad
from models import Block, batch, loss_of, transformer
from ranks import assert_same_on_all_ranks, on_ranks


@functools.cache
def group_of(backend):
    """Like NCCL, "cuda:gloo" carries no CPU tensors, so that the message stays on the card."""
    return dist.new_group(backend=backend)


def sharded(kind, offload, group):
    torch.cuda.set_device(dist.get_rank())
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
@pytest.mark.parametrize("backend", ["gloo", "cuda:gloo"])
@on_ranks(2)
def test_training_follows_one_cpu_process(backend, kind, offload):
    # The last case has one rank on each path.
    cases = [(None, "1"), ("norm(0.2)", "1"), ("agc(0.05)", "1"), (None, str(dist.get_rank()))]
    for rule, switch in cases:
        os.environ["GRADCLIP_CUDA_KERNELS"] = switch
        norms = train(sharded(kind, offload, group_of(backend)), rule, "cuda", dist.get_rank(), 2)
        assert_same_on_all_ranks(norms)
        assert norms == pytest.approx(train(transformer(), rule, "cpu", 0, 1), 1e-4)


@pytest.fixture
def sent(monkeypatch):
    """The messages of a rank whose collectives, like NCCL's, only queue work on a card."""
    monkeypatch.delenv("GRADCLIP_CUDA_KERNELS", raising=False)
    messages = []
    monkeypatch.setattr(dist, "all_reduce", lambda tensor, *_: messages.append(tensor))
    dist.init_process_group("cuda:fake", store=FakeStore(), rank=0, world_size=2)
    yield messages
    dist.destroy_process_group()


def test_a_sharded_step_sends_one_message_and_never_waits(sent):
    parameter = with_grad([3, 4])
    optimizer = torch.optim.SGD([parameter], fused=True)
    clipper = gradclip.Clipper([parameter], gradclip.Norm(1), sharded_over=dist.group.WORLD)
    clipper.step(optimizer)
    sent.clear()
    with gpu_sim.counted() as cost:
        for _ in range(3):
            clipper.step(optimizer)
            gradclip.clip_grad_norm_(parameter, 1, sharded_over=dist.group.WORLD)
    assert [(m.is_cuda, m.dtype) for m in sent] == [(True, torch.int64)] * 6
    assert cost.waits == 0 and cost.launches <= 3 * (8 + 1 + 6)


def test_the_message_goes_to_the_groups_own_device(sent):
    dist.group.WORLD.bound_device_id = torch.device("cuda", 0)
    parameters = [with_grad(torch.tensor([x], device=d)) for x, d in ((3.0, 1), (4.0, 0))]
    assert gradclip.clip_grad_norm_(parameters, 1, sharded_over=dist.group.WORLD).item() == 5
    assert [message.device.index for message in sent] == [0]
