"""Runs each of the four functions: it finds the gradients, gets their plan, and calls the engine.

An `error` argument is what the caller has found wrong with its own arguments. It is raised only
after the collectives, so that the other ranks do not wait for this one.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backend.gradients import hold_gradients
from gradclip._backend.portable import factor_for_norm
from gradclip._clip.check import Purpose, start_layout_check
from gradclip._layout.plan import Plan, PlanCache
from gradclip._layout.sharding import LOCAL, ShardingOptions
from gradclip._torch.parameters import ParamsAndGrads, find, on_own_gpu
from gradclip._torch.stages import unstaged
from gradclip._torch.tensors import add_dtensor_methods, is_dtensor, norm_tensor

_NO_NORM: frozenset[float] = frozenset()
_plans = PlanCache(8)


def clip_norm(
    items: list[Any],
    attribute: str | None,
    options: ShardingOptions,
    order: float,
    *,
    max_norm: float = math.inf,
    eps: float = 0.0,
    dtype: torch.dtype | None = None,
    error_if_nonfinite: bool = False,
    is_get_total_norm: bool = False,
    error: Exception | None = None,
) -> Tensor:
    """Returns the global norm, and clips by it unless `max_norm` is infinite."""
    items, stage_group = unstaged(items)
    options = options.with_stages(stage_group)
    found = find(items, attribute)
    plan = _plans.get(items, found, options)
    clips = max_norm < math.inf
    float64 = dtype is torch.float64
    check = None
    if found.distributed:
        purpose = Purpose.CLIP if clips else Purpose.MEASURE
        if is_get_total_norm and not found.are_gradients:
            purpose = Purpose.MEASURE_MODEL
        check = start_layout_check(items, found, plan, options, purpose)
    norm: float | Tensor = math.nan
    try:
        with on_own_gpu(found):
            if check is not None and error is None:
                error = check.find_error()
            orders = frozenset((order,))
            gradients = hold_gradients(found, plan, orders, writable=clips, error=error)
            norm, float64, has_written = _native.clip_by_norm(
                gradients.native,
                order,
                max_norm,
                eps,
                float64=float64,
                error_if_nonfinite=error_if_nonfinite,
            )
    finally:
        if check is not None:
            check.finish(float(norm), hash((max_norm, eps) if clips else ()))
            if math.isnan(norm):
                check.raise_other_ranks_error()
    if has_written:
        gradients.written()

    if isinstance(norm, Tensor):
        result = norm.reshape(()).to(found.device)
    elif error_if_nonfinite and not _is_finite(norm, float64=float64):  # The host has then decided.
        raise RuntimeError(
            f"The total norm of order {order} for gradients from `parameters` is non-finite, so it "
            "cannot be clipped. Set `error_if_nonfinite=False` to scale the gradients by it anyway."
        )
    else:
        result = norm_tensor(norm, found.device, float64=float64)
    if dtype is not None:
        result = result.to(dtype)
    if not found.plain:
        add_dtensor_methods(result)
    return result


def _is_finite(norm: float, *, float64: bool) -> bool:
    """Returns whether the norm is finite in the dtype in which the caller gets it."""
    return math.isfinite(norm_tensor(norm, torch.device("cpu"), float64=float64))


def scale(tensors: list[Tensor], factor: float) -> None:
    """Multiplies the tensors by a factor, with the rounding of a clip."""
    found = find(tensors, None)
    _scale(found, _plans.get(tensors, found, LOCAL), factor)


def _scale(found: ParamsAndGrads, plan: Plan, factor: float | Tensor) -> None:
    """Multiplies the gradients by a float, or by the pair of numbers from `factor_for_norm`."""
    gradients = hold_gradients(found, plan, _NO_NORM, writable=True)
    _native.scale_all(gradients.native, factor)
    if isinstance(factor, Tensor) or factor != 1:
        gradients.written()


def clip_with_norm(
    items: list[Any],
    attribute: str | None,
    options: ShardingOptions,
    norm: float | Tensor,
    max_norm: float,
    eps: float,
) -> None:
    """Clips by a norm that the caller has taken."""
    items, _ = unstaged(items)
    if is_dtensor(norm):
        norm = norm.full_tensor()
    if isinstance(norm, Tensor):
        if norm.numel() != 1:
            raise ValueError(f"total_norm must be one number, but has shape {tuple(norm.shape)}.")
        if norm.is_cpu and type(norm) is Tensor:
            norm = float(norm)
    if not isinstance(norm, Tensor) and float(norm) < 0:
        raise ValueError(f"total_norm cannot be negative, but it is {float(norm)}.")
    if max_norm == math.inf:
        return

    found = find(items, attribute)
    plan = _plans.get(items, found, LOCAL)
    # Whatever the layout is, the norm must be the same on all ranks that train together.
    purpose = Purpose.CLIP_BY_GIVEN_NORM
    if found.distributed and (check := start_layout_check(items, found, plan, options, purpose)):
        if error := check.find_error():
            raise error
        check.finish(float(norm), hash((max_norm, eps)))
    if isinstance(norm, Tensor):
        _scale(found, plan, factor_for_norm(norm.detach(), max_norm, eps))
    else:
        _scale(found, plan, _native.clip_factor(float(norm), max_norm, eps))


def clip_value(
    items: list[Any],
    attribute: str | None,
    options: ShardingOptions,
    limit: float,
    error: Exception | None = None,
) -> None:
    """Clamps each element. Of the layout, only Partial gradients matter here."""
    items, _ = unstaged(items)
    found = find(items, attribute)
    may_be_partial = (
        not found.plain or options.layout is not None or options.averaged_over is not None
    )
    if found.distributed and options.scope != "local" and may_be_partial:
        # An empty list of stages allows parameters that lie on other stages' meshes.
        options = replace(options, sharded_over=[*options.mappings, ()], replicated_over=None)
    else:
        options = LOCAL
    plan = _plans.get(items, found, options)
    with on_own_gpu(found):
        gradients = hold_gradients(found, plan, _NO_NORM, writable=True, error=error)
    _native.clamp_all(gradients.native, limit)
    if limit != math.inf:
        gradients.written()
