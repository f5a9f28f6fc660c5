"""Transformers' Trainer over the tests' small run."""

import json

import pytest
import torch
from transformers import Trainer, TrainingArguments

import accelerated
import zero
from exact import DEVICE
from training import BATCH, LIMIT, RATE, STEPS, Net, samples


class InOrder(Trainer):
    def _get_train_sampler(self, *args):
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def create_optimizer(self, *args):
        trainable = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = self.optimizer or torch.optim.SGD(trainable, RATE, 0.9, foreach=False)
        return self.optimizer


def trainer_for(kind, folder, model=None, **options):
    accelerated.reset(kind)
    if kind.startswith("zero"):
        options["deepspeed"] = zero.config(int(kind[-1]))  # With no gradient_clipping.
    arguments = TrainingArguments(
        str(folder),
        per_device_train_batch_size=BATCH if kind == "single" else BATCH // 2,
        max_steps=STEPS,
        lr_scheduler_type="constant",
        logging_steps=1,
        logging_nan_inf_filter=False,
        use_cpu=DEVICE == "cpu" and not kind.startswith("zero"),
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        report_to=[],
        disable_tqdm=True,
        **{"max_grad_norm": LIMIT, "save_steps": 1, **options},
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # With two cards, one process would use both.
    trainer = InOrder(model or Net(), arguments, train_dataset=samples())
    accelerated.use_fsdp(trainer.accelerator, kind)
    trainer.is_fsdp_enabled = kind.startswith("fsdp")
    return trainer


def results(trainer, kind):
    """The norms come from the saved state, which must be strict JSON."""
    trainer.accelerator.wait_for_everyone()
    with open(f"{trainer.args.output_dir}/checkpoint-{STEPS}/trainer_state.json") as file:
        history = json.load(file, parse_constant=pytest.fail)["log_history"]
    return [entry["grad_norm"] for entry in history], accelerated.weights(
        trainer.model_wrapped, kind
    )
