"""Transformers' Trainer, when `evaluate()` has prepared the model before `train()`."""

import pytest
import torch
from torch import nn

import gradclip
from hf_trainers import trainer_for
from layout_checks import refusals
from ranks import on_ranks
from training import Net, samples

on_two_ranks = on_ranks(2, pool="trainer layouts")


def evaluated_trainer(kind, folder, model, attached=True):
    trainer = trainer_for(kind, folder, model, save_strategy="no")
    trainer.train_dataset = samples(bad=False)
    if attached:
        gradclip.attach(trainer)
    trainer.evaluate(samples(bad=False))
    return trainer


@pytest.mark.parametrize("logs", [False, True])
@on_two_ranks
def test_the_advice_names_the_evaluation_that_has_dropped_ddp(logs, tmp_path):
    trainer = evaluated_trainer("ddp", tmp_path, Net())
    trainer.args.logging_steps = 1 if logs else 500
    trainer.args.max_steps, trainer.train_dataset = 40, samples(40, bad=False)
    message = refusals(lambda _: trainer.train(), 1)
    assert "evaluate() is called before train()" in message and "scope=" not in message, message


@on_two_ranks
def test_fsdp2_with_a_head_that_has_fewer_rows_than_ranks(tmp_path):
    weights = []
    for attached in (False, True):
        model = Net()
        model.second = nn.Linear(6, 1)
        trainer = evaluated_trainer("fsdp2", tmp_path, model, attached)
        trainer.train()
        weights.append([each.full_tensor() for each in trainer.model.parameters()])
    torch.testing.assert_close(weights[1], weights[0])
