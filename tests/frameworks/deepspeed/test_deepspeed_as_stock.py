"""DeepSpeed's engine, stock and attached; and its loss scale."""

import pytest
import torch
import torch.distributed as dist

import gradclip
import zero
from fitting import lines, our_warnings
from ranks import on_ranks
from training import LIMIT, Net, assert_matches, batches, reference, sgd

on_two_ranks = on_ranks(2, pool="deepspeed")


def engine_for(stage, fp16=None, model=None, optimizer=sgd, **options):
    import deepspeed

    model = model or Net()
    options.update({} if fp16 is None else {"fp16": zero.fp16(**fp16)})
    config = zero.config(stage, **{"gradient_clipping": LIMIT, **options})
    stepper = optimizer([p for p in model.parameters() if p.requires_grad])
    return deepspeed.initialize(model=model, optimizer=stepper, config=config)[0]


def train(engine, steps=slice(None), bad=False):
    losses = []
    for batch in batches(dist.get_rank(), 2, bad)[steps]:
        losses.append(engine(**batch)["loss"])
        zero.backward(engine, losses[-1])
        engine.step()
    return [loss.item() for loss in losses]


def frozen():
    net = Net()
    net.first.requires_grad_(False)
    return net


def adam(parameters):
    return torch.optim.AdamW(parameters, 0.01)


SCHEDULE = {"type": "WarmupLR", "params": {"warmup_max_lr": 0.01, "warmup_num_steps": 4}}
RUNS = {
    "off": lambda: {"gradient_clipping": 0},
    "below 0": lambda: {"gradient_clipping": -1},
    "accumulation": lambda: {"gradient_accumulation_steps": 2},
    "bf16": lambda: {"bf16": True},
    "fp16, overflowing": lambda: {"fp16": {"initial_scale_power": 18}},
    "frozen": lambda: {"model": frozen()},
    "scheduler": lambda: {"optimizer": adam, "scheduler": SCHEDULE},
}


@pytest.mark.parametrize("stage", [0, 2, 3])
@on_two_ranks
def test_the_same_run(stage):
    for name, options in RUNS.items():
        stock, engine = engine_for(stage, **options()), engine_for(stage, **options())
        train(stock)
        with our_warnings() as warned:
            gradclip.attach(engine)
            train(engine)
        tolerance = 0.005 if "16" in name else 1e-5
        weights = (zero.weights(each.module) for each in (engine, stock))
        torch.testing.assert_close(*weights, rtol=tolerance, atol=tolerance, msg=name)
        assert engine.skipped_steps == stock.skipped_steps, name
        assert ["never applied" in text for text in warned] == [True] * (
            not stage and "fp16" in name
        )
        if "fp16" in name:
            assert zero.loss_scale(engine) == zero.loss_scale(stock) and 0 < stock.skipped_steps < 6


@on_two_ranks
def test_resuming_from_stock_and_after_unfreezing(tmp_path):
    first = engine_for(2, model=frozen())
    train(first, slice(3))
    first.save_checkpoint(tmp_path, "stock")
    gradclip.attach(first)
    train(first, slice(3, 4))
    first.save_checkpoint(tmp_path, "attached")
    for tag, model, loading in (("stock", frozen, ()), ("attached", Net, (True, False))):
        engines = engine_for(2, model=model()), engine_for(2, model=model())
        with our_warnings() as warned:
            gradclip.attach(engines[1])
            for engine in engines:
                engine.load_checkpoint(tmp_path, tag, *loading, load_module_only=bool(loading))
                train(engine, slice(3, None))
        torch.testing.assert_close(*(zero.weights(engine.module) for engine in engines))
        assert ["afresh" in text for text in warned] == [True] * (tag == "stock")


@pytest.mark.parametrize(("stage", "offload"), [(0, False), (1, False), (2, True), (3, False)])
@on_two_ranks
def test_fp16_while_the_scale_falls_and_grows(stage, offload):
    engine = engine_for(stage, {"loss_scale_window": 1}, offload=offload)
    handle = gradclip.attach(engine)
    norms, scales = [], []
    for step in range(6):
        train(engine, slice(step, step + 1), bad=True)
        norms.append(handle.report.grad_norm)
        scales.append(zero.loss_scale(engine))
    assert_matches(norms, zero.weights(engine.module), reference(), 0.003)
    assert scales == [64, 128, 64, 64, 128, 256]


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize("precision", [{}, {"fp16": {}}], ids=["fp32", "fp16"])
@on_two_ranks
def test_a_rules_skip_keeps_weights_momentum_and_loss_scale(stage, precision):
    spiked, calm = engine_for(stage, **precision), engine_for(stage, **precision)
    for engine in (spiked, calm):
        gradclip.attach(engine, rule=[gradclip.SkipAbove(10), gradclip.Norm(LIMIT)])
        train(engine, slice(2))
    with our_warnings() as warned:
        train(spiked, slice(5, 6))
    assert (spiked.skipped_steps, spiked.was_step_applied(), len(warned)) == (1, False, 1)
    for engine in (spiked, calm):
        train(engine, slice(2, 4))
    torch.testing.assert_close(
        zero.weights(spiked.module), zero.weights(calm.module), rtol=0, atol=0
    )
    assert not precision or zero.loss_scale(spiked) == 64


@on_two_ranks
def test_log_lines_have_the_engines_step_and_the_mean_loss(tmp_path):
    engine = engine_for(2, gradient_accumulation_steps=2)
    handle = gradclip.attach(engine, log=tmp_path / "log")
    means = torch.tensor(train(engine)).view(3, 2).mean(1).tolist()
    handle.detach()
    if dist.get_rank() == 0:
        fields = [line["fields"] for line in lines(tmp_path / "log")]
        assert [each["trainer_step"] for each in fields] == [1, 2, 3]
        assert [each["loss"] for each in fields] == pytest.approx(means)


@on_two_ranks
def test_a_parameter_that_only_the_optimizer_has_counts():
    class Outer(torch.nn.Module):
        def __init__(self, net):
            super().__init__()
            self.first, self.hidden = net.first, [net]

        def forward(self, **batch):
            return self.hidden[0](**batch)

    net = Net().bfloat16()
    engine = engine_for(0, model=Outer(net), optimizer=lambda _: sgd(net.parameters()), bf16=True)
    handle, norms = gradclip.attach(engine), []
    for batch in batches():
        engine.backward(engine(**batch)["loss"])
        engine.step()
        norms.append(handle.report.grad_norm)
    assert_matches(norms, net.state_dict(), reference(), 0.05)


@on_two_ranks
def test_a_loss_scale_that_deepspeed_forgets_warns():
    engine = engine_for(0, {})
    gradclip.attach(engine)
    with our_warnings() as warned:
        for batch in batches(bad=False)[:2]:
            engine.backward(engine(**batch)["loss"])
            largest = engine.module.second.bias.grad.abs().max()
            engine.step()
    assert largest < 1, "DeepSpeed now scales the loss"
    assert len(warned) == 1 and "never applied" in warned[0]
