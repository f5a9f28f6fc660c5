"""The flow for each of the four functions: find, plan, and run the engine without state."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

from gradclip import _native
from gradclip._engine.gradients import Gradients
from gradclip._find.parameters import Found, find, is_dtensor
from gradclip._plan.groups import on_own_card
from gradclip._plan.plan import Plan, PlanCache, plan_without_groups
from gradclip._plan.sharding import ShardingOptions
from gradclip._portable import factor_for_norm

LOCAL = ShardingOptions(scope="local")
CPU = torch.device("cpu")

_NO_NORM: frozenset[float] = frozenset()
_plans = PlanCache(8)


def _plan(found: Found, options: ShardingOptions) -> Plan:
    return _plans.get(found, options, plan_without_groups)


def norm_tensor(norm: float, float64: bool, device: torch.device) -> Tensor:
    tensor = torch.empty((), dtype=torch.float64 if float64 else torch.float32, device=CPU)
    _native.fill_norm(tensor, norm, float64)
    if device.type == "cuda":  # A copy from the host would make it wait.
        return torch.full((), tensor.item(), dtype=tensor.dtype, device=device)
    return tensor if device == CPU else tensor.to(device)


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
    found = find(items, attribute)
    plan = _plan(found, options)
    with on_own_card(found):
        gradients = Gradients(found, plan, frozenset((order,)), max_norm < math.inf, error)
        torch.get_num_threads()  # On a new thread, this sizes its OpenMP team.
        norm, float64, written, warning = _native.clip_by_norm(
            gradients.native, order, max_norm, eps, float64, error_if_nonfinite
        )
    if written:
        gradients.written()
    if warning:
        warnings.warn(warning, stacklevel=1)
    device = found.device
    result: Tensor = (
        norm_tensor(norm, float64, device) if type(norm) is float else norm.reshape(()).to(device)
    )
    if error_if_nonfinite and not (norm if float64 else torch.tensor(norm).float()) < math.inf:
        raise RuntimeError(
            f"The total norm of order {order} for gradients from `parameters` is non-finite, so it "
            "cannot be clipped. Set `error_if_nonfinite=False` to scale the gradients by it anyway."
        )
    return result


def scale(items: list[Any], attribute: str | None, factor: float | Tensor) -> None:
    """A tensor is a pair, as the portable path gives it."""
    found = find(items, attribute)
    gradients = Gradients(found, _plan(found, LOCAL), _NO_NORM, writable=True)
    torch.get_num_threads()
    _native.scale_all(gradients.native, factor)
    if isinstance(factor, Tensor) or factor != 1:
        gradients.written()


def clip_with_norm(
    items: list[Any], attribute: str | None, norm: Any, max_norm: float, eps: float
) -> None:
    if is_dtensor(norm):
        norm = norm.full_tensor()
    if isinstance(norm, Tensor) and norm.numel() != 1:
        raise ValueError(f"total_norm must be one number, but has shape {tuple(norm.shape)}")
    on_device = isinstance(norm, Tensor) and not (norm.is_cpu and type(norm) is Tensor)
    if not on_device and float(norm) < 0:
        raise ValueError(f"total_norm cannot be negative, but it is {float(norm)}")
    if max_norm == math.inf:
        return
    if on_device:
        scale(items, attribute, factor_for_norm(norm.detach(), max_norm, eps))
    else:
        scale(items, attribute, _native.clip_factor(float(norm), max_norm, eps))


def clip_value(
    items: list[Any],
    attribute: str | None,
    options: ShardingOptions,
    limit: float,
    error: Exception | None = None,
) -> None:
    """Of the whole layout, only Partial placements matter here."""
    found = find(items, attribute)
    sums = options.scope == "global" and found.distributed
    if not sums or (found.tensors.plain and options.layout is None):
        plan = _plan(found, LOCAL)
    else:  # As for a pipeline stage, whose parameters may lie on other stages' meshes.
        plan = _plan(found, ShardingOptions((), layout=options.layout))
    with on_own_card(found):
        gradients = Gradients(found, plan, _NO_NORM, True, error)
    torch.get_num_threads()
    _native.clamp_all(gradients.native, limit)
    if limit != math.inf:
        gradients.written()
