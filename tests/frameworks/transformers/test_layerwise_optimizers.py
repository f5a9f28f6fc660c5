"""`attach` on a Trainer with GaLore's layer-wise optimizer, which steps during backward."""

import json

import pytest
import torch
from transformers import Trainer, TrainingArguments

import accelerated
import gradclip
from gradclip.integrations.transformers import GradClipCallback
from in_backward import flat
from training import BATCH, Net, samples

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS, LIMIT = 3, 0.01


def layerwise_trainer(folder, limit=LIMIT):
    accelerated.reset("single")
    arguments = TrainingArguments(
        str(folder),
        optim="galore_adamw_layerwise",
        optim_args="rank=1",
        optim_target_modules="all-linear",
        max_grad_norm=limit,
        per_device_train_batch_size=BATCH,
        max_steps=STEPS,
        logging_steps=1,
        save_steps=2,
        use_cpu=True,
        remove_unused_columns=False,
        report_to=[],
        disable_tqdm=True,
    )
    return Trainer(Net(), arguments, train_dataset=samples())


def through_callback(trainer, **options):
    trainer.add_callback(GradClipCallback(**options))


def record_gradients(model, register):
    """Returns a list that grows by the gradients' norms, as hooks of that kind see them."""
    norms = []
    for parameter in model.parameters():
        if register == "before the clip":
            parameter.register_hook(lambda grad: norms.append(grad.norm()))
        else:  # The optimizer's hooks are registered later, so they follow this one.
            parameter.register_post_accumulate_grad_hook(lambda p: norms.append(p.grad.norm()))
    return norms


@pytest.mark.parametrize(
    ("attach", "rule"), [(gradclip.attach, None), (through_callback, "norm(auto)")]
)
def test_the_optimizer_gets_clipped_gradients_and_the_logs_get_the_norm(attach, rule, tmp_path):
    trainer = layerwise_trainer(tmp_path)
    true = record_gradients(trainer.model, "before the clip")
    received = record_gradients(trainer.model, "after the clip")
    attach(trainer, rule=rule, log=tmp_path / "steps.jsonl")
    trainer.train()

    true, received = (flat(norms).view(STEPS, -1).norm(dim=1) for norms in (true, received))
    assert true.min() > LIMIT >= received.max()
    history = [entry["grad_norm"] for entry in trainer.state.log_history[:STEPS]]
    assert history == pytest.approx(true.tolist(), 1e-5)
    lines = list(map(json.loads, (tmp_path / "steps.jsonl").read_text().splitlines()))
    assert [line["applied_norm"] for line in lines] == pytest.approx(received.tolist(), 1e-5)
    assert [line["fields"]["trainer_step"] for line in lines] == [1, 2, 3]


def test_under_the_limit_the_weights_are_the_stock_trainers(tmp_path):
    stock = layerwise_trainer(tmp_path, limit=1e6)
    stock.train()
    trainer = layerwise_trainer(tmp_path, limit=1e6)
    gradclip.attach(trainer)
    trainer.train()
    assert torch.equal(flat(trainer.model.parameters()), flat(stock.model.parameters()))


def test_resuming_goes_on_counting_and_detach_removes_the_hooks(tmp_path):
    first = layerwise_trainer(tmp_path)
    gradclip.attach(first)
    first.train()
    trainer = layerwise_trainer(tmp_path)
    handle = gradclip.attach(trainer)
    trainer.train(str(tmp_path / "checkpoint-2"))
    assert handle.report.step == STEPS
    handle.detach()
    gradclip.clip_in_backward(trainer.model, LIMIT)  # It would refuse parameters that are hooked.


@pytest.mark.parametrize("options", [{"rule": "zclip"}, {"trace": True}, {"norm_type": "inf"}])
def test_what_needs_all_gradients_at_once_is_refused_at_attach(options, tmp_path):
    with pytest.raises(ValueError, match="without '_layerwise'"):
        gradclip.attach(layerwise_trainer(tmp_path), **options)
