"""The norm of some tensors on this rank, for gradclip's own checks and measurements."""

import functools
import math
from collections.abc import Sequence

from torch import Tensor

from gradclip import _native
from gradclip._backend.gradients import hold_gradients
from gradclip._layout.plan import PlanCache, plan_without_groups
from gradclip._layout.sharding import LOCAL
from gradclip._torch.parameters import find

_plans = PlanCache(2)


def local_norm(tensors: Sequence[Tensor | None], order: float = 2.0) -> float | Tensor:
    """It is a tensor if they are on a device, for which it does not wait."""
    present = [tensor for tensor in tensors if tensor is not None]
    found = find(present, None)
    plan = _plans.get(found, LOCAL, functools.partial(plan_without_groups, present))
    gradients = hold_gradients(found, plan, frozenset((order,)), writable=False)
    norm: float | Tensor = _native.clip_by_norm(gradients.native, order, math.inf, 0, False, False)[
        0
    ]
    return norm


def local_norm_now(tensors: Sequence[Tensor | None], order: float = 2.0) -> float:
    return float(local_norm(tensors, order))
