"""Each framework in one process: clipped steps, a NaN step, a rule's skip, and the host's waits."""

import tempfile

import lightning
import pytest
import torch
from accelerate import Accelerator
from lightning.fabric.plugins import MixedPrecision as FabricMixedPrecision
from lightning.pytorch.plugins import MixedPrecision
from transformers import TrainerCallback

import accelerated
import gradclip
from exact import DEVICE
from fitting import ONE_DEVICE, QUIET, loader
from hf_trainers import trainer_for
from side_by_side import CASES, Run, assert_as_stock
from training import BAD_STEP, LIMIT, Net

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore:gradclip skipped")]


def plain_torch(run):
    model, scaler = Net(), run.scaler
    optimizer = run.optimizer(model.parameters())
    run.attach(optimizer, LIMIT)
    for batch in run.batches:
        with run.autocast():
            loss = model(**batch)["loss"]
        scaler.scale(loss).backward()
        if not run.attached:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), LIMIT)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        run.end_step()
    return model


def accelerate(run):
    accelerated.reset("single")
    accelerator, net = Accelerator(cpu=DEVICE == "cpu"), Net()
    accelerated.use_scaler(accelerator, run.scaler)
    run.attach(accelerator)
    model, optimizer = accelerator.prepare(net, run.optimizer(net.parameters()))
    for batch in run.batches:
        accelerator.backward(model(**batch)["loss"])
        accelerator.clip_grad_norm_(model.parameters(), LIMIT)
        optimizer.step()
        optimizer.zero_grad()
        run.end_step()
    return net


def transformers(run):
    def on_step_end(args, state, control):  # With a callback of the user's, the host would wait.
        run.end_step()
        return own_step_end(args, state, control)

    with tempfile.TemporaryDirectory() as folder:
        trainer = trainer_for("single", folder, save_strategy="no")
        trainer.args.max_steps, trainer.args.logging_steps = len(run.steps), 100
        trainer.train_dataset = run.samples
        trainer.optimizer = run.optimizer(trainer.model.parameters())
        own_step_end = trainer.callback_handler.on_step_end
        trainer.callback_handler.on_step_end = on_step_end
        accelerated.use_scaler(trainer.accelerator, run.scaler)
        run.attach(trainer)
        trainer.train()
    return trainer.model


def without_what_lightning_refuses(run):
    """Stock Lightning does not clip for a fused optimizer under a scaler."""
    run.fused = run.fused and (run.attached or not run.fp16)


def lightning_trainer(run):
    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.net(**batch)["loss"]

        def on_train_batch_end(self, *args):
            run.end_step()

        def configure_optimizers(self):
            return run.optimizer(self.parameters())

    without_what_lightning_refuses(run)
    module = Module()
    module.net = Net()
    plugins = MixedPrecision("16-mixed", DEVICE, run.scaler) if run.fp16 else None
    options = {**QUIET, "log_every_n_steps": 100}
    trainer = lightning.Trainer(**options, plugins=plugins, gradient_clip_val=LIMIT)
    run.attach(trainer)
    trainer.fit(module, loader(run.batches))
    return module.net.to(DEVICE)  # The Trainer ends by moving it to the CPU.


def fabric(run):
    without_what_lightning_refuses(run)
    plugins = FabricMixedPrecision("16-mixed", DEVICE, run.scaler) if run.fp16 else None
    fabric, net = lightning.Fabric(**ONE_DEVICE, plugins=plugins), Net()
    run.attach(fabric)
    model, optimizer = fabric.setup(net, run.optimizer(net.parameters()))
    for batch in run.batches:
        fabric.backward(model(**batch)["loss"])
        fabric.clip_gradients(model, optimizer, max_norm=LIMIT, error_if_nonfinite=False)
        optimizer.step()
        optimizer.zero_grad()
        run.end_step()
    return net


# The most host waits that attaching may add to a step, for each of CASES.
ADDED_WAITS = {
    plain_torch: (1, 0, 0, 0, 0),
    accelerate: (1, 0, 0, 2, 1),
    transformers: (1, 0, 0, 0, 0),
    lightning_trainer: (1, 0, -1, 0, 1),
    fabric: (1, 0, -1, 2, 1),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("loop", ADDED_WAITS)
def test_as_stock(loop, case):
    reads = 2 if loop in (accelerate, fabric) else 1  # Their users' code runs before the step.
    assert_as_stock(loop, CASES[case], ADDED_WAITS[loop][list(CASES).index(case)], reads)


def test_a_subclass_that_measures_first_still_gets_the_trainers_limit(tmp_path):
    trainer = trainer_for("single", tmp_path, save_strategy="no")
    trainer.args.max_steps, trainer.args.max_grad_norm = 1, 1e-3
    training_step = trainer.training_step

    def measuring_step(model, *args):
        loss = training_step(model, *args)
        trainer.accelerator.clip_grad_norm_(model.parameters(), float("inf"))
        return loss

    trainer.training_step = measuring_step
    handle = gradclip.attach(trainer)
    trainer.train()
    assert handle.report.clipped and handle.report.limit == 1e-3


@pytest.mark.parametrize("kind", ["LambdaLR", "StepLR", "callback"])
def test_a_fused_skip_holds_back_the_schedule_of_transformers(kind, tmp_path):
    run, rates = Run(CASES["rule, fused"], attached=True), []
    trainer = trainer_for("single", tmp_path, save_strategy="no")
    trainer.args.max_steps, trainer.args.logging_steps = len(run.steps), 100
    trainer.train_dataset = run.samples
    optimizer = trainer.optimizer = run.optimizer(trainer.model.parameters())
    first = optimizer.param_groups[0]["lr"]
    if kind != "StepLR":
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step)
    else:
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    trainer.lr_scheduler = scheduler

    class Watches(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            assert scheduler.last_epoch == state.global_step - (state.global_step > BAD_STEP)

    def on_optimizer_step(args, state, control):
        rates.append(optimizer.param_groups[0]["lr"])
        return control

    trainer.callback_handler.on_optimizer_step = on_optimizer_step
    if kind == "callback":
        trainer.add_callback(Watches())
    gradclip.attach(trainer, rule=f"norm({LIMIT})")
    trainer.train()
    assert rates == [first * 0.5 ** (step - (step > BAD_STEP)) for step in run.steps]
    assert scheduler.last_epoch == len(run.steps) - 1
