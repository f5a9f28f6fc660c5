"""Converts a Clipper's state between plain Python values and the engine's structs.

src/state/state.cpp describes the format, and alone decides whether a state fits. The state of a
user's rule may hold any object, so it stays in Python, as ``learned["group/position"]["own"]``.
"""

import warnings
from collections.abc import Mapping
from typing import Any

from gradclip import _native
from gradclip._clip import checkpoints
from gradclip._clip.planner import Planner
from gradclip._rules.arguments import shown
from gradclip._rules.running import RunningRule
from gradclip._torch.checkpoints import State, was_absent

# The keys that have the same names in a dict and in its struct.
_RULE_KEYS = ("extras", "settings", "steps", "values", "averages")
_REQUIRED_KEYS = ("rules", "steps", "skips_in_a_row")


class ClipperState:
    """Saves and loads the state of one Clipper's engine and rules."""

    def __init__(
        self,
        engine: _native.Engine,
        planner: Planner,
        rules: Mapping[str, RunningRule],
    ) -> None:
        self._engine = engine
        self._planner = planner
        self._sharding = planner.sharding
        self._stateful_rules = {key: rule for key, rule in rules.items() if rule.has_own_state}

    def _plan(self) -> _native.Plan:
        return self._planner.plan_without_gradients(self._planner.selection).native

    def save(self) -> dict[str, Any]:
        """Returns this rank's state."""
        state = _state_as_dict(self._engine.save_state(self._plan()))
        for key, rule in self._stateful_rules.items():
            state["learned"].setdefault(key, {})["own"] = rule.save()
        return state

    def save_for_checkpoint(self) -> State:
        """Returns the state in a form that ranks with different states can save together."""
        return checkpoints.add_own_entries(self.save(), self._sharding)

    def load(self, saved: object, *, strict: bool) -> None:
        """Loads what `save` returned, and ends any open step."""
        self._load(_checked_dict(saved, "The state"), self._load_options(strict=strict))

    def load_from_checkpoint(
        self,
        state: object,
        *,
        strict: bool,
        model_was_checked: bool = False,
        may_follow_fixed_rule: bool = False,
    ) -> bool:
        """Loads what `save_for_checkpoint` returned, and ends any open step.

        Args:
            state: The saved state.
            strict: Refuse a state that does not fit, instead of starting afresh with a warning.
            model_was_checked: A framework has checked that the model is the same, so its trained
                parameters may differ in any way from the saved ones.
            may_follow_fixed_rule: Accept, for any rules, a state in which no rule has learned
                anything. Rules that learn then start afresh, with a warning.

        Returns:
            False if the checkpoint had no state for the Clipper.

        Raises:
            ValueError: The state is damaged or refused. Nothing is changed then.
        """
        if was_absent(state):
            _refuse_or_warn_of_absence(strict=strict)
            return False
        options = self._load_options(strict=strict)
        options.model_was_checked = model_was_checked
        options.may_follow_fixed_rule = may_follow_fixed_rule
        saved = _checked_dict(state, "The state")
        if checkpoints.BY_STAGE in saved:
            options.stage = checkpoints.own_key(self._sharding)
            saved = checkpoints.prefer_own_entries(saved, self._sharding)
        self._load(saved, options)
        return True

    def _load_options(self, *, strict: bool) -> _native.LoadOptions:
        options = _native.LoadOptions()
        options.strict = bool(strict)
        options.has_python_state = bool(self._stateful_rules)
        options.unnamed_parameters = self._planner.unnamed_count
        return options

    def _load(self, saved: Mapping[str, Any], options: _native.LoadOptions) -> None:
        struct = _state_as_struct(saved)
        plan = self._plan()
        engine_before = self._engine.save_state(plan)
        rules_before = {key: rule.save() for key, rule in self._stateful_rules.items()}
        loaded_keys = self._engine.load_state(struct, plan, options)
        try:
            for key, rule in self._stateful_rules.items():
                if key in loaded_keys:
                    rule.load(saved["learned"][key]["own"])
        except Exception as error:
            self._engine.load_state(engine_before, plan, _native.LoadOptions())
            for key, rule in self._stateful_rules.items():
                rule.load(rules_before[key])
            if isinstance(error, KeyError):
                raise _refusal(f"It lacks {error}.") from error
            raise _refusal(f"A rule cannot load its own state from it: {error}") from error


def _refusal(cause: str) -> ValueError:
    return ValueError(f"gradclip cannot load this Clipper state. {cause}")


def _refuse_or_warn_of_absence(*, strict: bool) -> None:
    if strict:
        raise ValueError(
            "This checkpoint has no state for the Clipper. With strict=False, the Clipper goes on "
            "without one."
        )
    warnings.warn("This checkpoint has no state for the Clipper, so none is loaded.", stacklevel=1)


def _state_as_dict(struct: _native.SavedState) -> dict[str, Any]:
    return {
        "version": _native.STATE_VERSION,
        "steps": struct.steps,
        "skips_in_a_row": struct.skips_in_a_row,
        "rules": struct.rules,
        "learned": {key: _rule_as_dict(rule) for key, rule in struct.learned.items()},
        "parameters": struct.parameters,
        "staged": struct.staged,
    }


def _rule_as_dict(struct: _native.SavedRule) -> dict[str, Any]:
    values = {key: getattr(struct, key) for key in _RULE_KEYS}
    if not values["extras"]:
        del values["extras"]
    return {key: value for key, value in values.items() if value is not None}


def _state_as_struct(state: Mapping[str, Any]) -> _native.SavedState:
    """Converts a state to the engine's struct.

    Raises:
        ValueError: The state has another version, lacks a key, or has a value of the wrong type.
    """
    version = state.get("version")
    if type(version) is not int or abs(version) > 2**31:
        raise _refusal(f"It is damaged: its version is {shown(version)}.")
    _native.check_state_version(version)
    for key in _REQUIRED_KEYS:
        if key not in state:
            raise _refusal(f"It lacks {key!r}.")

    struct = _native.SavedState()
    _copy_keys(state, struct, (*_REQUIRED_KEYS, "staged"))
    _fill_stage(state, struct)
    stages = {}
    for key, stage in _entries(state, checkpoints.BY_STAGE):
        stages[key] = _native.SavedStage()
        _fill_stage(stage, stages[key])
    _assign(struct, checkpoints.BY_STAGE, stages)
    return struct


def _fill_stage(stage: Mapping[str, Any], struct: _native.SavedStage) -> None:
    _copy_keys(stage, struct, ("parameters",))
    learned = {}
    for key, entry in _entries(stage, "learned"):
        learned[key] = _native.SavedRule()
        _copy_keys(entry, learned[key], _RULE_KEYS)
    _assign(struct, "learned", learned)


def _entries(parent: Mapping[str, Any], key: str) -> list[tuple[str, Mapping[str, Any]]]:
    """Returns the items of a dict of dicts. A missing dict counts as empty."""
    entries = _checked_dict(parent.get(key, {}), repr(key))
    return [(name, _checked_dict(entries[name], f"An entry of {key!r}")) for name in entries]


def _checked_dict(value: object, description: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise _refusal(f"{description} must be a dict, but it is {shown(value)}.")
    return value


def _copy_keys(source: Mapping[str, Any], struct: object, keys: tuple[str, ...]) -> None:
    for key in keys:
        if key in source:
            _assign(struct, key, source[key])


def _assign(struct: object, key: str, value: object) -> None:
    try:
        setattr(struct, key, value)
    except TypeError:
        raise _refusal(f"It is damaged: {key!r} cannot be {shown(value)}.") from None
