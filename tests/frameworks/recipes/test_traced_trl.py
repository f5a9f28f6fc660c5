"""`trace=` under TRL, whose training set is a table from `datasets`."""

import json

import pytest
import torch
from datasets import Dataset
from tokenizers import Tokenizer, models
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from trl import SFTConfig, SFTTrainer

import gradclip

BAD_ROW, BAD_TOKEN = 11, 9


@pytest.mark.parametrize("packing", [False, True])
def test_the_rows_of_a_nan(packing, tmp_path):
    rows = [{"input_ids": [1, 2, 3, 4], "source": f"file{row}"} for row in range(16)]
    rows[BAD_ROW]["input_ids"][1] = BAD_TOKEN
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=10))
    model.transformer.wte.register_forward_hook(
        lambda _, args, output: output + torch.where(args[0][..., None] == BAD_TOKEN, torch.nan, 0)
    )
    words = Tokenizer(models.BPE({"<end>": 0}, []))
    settings = SFTConfig(
        tmp_path,
        num_train_epochs=1,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=4,
        max_length=8,
        packing=packing,
        packing_strategy="wrapped",
        bf16=False,
        use_cpu=True,
        gradient_checkpointing=False,
        save_strategy="no",
    )
    trainer = SFTTrainer(
        model,
        settings,
        train_dataset=Dataset.from_list(rows),
        processing_class=PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>"),
    )
    trace = packing or (lambda batch: {"source": batch["source"]})
    handle = gradclip.attach(trainer, trace=trace, log=tmp_path / "log")
    with pytest.warns(UserWarning, match="gradclip skipped"):
        trainer.train()
    handle.detach()

    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    (fields,) = (each["fields"] for line in lines for each in line["culprits"])
    if packing:
        (row,) = fields["packed_rows"]
        assert "rows" not in fields and BAD_TOKEN in trainer.train_dataset[row]["input_ids"]
    else:
        assert (fields["rows"], fields["source"]) == ([BAD_ROW], [f"file{BAD_ROW}"])
