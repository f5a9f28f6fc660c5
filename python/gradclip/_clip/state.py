"""The saved state as plain Python values. src/state/state.cpp describes the format; here the
state of users' rules is added, as `learned["group/position"]["own"]`."""

import json
from collections.abc import Mapping
from typing import Any

from gradclip import _native
from gradclip._layout.plan import Plan
from gradclip._rules.running import RunningRule

_CANNOT = "cannot load this Clipper state"


def save(engine: _native.Engine, plan: Plan, rules: Mapping[str, RunningRule]) -> dict[str, Any]:
    state: dict[str, Any] = json.loads(engine.save_state(plan.native))
    for key, rule in rules.items():
        if rule.has_own_state:
            state["learned"].setdefault(key, {})["own"] = rule.save()
    return state


def _text(state: Any) -> str:
    """Users' own state may hold anything, so it stays out of the JSON."""
    if not isinstance(state, Mapping):
        raise ValueError(f"{_CANNOT}: it is a {type(state).__name__}, not a dict")
    plain = dict(state)
    if isinstance(state.get("learned"), Mapping):
        plain["learned"] = {
            key: {**entry, "own": None} if isinstance(entry, Mapping) else entry
            for key, entry in state["learned"].items()
        }
    try:
        return json.dumps(plain, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{_CANNOT}: it is damaged: {error}") from error


def load(
    engine: _native.Engine, plan: Plan, rules: Mapping[str, RunningRule], state: Any, strict: bool
) -> None:
    def take(its: Any) -> None:
        for key in engine.load_state(_text(its), plan.native, strict):
            if key in rules and rules[key].has_own_state:
                rules[key].load(its["learned"][key]["own"])

    before = save(engine, plan, rules)
    try:
        take(state)
    except Exception as error:
        take(before)
        if str(error).startswith(_CANNOT):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"it is damaged: {error}"
        raise ValueError(f"{_CANNOT}: {cause}") from error
