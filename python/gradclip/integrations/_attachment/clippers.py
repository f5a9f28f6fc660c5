"""An attachment's Clippers, with their state for checkpoints and their counts for loggers."""

import math
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from gradclip._clip.clipper import Clipper
from gradclip._clip.trace import TrainerFacts
from gradclip._rules import Rules
from gradclip._rules.arguments import shown
from gradclip._torch.checkpoints import State

STATE_VERSION = 1  # The state is {"version": 1, "clippers": {key: that Clipper's state}}.
_COUNTS = ("steps", "skipped", "clipped")


class Clippers:
    """Keeps one Clipper for each key.

    Args:
        rule_for: Returns the rule, given the limit that ``auto`` stands for.

    Attributes:
        live: The Clippers that have been made.
        models: The model that each of those was last given.
        caps: The limit that ``auto`` stands for in each Clipper. It is infinite by default.
        facts: What the adapter has told tracing about the run.
    """

    def __init__(self, rule_for: Callable[[float], Rules]) -> None:
        self._rule_for = rule_for
        self.live: dict[str, Clipper] = {}
        self.models: dict[str, object] = {}
        self.caps: dict[str, float] = {}
        self.facts = TrainerFacts()
        self._saved: dict[str, Any] = {}  # The states of Clippers that have not been made yet.
        # After `release`, the layers or parameters on which those states were learned.
        self._learned_on: list[weakref.ref[nn.Module | Tensor]] = []
        self._totals: dict[str, dict[str, float]] = {}  # As they were when they were last read.
        self._recent = dict.fromkeys(_COUNTS, 0)
        self._largest_norm = 0.0

    def make(self, key: str, model: Any, keywords: Mapping[str, Any]) -> Clipper:
        """Makes the Clipper for a new key, and restores its saved state."""
        for other in self.live.values():
            # An adapter may have made this one for tracing, on a wrong guess at the key.
            if other._tracer is not None and not other._tracer.has_traced:
                other._tracer.close()
        clipper = Clipper(model, self._rule_for(self.caps.get(key, math.inf)), **keywords)
        clipper._is_attached = True
        if clipper._tracer is not None:
            clipper._tracer.use_facts(self.facts)
        self._totals[key] = clipper.totals()
        if self._learned_on and not _has_any_of(clipper.model, self._learned_on):
            self._saved = {}
        self._learned_on = []
        if key in self._saved:
            self._restore(key, clipper, self._saved[key])
            del self._saved[key]
        self.live[key] = clipper
        return clipper

    def set_cap(self, key: str, cap: float) -> None:
        """Changes the limit that ``auto`` stands for. The rules keep what they have learned."""
        self.caps[key] = cap
        if key in self.live:
            self._count(key)
            self.live[key]._change_rule(self._rule_for(cap))
            self._totals[key] = self.live[key].totals()

    def set_facts(self, facts: TrainerFacts) -> None:
        self.facts = facts
        for clipper in self.live.values():
            if clipper._tracer is not None:
                clipper._tracer.use_facts(facts)

    def stop_tracing(self) -> None:
        """Takes the hooks off the models. A Clipper that steps again puts its own hooks back."""
        for clipper in self.live.values():
            if clipper._tracer is not None:
                clipper._tracer.close()

    def flush(self) -> None:
        for clipper in self.live.values():
            clipper.flush()

    def reset(self, *, keep_state: bool) -> None:
        saved = self.state_dict()["clippers"] if keep_state else {}
        self.flush()
        self.stop_tracing()
        self.live, self.models, self._saved = {}, {}, saved
        self._learned_on = []

    def release(self) -> None:
        if not self.live:
            return
        trained = [each for clipper in self.live.values() for each in _trained(clipper.model)]
        self.reset(keep_state=True)
        self._learned_on = [weakref.ref(each) for each in trained]

    # The counts.

    def _count(self, key: str) -> None:
        before, now = self._totals[key], self.live[key].totals()
        self._totals[key] = now
        for name in _COUNTS:
            self._recent[name] += int(now[name] - before[name])
        self._largest_norm = max(self._largest_norm, now["largest_norm"])

    def take_recent(self) -> dict[str, Any]:
        for key in self.live:
            self._count(key)
        counts, largest = self._recent, self._largest_norm
        self._recent, self._largest_norm = dict.fromkeys(_COUNTS, 0), 0.0
        has_norm = largest > 0 or counts["steps"] > counts["skipped"]
        return {**counts, "largest_norm": largest if has_norm else None}

    # The state.

    def state_dict(self) -> dict[str, Any]:
        live = {key: dict(clipper.state_dict()) for key, clipper in self.live.items()}
        return State(version=STATE_VERSION, clippers={**self._saved, **live})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Loads all the states or none. A Clipper that has no state there is made again later."""
        version = state.get("version") if isinstance(state, Mapping) else None
        if version != STATE_VERSION or not isinstance(state.get("clippers", {}), Mapping):
            raise ValueError(
                f"This checkpoint's gradclip state is damaged or has version {shown(version)}; "
                f"this gradclip reads version {STATE_VERSION}."
            )
        saved = dict(state.get("clippers", {}))
        kept = {key: clipper for key, clipper in self.live.items() if key in saved}
        before = {key: clipper.state_dict() for key, clipper in kept.items()}
        try:
            for key, clipper in kept.items():
                self._restore(key, clipper, saved.pop(key))
        except ValueError:
            for key, clipper in kept.items():
                self._restore(key, clipper, before[key])
            raise
        self.flush()
        self.live, self._saved, self._learned_on = kept, saved, []

    def _restore(self, key: str, clipper: Clipper, state: Any) -> None:
        clipper._load_state(state, strict=None, from_framework=True)
        self._totals[key] = clipper.totals()  # The restored steps are not recent.


def _trained(model: list[nn.Module | Tensor]) -> list[nn.Module | Tensor]:
    """Returns the layers that have a trainable parameter, or such parameters without a module.

    Layers outlast parameters, which sharding replaces.
    """
    trained: list[nn.Module | Tensor] = []
    for item in model:
        if isinstance(item, nn.Module):
            for layer in item.modules():
                if any(each.requires_grad for each in layer.parameters(recurse=False)):
                    trained.append(layer)
        elif item.requires_grad:
            trained.append(item)
    return trained


def _has_any_of(
    model: list[nn.Module | Tensor], references: "list[weakref.ref[nn.Module | Tensor]]"
) -> bool:
    ids = set(map(id, model))
    for item in model:
        if isinstance(item, nn.Module):
            ids.update(map(id, item.modules()), map(id, item.parameters()))
    return any(id(reference()) in ids for reference in references)


def warn_afresh() -> None:
    warnings.warn(
        "This checkpoint has no state for gradclip's rule, which starts afresh. If a helper such "
        "as get_optimizer_state_dict has left the state out, save the handle beside the optimizer, "
        "and load the handle first.",
        stacklevel=1,
    )
