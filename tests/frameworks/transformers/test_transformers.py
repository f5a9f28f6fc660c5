"""Transformers' Trainer. This file also runs against the last 4.x."""

import math

import peft
import pytest

import gradclip
from hf_trainers import results, trainer_for
from ranks import on_ranks
from training import (
    LIMIT,
    SKIPS_THE_SPIKE,
    SPIKE,
    STEPS,
    Net,
    adaptive,
    assert_matches,
    reference,
)

pytestmark = pytest.mark.any_device


def lora():
    return peft.get_peft_model(Net(), peft.LoraConfig(r=2, target_modules=["first", "second"]))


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
