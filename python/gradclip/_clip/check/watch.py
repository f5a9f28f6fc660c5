"""Runs the checks around one call."""

import functools
import math
import zlib
from collections.abc import Hashable
from typing import Any

from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from gradclip import _native
from gradclip._backend.gradients import in_plan_order
from gradclip._backend.local_norm import local_norm_now
from gradclip._clip.check import advice, peers, wrappers
from gradclip._clip.check.copies import Comparison
from gradclip._clip.check.subjects import Process, Subject, are_bare_gradients, this_process
from gradclip._layout.plan import Plan
from gradclip._layout.sharding import ShardingOptions
from gradclip._torch.groups import ReduceGroup, ranks_in
from gradclip._torch.names import named_parameters
from gradclip._torch.parameters import ParamsAndGrads
from gradclip._torch.tensors import is_capturing

GIVEN_NORM = "given norm"  # The owner for a call that is handed its norm.
_MOST_SAMPLED = 64  # Tensors whose own norms go with an outcome.


def watch(
    found: ParamsAndGrads, plan: Plan, options: ShardingOptions, clips: bool, owner: Hashable = None
) -> "Watch | None":
    """None for a call that is not checked. That costs no read, wait or message.

    Args:
        clips: The call may change gradients. Otherwise it only measures.
        owner: Tells apart those who clip the same parameters. A new one is checked anew.
    """
    if not found.distributed or options.scope == "local":
        return None
    process = this_process()
    for group in plan.groups:
        process.calls[group.ranks] += 1
    if not (clips or plan.communicates) and are_bare_gradients(found):
        return None  # They may be any tensors.
    use = owner, options.names_groups, options.scope == "global"
    subject = process.subject_to_check(found, clips, use)
    if subject is None or is_capturing() or not all(map(_has_values, found.locals)):
        return None
    holds_all = not plan.communicates and owner != GIVEN_NORM
    return Watch(process, subject, found, plan, options, holds_all)


def _has_values(gradient: Tensor | None) -> bool:
    return gradient is None or not (gradient.is_meta or isinstance(gradient, FakeTensor))


class Watch:
    """The check of one call: `objection` before it, and `finish` afterwards, even if it raises."""

    def __init__(
        self,
        process: Process,
        subject: Subject,
        found: ParamsAndGrads,
        plan: Plan,
        options: ShardingOptions,
        holds_all: bool,
    ) -> None:
        """`holds_all`: the norm is that of this rank's gradients alone."""
        self._process, self._subject, self._holds_all = process, subject, holds_all
        self._found, self._plan, self._options = found, plan, options
        self._keys: list[str] = []  # Those that this rank has written first.
        self._parts: list[float] = []
        self._has_objected = False
        # Ranks that each work out a gradient may differ in its last bits.
        is_half = any(g is not None and g.element_size() <= 2 for g in found.locals)
        self._tolerance = 2e-2 if is_half else 1e-3

    def objection(self, items: list[Any]) -> Exception | None:
        """The call must still join its collectives, and raise this once the other ranks know."""
        if self._found.error or self._plan.error:
            return None
        try:
            seen = self._contradiction(items)
        except (TypeError, RuntimeError):
            return None  # The call itself says what is wrong with the gradients.
        if not seen:
            return None
        seen += advice.unmatched(self._unmatched_patterns(items))
        self._has_objected = True
        for group in self._plan.groups:
            self._process.store.write(f"{self._key(group)}/refusal", seen)
        return RuntimeError(seen)

    def _contradiction(self, items: list[Any]) -> str:
        process, subject, plan = self._process, self._subject, self._plan
        grads = in_plan_order(self._found.locals, plan, cut=True)
        parameters = in_plan_order(self._found.parameters, plan, cut=False)
        names = functools.partial(self._names, items)
        if seen := wrappers.sharded_over_replicas(items, parameters, plan):
            return seen
        # With an empty mapping, the call itself finds out whether other ranks name tensors.
        if plan.communicates and self._options.sharded_over != {}:
            comparison = Comparison(grads, plan, self._tolerance, names, process.store)
            self._keys = comparison.written
            for group in plan.groups:
                key, directions = (
                    self._key(group),
                    subject.directions.setdefault(group.ranks, set()),
                )
                seen = comparison.of_gradients(group, key, directions)
                if not (seen or subject.are_gradients):
                    seen = comparison.of_weights(group, key, parameters)
                if seen:
                    return seen
        stride = len(grads) // _MOST_SAMPLED + 1
        if self._holds_all:
            self._parts = [local_norm_now([grad]) for grad in grads[::stride]]
        # A run whose model's clips are checked may measure what it likes, and clip its inputs.
        if not subject.trains and process.clips != subject.clips_before:
            return ""
        scope = ranks_in(self._options.scope)
        seen = process.board.contradiction(subject.series, scope, lambda: names()[::stride])
        if seen:
            subject.series.outcomes.clear()  # The caller may mend it, and go on.
            subject.steps = 0
        return seen

    def finish(self, norm: float, rule: int, learned: float = 0) -> None:
        """`norm` is NaN if the call has raised. Reading it shows that all ranks have compared."""
        process, subject, series = self._process, self._subject, self._subject.series
        for key in self._keys:
            process.store.delete(key)
        subject.calls += 1
        if not 0 < norm < math.inf:
            return
        subject.steps += 1
        now = peers.clock(ranks_in(self._options.scope))
        if not series.clips:
            # Between the micro-batches of one step, ranks differ for good reason.
            moment = now, sum(each._version for each in self._found.parameters)
            if subject.are_gradients or subject.moment == moment:
                return
            subject.moment = moment
        position = len(series.outcomes)
        outcome = peers.Outcome(now, position, norm, self._parts, self._tolerance, rule, learned)
        process.board.post(series, outcome)

    def raise_others_objection(self) -> None:
        """For a call that has raised, or has given NaN. All ranks then say the same."""
        for group in () if self._has_objected else self._plan.groups:
            if seen := self._process.store.read(f"{self._key(group)}/refusal"):
                raise RuntimeError(seen) from None

    def _key(self, group: ReduceGroup) -> str:
        """The same on the group's ranks, and new in each call."""
        ranks = zlib.crc32(repr(sorted(group.ranks)).encode())
        return f"{min(group.ranks)}/{ranks}/{self._process.calls[group.ranks]}"

    def _plain_names(self, items: list[Any]) -> list[str]:
        names = [info.name for info in self._plan.native.parameters()]
        return names if any(names) else [p.name for p in named_parameters(items, {}, self._found)]

    def _names(self, items: list[Any]) -> list[str]:
        names = self._plain_names(items)
        return [f"parameter {name}" if name.isdigit() else repr(name) for name in names]

    def _unmatched_patterns(self, items: list[Any]) -> list[str]:
        keys = (key for mapping in self._options.mappings for key in mapping)
        index = _native.NameIndex(self._plain_names(items))
        return [key for key in keys if isinstance(key, str) and not index.matches(key)]
