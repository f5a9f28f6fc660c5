"""The flow from end to end, for each of the four functions. Arguments are already checked."""

import math

import torch
from torch import Tensor

from gradclip._backends import host
from gradclip._backends.base import Question, Scalar, as_tensor
from gradclip._flow.find import Found, dtensor_type, is_distributed
from gradclip._flow.gradients import Gradients
from gradclip._flow.layout import Layout, Share, Told, lay_out
from gradclip._flow.measure import Job, Meter, clip_factor, keeps_float64
from gradclip._flow.placements import placements_of


def clip_norm(found: Found, told: Told, question: Question, error_if_nonfinite: bool) -> Tensor:
    layout = lay_out(found, told)
    alone = found.plain and layout.shares is None and layout.refusal is None
    if alone and not (error_if_nonfinite or question.float64):
        norm = host.clip_norm(found.grads, question)
        if norm is not None:
            return norm
    return _clip_norm(found, layout, question, error_if_nonfinite)


@torch.no_grad()
def _clip_norm(
    found: Found, layout: Layout, question: Question, error_if_nonfinite: bool
) -> Tensor:
    writable = question.max_norm < math.inf
    gradients = [Gradients(found, layout.shares, writable=writable, refusal=layout.refusal)]
    float64 = not layout.axes if question.float64 else keeps_float64(gradients, layout)
    job = Job(gradients, question._replace(float64=float64))
    (verdict,) = Meter(gradients, layout, on_host=error_if_nonfinite).run([job])
    if error_if_nonfinite and not verdict.norm.isfinite():
        raise RuntimeError(
            f"The total norm of order {question.order} for gradients from `parameters` is "
            "non-finite, so it cannot be clipped. Set `error_if_nonfinite=False` to scale the "
            "gradients by it anyway."
        )
    if writable:
        gradients[0].scale(*verdict.factors)
    return verdict.norm.to(found.device)


@torch.no_grad()
def clip_with_norm(found: Found, total_norm: Scalar, max_norm: float, eps: float) -> None:
    norm: Scalar = total_norm
    if isinstance(norm, dtensor_type()):
        norm = norm.full_tensor()
    if isinstance(norm, Tensor) and norm.numel() != 1:
        raise ValueError(f"total_norm must be one number, but has shape {tuple(norm.shape)}")
    if isinstance(norm, Tensor) and not (norm.is_cpu and type(norm) is Tensor):
        norm = as_tensor(norm.reshape(()), norm.device)
    elif (norm := float(norm)) < 0:
        raise ValueError(f"total_norm cannot be negative, but it is {norm}")
    gradients = Gradients(found, None, writable=max_norm < math.inf)
    if gradients.refusal is not None:
        raise gradients.refusal
    gradients.scale(clip_factor(norm, max_norm, eps))


@torch.no_grad()
def clip_value(found: Found, told: Told, limit: float) -> None:
    """Of the whole layout, only Partial placements matter here."""
    shares, refusal = None, None
    if told.scope == "global" and not found.plain and is_distributed():
        placements, refusal = placements_of(found, vouched=True)
        shares = None if placements is None else [Share(placement) for placement in placements]
    Gradients(found, shares, writable=True, clamped=True, refusal=refusal).clamp(limit)
