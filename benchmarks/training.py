"""The share of a whole training step that clipping takes, for GPT-2 and for LoRA on it."""

import statistics
from collections.abc import Callable
from functools import partial
from importlib import import_module, util
from typing import Any

import torch
from torch import nn

import gradclip
from gradclip._cli.bench.timing import in_turn, print_header, print_row, wall_time

TOKENS = 128  # A step. The share falls in proportion as the batch grows.
LIMIT = 0.1  # Below the norm of either model, so that every step clips.


def _shares(model: nn.Module, vocabulary: int, rounds: int) -> dict[str, float]:
    """The median seconds of each contender's clip, and of the rest of a step."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=1e-5, fused=True)
    rest = []

    def train_step(clip: Callable[..., object]) -> float:
        tokens = torch.randint(vocabulary, (1, TOKENS))
        before = wall_time(lambda: model(input_ids=tokens, labels=tokens).loss.backward())
        clipping = wall_time(partial(clip, parameters, LIMIT))
        rest.append(before + wall_time(optimizer.step) + wall_time(optimizer.zero_grad))
        return clipping

    contenders = {"gradclip": gradclip.clip_grad_norm_, "torch": nn.utils.clip_grad_norm_}
    times = in_turn(contenders, model.train, rounds, train_step)
    clips = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    return {**clips, "rest": statistics.median(rest[len(contenders) :])}


def run(rounds: int) -> list[dict[str, Any]]:
    if not (util.find_spec("transformers") and util.find_spec("peft")):
        print("\nWhole training steps are left out: they need transformers and peft.")
        return []
    transformers, peft = import_module("transformers"), import_module("peft")
    torch.manual_seed(0)
    config = transformers.GPT2Config()
    gpt2 = transformers.GPT2LMHeadModel(config)
    gpt2.loss_type = "ForCausalLM"  # Its default, of which it warns unless told.
    lora = peft.LoraConfig(r=8, target_modules="all-linear", fan_in_fan_out=True)
    models: dict[str, Callable[[], nn.Module]] = {
        "GPT-2": lambda: gpt2,
        "LoRA on GPT-2": lambda: peft.get_peft_model(gpt2, lora),
    }
    print_header(
        f"a step of {TOKENS} tokens",
        "ms without clipping",
        "ms: torch's clip",
        "ms: gradclip's",
        "% of the step: torch",
        "gradclip",
    )
    rows = []
    for label, make in models.items():
        seconds = _shares(make(), config.vocab_size, rounds)
        rest, clips = seconds["rest"], (seconds["torch"], seconds["gradclip"])
        shares = (100 * clip / (clip + rest) for clip in clips)
        print_row(label, 1e3 * rest, *(1e3 * clip for clip in clips), *shares)
        rows.append({"case": label, **seconds})
    return rows
