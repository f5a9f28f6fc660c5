"""The demo's model in the Transformers Trainer, over DeepSpeed's ZeRO 2, in bf16."""

import math
import sys

import gpu_sim
import torch
import torch.distributed as dist

import gradclip
import zero
from ranks import on_ranks
from scripts import ROOT

LIMIT, STEPS, BAD_STEP = 2.0, 3, 1


def train(folder, attached):
    """Attached, it meets a NaN loss before the same steps as stock go on."""
    sys.path.append(str(ROOT / "examples"))
    import demo
    from accelerate.state import AcceleratorState
    from transformers import Trainer, TrainingArguments

    model, tokens = demo.load(None)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    steps = [(demo.text.batch(tokens, 2, 16, seed), 1.0) for seed in range(STEPS)]
    if attached:
        steps.insert(BAD_STEP, (steps[0][0], math.nan))
    data = [
        {"input_ids": row, "labels": row, "weight": weight if rank == 1 else 1.0}
        for rows, weight in steps
        for rank, row in enumerate(rows)
    ]

    class Weighted(Trainer):
        def compute_loss(self, model, inputs, **_):
            return inputs.pop("weight").mean() * model(**inputs).loss

    AcceleratorState._reset_state(reset_partial_state=True)
    arguments = TrainingArguments(
        str(folder),
        bf16=True,
        deepspeed=zero.config(
            2, bf16=True, gradient_clipping="auto", train_micro_batch_size_per_gpu="auto"
        ),
        max_grad_norm=LIMIT,
        num_train_epochs=1,
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        optim="sgd",
        learning_rate=0.1,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        remove_unused_columns=False,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Weighted(model, arguments, train_dataset=data)
    if attached:
        gradclip.attach(trainer)
    with gpu_sim.counted() as cost:
        trainer.train()
    engine = trainer.deepspeed
    assert engine.zero_optimization_stage() == 2 and engine.bfloat16_enabled()
    assert bool(cost.own_kernels) == attached and engine.skipped_steps == attached
    norms = [entry.get("grad_norm") for entry in trainer.state.log_history[:-1]]
    masters = engine.optimizer.single_partition_of_fp32_groups
    return norms, torch.cat([partition.detach().cpu() for partition in masters])


@on_ranks(2, pool="deepspeed")
def test_it_has_the_weights_of_stock_and_goes_on_past_a_nan(tmp_path):
    stock_norms, stock_weights = train(tmp_path / str(dist.get_rank()), attached=False)
    norms, weights = train(tmp_path / str(dist.get_rank()), attached=True)
    skipped = norms.pop(BAD_STEP)
    assert skipped is None or not math.isfinite(skipped)
    assert min(stock_norms) > LIMIT
    torch.testing.assert_close(norms, stock_norms, rtol=1e-3, atol=0)
    torch.testing.assert_close(weights, stock_weights, rtol=0, atol=1e-5)
