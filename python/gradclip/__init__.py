"""Gradient clipping that is exact under any sharding and runs at memory speed.

Each name is imported on first use, so that `gradclip report` starts without torch.
"""

import importlib
from typing import TYPE_CHECKING

_MODULES = {
    "AGC": "_rules",
    "AdaGC": "_rules",
    "Attachment": "_attachment.attachment",
    "AutoClip": "_rules",
    "Clipper": "_clipper.clipper",
    "Handle": "_attachment.handle",
    "Norm": "_rules",
    "Report": "_clipper.report",
    "Rule": "_rules",
    "Value": "_rules",
    "Action": "_rules",
    "Measurements": "_rules",
    "Needs": "_rules",
    "SkipAbove": "_rules",
    "SkipSpikes": "_rules",
    "PendingClip": "_clipper.pending",
    "Sharding": "_plan.sharding",
    "scale_gradients_": "_functions",
    "ZClip": "_rules",
    "__version__": "_info",
    "attach": "integrations._attach",
    "build_info": "_info",
    "clip_grad_norm_": "_functions",
    "clip_grad_value_": "_functions",
    "clip_grads_with_norm_": "_functions",
    "get_total_norm": "_functions",
    "register_adapter": "integrations._attach",
}

if TYPE_CHECKING:
    from gradclip._attachment.attachment import Attachment as Attachment
    from gradclip._attachment.handle import Handle as Handle
    from gradclip._clipper.clipper import Clipper as Clipper
    from gradclip._clipper.pending import PendingClip as PendingClip
    from gradclip._clipper.report import Report as Report
    from gradclip._functions import clip_grad_norm_ as clip_grad_norm_
    from gradclip._functions import clip_grad_value_ as clip_grad_value_
    from gradclip._functions import clip_grads_with_norm_ as clip_grads_with_norm_
    from gradclip._functions import get_total_norm as get_total_norm
    from gradclip._functions import scale_gradients_ as scale_gradients_
    from gradclip._info import __version__ as __version__
    from gradclip._info import build_info as build_info
    from gradclip._plan.sharding import Sharding as Sharding
    from gradclip._rules import AGC as AGC
    from gradclip._rules import Action as Action
    from gradclip._rules import AdaGC as AdaGC
    from gradclip._rules import AutoClip as AutoClip
    from gradclip._rules import Measurements as Measurements
    from gradclip._rules import Needs as Needs
    from gradclip._rules import Norm as Norm
    from gradclip._rules import Rule as Rule
    from gradclip._rules import SkipAbove as SkipAbove
    from gradclip._rules import SkipSpikes as SkipSpikes
    from gradclip._rules import Value as Value
    from gradclip._rules import ZClip as ZClip
    from gradclip.integrations._attach import attach as attach
    from gradclip.integrations._attach import register_adapter as register_adapter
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
