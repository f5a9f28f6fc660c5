"""Transformers' fp16 mode, which needs a GPU: the Trainer makes its own scaler and autocast."""

import pytest
import torch
from accelerate.state import AcceleratorState
from transformers import Trainer, TrainingArguments

import gradclip
from training import BATCH, LIMIT, STEPS, Net, samples


def run(folder, attached, fused):
    AcceleratorState._reset_state(reset_partial_state=True)
    arguments = TrainingArguments(
        str(folder),
        fp16=True,
        max_grad_norm=LIMIT,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        learning_rate=0.05,
        adam_epsilon=0.01,
        optim="adamw_torch_fused" if fused else "adamw_torch",
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        report_to=[],
        disable_tqdm=True,
    )
    arguments._n_gpu = 1  # With two cards it would use DataParallel.
    trainer = Trainer(Net(), arguments, train_dataset=samples(bad=False))
    if attached:
        gradclip.attach(trainer)
    trainer.train()
    assert trainer.model.first.weight.is_cuda
    entries = trainer.state.log_history[:-1]
    norms = torch.tensor([entry["grad_norm"] or -1.0 for entry in entries]).nan_to_num(-1, -1)
    weights = [weight.detach().cpu() for weight in trainer.model.parameters()]
    return norms, weights, trainer.accelerator.scaler.get_scale()


@pytest.mark.filterwarnings("error:gradclip")
@pytest.mark.parametrize("fused", [False, True])
def test_the_same_run_as_stock(fused, tmp_path):
    stock = run(tmp_path, False, fused)
    assert (stock[0] == -1).any() and (stock[0] > LIMIT).any()  # It overflows, and it clips.
    torch.testing.assert_close(run(tmp_path, True, fused), stock, rtol=2e-3, atol=2e-3)
