"""Two trainers that run one model under autocast have gradients that `compare` finds equal."""

import json

import lightning
import torch

import gradclip
from gradclip._cli import main
from gradclip.integrations.lightning import GradClip
from hf_trainers import trainer_for
from training import BATCH, LIMIT, RATE, Net, samples


class Wrapper(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = Net()

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), RATE, 0.9)


def test_transformers_against_lightning(tmp_path, capsys):
    a, b = str(tmp_path / "a"), str(tmp_path / "b")
    trainer = trainer_for("single", tmp_path, bf16=True)
    trainer.args.max_steps = 2
    gradclip.attach(trainer, log=a, sketch=2)
    trainer.train()
    lightning.Trainer(
        accelerator="cpu",
        precision="bf16-mixed",
        max_steps=2,
        gradient_clip_val=LIMIT,
        callbacks=[GradClip(log=b, sketch=2)],
        logger=False,
        enable_checkpointing=False,
    ).fit(Wrapper(), torch.utils.data.DataLoader(samples(), BATCH))
    capsys.readouterr()
    assert main(["compare", a, b, "--json"]) == 0
    sketches = json.loads(capsys.readouterr().out)["sketches"]
    assert (sketches["steps"], sketches["precision"]) == (2, "mixed")
