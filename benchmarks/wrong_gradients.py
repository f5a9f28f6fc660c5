"""Tests `gradclip compare` on rebuilt bugs and on sound ports: python -m benchmarks.wrong_gradients

Each port runs on four Gloo ranks, and is compared with one process that takes the whole batch. The
expected step and parameters of a bug follow from how the bug is built.
"""

import contextlib
import functools
import io
import json
import os
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple, cast
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor, nn

from benchmarks.ported_model import LanguageModel
from benchmarks.ported_runs import RANKS, Bug, Port, train
from benchmarks.ranks import Rows, on_ranks
from gradclip._cli import main


class Case(NamedTuple):
    """A rebuilt bug.

    Attributes:
        source: The public pull request that describes and fixes the bug.
        wrong: Patterns for the parameters whose gradients the bug changes in its first step.
    """

    what: str
    source: str
    port: Port
    wrong: tuple[str, ...] = ("*",)
    step: int = 1


_FIRST_STAGE = ("embed.*", "blocks.0.*")

BUGS = [
    Case(
        "Each rank divides by its own token count",
        "huggingface/transformers#34373",
        Port("DDP", bug=Bug.RANKS_OWN_COUNT),
    ),
    Case(
        "Each micro-batch is divided by its own token count",
        "huggingface/transformers#34191",
        Port("DDP", micro_batches=2, bug=Bug.MICRO_BATCHES_OWN_COUNT),
    ),
    Case(
        "Micro-batches are summed, not averaged",
        "verl-project/verl#3332",
        Port("FSDP1", micro_batches=2, bug=Bug.MICRO_BATCHES_SUMMED),
    ),
    Case(
        "The forward pass bypasses DDP, so nothing is all-reduced",
        "jingyaogong/minimind#854",
        Port("DDP", bug=Bug.WRAPPER_BYPASSED),
    ),
    Case(
        "A reentrant checkpoint cuts off the first layer",
        "ai2cm/ace#1493",
        Port("FSDP2", bug=Bug.REENTRANT_CHECKPOINT),
        ("embed.*",),
    ),
    Case(
        "Experts are averaged over too few ranks",
        "NVIDIA/Megatron-LM#5956",
        Port("HSDP", bug=Bug.EXPERTS_DIVISOR),
        ("*.mlp.*",),
    ),
    Case(
        "A reduce-scatter swaps the ranks' shards",
        "NVIDIA/nccl#2377",
        Port("FSDP2", bug=Bug.SHARDS_SWAPPED),
        ("blocks.1.mlp.up.weight",),
    ),
    Case(
        "A sequence-parallel LayerNorm is averaged, not summed",
        "EleutherAI/gpt-neox#1259",
        Port("tensor and sequence parallel", bug=Bug.NORMS_AVERAGED),
        ("norm.*",),
    ),
    Case(
        "A column-parallel layer's input gradient is not all-reduced",
        "pytorch/torchtitan#1878",
        Port("tensor parallel", bug=Bug.INPUT_GRADIENT_NOT_REDUCED),
        ("embed.*", "blocks.0.norm*", "blocks.0.attention.*"),
    ),
    Case(
        "The loss is divided by the micro-batches twice",
        "areal-project/AReaL#1273",
        Port("pipeline", micro_batches=2, bug=Bug.DIVIDED_TWICE),
    ),
    Case(
        "All micro-batches but the last are dropped",
        "NVIDIA-NeMo/Automodel#3530",
        Port("pipeline", micro_batches=2, bug=Bug.MICRO_BATCH_DROPPED),
    ),
    Case(
        "Each schedule rescales the accumulated gradient",
        "pytorch/torchtitan#1732",
        Port("pipeline", micro_batches=4, bug=Bug.SUM_RESCALED),
    ),
    Case(
        "Each stage divides by the micro-batches again",
        "deepspeedai/DeepSpeed#8154",
        Port("pipeline", micro_batches=2, bug=Bug.EACH_STAGE_DIVIDES),
        _FIRST_STAGE,
    ),
    Case(
        "A shared embedding is not all-reduced between stages",
        "NVIDIA-NeMo/Megatron-Bridge#5380",
        Port("pipeline", is_tied=True, bug=Bug.TIE_NOT_REDUCED),
        ("embed.*",),
    ),
    Case(
        "A stage's input gradient is not zeroed between steps",
        "pytorch/PiPPy#1070",
        Port("pipeline", micro_batches=2, bug=Bug.STALE_STAGE_BUFFER),
        _FIRST_STAGE,
        step=2,
    ),
]

# Each runs in float32, and in the form of bfloat16 that is usual for its layout.
_SOUND_IN_BFLOAT16 = [
    Port("DDP", "autocast", micro_batches=2),
    Port("averaged_over", "autocast"),
    Port("FSDP1", "master"),
    Port("FSDP1, flat parameters", "master"),
    Port("FSDP2", "master", micro_batches=2),
    Port("HSDP", "autocast"),
    Port("tensor parallel", "bfloat16"),
    Port("tensor and sequence parallel", "bfloat16"),
    Port("FSDP2 over tensor parallel", "master"),
    Port("pipeline", "bfloat16", micro_batches=2, is_tied=True),
    Port("pipeline, renumbered layers", "autocast", micro_batches=2),
    Port("torch's pipeline over FSDP2", "master"),
    Port("ZeRO-1", "master"),
    Port("ZeRO-2", "master"),
    Port("ZeRO-3", "master"),
]
SOUND = [port._replace(numbers="float32") for port in _SOUND_IN_BFLOAT16] + _SOUND_IN_BFLOAT16


