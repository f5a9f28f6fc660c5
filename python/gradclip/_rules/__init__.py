"""Rules: the interface, the built-in rules, rules as text, and how a Clipper runs a rule.

Each module imports only from those before it: arguments, syntax, base, built_in, running.
"""

from gradclip._rules.base import Action, Measurements, Needs, Rule, Rules
from gradclip._rules.running import replay

__all__ = [
    "Action",
    "Measurements",
    "Needs",
    "Rule",
    "Rules",
    "replay",
]
