"""Transformers' Trainer beside its stock self, its callback and its logs. Also runs against 4.x."""

import json

import pytest
import torch
from transformers import Trainer, TrainerCallback

import accelerated
import gradclip
from gradclip.integrations.transformers import GradClipCallback
from hf_trainers import InOrder, results, trainer_for
from models import gathered
from ranks import on_ranks
from training import LIMIT, STEPS, Net, adaptive, assert_matches, reference, samples, sgd
from variations import MIDDLE, assert_same_run, model_for, scaler_for

pytestmark = pytest.mark.any_device
WAYS_IN = {
    "attach": gradclip.attach,
    "callback": lambda trainer, **options: trainer.add_callback(GradClipCallback(**options)),
}
either_way = pytest.mark.parametrize("way", WAYS_IN)


class Unfreeze(TrainerCallback):
    def on_step_begin(self, args, state, control, model, **kwargs):
        model.first.requires_grad_(state.global_step >= MIDDLE)


def sound_trainer(variation, folder):
    options = {
        "limit off": {"max_grad_norm": 0},
        "negative limit": {"max_grad_norm": -1},
        "accumulation": {"gradient_accumulation_steps": 2},
    }
    model = model_for(variation)
    trainer = trainer_for("single", folder, model, save_steps=MIDDLE, **options.get(variation, {}))
    trainer.train_dataset = samples(2 * STEPS, bad=False)
    trainer.optimizer = sgd(model.parameters())
    if variation == "unfreezing":
        trainer.add_callback(Unfreeze())
    accelerated.use_scaler(trainer.accelerator, scaler_for(variation))
    return trainer


# The Trainer has one optimizer, and gives it no closure.
@pytest.mark.parametrize(
    "variation",
    ["limit off", "negative limit", "accumulation", "mixed precision", "unfreezing", "resuming"],
)
@either_way
def test_stock_and_attached(way, variation, tmp_path):
    def run(variation, attached):
        trainer = sound_trainer(variation, tmp_path)
        if attached:
            WAYS_IN[way](trainer)
        resumes = attached and variation == "resuming"
        trainer.train(str(tmp_path / f"checkpoint-{MIDDLE}") if resumes else None)
        entries = trainer.state.log_history[:-1] if "limit" not in variation else []
        norms = [torch.tensor(x["grad_norm"] or -1.0).nan_to_num(-1, -1) for x in entries]
        scaler = trainer.accelerator.scaler
        return gathered(trainer.model), norms, scaler and scaler.get_scale()

    assert_same_run(run, variation)


def test_the_callback_clips_once_and_sees_the_norm_before_clipping(tmp_path):
    stock = trainer_for("single", tmp_path)
    callback = GradClipCallback("norm(auto)")
    trainer = InOrder(Net(), stock.args, train_dataset=samples(), callbacks=[callback])
    trainer.train()
    assert_matches(*results(trainer, "single"), reference())
    assert (callback.report.step, callback.report.limit) == (STEPS, LIMIT)
    assert "log" not in vars(trainer) and trainer.args.max_grad_norm == LIMIT


@pytest.mark.parametrize("kind", ["fsdp1", "zero2"])
@on_ranks(2, pool="deepspeed")
def test_the_callback_resumes_on_two_ranks(kind, tmp_path):
    rule, paper = adaptive()
    for checkpoint in (None, str(tmp_path / "checkpoint-5")):
        trainer = trainer_for(kind, tmp_path, save_steps=1)
        trainer.add_callback(GradClipCallback(rule))
        trainer.train(checkpoint)
        result = results(trainer, kind)
    assert_matches(*result, reference(paper))


def test_the_callback_checks_its_arguments_and_its_caller():
    with pytest.raises(ValueError, match="zclap"):
        GradClipCallback("zclap")
    with pytest.raises(RuntimeError, match=r"inside Trainer\.train"):
        GradClipCallback().on_train_begin(None, None, None)


@either_way
@pytest.mark.parametrize("resumed", [False, True])
def test_an_entry_covers_the_steps_since_the_last(way, resumed, tmp_path):
    for checkpoint in (None, str(tmp_path / "checkpoint-3"))[: 1 + resumed]:
        trainer = trainer_for("single", tmp_path)
        trainer.args.logging_steps = 3
        WAYS_IN[way](trainer)
        trainer.train(checkpoint)
    norms = reference()[0]
    names = ["gradclip/skipped_steps", "gradclip/clipped_share", "gradclip/largest_norm"]
    entries = [[entry[name] for name in names] for entry in trainer.state.log_history[:2]]
    assert entries[0] == pytest.approx([1, 2 / 3, max(norms[:2])], rel=1e-4)
    assert entries[1] == pytest.approx([0, 1, max(norms[3:])], rel=1e-4)


@either_way
def test_the_step_log_has_the_trainers_step_and_loss(way, tmp_path):
    trainer = sound_trainer("accumulation", tmp_path)
    WAYS_IN[way](trainer, log=tmp_path / "log")
    trainer.train()
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    for line, entry in zip(lines[-STEPS:], trainer.state.log_history[:-1], strict=True):
        expected = {"trainer_step": entry["step"], "loss": entry["loss"]}
        assert line["fields"] == pytest.approx(expected, rel=1e-3)


@either_way
def test_a_rule_skips_the_spike_and_warns(way, tmp_path):
    trainer = sound_trainer("plain", tmp_path)
    trainer.train_dataset = samples(bad=False)
    WAYS_IN[way](trainer, rule="skipabove(5) + norm(auto)")
    with pytest.warns(UserWarning, match="skip"):
        trainer.train()
    skips = [entry["gradclip/skipped_steps"] for entry in trainer.state.log_history[:-1]]
    assert skips == [0] * (STEPS - 1) + [1]


@either_way
def test_training_again_with_an_added_layer(way, tmp_path):
    trainer = sound_trainer("plain", tmp_path)
    WAYS_IN[way](trainer, rule="adagc(warmup_steps=2, warmup_norm=auto)")
    trainer.train()
    trainer.model.third, trainer.optimizer = torch.nn.Linear(2, 2), None
    trainer.train()
    state = json.loads((tmp_path / f"checkpoint-{STEPS}/gradclip.json").read_text())
    assert [clipper["steps"] for clipper in state["clippers"].values()] == [2 * STEPS]


@pytest.mark.filterwarnings("error:gradclip")
@pytest.mark.parametrize("variation", ["plain", "limit off"])
def test_an_attached_optimizer_under_a_trainer_that_clips_first(variation, tmp_path):
    trainer = sound_trainer(variation, tmp_path)
    handle = gradclip.attach(trainer.optimizer, rule=gradclip.Norm(1))
    if variation == "plain":
        with pytest.warns(UserWarning, match="something else clips first"):
            trainer.train()
    else:
        trainer.train()
    assert handle.report.step == STEPS


def test_an_attached_optimizer_tells_the_trainer_of_an_overflow(tmp_path):
    schedules = []
    for attached in (False, True):
        trainer = sound_trainer("mixed precision", tmp_path)
        trainer.args.max_grad_norm = 0
        if attached:
            gradclip.attach(trainer.optimizer, rule=gradclip.Norm(1e9))
        trainer.train()
        schedules.append(trainer.lr_scheduler.last_epoch)
    assert schedules[0] == schedules[1] < STEPS


def test_apex_is_refused():
    trainer = Trainer.__new__(Trainer)
    trainer.use_apex = True
    with pytest.raises(RuntimeError, match="Apex"):
        gradclip.attach(trainer)
