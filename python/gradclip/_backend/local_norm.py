"""Takes the norm of some tensors on this rank, for gradclip's own checks and measurements."""

import math
from collections.abc import Sequence

from torch import Tensor

from gradclip import _native
from gradclip._backend.gradients import hold_gradients
from gradclip._layout.plan import PlanCache
from gradclip._layout.sharding import LOCAL
from gradclip._torch.parameters import find

_plans = PlanCache(2)


def local_norm(tensors: Sequence[Tensor | None], order: float = 2.0) -> float | Tensor:
    """Returns the norm. For tensors on a device it is a tensor, and the host does not wait."""
    present = [tensor for tensor in tensors if tensor is not None]
    found = find(present, None)
    plan = _plans.get(present, found, LOCAL)
    gradients = hold_gradients(found, plan, frozenset((order,)), writable=False)
    return norm_of_held(gradients.native, order)


def norm_of_held(tensors: _native.LocalTensors, order: float) -> float | Tensor:
    """Returns the norm of tensors that are already in the form that the engine takes."""
    norm: float | Tensor
    norm, _, _ = _native.clip_by_norm(
        tensors, order, math.inf, 0.0, float64=False, error_if_nonfinite=False
    )
    return norm


def local_norm_now(tensors: Sequence[Tensor | None], order: float = 2.0) -> float:
    """Returns the norm as a float, and waits for the device if need be."""
    return float(local_norm(tensors, order))