def wrong_parameters(case: Case) -> set[str]:
    return {name for name in _names(case.port) if any(fnmatch(name, each) for each in case.wrong)}


def _names(port: Port) -> list[str]:
    """Leaves out the keys' bias. The softmax cancels that bias, so its true gradient is zero."""
    model = LanguageModel(is_tied=port.is_tied)
    return [name for name, _ in model.named_parameters() if not name.endswith("key.bias")]


def compared(port: Port, folder: Path) -> dict[str, Any] | None:
    """Trains the port and its reference. Returns what `compare --json` prints, on rank 0 alone."""
    log = folder / "port.jsonl"
    train(port, log)
    if dist.get_rank() != 0:
        return None
    reference = folder / f"{port.numbers}-{port.is_tied}-{port.steps}.jsonl"
    if not reference.exists():
        train(Port("one process", port.numbers, is_tied=port.is_tied, steps=port.steps), reference)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["compare", str(reference), str(log), "--json"])
    log.unlink()
    result: dict[str, Any] = json.loads(printed.getvalue())
    return result


def named_in(result: dict[str, Any]) -> tuple[int | None, set[str]]:
    """Returns the step and the parameters that a comparison names."""
    parting = result["parting"] or {"step": None, "parameters": []}
    return parting["step"], {each["name"] for each in parting["parameters"]}


def add_error(name: str, kind: str, model: nn.Module) -> None:
    """Moves one gradient by 4% of its norm: along itself, by noise, or by a matrix of rank one."""
    grad = cast(Tensor, model.get_parameter(name).grad)
    generator = torch.Generator().manual_seed(sum(name.encode()))
    error = grad.float()
    if kind == "noise":
        error = torch.randn(grad.shape, generator=generator)
    elif kind == "rank one":
        factors = (torch.randn(size, generator=generator) for size in grad.shape)
        error = functools.reduce(torch.outer, factors)
    grad.copy_(grad + 0.04 * grad.float().norm() / error.norm() * error)


def _bug_rows(folder: Path) -> Iterator[str]:
    yield "| Bug | Fix | Layout | Step | Wrong gradients named | Others named | Kind |"
    yield "|---|---|---|---|---|---|---|"
    for case in BUGS:
        start = f"| {case.what} | {case.source} | {case.port.layout} "
        # The layout check would stop some of these runs before there is a log to compare.
        with mock.patch.dict(os.environ, GRADCLIP_CHECK_LAYOUT="0"):
            result = compared(case.port, folder)
        if result is not None:
            step, named = named_in(result)
            wrong = wrong_parameters(case)
            parameters = result["parting"]["parameters"] if step else []
            kinds = " and ".join(sorted({each["kind"] for each in parameters}))
            shown_step = step if step == case.step else f"{step}, not {case.step}"
            counts = f"{len(named & wrong)} of {len(wrong)} | {len(named - wrong)}"
            yield f"{start}| {shown_step} | {counts} | {kinds} |"


def _sound_rows(folder: Path) -> Iterator[str]:
    yield "| Layout | Numbers | Precision found | Largest distance | Verdict |"
    yield "|---|---|---|---|---|"
    for port in SOUND:
        if (result := compared(port, folder)) is not None:
            sketches = result["sketches"]
            verdict = "agree" if result["agree"] else f"false alarm: {named_in(result)}"
            found = f"{sketches['precision']} | {100 * sketches['largest_distance']:.2g}%"
            yield f"| {port.layout} | {port.numbers} | {found} | {verdict} |"


def _four_percent_rows(folder: Path) -> Iterator[str]:
    yield "| Error | Named in a LayerNorm | Named in any other layer |"
    yield "|---|---|---|"
    sound = Port("one process", "bfloat16", micro_batches=4, steps=1)
    for kind in ("factor", "noise", "rank one"):
        in_norms: list[bool] = []
        elsewhere: list[bool] = []
        for name in _names(sound):
            port = sound._replace(change=functools.partial(add_error, name, kind))
            result = compared(port, folder)
            outcomes = in_norms if "norm" in name else elsewhere
            outcomes.append(result is not None and named_in(result) == (1, {name}))
        counts = " | ".join(f"{sum(each)} of {len(each)}" for each in (in_norms, elsewhere))
        yield f"| {kind} | {counts} |"


def _print_tables(_: int) -> Rows:
    is_first = dist.get_rank() == 0
    with tempfile.TemporaryDirectory() as folder:
        tables = [_bug_rows(Path(folder)), _sound_rows(Path(folder))]
        if is_first:
            tables.append(_four_percent_rows(Path(folder)))
        for table in tables:
            for row in table:
                if is_first:
                    print(row, flush=True)
            if is_first:
                print()
    return []


if __name__ == "__main__":
    on_ranks(RANKS, _print_tables, rounds=1)
