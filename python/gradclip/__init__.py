"""Gradient clipping that is exact under any sharding and runs at memory speed.

Each name is imported on first use, so that `gradclip report` starts without torch.
"""

import importlib
from typing import TYPE_CHECKING

from gradclip._pickles import register_old_modules

register_old_modules()

_MODULES = {
    "AGC": "_rules.built_in",
    "AdaGC": "_rules.built_in",
    "Attachment": "integrations._attachment.attachment",
    "AutoClip": "_rules.built_in",
    "BackwardClipper": "_clip.in_backward",
    "Clipper": "_clip.clipper",
    "Handle": "integrations._attachment.handle",
    "Norm": "_rules.built_in",
    "Origin": "_clip.origin",
    "Report": "_clip.report",
    "Rule": "_rules",
    "Value": "_rules.built_in",
    "Action": "_rules",
    "Measurements": "_rules",
    "Needs": "_rules",
    "SkipAbove": "_rules.built_in",
    "SkipSpikes": "_rules.built_in",
    "PendingClip": "_clip.step",
    "Sharding": "_layout.sharding",
    "scale_gradients_": "_clip.functions",
    "ZClip": "_rules.built_in",
    "__version__": "_backend.info",
    "attach": "integrations._attach",
    "build_info": "_backend.info",
    "clip_grad_norm_": "_clip.functions",
    "clip_grad_value_": "_clip.functions",
    "clip_grads_with_norm_": "_clip.functions",
    "find_nonfinite": "_clip.nonfinite",
    "clip_in_backward": "_clip.in_backward",
    "get_total_norm": "_clip.functions",
    "load_inputs": "_clip.trace.saved_inputs",
    "register_adapter": "integrations._attach",
}

if TYPE_CHECKING:
    from gradclip._backend.info import __version__ as __version__
    from gradclip._backend.info import build_info as build_info
    from gradclip._clip.clipper import Clipper as Clipper
    from gradclip._clip.functions import clip_grad_norm_ as clip_grad_norm_
    from gradclip._clip.functions import clip_grad_value_ as clip_grad_value_
    from gradclip._clip.functions import clip_grads_with_norm_ as clip_grads_with_norm_
    from gradclip._clip.functions import get_total_norm as get_total_norm
    from gradclip._clip.functions import scale_gradients_ as scale_gradients_
    from gradclip._clip.in_backward import BackwardClipper as BackwardClipper
    from gradclip._clip.in_backward import clip_in_backward as clip_in_backward
    from gradclip._clip.nonfinite import find_nonfinite as find_nonfinite
    from gradclip._clip.origin import Origin as Origin
    from gradclip._clip.report import Report as Report
    from gradclip._clip.step import PendingClip as PendingClip
    from gradclip._clip.trace.saved_inputs import load_inputs as load_inputs
    from gradclip._layout.sharding import Sharding as Sharding
    from gradclip._rules import Action as Action
    from gradclip._rules import Measurements as Measurements
    from gradclip._rules import Needs as Needs
    from gradclip._rules import Rule as Rule
    from gradclip._rules.built_in import AGC as AGC
    from gradclip._rules.built_in import AdaGC as AdaGC
    from gradclip._rules.built_in import AutoClip as AutoClip
    from gradclip._rules.built_in import Norm as Norm
    from gradclip._rules.built_in import SkipAbove as SkipAbove
    from gradclip._rules.built_in import SkipSpikes as SkipSpikes
    from gradclip._rules.built_in import Value as Value
    from gradclip._rules.built_in import ZClip as ZClip
    from gradclip.integrations._attach import attach as attach
    from gradclip.integrations._attach import register_adapter as register_adapter
    from gradclip.integrations._attachment.attachment import Attachment as Attachment
    from gradclip.integrations._attachment.handle import Handle as Handle
else:  # Hidden from type checkers, which would otherwise accept any misspelt name.
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name == "_native":
            # The extension then finds torch's OpenMP library loaded, and shares its threads.
            importlib.import_module("torch")
        if name in ("_native", "integrations"):
            return importlib.import_module(f"gradclip.{name}")
        if name not in _MODULES:
            raise AttributeError(f"module 'gradclip' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"gradclip.{_MODULES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
