"""Rules: the interface in base.py, the built-in ones, and how a Clipper runs either kind."""

from gradclip._rules.base import Action, Measurements, Needs, Rule, Rules
from gradclip._rules.built_in import (
    AGC,
    AdaGC,
    AutoClip,
    Norm,
    SkipAbove,
    SkipSpikes,
    Value,
    ZClip,
)
from gradclip._rules.running import replay

__all__ = [
    "AGC",
    "Action",
    "AdaGC",
    "AutoClip",
    "Measurements",
    "Needs",
    "Norm",
    "Rule",
    "Rules",
    "SkipAbove",
    "SkipSpikes",
    "Value",
    "ZClip",
    "replay",
]
