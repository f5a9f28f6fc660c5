"""python with_transformers.py, or torchrun. optimum-habana's GaudiTrainer takes the same line."""

import tempfile

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import gradclip

model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_embd=32, n_layer=1, n_head=2))
data = [{"input_ids": row, "labels": row} for row in torch.randint(64, (32, 16))]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(folder, max_grad_norm=0.1, logging_steps=4, report_to=[])
    trainer = Trainer(model, arguments, train_dataset=data)
    handle = gradclip.attach(trainer)
    trainer.train()
print(handle.report)

# A Gloo thread that frees a tensor as Python exits aborts the process. A barrier's handle keeps
# the last collectives' tensors alive, so it is stored in a global.
if dist.is_initialized():
    barrier = dist.barrier(async_op=True)
    barrier.wait()
    dist.destroy_process_group()
