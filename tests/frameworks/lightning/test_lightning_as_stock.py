"""The same run of Lightning's Trainer, stock and attached, ends with the same weights."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import BaseFinetuning
from lightning.pytorch.plugins import MixedPrecision

import gradclip
from exact import DEVICE
from fitting import QUIET, SharpnessAware, loader, our_warnings
from lightning_modules import Plain
from training import LIMIT, Net, batches, sgd

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore")]


class Scheduled(Plain):
    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Gaps(Plain):
    def training_step(self, batch, batch_idx):
        return None if batch_idx in (1, 2) else super().training_step(batch)


class Lbfgs(Plain):
    def configure_optimizers(self):
        return torch.optim.LBFGS(self.parameters(), 0.1, max_iter=2, history_size=1)


class Masking(Plain):
    def on_before_optimizer_step(self, optimizer):
        self.net.first.bias.grad.zero_()
        self.net.second.bias.grad.add_(0.5)  # It counts on unscaled gradients.


class ClipsLater(Plain):
    def configure_gradient_clipping(self, optimizer, gradient_clip_val, gradient_clip_algorithm):
        if self.global_step > 1:
            self.clip_gradients(optimizer, LIMIT / 4, "value")
            self.clip_gradients(optimizer, LIMIT / 2, "norm")


class Manual(Plain):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def backward_for(self, optimizer, batch):
        optimizer.zero_grad()
        self.manual_backward(self.net(**batch)["loss"])
        if self.trainer.precision != "16-mixed":  # Stock would clip scaled gradients.
            self.clip_gradients(optimizer, LIMIT, "norm")


class TwoOptimizers(Manual):
    def training_step(self, batch):
        for optimizer in self.optimizers():
            with optimizer.toggle_model():
                self.backward_for(optimizer, batch)
                optimizer.step()

    def configure_optimizers(self):
        return sgd(self.net.first.parameters()), sgd(self.net.second.parameters())


class Closure(Manual):
    def training_step(self, batch):
        self.optimizers().step(lambda: self.backward_for(self.optimizers(), batch))


class Sharp(Manual):
    def training_step(self, batch):
        self.backward_for(self.optimizers(), batch)
        Closure.training_step(self, batch)

    def configure_optimizers(self):
        return SharpnessAware(self.parameters(), 0.5)


class Raw(Manual):
    def training_step(self, batch):
        optimizer = self.optimizers(use_pl_optimizer=False)
        self.backward_for(optimizer, batch)
        scaler = self.trainer.scaler or torch.amp.GradScaler(DEVICE, enabled=False)
        scaler.step(optimizer)
        scaler.update()


class Unfreeze(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.net.first)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.net.first, optimizer)


def trainer_for(attached, scale=None, unfreeze=False, **options):
    if scale:
        scaler = torch.amp.GradScaler(DEVICE, init_scale=scale, growth_interval=3)
        options["plugins"] = MixedPrecision("16-mixed", DEVICE, scaler)
    if unfreeze:
        options.update(callbacks=Unfreeze(), max_epochs=2)
    trainer = lightning.Trainer(**{**QUIET, "gradient_clip_val": LIMIT, **options})
    return trainer, gradclip.attach(trainer) if attached else None


def fit(trainer, module, **options):
    trainer.fit(module, loader(batches(bad=False)), **options)
    return (
        module.state_dict(),
        trainer.scaler.get_scale() if trainer.scaler else 1,
        trainer.global_step,
    )


OFF = {"gradient_clip_val": None}
OVERFLOWS = 2.0**19
RUNS = {
    "norm": (Plain, {}),
    "value": (Plain, {"gradient_clip_algorithm": "value"}),
    **{f"limit {off}": (Scheduled, {"gradient_clip_val": off}) for off in (0, None, -1)},
    "accumulation": (Plain, {"accumulate_grad_batches": 4}),
    "bf16-mixed": (Plain, {"precision": "bf16-mixed"}),
    "float64": (Plain, {"precision": "64-true"}),
    "16-mixed": (Scheduled, {"scale": OVERFLOWS}),
    "no loss": (Gaps, {}),
    "no loss, accumulation": (Gaps, {"accumulate_grad_batches": 2}),
    "no loss, 16-mixed": (Gaps, {"scale": 64}),
    "no loss, accumulation, 16-mixed": (Gaps, {"accumulate_grad_batches": 2, "scale": 64}),
    "a hook edits gradients": (Masking, {"scale": OVERFLOWS}),
    "a hook clips twice": (ClipsLater, {**OFF, "scale": 64}),
    "L-BFGS": (Lbfgs, {}),
    "unfreezing": (Plain, {"unfreeze": True}),
    "two optimizers": (TwoOptimizers, OFF),
    "two optimizers, 16-mixed": (TwoOptimizers, {**OFF, "scale": OVERFLOWS}),
    "closure": (Closure, OFF),
    "closure, 16-mixed": (Closure, {**OFF, "scale": OVERFLOWS}),
    "sharpness-aware": (Sharp, OFF),
    "raw optimizer": (Raw, OFF),
    "raw optimizer, 16-mixed": (Raw, {**OFF, "scale": OVERFLOWS}),
}


@pytest.mark.parametrize("name", RUNS)
def test_one_fit(name):
    kind, options = RUNS[name]
    stock = fit(trainer_for(False, **options)[0], kind())
    assert not torch.equal(stock[0]["net.second.bias"].float(), Net("cpu").second.bias)
    with our_warnings() as warned:
        trainer, handle = trainer_for(True, **options)
        torch.testing.assert_close(fit(trainer, kind()), stock, rtol=1e-4, atol=1e-5)
    assert handle.report is not None and not warned


def fit_again_unfrozen(attached, folder):
    trainer, module = trainer_for(attached)[0], Plain()
    module.net.first.requires_grad_(False)
    fit(trainer, module)
    module.requires_grad_(True)
    trainer.fit_loop.max_epochs = 2
    return fit(trainer, module)


def resume_from_stock(attached, folder):
    first = trainer_for(False, scale=OVERFLOWS)[0]
    fit(first, Scheduled())
    first.save_checkpoint(folder / "last.ckpt")
    second = trainer_for(attached, scale=64, max_epochs=2)[0]
    return fit(second, Scheduled(), ckpt_path=folder / "last.ckpt")


def resume_and_unfreeze(attached, folder):
    first = trainer_for(attached, callbacks=Unfreeze())[0]
    fit(first, Plain())
    first.save_checkpoint(folder / "last.ckpt")
    second = trainer_for(attached, unfreeze=True, gradient_clip_val=LIMIT / 2)[0]
    return fit(second, Plain(), ckpt_path=folder / "last.ckpt")


@pytest.mark.parametrize("run", [fit_again_unfrozen, resume_from_stock, resume_and_unfreeze])
def test_two_fits(run, tmp_path):
    stock = run(False, tmp_path)
    with our_warnings() as warned:
        torch.testing.assert_close(run(True, tmp_path), stock, rtol=1e-4, atol=1e-5)
    assert ["afresh" in text for text in warned] == [True] * (run is resume_from_stock)


@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.parametrize(
    ("module", "error"),
    [
        (lambda: Plain().half(), "Attempting to unscale FP16 gradients"),
        (lambda: Raw().half(), "Attempting to unscale FP16 gradients"),
        (Lbfgs, "AMP and the LBFGS optimizer are not compatible"),
    ],
)
def test_the_same_errors(module, error, attached):
    module = module()
    before = {name: weight.clone() for name, weight in module.state_dict().items()}
    with pytest.raises(Exception, match=error):
        fit(trainer_for(attached, scale=64, **OFF)[0], module)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0, check_device=False)
