"""`clip_in_backward` on real processes: FSDP2 is served, and unaveraged gradients are refused."""

import math
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

import gradclip
from exact import DEVICE, exact_norm
from in_backward import Receiver, flat
from models import WORDS, batch, loss_of, transformer
from ranks import assert_same_on_all_ranks, mesh, on_ranks

pytestmark = pytest.mark.any_device

LIMIT = 0.05


def new_model():
    # The last two layers have a single row, so one rank's shard of each is empty.
    return nn.Sequential(*transformer(), nn.Linear(WORDS, 1), nn.Linear(1, WORDS)).to(DEVICE)


def sharded(kind):
    model, options = new_model(), {"mesh": mesh(2)}
    if kind == "replicated":
        options["mesh"] = mesh(2, 1)
    if kind == "offloaded":
        options["offload_policy"] = CPUOffloadPolicy(pin_memory=DEVICE != "cpu")
    for module in (model[1], model[2], model):
        fully_shard(module, **options)
    return model


def backward(model, step, weight=1.0):
    tokens = batch(step, dist.get_rank(), 2).to(DEVICE)
    (weight * loss_of(model(tokens), tokens)).backward()


def whole(gradients):
    return [each.to(DEVICE).full_tensor() for each in gradients]


@pytest.mark.parametrize("kind", ["sharded", "replicated", "offloaded"])
@on_ranks(2)
def test_fsdp2_gives_what_one_process_gives_for_the_same_gradients(kind):
    model, unclipped, alone = sharded(kind), sharded(kind), new_model()
    receivers = [Receiver(each.parameters()) for each in (model, unclipped)]
    clipper = gradclip.clip_in_backward(model, LIMIT, per_parameter=True)
    order = []
    for index, parameter in enumerate(unclipped.parameters()):
        parameter.register_post_accumulate_grad_hook(lambda _, index=index: order.append(index))
    alone_receiver = Receiver(alone.parameters())
    gradclip.clip_in_backward(alone, LIMIT, scope="local")

    for step in range(3):
        order.clear()
        backward(model, step)
        backward(unclipped, step)
        received, true = (whole(each.take()) for each in receivers)
        report = clipper.report
        assert (report.step, report.grad_norm) == (step + 1, exact_norm(true))
        assert report.norms["0.weight"] == pytest.approx(true[0].norm().item(), 1e-5)
        assert 0.25 * LIMIT < flat(received).norm() <= LIMIT
        assert_same_on_all_ranks(report.as_dict())

        parameters = list(alone.parameters())
        outputs = [parameters[index] * 1 for index in reversed(order)]
        torch.autograd.backward(outputs, [true[index] for index in reversed(order)])
        torch.testing.assert_close(flat(received), flat(alone_receiver.take()), rtol=1e-6, atol=0)


@on_ranks(2)
def test_fsdp2_may_accumulate_without_synchronizing():
    model = sharded("sharded")
    receiver, clipper = Receiver(model.parameters()), gradclip.clip_in_backward(model, LIMIT)
    for step in range(2):
        model.set_requires_gradient_sync(step == 1)
        backward(model, step)
    assert clipper.report.step == 1
    assert flat(whole(receiver.take())).norm() <= LIMIT


@on_ranks(2)
def test_a_nan_on_one_rank_gives_zeros_on_all():
    model = sharded("sharded")
    receiver, clipper = Receiver(model.parameters()), gradclip.clip_in_backward(model, LIMIT)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        backward(model, 0, weight=math.nan if dist.get_rank() else 1.0)
    assert not flat(whole(receiver.take())).any()
    assert (clipper.report.skipped, clipper.report.already_stepped) == (True, 0)


@on_ranks(2)
def test_sharding_after_the_call_is_refused():
    model = new_model()
    gradclip.clip_in_backward(model, LIMIT, scope="local")
    fully_shard(model, mesh=mesh(2))
    with pytest.raises(RuntimeError, match="did not have"):
        backward(model, 0)


@on_ranks(2)
def test_gradients_that_are_not_final_in_the_hook_are_refused():
    with pytest.raises(ValueError, match="not averaged yet"):
        gradclip.clip_in_backward(nn.parallel.DistributedDataParallel(new_model()), LIMIT)
    parameter = nn.Parameter(distribute_tensor(torch.ones(4, device=DEVICE), mesh(2), [Shard(0)]))
    with pytest.raises(ValueError, match="only if FSDP2"):
        gradclip.clip_in_backward([parameter], LIMIT)
