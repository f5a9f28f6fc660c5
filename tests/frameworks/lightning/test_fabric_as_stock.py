"""The same run of Fabric, stock and attached, ends with the same weights."""

import pytest
import torch
from lightning import Fabric
from lightning.fabric.plugins import MixedPrecision

import gradclip
from exact import DEVICE
from fitting import ONE_DEVICE, SharpnessAware, our_warnings
from training import LIMIT, Net, batches, sgd

pytestmark = pytest.mark.any_device
OVERFLOWS = 2.0**19


class Run:
    def __init__(self, attached, optimizers=sgd, scale=None, net=Net, **options):
        self.scaler = torch.amp.GradScaler(
            DEVICE, scale or 1, growth_interval=3, enabled=bool(scale)
        )
        if scale:
            options["plugins"] = MixedPrecision("16-mixed", DEVICE, self.scaler)
        self.fabric, self.net = Fabric(**ONE_DEVICE, **options), net()
        self.handle = gradclip.attach(self.fabric) if attached else None
        made = optimizers(list(self.net.parameters()))
        made = made if isinstance(made, tuple) else (made,)
        self.model, *self.optimizers = self.fabric.setup(self.net, *made)
        self.optimizer = self.optimizers[0]

    def backward(self, batch):
        loss = self.model(**batch)["loss"]
        self.fabric.backward(loss)
        return loss

    def clip(self, optimizer=None, **limit):
        limit = limit or {"max_norm": LIMIT}
        optimizer = optimizer or self.optimizer
        self.fabric.clip_gradients(self.model, optimizer, error_if_nonfinite=False, **limit)

    def train(self, step):
        for index, batch in enumerate(batches(bad=False)):
            step(self, index, batch)
        return self.net.state_dict(), self.scaler.get_scale()


def plain(run, index, batch, **limit):
    run.optimizer.zero_grad()
    run.backward(batch)
    run.clip(**limit)
    run.optimizer.step()


def unclipped(run, index, batch):
    run.optimizer.zero_grad()
    run.backward(batch)
    run.optimizer.step()


def accumulating(run, index, batch):
    run.backward(batch)
    if index % 2:
        run.clip()
        run.optimizer.step()
        run.optimizer.zero_grad()


def clipping_each_micro_batch(run, index, batch):
    run.backward(batch)
    run.clip()
    if index % 2:
        run.optimizer.step()
        run.optimizer.zero_grad()


def by_value_then_norm(run, index, batch):
    run.optimizer.zero_grad()
    run.backward(batch)
    run.clip(clip_val=LIMIT / 4)
    run.clip(max_norm=LIMIT / 2, norm_type=1)
    run.optimizer.step()


def each_optimizer(run, index, batch):
    for optimizer in run.optimizers:
        run.model.zero_grad()
        run.backward(batch)
        run.clip(optimizer)
        optimizer.step()


def closure(run, index, batch):
    def evaluate():
        run.optimizer.zero_grad()
        loss = run.backward(batch)
        run.clip()
        return loss

    if isinstance(run.optimizer, SharpnessAware):
        evaluate()
        assert run.optimizer.step(evaluate) is None
    else:
        assert run.optimizer.step(evaluate) > 0


def unfreezing(run, index, batch):
    run.net.first.requires_grad_(index > 2)
    if index == 3:
        run.optimizer.add_param_group({"params": run.net.first.parameters()})
    plain(run, index, batch)


def raw(run, index, batch):
    run.optimizer.zero_grad()
    run.backward(batch)
    run.clip()
    run.scaler.step(run.optimizer.optimizer)
    run.scaler.update()


def adam(parameters):
    return torch.optim.AdamW(parameters, 0.01)


def two(parameters):
    return sgd(parameters[:2]), sgd(parameters[2:])


RUNS = {
    "norm": (plain, {}),
    "value": (lambda *arguments: plain(*arguments, clip_val=LIMIT), {}),
    "no limit": (unclipped, {"optimizers": adam}),
    "no limit, 16-mixed": (unclipped, {"optimizers": adam, "scale": OVERFLOWS}),
    "value, then norm": (by_value_then_norm, {}),
    "accumulation": (accumulating, {}),
    "accumulation, 16-mixed": (accumulating, {"scale": 2.0**14}),
    "each micro-batch": (clipping_each_micro_batch, {}),
    "bf16-mixed": (plain, {"precision": "bf16-mixed"}),
    "16-mixed": (plain, {"scale": OVERFLOWS}),
    "two optimizers": (each_optimizer, {"optimizers": two}),
    "two optimizers, 16-mixed": (each_optimizer, {"optimizers": two, "scale": OVERFLOWS}),
    "closure": (closure, {}),
    "L-BFGS": (closure, {"optimizers": lambda p: torch.optim.LBFGS(p, 0.1, 2, history_size=1)}),
    "sharpness-aware": (closure, {"optimizers": lambda p: SharpnessAware(p, 0.5)}),
    "unfreezing": (unfreezing, {"optimizers": lambda p: sgd(p[2:])}),
    "raw optimizer": (raw, {}),
    "raw optimizer, 16-mixed": (raw, {"scale": OVERFLOWS}),
}


@pytest.mark.parametrize("name", RUNS)
def test_one_run(name):
    step, options = RUNS[name]
    stock = Run(False, **options).train(step)
    assert not torch.equal(stock[0]["second.bias"], Net().second.bias)
    with our_warnings() as warned:
        run = Run(True, **options)
        torch.testing.assert_close(run.train(step), stock, rtol=1e-4, atol=1e-5)
    assert run.handle.report is not None and not warned


@pytest.mark.parametrize("saved_attached", [False, True])
def test_resuming_with_a_layer_unfrozen(saved_attached, tmp_path):
    first, results = Run(saved_attached), []
    first.net.first.requires_grad_(False)
    first.train(plain)
    first.fabric.save(tmp_path / "last", {"model": first.model, "optimizer": first.optimizer})
    with our_warnings() as warned:
        for second in (Run(False), Run(True)):
            state = {"model": second.model, "optimizer": second.optimizer}
            second.fabric.load(tmp_path / "last", state)
            results.append(second.train(plain))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
    assert ["afresh" in text for text in warned] == [True] * (not saved_attached)


@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.parametrize("step", [plain, unclipped])
def test_fp16_weights_under_a_scaler_give_the_scalers_error(step, attached):
    run = Run(attached, adam, scale=64, net=lambda: Net().half())
    with pytest.raises(ValueError, match="Attempting to unscale FP16 gradients"):
        run.train(step)
    torch.testing.assert_close(run.net.state_dict(), Net().half().state_dict(), rtol=0, atol=0)
