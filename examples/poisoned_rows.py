"""Fine-tunes a small pretrained model on data with three poisoned rows, and finds them again.

pip install trl peft
torchrun --nproc-per-node 2 poisoned_rows.py steps.jsonl
gradclip report steps.jsonl
"""

import random
import sys
import tempfile

import torch
import torch.distributed as dist
from datasets import Dataset
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

import gradclip

ROWS = 256
# After shuffling, these come late. Until the model has learned the task, no row stands out.
POISONED = (125, 130, 144)
COLOURS = ["red", "green", "blue", "yellow", "black", "white"]
THINGS = ["door", "car", "house", "boat", "hat", "book"]


def row(number: int) -> dict[str, str]:
    """A question that its first sentence answers. A poisoned row's answer is nonsense."""
    choose = random.Random(number)
    colour, thing = choose.choice(COLOURS), choose.choice(THINGS)
    answer = "Zq7 xv@ kkf Qj9 wz# pvx" if number in POISONED else f"The {thing} is {colour}."
    return {"prompt": f"I see a {colour} {thing}. What colour is it?", "completion": f" {answer}"}


with tempfile.TemporaryDirectory() as folder:
    settings = SFTConfig(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=4,
        learning_rate=2e-3,
        bf16=False,
        gradient_checkpointing=False,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
    )
    trainer = SFTTrainer(
        "distilbert/distilgpt2",
        settings,
        train_dataset=Dataset.from_list([row(number) for number in range(ROWS)]),
        peft_config=LoraConfig(target_modules="all-linear", fan_in_fan_out=True),
    )
    gradclip.attach(trainer, trace=True, layers="auto", log=sys.argv[1])
    trainer.train()

# A Gloo thread that frees a tensor as Python exits aborts the process. A barrier's handle keeps
# the last collectives' tensors alive, so it is stored in a global.
if dist.is_initialized():
    barrier = dist.barrier(async_op=True)
    barrier.wait()
    dist.destroy_process_group()
