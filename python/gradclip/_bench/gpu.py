"""The CUDA kernels, beside torch's foreach path, its compiled form, and a device copy.

GRADCLIP_TEST_DEVICE=cpu tries this harness on small CPU tensors.
"""

import os
from functools import partial
from typing import Any

import torch
from torch.nn.utils import clip_grad_norm_ as torch_clip

import gradclip
from gradclip import _cuda_kernels
from gradclip._bench.timing import Call, Workload, interleave, print_header, print_row, wall_time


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
    work: Workload, limit: float, compiled: bool, clocks: dict[str, Any], rounds: int
) -> dict[str, Any]:
    source = torch.empty(work.bytes, dtype=torch.uint8, device=work.grads[0].device)
    contenders: dict[str, Call] = {
        "gradclip": partial(gradclip.clip_grad_norm_, work.parameters, limit),
        "norm": partial(gradclip.get_total_norm, work.grads),
        "foreach": partial(torch_clip, work.parameters, limit, foreach=True),
        "copy": partial(torch.empty_like(source).copy_, source),
    }
    if compiled:
        contenders["compiled"] = partial(
            torch.compile(torch_clip), work.parameters, limit, foreach=True
        )
    return {
        name: interleave(contenders, work.refill, rounds, clock) for name, clock in clocks.items()
    }


def run(rounds: int) -> list[dict[str, Any]]:
    device = os.environ.get("GRADCLIP_TEST_DEVICE", "cuda")
    real = device != "cpu"
    if real and not torch.cuda.is_available():
        raise ValueError("the gpu benchmark needs a CUDA device, and torch sees none")
    clocks = {"events": _event_time, "wall": _wall_time} if real else {"wall": wall_time}
    size, large = ("a billion", [(4096, 4096)] * 60) if real else ("8,192", [(64, 64)] * 2)
    path = "native kernels" if real and _cuda_kernels.usable(0) else "portable path"
    print(f"{torch.cuda.get_device_name()}, {path}" if real else "a trial on the CPU")
    print_header(
        "gradients",
        "case",
        "clock",
        "ms",
        "× faster: foreach",
        "× faster: compiled",
        "norm's share of bandwidth",
    )
    rows = []
    for label, shapes, dtype in (
        (f"{size}, fp32", large, torch.float32),
        (f"{size}, bf16", large, torch.bfloat16),
        ("LoRA, 448 × 8,192", [(8, 1024)] * 448, torch.float32),
    ):
        work = Workload(shapes, dtype, device)
        for case, limit in (("under the limit", 1e4), ("clipping", 0.1)):
            # Compiling 448 tensors would take minutes.
            for clock, seconds in _measure(work, limit, shapes is large, clocks, rounds).items():
                ours = seconds["gradclip"]
                compiled = seconds["compiled"] / ours if "compiled" in seconds else ""
                share = seconds["copy"] / 2 / seconds["norm"]  # A copy moves each byte twice.
                print_row(
                    label, case, clock, 1e3 * ours, seconds["foreach"] / ours, compiled, share
                )
                rows.append({"gradients": label, "case": case, "clock": clock, **seconds})
    return rows
