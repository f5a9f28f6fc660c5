"""Transformers' Trainer. This file also runs against the last 4.x."""

import json
import math

import peft
import pytest
import torch
from transformers import Trainer, TrainingArguments

import accelerated
import gradclip
import zero
from exact import DEVICE
from ranks import on_ranks
from training import (
    BATCH,
    LIMIT,
    RATE,
    SKIPS_THE_SPIKE,
    SPIKE,
    STEPS,
    Net,
    adaptive,
    assert_matches,
    reference,
    samples,
)

pytestmark = pytest.mark.any_device


class InOrder(Trainer):
    def _get_train_sampler(self, *args):
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def create_optimizer(self, *args):
        trainable = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = self.optimizer or torch.optim.SGD(trainable, RATE, 0.9, foreach=False)
        return self.optimizer


def lora():
    return peft.get_peft_model(Net(), peft.LoraConfig(r=2, target_modules=["first", "second"]))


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


@pytest.mark.parametrize(("limit", "clip"), [(LIMIT, "norm"), (0, None)])
def test_one_process(limit, clip, tmp_path):
    trainer = trainer_for("single", tmp_path, max_grad_norm=limit)
    gradclip.attach(trainer.accelerator)
    gradclip.attach(trainer)
    gradclip.attach(trainer, norm_type=1)
    trainer.train()
    assert_matches(*results(trainer, "single"), reference(clip, 1))


@pytest.mark.parametrize("kind", ["ddp", "fsdp1", "fsdp2", "zero2", "zero3"])
@on_ranks(2, pool="deepspeed")
def test_two_ranks(kind, tmp_path):
    for rule, spike in ((None, math.inf), (SKIPS_THE_SPIKE, SPIKE)):
        trainer = trainer_for(kind, tmp_path, save_steps=STEPS)
        gradclip.attach(trainer, rule=rule)
        trainer.train()
        assert_matches(*results(trainer, kind), reference(skip_above=spike))


# PEFT 0.22 silently loads no adapter into an FSDP1 model, with or without gradclip. That pair is
# tested beside Transformers 4, with an earlier PEFT.
FSDP1_MODEL = Net if peft.__version__.startswith("0.22") else lora


@pytest.mark.parametrize(
    ("kind", "make"), [("ddp", Net), ("zero2", Net), ("fsdp1", FSDP1_MODEL), ("fsdp2", lora)]
)
@on_ranks(2, pool="deepspeed")
def test_resuming(kind, make, tmp_path):
    rule, paper = adaptive()
    for checkpoint in (None, str(tmp_path / "checkpoint-5")):
        trainer = trainer_for(kind, tmp_path, make())
        gradclip.attach(trainer, rule=rule)
        trainer.train(checkpoint)
        norms, weights = results(trainer, kind)
    assert_matches(norms, weights, reference(paper, model=make()))


def test_a_checkpoint_without_state_starts_afresh(tmp_path):
    first, second = (trainer_for("single", tmp_path) for _ in range(2))
    first.train()
    handle = gradclip.attach(second)
    with pytest.warns(UserWarning, match="afresh"):
        second.train(str(tmp_path / "checkpoint-1"))
    assert handle.report.step == STEPS - 1
