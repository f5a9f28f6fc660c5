"""torch_xla on its CPU device, in its own environment. Each mode needs a process of its own."""

import math
import os

import pytest
import torch

import gradclip
from exact import assert_close, with_grad
from ranks import on_ranks
from scripts import output_of
from training import LIMIT, Net, adaptive, assert_matches, batches, reference


def xla(devices=1):
    os.environ.update(PJRT_DEVICE="CPU", CPU_NUM_DEVICES=str(devices))
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        os.environ.pop(name, None)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    import torch_xla

    return torch_xla


def adam(parameters):
    """With capturable=True the step count is on the device, where a skip can hold it back."""
    parameters = list(parameters)
    return torch.optim.Adam(parameters, 0.1, eps=0.01, capturable=parameters[0].is_xla)


def train(model, rule, data, syncs=False):
    import torch_xla
    from torch_xla.core import xla_model
    from torch_xla.debug import metrics

    optimizer = adam(model.parameters())
    handle, reports = gradclip.attach(optimizer, rule=rule), []
    for i, batch in enumerate(data):
        model(**batch)["loss"].backward()
        xla_model.optimizer_step(optimizer)
        optimizer.zero_grad()
        torch_xla.sync()
        reports.append(handle.report)
        if i == 2:
            metrics.clear_all()
    if not syncs:
        stalls = {"CompileTime", "TransferFromDeviceTime"} & set(metrics.metric_names())
        assert not stalls, metrics.short_metrics_report()
    return [report.grad_norm for report in reports], dict(model.named_parameters())


def on_device(data):
    return [{name: value.to("xla") for name, value in batch.items()} for batch in data]


RULES = {
    "norm": (gradclip.Norm(LIMIT, eps=0.5), {"eps": 0.5}),
    "inf": (gradclip.Norm(LIMIT, "inf"), {"order": math.inf}),
    "value": (gradclip.Value(LIMIT), {"clip": "value"}),
}


@pytest.mark.parametrize("name", RULES)
@on_ranks(1, pool="xla")
def test_no_sync_and_no_recompilation(name):
    xla()
    result = train(Net().to("xla"), RULES[name][0], on_device(batches()))
    assert_matches(*result, reference(optimizer=adam, **RULES[name][1]))


@on_ranks(1, pool="xla")
def test_an_adaptive_rule():
    xla()
    rule, paper = adaptive()
    result = train(Net().to("xla"), rule, on_device(batches()), syncs=True)
    assert_matches(*result, reference(paper, optimizer=adam))


@on_ranks(1, pool="xla")
def test_the_functions_on_extremes():
    xla()
    for values, dtype, norm in (([3e20, 4e20], torch.float32, 5e20), ([3, 4], torch.bfloat16, 5)):
        parameter = with_grad(torch.tensor(values, dtype=dtype).to("xla"))
        assert_close(gradclip.clip_grad_norm_(parameter, 1), norm)
        assert_close(parameter.grad, [0.6, 0.8], 1e-2)
    assert gradclip.get_total_norm(torch.tensor([1, math.nan]).to("xla"), "inf").isnan()
    for value in (2.0**-126, 1e-30, 1 - 2**-24, 1.0, 2**100, 3.4e38, math.inf):
        exact = torch.tensor([value, 0.0])
        assert gradclip.get_total_norm(exact.to("xla"), "inf").item() == exact[0].item()
        for order in (1, 2, 3):
            assert_close(gradclip.get_total_norm(exact.to("xla"), order), value)
    mixed = [with_grad(torch.tensor([3.0]).to("xla")), with_grad([4])]
    assert_close(gradclip.clip_grad_norm_(mixed, 1), 5)
    assert_close(torch.cat([p.grad.cpu() for p in mixed]), [0.6, 0.8])


@pytest.mark.parametrize(("name", "sharded"), [("norm", False), ("norm", True), ("value", True)])
@on_ranks(1, pool="spmd")
def test_two_devices(name, sharded):
    torch_xla = xla(2)
    from torch_xla.distributed import spmd

    torch_xla.runtime.use_spmd()
    mesh, model, data = spmd.Mesh([0, 1], (2,), ("x",)), Net().to("xla"), on_device(batches())
    if sharded:
        spmd.mark_sharding(model.first.weight, mesh, ("x", None))
        spmd.mark_sharding(model.second.weight, mesh, (None, "x"))
    for batch in data:
        spmd.mark_sharding(batch["x"], mesh, ("x", None))
    result = train(model, RULES[name][0], data)
    assert (
        "devices=[2,1]" in torch_xla._XLAC._get_xla_sharding_spec(model.first.weight)
    ) == sharded
    assert_matches(*result, reference(optimizer=adam, **RULES[name][1]))


def test_the_example():
    assert "'clipped': True" in output_of("frameworks/with_xla.py", PJRT_DEVICE="CPU")


@on_ranks(1, pool="xla")
def test_its_per_rank_fsdp_is_never_silently_local():
    xla()
    from torch_xla.distributed.fsdp import XlaFullyShardedDataParallel

    model = XlaFullyShardedDataParallel(Net().to("xla"))
    with pytest.raises(ValueError, match="sharded_over="):
        gradclip.clip_grad_norm_(model, 1)
