"""An attachment's Clippers, with their state in checkpoints and their counts for loggers."""

import math
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from gradclip._clip.checkpoints import State
from gradclip._clip.clipper import Clipper
from gradclip._rules.arguments import shown

VERSION = 1  # Of {"version", "clippers": {key: a Clipper's state}}.
_COUNTS = ("steps", "skipped", "clipped")


class Clippers:
    """One Clipper for each key. `rule_for` gives the rule, for the limit that "auto" stands for."""

    def __init__(self, rule_for: Callable[[float], Any]) -> None:
        self._rule_for = rule_for
        self._live: dict[str, Clipper] = {}
        self._saved: dict[str, Any] = {}  # The states of those that have not been made yet.
        self._models: dict[str, Any] = {}  # As each last got it.
        self._caps: dict[str, float] = {}
        self._totals: dict[str, dict[str, float]] = {}  # Each one's, when they were last read.
        self._recent = dict.fromkeys(_COUNTS, 0)
        self._largest_norm = 0.0

    def get(self, key: str, model: Any, keywords: Mapping[str, Any]) -> Clipper:
        """The first call makes it, with `keywords`, and restores its saved state."""
        clipper = self._live.get(key)
        if clipper is None:
            for unused in self._live.values():  # Made for tracing, on a wrong guess at the key.
                if unused._tracer is not None and not unused._tracer.has_traced:
                    unused._tracer.close()
            clipper = Clipper(model, self._rule_for(self._caps.get(key, math.inf)), **keywords)
            clipper._is_attached = True
            self._totals[key] = clipper.totals()
            if key in self._saved:
                self._restore(key, clipper, self._saved[key])
                del self._saved[key]
            self._live[key] = clipper
        elif _same(model, self._models[key]):
            return clipper
        else:
            clipper.model = model
        self._models[key] = list(model) if type(model) is list else model
        return clipper

    def live(self) -> list[Clipper]:
        return list(self._live.values())

    def stop_tracing(self) -> None:
        """Takes the hooks off the models. A Clipper that steps again puts its own back."""
        for clipper in self._live.values():
            if clipper._tracer is not None:
                clipper._tracer.close()

    def set_cap(self, key: str, cap: float) -> None:
        if cap == self._caps.get(key, math.inf):
            return
        self._caps[key] = cap
        if key in self._live:
            self._count(key)
            self._live[key]._change_rule(self._rule_for(cap))
            self._totals[key] = self._live[key].totals()

    def _count(self, key: str) -> None:
        before, now = self._totals[key], self._live[key].totals()
        self._totals[key] = now
        for name in _COUNTS:
            self._recent[name] += int(now[name] - before[name])
        self._largest_norm = max(self._largest_norm, now["largest_norm"])

    def take_recent(self) -> dict[str, Any]:
        for key in self._live:
            self._count(key)
        counts, largest = self._recent, self._largest_norm
        self._recent, self._largest_norm = dict.fromkeys(_COUNTS, 0), 0.0
        has_norm = largest > 0 or counts["steps"] > counts["skipped"]
        return {**counts, "largest_norm": largest if has_norm else None}

    def flush(self) -> None:
        for clipper in self._live.values():
            clipper.flush()

    def reset(self, keep_state: bool) -> None:
        saved = self.state_dict()["clippers"] if keep_state else {}
        self.flush()
        self.stop_tracing()
        self._live, self._models, self._saved = {}, {}, saved

    def state_dict(self) -> dict[str, Any]:
        live = {key: dict(clipper.state_dict()) for key, clipper in self._live.items()}
        return State(version=VERSION, clippers={**self._saved, **live})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        version = state.get("version") if isinstance(state, Mapping) else None
        if version != VERSION or not isinstance(state.get("clippers", {}), Mapping):
            raise ValueError(
                f"this checkpoint's gradclip state is damaged or has version {shown(version)}; "
                f"this gradclip reads version {VERSION}"
            )
        saved = dict(state.get("clippers", {}))
        kept = {key: clipper for key, clipper in self._live.items() if key in saved}
        before = {key: clipper.state_dict() for key, clipper in kept.items()}
        try:
            for key, clipper in kept.items():
                self._restore(key, clipper, saved.pop(key))
        except ValueError:
            for key, clipper in kept.items():
                self._restore(key, clipper, before[key])
            raise
        self.flush()
        self._live, self._saved = kept, saved

    def _restore(self, key: str, clipper: Clipper, state: Any) -> None:
        fresh = clipper.state_dict()
        if isinstance(state, Mapping) and isinstance(state.get("parameters"), Mapping):
            # The framework has checked the model. What it trains may have changed in any way.
            sizes = {n: state["parameters"].get(n, size) for n, size in fresh["parameters"].items()}
            state = {**state, "parameters": sizes}
        if isinstance(state, Mapping) and state.get("learned") == {}:
            # After a rule that learned nothing, a run may go on with any other.
            if fresh["learned"]:
                warn_afresh()
            state = {**state, "rules": fresh["rules"], "learned": fresh["learned"]}
        clipper.load_state_dict(state)
        self._totals[key] = clipper.totals()  # The steps that it had before are not recent.


def warn_afresh() -> None:
    warnings.warn(
        "this checkpoint has no state for gradclip's rule, which starts afresh. If a helper such "
        "as get_optimizer_state_dict has left it out, save the handle beside the optimizer, and "
        "load it first",
        stacklevel=1,
    )


def _same(model: Any, known: Any) -> bool:
    if type(model) is list and type(known) is list:
        return len(model) == len(known) and all(map(operator.is_, model, known))
    return model is known
