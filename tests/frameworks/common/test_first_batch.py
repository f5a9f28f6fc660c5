"""A NaN in a trainer's very first batch leaves BatchNorm with the statistics that were loaded."""

import math

import lightning
import pytest
import torch
import transformers
from accelerate import Accelerator
from torch import nn

import gradclip

pytestmark = pytest.mark.filterwarnings("ignore")
BAD_BATCH = torch.full((4, 2), math.nan)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2)

    def forward(self, x):
        return {"loss": self.norm(x).sum()}

    def training_step(self, batch):
        return self(batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def with_lightning(model, load, folder):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, gradient_clip_val=1, **quiet)
    handle = gradclip.attach(trainer)
    load()
    trainer.fit(model, torch.utils.data.DataLoader(BAD_BATCH, batch_size=4))
    return handle


def with_fabric(model, load, folder):
    fabric = lightning.Fabric(accelerator="cpu")
    handle = gradclip.attach(fabric, rule="norm(1)")
    wrapped, optimizer = fabric.setup(model, model.configure_optimizers())
    load()
    fabric.backward(wrapped(BAD_BATCH)["loss"])
    optimizer.step()
    return handle


def with_accelerate(model, load, folder):
    accelerator = Accelerator(cpu=True)
    handle = gradclip.attach(accelerator, rule="norm(1)")
    wrapped, optimizer = accelerator.prepare(model, model.configure_optimizers())
    load()
    accelerator.backward(wrapped(BAD_BATCH)["loss"])
    optimizer.step()
    return handle


def with_transformers(model, load, folder):
    arguments = transformers.TrainingArguments(
        folder, max_steps=1, use_cpu=True, report_to=[], save_strategy="no", disable_tqdm=True
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=[{"x": x} for x in BAD_BATCH])
    handle = gradclip.attach(trainer)
    load()
    trainer.train()
    return handle


@pytest.mark.parametrize("train", [with_lightning, with_fabric, with_accelerate, with_transformers])
def test_loaded_statistics_are_kept(train, tmp_path):
    model = Model()
    loaded = {name: value + 5 for name, value in model.state_dict().items()}
    handle = train(model, lambda: model.load_state_dict(loaded), tmp_path)
    assert handle.report.skipped
    torch.testing.assert_close(model.state_dict(), loaded, rtol=0, atol=0)
