"""Rules: the interface, the built-in rules, rules as text, and how a Clipper runs a rule.

Each module imports only from those before it: arguments, syntax, base, built_in, running.
"""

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
