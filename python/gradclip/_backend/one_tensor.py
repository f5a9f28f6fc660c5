"""Hands a single tensor to the engine, for hooks that run once for each gradient or activation.

Finding the parameters and their plan takes several times as long as measuring a small tensor. One
plain tensor that no other rank shares always has the same plan, so both steps can be left out.
"""

import functools

import torch
from torch import Tensor

from gradclip import _native
from gradclip._layout.plan import PlanCache
from gradclip._layout.sharding import LOCAL
from gradclip._torch.parameters import find


def hold_one_tensor(tensor: Tensor, use: _native.Use) -> _native.LocalTensors | None:
    """Returns a tensor in the form that the engine takes, for norms of order 1, 2 or infinity.

    It returns None unless the tensor is plain, dense and fit for its use. `hold_gradients` serves
    all other tensors, and says what is wrong with an unfit one.
    """
    # On a new thread this sizes the OpenMP team, which the kernels share with torch.
    torch.get_num_threads()
    held = _native.LocalTensors(_plan_for_one_tensor(), kernels=True, by_rows=False)
    try:
        is_held = held.hold([tensor], use, only_usual=True)
    except (TypeError, RuntimeError):
        return None
    return held if is_held else None


@functools.cache
def _plan_for_one_tensor() -> _native.Plan:
    tensors = [torch.empty(1, device="cpu")]
    return PlanCache(1).get(tensors, find(tensors, None), LOCAL).native
