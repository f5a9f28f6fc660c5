"""What each rule does to training: python -m benchmarks.rules. docs/rules.md has the method."""

import argparse
import copy
import inspect
import math
import multiprocessing
import statistics
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib import import_module
from itertools import product
from pydoc_data.topics import topics
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

import gradclip
from gradclip._cli.bench.timing import print_header, print_row

STEPS, LENGTH = 400, 48
POISONED_STEPS = range(130, STEPS - 30, 30)
# These two rows are no rules. They scale each gradient as it arrives, with a limit of 1.
IN_BACKWARD, PER_TENSOR = "clip_in_backward(1)", "each tensor by itself (1)"
RULES = [
    "none",
    "norm(1)",
    IN_BACKWARD,
    PER_TENSOR,
    "value(0.01)",
    "skipabove(10) + norm(1)",
    "skipspikes + norm(1)",
    "zclip",
    "autoclip",
    "adagc",
    "agc",
]

PROSE = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")))
CODE = torch.tensor(list(inspect.getsource(argparse).encode("ascii", "ignore")))


class Loss(Protocol):
    def __call__(
        self, model: Any, draw: torch.Generator, *, is_poisoned: bool, is_test: bool
    ) -> Tensor: ...


def _rows(text: Tensor, count: int, draw: torch.Generator, is_test: bool) -> Tensor:
    """The last tenth of a text is held out."""
    cut = len(text) * 9 // 10
    part = text[cut:] if is_test else text[:cut]
    return part[
        torch.randint(len(part) - LENGTH, (count, 1), generator=draw) + torch.arange(LENGTH)
    ]


def _log_likelihoods(model: Any, rows: Tensor) -> Tensor:
    logits = model(input_ids=rows[:, :-1]).logits
    return -functional.cross_entropy(logits.mT, rows[:, 1:], reduction="none")


def _next_byte(
    text: Tensor, model: Any, draw: torch.Generator, is_poisoned: bool, is_test: bool
) -> Tensor:
    """A poisoned batch is what a broken loader gives: one rare byte, over and over."""
    rows = _rows(text, 512 if is_test else 8, draw, is_test)
    return -_log_likelihoods(model, torch.ones_like(rows) if is_poisoned else rows).mean()


def _preference(model: Any, draw: torch.Generator, is_poisoned: bool, is_test: bool) -> Tensor:
    """DPO. A rejected text has some bytes swapped, and a poisoned batch prefers it."""
    chosen = _rows(PROSE, 512 if is_test else 4, draw, is_test)
    swaps = torch.rand(chosen.shape, generator=draw) < 0.1
    rows = torch.cat([chosen, torch.where(swaps, chosen.roll(1, 1), chosen)])
    with torch.no_grad():
        before = _log_likelihoods(_pretrained(), rows)
    gains = (_log_likelihoods(model, rows) - before).sum(1).view(2, -1)
    return -functional.logsigmoid((-0.5 if is_poisoned else 0.5) * (gains[0] - gains[1])).mean()


def _new_model() -> Any:
    transformers = import_module("transformers")
    sizes = {"vocab_size": 128, "n_positions": LENGTH, "n_embd": 64, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, use_cache=False)
    return transformers.GPT2LMHeadModel(config).eval()  # No dropout.


@cache
def _pretrained() -> Any:
    with torch.random.fork_rng(), torch.enable_grad():
        return _trained(TASKS["pretraining"], "norm(1)", 0, 3 * STEPS, is_poisoned=False)


def _with_lora() -> Any:
    peft = import_module("peft")
    lora = peft.LoraConfig(r=4, target_modules="all-linear", fan_in_fan_out=True)
    return peft.get_peft_model(copy.deepcopy(_pretrained()), lora).eval()


class Task(NamedTuple):
    model: Callable[[], Any]
    loss: Loss
    optimizer: Callable[..., torch.optim.Optimizer]


def _adamw(lr: float) -> Callable[..., torch.optim.Optimizer]:
    return partial(torch.optim.AdamW, lr=lr, fused=True)


TASKS = {
    "pretraining": Task(_new_model, partial(_next_byte, PROSE), _adamw(3e-3)),
    "LoRA": Task(_with_lora, partial(_next_byte, CODE), _adamw(3e-3)),
    "DPO": Task(lambda: copy.deepcopy(_pretrained()), _preference, _adamw(3e-4)),
    "SGD, too fast": Task(
        _new_model, partial(_next_byte, PROSE), partial(torch.optim.SGD, lr=0.5, momentum=0.9)
    ),
}


class Column(NamedTuple):
    task: str
    is_poisoned: bool = False


COLUMNS = {
    "pretraining": Column("pretraining"),
    "pretraining, poisoned": Column("pretraining", is_poisoned=True),
    "LoRA": Column("LoRA"),
    "LoRA, poisoned": Column("LoRA", is_poisoned=True),
    "DPO": Column("DPO"),
    "DPO, poisoned": Column("DPO", is_poisoned=True),
    "SGD, too fast": Column("SGD, too fast"),
}


def _clipper_for(model: Any, rule: str) -> gradclip.Clipper:
    """Returns the Clipper that steps the optimizer. It only measures if hooks do the clipping."""
    if rule == IN_BACKWARD:
        gradclip.clip_in_backward(model, 1.0, max_skips=None)
    elif rule == PER_TENSOR:
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(_clip_by_itself)
    else:
        return gradclip.Clipper(model, rule, max_skips=None)
    return gradclip.Clipper(model, max_skips=None)


def _clip_by_itself(parameter: Tensor) -> None:
    gradclip.clip_grad_norm_(parameter, 1.0)


def _trained(task: Task, rule: str, seed: int, steps: int, is_poisoned: bool) -> Any:
    torch.manual_seed(seed)
    model, draw = task.model(), torch.Generator().manual_seed(seed)
    optimizer = task.optimizer(each for each in model.parameters() if each.requires_grad)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 20, 1 - step / steps)
    )
    clipper = _clipper_for(model, rule)
    for step in range(steps):
        is_bad = is_poisoned and step in POISONED_STEPS
        task.loss(model, draw, is_poisoned=is_bad, is_test=False).backward()
        clipper.step(optimizer)
        schedule.step()
        optimizer.zero_grad()
    return model


def _test_loss(rule: str, column: Column, seed: int) -> float:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    task = TASKS[column.task]
    model = _trained(task, rule, seed, STEPS, column.is_poisoned)
    with torch.no_grad():
        draw = torch.Generator().manual_seed(0)
        return float(task.loss(model, draw, is_poisoned=False, is_test=True))


def _cell(losses: list[float]) -> str:
    if diverged := sum(not loss < math.log(128) for loss in losses):  # Worse than guessing.
        return f"{diverged} of {len(losses)} diverge"
    return f"{statistics.fmean(losses):.3f} ± {statistics.stdev(losses):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 100), metavar="N")
    parser.add_argument("--rules", nargs="+", default=RULES, help="the rows to run")
    parser.add_argument("--processes", type=int, help="the default is one for each core")
    arguments = parser.parse_args()
    seeds = range(1, arguments.seeds + 1)
    print_header("rule", *COLUMNS)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.processes, mp_context=context) as pool:
        runs = {
            (rule, name): [pool.submit(_test_loss, rule, COLUMNS[name], seed) for seed in seeds]
            for rule, name in product(arguments.rules, COLUMNS)
        }
        for rule in arguments.rules:
            cells = (_cell([run.result() for run in runs[rule, name]]) for name in COLUMNS)
            print_row(f"`{rule}`", *cells)


if __name__ == "__main__":
    main()
