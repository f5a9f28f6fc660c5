"""`trace=` under Megatron-Core on four ranks: where a NaN began."""

import pytest
import torch
import torch.distributed as dist

import gradclip
from ranks import assert_same_on_all_ranks, on_ranks
from rough_run import our_warnings

together = on_ranks(4, pool="megatron")
LAYOUTS = {
    "distributed bf16": {"distributed": True, "dtype": torch.bfloat16},
    "tp+pp": {"tp": 2, "pp": 2},
    "interleaved": {"pp": 2, "chunks": 2},
    "ep+tp": {"experts": True, "ep": 2, "tp": 2},
}


def start(layout):
    import megatron_runs  # Only the ranks import Megatron.

    return megatron_runs.Run(**LAYOUTS[layout])


def layers_numbered(run, number):
    modules = (module for chunk in run.model for module in chunk.modules())
    return [each for each in modules if hasattr(each, "mlp") and each.layer_number == number + 1]


def spoil_second_call(module, phase):
    calls = []

    def hook(_, args, output):
        calls.append(None)
        if len(calls) != 2:
            return None
        if phase == "forward":
            return output[0] * torch.nan, output[1]
        hidden = output[0].clone()
        hidden.register_hook(lambda gradient: gradient * torch.nan)
        return hidden, output[1]

    return module.register_forward_hook(hook)


@pytest.mark.parametrize("layout", LAYOUTS)
@together
def test_the_origin_has_the_layers_name_in_the_whole_model(layout):
    stock, run = start(layout), start(layout)
    gradclip.attach(stock.optimizer, model=stock.model)
    handle = gradclip.attach(run.optimizer, model=run.model, trace=True)
    assert run.step(1) == stock.step(1)
    torch.testing.assert_close(run.weights(), stock.weights(), rtol=0, atol=0)
    assert handle.report.origin is None and handle.report.as_dict()["culprits_unknown"]

    for phase, number in [("forward", 1), ("forward", 3), ("backward", 2)]:
        hooks = [spoil_second_call(each.mlp, phase) for each in layers_numbered(run, number)]
        owners = [None] * 4
        dist.all_gather_object(owners, bool(hooks))
        with our_warnings():
            assert not run.step(2)[0]
        origin = handle.report.origin
        assert (origin.module, origin.phase) == (f"decoder.layers.{number}", phase)
        assert (origin.rank, origin.micro_batch) == (owners.index(True), 1)
        assert_same_on_all_ranks(str(origin))
        for hook in hooks:
            hook.remove()

    for layer in layers_numbered(run, 2):
        layer.self_attention.linear_proj.weight.data[0, 0] = torch.nan
    with our_warnings():
        run.step(3)
    origin = handle.report.origin
    assert (origin.module, origin.phase) == ("decoder.layers.2", "weights")
    assert origin.parameter == "decoder.layers.2.self_attention.linear_proj.weight"
