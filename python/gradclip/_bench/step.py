"""The Clipper: a whole step with fused AdamW, and the cost of each rule."""

import math
from functools import partial
from importlib import import_module, util
from typing import Any

import torch

from gradclip import AGC, AutoClip, Clipper, Norm, ZClip, _native
from gradclip._bench.timing import Call, Workload, gpt2_shapes, interleave, print_header, print_row


def _steps(work: Workload, limit: float, rounds: int) -> dict[str, float]:
    optimizer = torch.optim.AdamW(work.parameters, fused=True)
    clipper = Clipper(work.parameters, Norm(limit))
    optimizer.step()
    contenders: dict[str, Call] = {
        "gradclip": partial(clipper.step, optimizer),
        "apart": lambda: (clipper.clip(), optimizer.step()),
        "torch": lambda: (torch.nn.utils.clip_grad_norm_(work.parameters, limit), optimizer.step()),
        "step alone": optimizer.step,
        "read": partial(_native.Floor(work.grads).touch, read=True, rewrite=False),
    }
    return interleave(contenders, work.refill, rounds)


def _rules(work: Workload, rounds: int) -> dict[str, float]:
    """All scale the gradients: their norm is about 110, and AutoClip's limit is the norm."""
    contenders: dict[str, Call] = {
        "Norm": Clipper(work.parameters, Norm(1.0)).clip,
        "ZClip": Clipper(work.parameters, ZClip()).clip,
        "AutoClip": Clipper(work.parameters, AutoClip()).clip,
        "per-parameter norms": partial(
            _reported, Clipper(work.parameters, Norm(1.0), per_parameter=True)
        ),
        "AGC": Clipper(work.parameters, AGC()).clip,
    }
    if util.find_spec("timm"):
        contenders["timm"] = partial(
            import_module("timm.utils").adaptive_clip_grad, work.parameters
        )
    return interleave(contenders, work.refill, rounds)


def _reported(clipper: Clipper) -> dict[str, Any]:
    return clipper.clip().as_dict()


def run(rounds: int) -> list[dict[str, Any]]:
    work, rows = Workload(gpt2_shapes(), torch.float32), []
    print_header(
        "GPT-2 fp32, fused AdamW",
        "ms",
        "added / one read",
        "× faster: clip, then step",
        "× faster: torch",
    )
    for case, limit in (("under the limit", 1e4), ("clipping", 1.0)):
        seconds = _steps(work, limit, 2 * rounds)
        ours = seconds["gradclip"]
        added = (ours - seconds["step alone"]) / seconds["read"]
        print_row(case, 1e3 * ours, added, seconds["apart"] / ours, seconds["torch"] / ours)
        rows.append({"case": case, **seconds})
    seconds = _rules(work, rounds)
    print_header("rule", "ms", "time / Norm", "× faster: timm")
    for name in ("ZClip", "AutoClip", "per-parameter norms", "AGC"):
        timm = seconds.get("timm", math.nan) / seconds[name] if name == "AGC" else ""
        print_row(name, 1e3 * seconds[name], seconds[name] / seconds["Norm"], timm)
    return [*rows, {"case": "rules", **seconds}]
