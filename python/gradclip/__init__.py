"""Gradient clipping that is exact under any sharding and runs at memory speed."""

import torch  # noqa: F401  First, so that the native module shares torch's OpenMP threads.

from gradclip._functions import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from gradclip._info import __version__, build_info

__all__ = [
    "__version__",
    "build_info",
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
]
