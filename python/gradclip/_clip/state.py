"""The saved state as plain Python values. src/state/state.cpp describes the format; here the
state of users' rules is added, as `learned["group/position"]["own"]`."""

import json
from collections.abc import Mapping
from typing import Any

from gradclip import _native
from gradclip._clip import checkpoints
from gradclip._clip.planner import Planner
from gradclip._layout.plan import Plan
from gradclip._layout.sharding import ShardingOptions
from gradclip._rules.running import RunningRule

_CANNOT = "cannot load this Clipper state"


class ClipperState:
    """Saves and loads the state of one Clipper's engine and rules."""

    def __init__(
        self,
        engine: _native.Engine,
        planner: Planner,
        rules: Mapping[str, RunningRule],
        sharding: ShardingOptions,
    ) -> None:
        self._engine, self._planner, self._rules, self._sharding = engine, planner, rules, sharding

    def _plan(self) -> Plan:
        return self._planner.plan_without_gradients(self._planner.selection)

    def save(self) -> dict[str, Any]:
        """Returns this rank's state."""
        return _save(self._engine, self._plan(), self._rules)

    def load(self, saved: Any, *, strict: bool) -> None:
        """Loads what `save` returned, and ends any open step."""
        if strict:
            self._planner.check_positions(saved)
        try:
            _load(self._engine, self._plan(), self._rules, saved, strict)
        finally:
            self._engine.end_step()

    def save_for_checkpoint(self) -> dict[str, Any]:
        """Returns the state in a form that ranks with different states can save together."""
        return checkpoints.for_saving(self.save(), self._sharding)

    def load_from_checkpoint(self, state: Mapping[str, Any], *, strict: bool) -> bool:
        """Loads what `save_for_checkpoint` returned. Returns False if the checkpoint had none."""
        if checkpoints.was_absent(state):
            checkpoints.refuse_or_warn(strict)
            return False
        self.load(checkpoints.for_loading(state, self._sharding, self.save, strict), strict=strict)
        return True


def _save(engine: _native.Engine, plan: Plan, rules: Mapping[str, RunningRule]) -> dict[str, Any]:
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


def _load(
    engine: _native.Engine, plan: Plan, rules: Mapping[str, RunningRule], state: Any, strict: bool
) -> None:
    def take(its: Any) -> None:
        for key in engine.load_state(_text(its), plan.native, strict):
            if key in rules and rules[key].has_own_state:
                rules[key].load(its["learned"][key]["own"])

    before = _save(engine, plan, rules)
    try:
        take(state)
    except Exception as error:
        take(before)
        if str(error).startswith(_CANNOT):
            raise
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"it is damaged: {error}"
        raise ValueError(f"{_CANNOT}: {cause}") from error
