"""Gradient clipping that is exact under any sharding and runs at memory speed."""

import torch  # noqa: F401  First, so that the native module shares torch's OpenMP threads.

from gradclip._clipper.clipper import Clipper
from gradclip._clipper.report import Report
from gradclip._functions import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from gradclip._info import __version__, build_info
from gradclip._rules import AGC, AdaGC, AutoClip, Norm, Rule, Value, ZClip
from gradclip.integrations._attach import attach
from gradclip.integrations._handle import Handle

__all__ = [
    "AGC",
    "AdaGC",
    "AutoClip",
    "Clipper",
    "Handle",
    "Norm",
    "Report",
    "Rule",
    "Value",
    "ZClip",
    "__version__",
    "attach",
    "build_info",
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "get_total_norm",
]
