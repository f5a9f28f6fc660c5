"""The checks that a Clipper makes around the first decision of a step, on several ranks."""

import math
from typing import Any

from torch.optim import Optimizer

from gradclip import _native
from gradclip._clip.check import replicas
from gradclip._clip.check.watch import Watch, watch
from gradclip._clip.check.wrappers import data_parallel_modules, is_joining
from gradclip._layout.plan import Plan
from gradclip._layout.sharding import ShardingOptions
from gradclip._torch.parameters import ParamsAndGrads


class ClipperChecks:
    """Checks the layout in a Clipper's first steps, and compares replicas if asked to."""

    def __init__(self, check_replicas: int | None) -> None:
        self.check_replicas = check_replicas
        self._calls = 0
        self.restart()

    def use(self, engine: _native.Engine, sharding: ShardingOptions) -> None:
        """Goes on with another engine or layout."""
        self.engine, self.sharding = engine, sharding
        self._only_measures = engine.only_measures()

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
        *,
        is_traced: bool = False,
    ) -> "DecisionCheck | None":
        """Returns the checks for one decision, or None if none is due."""
        clips = bool(call.override_rules) or not self._only_measures
        layout_check = watch(found, plan, self.sharding, clips, self._identity if clips else None)
        if layout_check is not None:
            self._refuse_join(items, optimizers)
        # It counts calls, since ranks that have loaded other states differ in their step number.
        self._calls += 1
        compares = self.check_replicas is not None and self._calls % self.check_replicas == 0
        if layout_check is None and not compares:
            return None
        return DecisionCheck(self, items, found, plan, call, layout_check, compares=compares)

    def _refuse_join(self, items: list[Any], optimizers: list[Optimizer]) -> None:
        needs_all_ranks = self.check_replicas or self.engine.may_learn()
        if (needs_all_ranks and is_joining(data_parallel_modules(items))) or is_joining(optimizers):
            raise RuntimeError(
                "under join(), a rank that has run out of data takes no part in a step. So it "
                "misses what an adaptive rule learns, check_replicas, and a sharded optimizer's "
                "skip. Give all ranks equally many batches, or use Norm with a plain optimizer"
            )


class DecisionCheck:
    """The checks of one decision."""

    def __init__(
        self,
        checks: ClipperChecks,
        items: list[Any],
        found: ParamsAndGrads,
        plan: Plan,
        call: _native.CallOptions,
        layout_check: Watch | None,
        *,
        compares: bool,
    ) -> None:
        self._checks, self._items, self._found, self._plan = checks, items, found, plan
        self._call, self._layout_check, self._compares = call, layout_check, compares

    def before_decision(self, error: Exception | None) -> Exception | None:
        """Returns the error with which this rank joins the norm's collective, if any."""
        if self._layout_check is not None and error is None:
            error = self._layout_check.objection(self._items)
        if self._compares:
            differing = replicas.mismatches(
                self._items, self._found, self._plan, self._checks.sharding
            )
            if differing:
                self._checks.engine.warn("replicas", replicas.describe(differing))
            self._call.replica_mismatches = [_native.ReplicaMismatch(**each) for each in differing]
        return error

    def after_decision(self, decision: _native.Decision | None) -> None:
        """Publishes the outcome for the other ranks. `decision` is None if the call has raised."""
        if self._layout_check is None:
            return
        engine = self._checks.engine
        norm = math.nan if decision is None else decision.report.norm
        self._layout_check.finish(norm, engine.rule_digest(self._call), engine.learned_sum())
        if decision is None:
            self._layout_check.raise_others_objection()
