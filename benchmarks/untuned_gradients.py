"""The passes over memory on real models' shapes, other orders, chains of rules and odd layouts.

All gradients are heavy-tailed. The peer is torch's function, or timm's AGC. The shapes come from
timm, which must be installed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import utils

import gradclip
from gradclip import AGC, Clipper, Norm, Value, _native
from gradclip._cli.bench.timing import Call, Workload, interleave, print_header, print_row

_UNREACHED_LIMIT = 1e30
_LOW_LIMIT = 1e-3
_VALUE_LIMIT = 1e-2

_VIT = "vit_small_patch16_224"


class Contest(NamedTuple):
    """Two calls that do the same work, and whether that work writes the gradients."""

    name: str
    ours: Call
    peer: Call
    writes: bool


def _shapes_of(model_name: str) -> list[tuple[int, ...]]:
    with torch.device("meta"):
        model = import_module("timm").create_model(model_name)
    return [tuple(parameter.shape) for parameter in model.parameters()]


def _workload(
    shapes: Sequence[tuple[int, ...]],
    split: Callable[[Tensor], Sequence[Tensor]] = lambda buffer: [buffer],
    dtype: torch.dtype = torch.float32,
) -> Workload:
    return Workload(shapes, dtype, split=split, heavy_tailed=True)


def _as_channels_last(buffer: Tensor) -> list[Tensor]:
    """Returns a view of a convolution's gradient that has the same shape, in channels_last."""
    if buffer.dim() != 4:
        return [buffer]
    outputs, inputs, height, width = buffer.shape
    return [buffer.view(outputs, height, width, inputs).permute(0, 3, 1, 2)]


def _by_norm(name: str, work: Workload, limit: float, order: float = 2.0) -> Contest:
    return Contest(
        name,
        partial(gradclip.clip_grad_norm_, work.parameters, limit, order),
        partial(utils.clip_grad_norm_, work.parameters, limit, order),
        writes=limit < _UNREACHED_LIMIT,
    )


def _usual_cases(work: Workload) -> Iterator[Contest]:
    yield _by_norm("under the limit", work, _UNREACHED_LIMIT)
    yield _by_norm("clipping", work, _LOW_LIMIT)


def _other_orders(work: Workload) -> Iterator[Contest]:
    for order in (0, 1.5, 3, math.pi):
        yield _by_norm(f"order {order:.3g}, under the limit", work, _UNREACHED_LIMIT, order)


def _rule_chains(work: Workload) -> Iterator[Contest]:
    by_norm = partial(utils.clip_grad_norm_, work.parameters, _LOW_LIMIT)
    by_value = partial(utils.clip_grad_value_, work.parameters, _VALUE_LIMIT)
    by_rows = partial(import_module("timm.utils").adaptive_clip_grad, work.parameters)
    chains: dict[str, tuple[list[gradclip.Rule], Call]] = {
        "Value": ([Value(_VALUE_LIMIT)], by_value),
        "Value, then Norm": (
            [Value(_VALUE_LIMIT), Norm(_LOW_LIMIT)],
            lambda: (by_value(), by_norm()),
        ),
        "AGC": ([AGC()], by_rows),
        "AGC, then Norm": ([AGC(), Norm(_LOW_LIMIT)], lambda: (by_rows(), by_norm())),
    }
    for name, (rules, peer) in chains.items():
        yield Contest(f"Clipper: {name}", Clipper(work.parameters, rules).clip, peer, writes=True)


def _workloads() -> Iterator[tuple[str, Workload, Callable[[Workload], Iterator[Contest]]]]:
    """Yields each label with its gradients and its contests. It makes the gradients on demand."""
    vit = _workload(_shapes_of(_VIT))
    yield "ViT-S", vit, _other_orders
    yield "ViT-S", vit, _rule_chains
    yield "ViT-S, bfloat16", _workload(_shapes_of(_VIT), dtype=torch.bfloat16), _usual_cases
    resnet = _workload(_shapes_of("resnet50"), _as_channels_last)
    yield "ResNet-50, channels_last", resnet, _usual_cases
    yield "MobileNetV2", _workload(_shapes_of("mobilenetv2_100")), _usual_cases
    padded = _workload([(32768, 128)] * 4, lambda buffer: [buffer[:, :100]])
    yield "Rows of 100, padded to 128", padded, _usual_cases


def run(rounds: int) -> Iterator[dict[str, Any]]:
    print_header("gradients", "case", "ms", "× faster: peer", "time / floor")
    for label, work, contests in _workloads():
        floor = _native.Floor(work.buffers)
        for contest in contests(work):
            contenders: dict[str, Call] = {
                "gradclip": contest.ours,
                "peer": contest.peer,
                "floor": partial(floor.touch, read=True, rewrite=contest.writes),
            }
            seconds = interleave(contenders, work.refill, rounds)
            ours = seconds["gradclip"]
            print_row(
                label, contest.name, 1e3 * ours, seconds["peer"] / ours, ours / seconds["floor"]
            )
            yield {"gradients": label, "case": contest.name, **seconds}
