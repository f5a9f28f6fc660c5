"""Each way to clip on a GPU, beside torch's foreach path, its compiled form, and a device copy."""

import os
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn import utils

import gradclip
from gradclip._backend import cuda_kernels, info
from gradclip._cli.bench.timing import (
    Call,
    Workload,
    interleave,
    print_header,
    print_row,
    wall_time,
)

HIGH, LOW = 1e4, 0.1  # Limits above and below the norm of every workload.


class Gradients(NamedTuple):
    name: str
    tensors: int
    shape: tuple[int, int]
    dtypes: tuple[torch.dtype, ...]
    published: float | None = None  # The seconds that NeMo Automodel gives for norm plus clip.
    heavy_tailed: bool = False  # Such data makes the norm's kernel use more digits.


BILLIONS = [
    Gradients("a billion, bf16", 60, (4096, 4096), (torch.bfloat16,)),
    Gradients("a billion, fp32", 60, (4096, 4096), (torch.float32,)),
]
GRADIENTS = [
    *BILLIONS,
    Gradients("LoRA, 448 × 8,192", 448, (8, 1024), (torch.float32,)),
    Gradients("one tensor of 1.54 billion, bf16", 1, (6_000_261, 256), (torch.bfloat16,), 7.32e-3),
    Gradients(
        "one tensor of 1.54 billion, bf16, heavy-tailed",
        1,
        (6_000_261, 256),
        (torch.bfloat16,),
        heavy_tailed=True,
    ),
    Gradients(
        "a billion, fp32, heavy-tailed", 60, (65536, 256), (torch.float32,), heavy_tailed=True
    ),
    Gradients(
        "500 tensors of 225 million in all, bf16 and fp32",
        500,
        (440, 1024),
        (torch.bfloat16, torch.float32),
        3.73e-3,
    ),
]

Contenders = dict[str, Call]


def _norm(work: Workload) -> Contenders:
    return {
        "gradclip": partial(gradclip.get_total_norm, work.grads),
        "torch": partial(utils.get_total_norm, work.grads, foreach=True),
    }


def _clip(work: Workload, limit: float) -> Contenders:
    return {
        "gradclip": partial(gradclip.clip_grad_norm_, work.parameters, limit),
        "torch": partial(utils.clip_grad_norm_, work.parameters, limit, foreach=True),
    }


def _clamp(work: Workload) -> Contenders:
    return {
        "gradclip": partial(gradclip.clip_grad_value_, work.parameters, 0.01),
        "torch": partial(utils.clip_grad_value_, work.parameters, 0.01, foreach=True),
    }


def _agc(work: Workload) -> Contenders:
    return {"gradclip": gradclip.Clipper(work.parameters, gradclip.AGC()).clip}


def _step(work: Workload, limit: float) -> Contenders:
    optimizer = torch.optim.AdamW(work.parameters, lr=1e-6, fused=True)

    def clip_and_step() -> None:
        utils.clip_grad_norm_(work.parameters, limit, foreach=True)
        optimizer.step()

    clipper = gradclip.Clipper(work.parameters, gradclip.Norm(limit))
    return {
        "gradclip": partial(clipper.step, optimizer),
        "torch": clip_and_step,
        "step alone": optimizer.step,
    }


def _portable(work: Workload) -> Contenders:
    def clip() -> None:
        before = os.environ.get(cuda_kernels.SWITCH, "")
        os.environ[cuda_kernels.SWITCH] = "0"
        try:
            gradclip.clip_grad_norm_(work.parameters, LOW)
        finally:
            os.environ[cuda_kernels.SWITCH] = before

    return _clip(work, LOW) | {"gradclip": clip}


def _compiled(work: Workload, limit: float) -> Contenders:
    # After other shapes or limits it would compile for any size, and in the end not at all.
    torch.compiler.reset()
    clip = torch.compile(utils.clip_grad_norm_)
    return _clip(work, limit) | {"torch": partial(clip, work.parameters, limit, foreach=True)}


