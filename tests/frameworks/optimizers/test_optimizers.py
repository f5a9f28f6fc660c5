"""Plain optimizers, and FairScale's OSS."""

import math

import pytest
import torch
import torch.distributed as dist

import gradclip
import papers
from exact import DEVICE
from models import gathered
from ranks import on_ranks
from training import LIMIT, Net, adaptive, assert_matches, batches, reference, sgd

pytestmark = pytest.mark.any_device


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fused", [False, True])
def test_an_optimizer_under_a_scaler_and_a_scheduler(fused):
    model, scaler, norms = Net(), torch.amp.GradScaler(DEVICE, init_scale=64), []
    optimizer = sgd(model.parameters(), fused=fused)
    handle = gradclip.attach(optimizer, rule=gradclip.Norm(LIMIT))
    scheduler = torch.optim.lr_scheduler.ConstantLR(optimizer, 1.0)
    for batch in batches(bad=False):
        scaler.scale(model(**batch)["loss"]).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        optimizer.zero_grad()
        norms.append(handle.report.grad_norm)
    assert_matches(norms, gathered(model), reference(bad=False))
    handle.detach()
    optimizer.step()
    assert handle.report.step == 6 and "gradclip" not in optimizer.state_dict()


def test_state_travels_with_the_optimizers():
    (rule, paper), model, state, norms = adaptive(), Net(), None, []
    for steps in (slice(5), slice(5, None)):
        optimizer = sgd(model.parameters())
        handle = gradclip.attach(optimizer, rule=rule, model=model)
        if state:
            optimizer.load_state_dict(state)
        for batch in batches()[steps]:
            optimizer.zero_grad()
            optimizer.step(lambda batch=batch: model(**batch)["loss"].backward())
            norms.append(handle.report.grad_norm)
        state = optimizer.state_dict()
    assert_matches(norms, gathered(model), reference(paper))


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        (Net("cpu"), {}, "cannot attach to a Net"),
        (None, {}, "pass rule="),
        (None, {"rule": gradclip.Norm(1), "eps": 0}, "on the rule"),
        (None, {"rule": gradclip.Norm(1), "max_norm": 1}, "max_norm"),
    ],
)
def test_refusals(target, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        gradclip.attach(target or sgd(Net().parameters()), **options)


@pytest.mark.parametrize("how", ["norm", "inf", "value", "agc", "adagc"])
@on_ranks(2)
def test_fairscale(how):
    from fairscale.nn.data_parallel import ShardedDataParallel
    from fairscale.optim import OSS

    net, norms = Net(), []
    optimizer = OSS(net.parameters(), torch.optim.SGD, lr=0.5, momentum=0.9)
    model = ShardedDataParallel(net, optimizer, reduce_buffer_size=0)
    rule, clip = papers.pairs().get(how, (None, "value" if how == "value" else "norm"))
    handle, order = (
        gradclip.attach(optimizer, rule=rule, model=model),
        math.inf if how == "inf" else 2,
    )
    for batch in batches(dist.get_rank(), 2):
        model.zero_grad()
        model(**batch)["loss"].backward()
        assert any(p.grad is None for p in net.parameters())
        if rule is None:
            optimizer.clip_grad_value(LIMIT) if how == "value" else optimizer.clip_grad_norm(
                LIMIT, order
            )
        optimizer.step()
        norms.append(handle.report.grad_norm)
    assert_matches(norms, gathered(net), reference(clip, order))
    assert optimizer.state_dict(all_ranks=True)["gradclip"]["clippers"]["0"]["steps"] == 6
