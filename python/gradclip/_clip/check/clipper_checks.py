"""The checks that a Clipper makes around the first decision of a step, on several ranks."""

import math
from typing import Any

from torch.optim import Optimizer

from gradclip import _native
from gradclip._clip.check import replicas
from gradclip._clip.check.joins import JoinCheck
from gradclip._clip.check.layout_check import LayoutCheck, start_layout_check
from gradclip._clip.check.parameter_sets import Purpose
from gradclip._layout.plan import Plan
from gradclip._layout.sharding import ShardingOptions
from gradclip._torch.parameters import ParamsAndGrads, has_peers


class ClipperChecks:
    """Checks the layout in a Clipper's first steps, and compares replicas if asked to."""

    def __init__(self, check_replicas: int | None) -> None:
        self.check_replicas = check_replicas
        self._calls = 0
        self._join_check = JoinCheck()
        self.restart()

    def use(self, engine: _native.Engine, sharding: ShardingOptions) -> None:
        """Goes on with another engine or layout."""
        self.engine, self.sharding = engine, sharding
        self._only_measures = engine.only_measures()
        self._needs_every_rank = bool(self.check_replicas) or engine.may_learn()

    def restart(self) -> None:
        """Has the layout checked anew in the next steps."""
        self._identity = object()

    def start(
        self,
        items: list[Any],
        found: ParamsAndGrads,
        plan: Plan,
        optimizers: list[Optimizer],
        call: _native.CallOptions,
    ) -> "DecisionCheck | None":
        """Returns the checks for one decision, or None if none is due."""
        if self.sharding.scope != "local" and has_peers():
            needs_every_rank = self._needs_every_rank or call.is_traced
            self._join_check.run(items, found, plan, optimizers, needs_every_rank=needs_every_rank)
        if self._only_measures and not call.override_rules:
            purpose, caller = Purpose.MEASURE_MODEL, None
        else:
            purpose, caller = Purpose.CLIP, self._identity
        layout_check = start_layout_check(items, found, plan, self.sharding, purpose, caller)
        # It counts calls, since ranks that have loaded other states differ in their step number.
        self._calls += 1
        compares = self.check_replicas is not None and self._calls % self.check_replicas == 0
        if layout_check is None and not compares:
            return None
        return DecisionCheck(self, items, found, plan, call, layout_check, compares=compares)


class DecisionCheck:
    """The checks of one decision."""

    def __init__(
        self,
        checks: ClipperChecks,
        items: list[Any],
        found: ParamsAndGrads,
        plan: Plan,
        call: _native.CallOptions,
        layout_check: LayoutCheck | None,
        *,
        compares: bool,
    ) -> None:
        self._checks, self._items, self._found, self._plan = checks, items, found, plan
        self._call, self._layout_check, self._compares = call, layout_check, compares

    def before_decision(self, error: Exception | None) -> Exception | None:
        """Returns the error with which this rank joins the norm's collective, if any."""
        if self._layout_check is not None and error is None:
            error = self._layout_check.find_error()
        if self._compares:
            differing = replicas.mismatches(
                self._items, self._found, self._plan, self._checks.sharding
            )
            if differing:
                self._checks.engine.warn("replicas", replicas.describe(differing))
            self._call.replica_mismatches = [
                _native.ReplicaMismatch(name=each.name, ranks=each.ranks) for each in differing
            ]
        return error

    def after_decision(self, decision: _native.Decision | None) -> None:
        """Publishes the outcome for the other ranks. `decision` is None if the call has raised."""
        if self._layout_check is None:
            return
        engine = self._checks.engine
        norm = math.nan if decision is None else decision.report.norm
        self._layout_check.finish(norm, engine.rule_digest(self._call), engine.learned_sum())
        if decision is None:
            self._layout_check.raise_other_ranks_error()
