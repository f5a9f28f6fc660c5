"""The flow for each of the four functions: find, plan, and run the engine without state."""

import functools
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backend.gradients import hold_gradients
from gradclip._backend.portable import factor_for_norm
from gradclip._clip.check import GIVEN_NORM, watch
from gradclip._layout.plan import Plan, PlanCache, plan_without_groups
from gradclip._layout.sharding import LOCAL, ShardingOptions
from gradclip._torch.groups import on_own_gpu
from gradclip._torch.parameters import ParamsAndGrads, are_modules, find, is_dtensor
from gradclip._torch.stages import unstaged
from gradclip._torch.tensors import norm_tensor

_NO_NORM: frozenset[float] = frozenset()
_plans = PlanCache(8)


def _plan(items: list[Any], found: ParamsAndGrads, options: ShardingOptions) -> Plan:
    names_from = items if options.names_groups and are_modules(items) else None
    return _plans.get(found, options, functools.partial(plan_without_groups, items), names_from)


def clip_norm(
    items: list[Any],
    attribute: str | None,
    options: ShardingOptions,
    order: float,
    max_norm: float = math.inf,
    eps: float = 0.0,
    float64: bool = False,
    error_if_nonfinite: bool = False,
    error: Exception | None = None,
) -> Tensor:
    """`error` is about the arguments. It is raised once the other ranks know."""
    items, stages = unstaged(items)
    options = options.with_stages(stages)
    found = find(items, attribute)
    plan = _plan(items, found, options)
    clips = max_norm < math.inf
    check = watch(found, plan, options, clips)
    norm: Any = math.nan
    try:
        with on_own_gpu(found):
            if check is not None and error is None:
                error = check.objection(items)
            gradients = hold_gradients(
                found, plan, frozenset((order,)), writable=clips, error=error
            )
            norm, float64, written = _native.clip_by_norm(
                gradients.native, order, max_norm, eps, float64, error_if_nonfinite
            )
    finally:
        if check is not None:
            check.finish(float(norm), hash((max_norm, eps) if clips else ()))
            if math.isnan(norm):
                check.raise_others_objection()
    if written:
        gradients.written()
    device = found.device
    result: Tensor = (
        norm_tensor(norm, device, float64=float64)
        if type(norm) is float
        else norm.reshape(()).to(device)
    )
    if error_if_nonfinite and not (norm if float64 else torch.tensor(norm).float()) < math.inf:
        raise RuntimeError(
            f"The total norm of order {order} for gradients from `parameters` is non-finite, so it "
            "cannot be clipped. Set `error_if_nonfinite=False` to scale the gradients by it anyway."
        )
    return result


def scale(items: list[Any], attribute: str | None, factor: float | Tensor) -> None:
    found = find(items, attribute)
    _scale(found, _plan(items, found, LOCAL), factor)


def _scale(found: ParamsAndGrads, plan: Plan, factor: float | Tensor) -> None:
    """A tensor is a pair, as the portable path gives it."""
    gradients = hold_gradients(found, plan, _NO_NORM, writable=True)
    _native.scale_all(gradients.native, factor)
    if isinstance(factor, Tensor) or factor != 1:
        gradients.written()


def clip_with_norm(
    items: list[Any],
    attribute: str | None,
    options: ShardingOptions,
    norm: Any,
    max_norm: float,
    eps: float,
) -> None:
    items, _ = unstaged(items)
    if is_dtensor(norm):
        norm = norm.full_tensor()
    if isinstance(norm, Tensor) and norm.numel() != 1:
        raise ValueError(f"total_norm must be one number, but has shape {tuple(norm.shape)}")
    on_device = isinstance(norm, Tensor) and not (norm.is_cpu and type(norm) is Tensor)
    if not on_device and float(norm) < 0:
        raise ValueError(f"total_norm cannot be negative, but it is {float(norm)}")
    if max_norm == math.inf:
        return
    found = find(items, attribute)
    plan = _plan(items, found, LOCAL)
    # Whatever the layout is, the norm must be the same on all ranks that train together.
    if check := watch(found, plan, options, clips=True, owner=GIVEN_NORM):
        if error := check.objection(items):
            raise error
        check.finish(float(norm), hash((max_norm, eps)))
    if on_device:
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
    """Of the whole layout, only Partial placements matter here."""
    items, _ = unstaged(items)
    found = find(items, attribute)
    is_described = options.layout is not None or options.averaged_over is not None
    if (
        options.scope == "local"
        or not found.distributed
        or (found.tensors.plain and not is_described)
    ):
        plan = _plan(items, found, LOCAL)
    else:  # As for a pipeline stage, whose parameters may lie on other stages' meshes.
        staged = replace(options, sharded_over=options.mappings + [()], replicated_over=None)
        plan = _plan(items, found, staged)
    with on_own_gpu(found):
        gradients = hold_gradients(found, plan, _NO_NORM, writable=True, error=error)
    _native.clamp_all(gradients.native, limit)
    if limit != math.inf:
        gradients.written()