CASES: dict[str, Callable[[Workload], Contenders]] = {
    "the norm": _norm,
    "under the limit": partial(_clip, limit=HIGH),
    "clipping": partial(_clip, limit=LOW),
    "by value": _clamp,
    "AGC": _agc,
    "fused AdamW step, under the limit": partial(_step, limit=HIGH),
    "fused AdamW step, clipping": partial(_step, limit=LOW),
    "portable path, clipping": _portable,
}
COMPILED_CASES: dict[str, Callable[[Workload], Contenders]] = {
    "under the limit, torch compiled": partial(_compiled, limit=HIGH),
    "clipping, torch compiled": partial(_compiled, limit=LOW),
}


def _event_time(call: Call) -> float:
    """The device's time alone: the launches queue up behind a kernel that keeps it busy."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(20_000_000)
    start.record()
    call()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1e3


def _wall_time(call: Call) -> float:
    torch.cuda.synchronize()
    return wall_time(call) + wall_time(torch.cuda.synchronize)


def _measure(
    gradients: Gradients, case: Callable[[Workload], Contenders], device: str, rounds: int
) -> dict[str, dict[str, float]]:
    """For each clock, each contender's seconds."""
    shapes = [gradients.shape] * gradients.tensors
    work = Workload(shapes, gradients.dtypes, device, heavy_tailed=gradients.heavy_tailed)
    # A copy of half the bytes moves as many as one read of the gradients.
    source, target = (torch.empty(work.bytes // 2, dtype=torch.uint8, device=device) for _ in "ab")
    contenders = case(work) | {"read": partial(target.copy_, source)}
    clocks = {"events": _event_time, "wall": _wall_time}
    if device == "cpu":
        clocks = {"wall": wall_time}
    return {
        name: interleave(contenders, work.refill, rounds, clock) for name, clock in clocks.items()
    }


def _print(row: dict[str, Any]) -> None:
    ours = row["gradclip"]
    peers = (row[peer] / ours if peer in row else "" for peer in ("torch", "published"))
    print_row(row["gradients"], row["case"], row["clock"], 1e3 * ours, ours / row["read"], *peers)


def run(rounds: int, trial: bool) -> Iterator[dict[str, Any]]:
    """Times every case, prints a table, and yields its rows.

    A `trial` takes tiny tensors, and the CPU if there is no GPU. Its times mean nothing.
    """
    device, gpu = "cpu", "no GPU"
    if torch.cuda.is_available():
        device, gpu = "cuda", f"{torch.cuda.get_device_name()}, {info.device_paths()['cuda:0']}"
    elif not trial:
        raise ValueError("the gpu benchmark needs a CUDA device, and torch sees none")
    if trial:
        gpu += "; a trial on tiny tensors"
    print(gpu)
    print_header("gradients", "case", "clock", "ms", "reads", "× faster: torch", "× faster: NeMo")

    # Compiling takes longest, so it comes last. For hundreds of tensors it would take minutes.
    rows = [(gradients, name, case) for gradients in GRADIENTS for name, case in CASES.items()]
    rows += [(gradients, *case) for gradients in BILLIONS for case in COMPILED_CASES.items()]
    failures = 0
    for gradients, name, case in rows:
        labels = {"gpu": gpu, "gradients": gradients.name, "case": name}
        if trial:
            gradients = gradients._replace(tensors=min(gradients.tensors, 2), shape=(8, 64))
        try:
            times = _measure(gradients, case, device, rounds)
        except Exception as error:  # Such as too little memory, which the next row may not need.
            failures += 1
            traceback.print_exc()
            yield labels | {"error": repr(error)}
            continue
        for clock, seconds in times.items():
            row: dict[str, Any] = {**labels, "clock": clock, **seconds}
            if gradients.published and name == "clipping":
                row["published"] = gradients.published
            _print(row)
            yield row
    if failures:
        raise ValueError(f"{failures} of the {len(rows)} cases failed, with the errors above")
