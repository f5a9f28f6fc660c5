"""Runs the layout check around one call."""

import functools
import math
import os
import time
import zlib
from collections.abc import Hashable
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from gradclip import _native
from gradclip._backend.gradients import in_plan_order
from gradclip._backend.local_norm import local_norm_now
from gradclip._clip.check import advice
from gradclip._clip.check.copies import Comparison
from gradclip._clip.check.parameter_sets import ParameterSet, Process, Purpose, this_process
from gradclip._clip.check.peers import Conflict, Interval, Record, peers_in
from gradclip._clip.check.ties import TieSearch
from gradclip._clip.check.traffic import count_collectives
from gradclip._clip.check.verdict import Judge, Verdict
from gradclip._layout.plan import Plan
from gradclip._layout.sharding import ShardingOptions
from gradclip._torch import wrappers
from gradclip._torch.groups import ReduceGroup, ranks_in
from gradclip._torch.names import named_parameters
from gradclip._torch.parameters import ParamsAndGrads
from gradclip._torch.tensors import is_capturing, local_tensor

_MOST_TENSOR_NORMS = 64  # In one record.


def start_layout_check(
    items: list[Any],
    found: ParamsAndGrads,
    plan: Plan,
    options: ShardingOptions,
    purpose: Purpose,
    caller: Hashable = None,
) -> "LayoutCheck | None":
    """Returns the check for a distributed call, or None if the call is not checked.

    A call that is not checked reads no gradient, sends no message, and does not wait.

    Args:
        items: The modules or tensors in which the parameters were found.
        caller: Tells apart the Clippers that clip the same parameters. Each is checked anew.
    """
    if options.scope == "local":
        return None
    process = this_process()
    for group in plan.groups:
        process.group_calls[group.ranks] += 1
    if purpose is Purpose.MEASURE and found.are_gradients and not plan.communicates:
        return None  # They may be any tensors, such as activations.
    use = caller, options.names_groups, options.scope == "global"
    checked = process.set_to_check(found, purpose, use)
    if checked is None or os.environ.get("GRADCLIP_CHECK_LAYOUT") == "0":
        return None
    if is_capturing() or not all(map(_has_values, found.locals)):
        return None
    return LayoutCheck(process, checked, items, found, plan, options)


def _has_values(gradient: Tensor | None) -> bool:
    return gradient is None or not (gradient.is_meta or isinstance(gradient, FakeTensor))


class LayoutCheck:
    """The check of one call. Run `find_error` before the call, and `finish` after it."""

    def __init__(
        self,
        process: Process,
        checked: ParameterSet,
        items: list[Any],
        found: ParamsAndGrads,
        plan: Plan,
        options: ShardingOptions,
    ) -> None:
        self._process = process
        self._set = checked
        self._items = items
        self._found = found
        self._plan = plan
        self._options = options
        self._written_keys: list[str] = []
        self._tensor_norms: list[float] = []
        self._interval = Interval()
        self._is_undecided = False
        self._has_refused = False
        present = [grad for grad in found.locals if grad is not None]
        self._first_gradient = next(iter(present), None)
        is_half_precision = any(grad.element_size() <= 2 for grad in present)
        self._tolerance = _native.replica_tolerance(is_half_precision)

    def find_error(self) -> Exception | None:
        """Returns an error if the gradients contradict the layout.

        The call must still join its collectives, and raise the error once the other ranks know.
        """
        if self._found.error or self._plan.error:
            return None
        try:
            grads = in_plan_order(self._found.locals, self._plan, cut=True)
            message = self._check_within_call(grads) or self._check_against_peers(grads)
        except (TypeError, RuntimeError):
            return None  # The call itself will say what is wrong with the gradients.
        if not message:
            return None
        message += advice.unmatched(self._unmatched_patterns()) + advice.OFF_SWITCH
        self._has_refused = True
        for group in self._plan.groups:
            self._process.store.write(f"{self._key(group)}/refusal", message)
        return RuntimeError(message)

    def finish(self, norm: float, rule: int, learned: float = 0) -> None:
        """Publishes the call's result. Call this even if the call has raised, with a NaN norm.

        Args:
            norm: The call's norm. Since it has been read, all ranks have made their comparisons.
            rule: A digest of the limit or the rule.
            learned: A sum of the numbers that the rule has learned.
        """
        checked = self._set
        for key in self._written_keys:
            self._process.store.delete(key)
        checked.checked_calls += 1
        checked.begin_interval(self._first_gradient)
        if not 0 < norm < math.inf:
            return
        # Calls of ranks that are working apart do not use up the check, as in a warm-up.
        is_together = self._interval.has_communicated or self._plan.communicates
        if (is_together or not checked.records) and not self._is_undecided:
            checked.checked_steps += 1
            if checked.has_finished_check and checked.confirmed_by:
                self._process.fruitless_searches = 0
        record = Record(
            set_number=checked.number,
            position=len(checked.records),
            shapes=checked.shapes(self._found),
            clips=checked.clips,
            clock=count_collectives(ranks_in(self._options.scope)),
            time=time.time(),
            interval=self._interval,
            weights_norm=checked.weights_norm,
            norm=norm,
            tensor_norms=self._tensor_norms,
            tolerance=self._tolerance,
            rule=rule,
            learned=learned,
        )
        checked.records.append(record)
        self._process.published.publish(record)

    def raise_other_ranks_error(self) -> None:
        """Raises the refusal of another rank in this call, if any, so that all say the same."""
        if self._has_refused:
            return
        for group in self._plan.groups:
            if message := self._process.store.read(f"{self._key(group)}/refusal"):
                raise RuntimeError(message) from None

    # Among the ranks that the call reaches. Each method returns a refusal's text, or "".

    def _check_within_call(self, grads: list[Tensor | None]) -> str:
        plan = self._plan
        # With an empty mapping, the call itself finds out whether other ranks name any tensors.
        if not plan.communicates or self._options.sharded_over == {}:
            return ""
        parameters = in_plan_order(self._found.parameters, plan, cut=False)
        return (
            self._check_ddp_groups(parameters)
            or self._check_replicas(parameters, grads)
            or self._check_ties(parameters, grads)
        )

    def _check_ddp_groups(self, parameters: list[Tensor]) -> str:
        """Refuses a `sharded_over` group among whose ranks DDP makes the gradients equal."""
        for wrapper in wrappers.ddp_modules_in(self._items):
            replicas = set(wrappers.ddp_ranks(wrapper))
            managed = set(map(id, wrappers.managed_parameters(wrapper)))
            pairs = zip(parameters, self._plan.shardings, strict=True)
            kinds = {id(kind): kind for p, kind in pairs if id(p) in managed and p.requires_grad}
            for kind in kinds.values():
                tied = {group.ranks for group in kind.replicated_over}
                for group in (*kind.sharded_over, *self._plan.stages):
                    both = sorted(replicas.intersection(group.ranks))
                    if len(both) > 1 and group.ranks not in tied:
                        return advice.counted_twice(both, "DistributedDataParallel equalizes them.")
        return ""

    def _check_replicas(self, parameters: list[Tensor], grads: list[Tensor | None]) -> str:
        store = self._process.store
        comparison = Comparison(
            grads, self._plan, self._tolerance, self._quoted_names, store, self._written_keys
        )
        for group in self._plan.groups:
            directions = self._set.directions.setdefault(group.ranks, set())
            message = comparison.of_gradients(group, self._key(group), directions)
            if not message and not self._found.are_gradients:
                message = comparison.of_weights(group, self._key(group), parameters)
            if message:
                return message
        return ""

    def _check_ties(self, parameters: list[Tensor], grads: list[Tensor | None]) -> str:
        searches = self._set.tie_searches
        for stages in self._plan.stages:
            search = searches.setdefault(stages.ranks, TieSearch(self._process.store))
            if tie := search.find(self._tolerance):
                del searches[stages.ranks]
                name = self._quoted_names()[tie.parameter]
                return advice.unnamed_tie((dist.get_rank(), tie.peer), name)
            search.publish(f"{self._key(stages)}/ties", stages, self._plan, parameters, grads)
        return ""

    def _key(self, group: ReduceGroup) -> str:
        """Returns a key that is the same on the group's ranks, and is new in each call."""
        digest = zlib.crc32(repr(sorted(group.ranks)).encode())
        return f"{min(group.ranks)}/{digest}/{self._process.group_calls[group.ranks]}"

    # Against the ranks that the call does not reach.

    def _check_against_peers(self, grads: list[Tensor | None]) -> str:
        checked, published = self._set, self._process.published
        stride = len(grads) // _MOST_TENSOR_NORMS + 1
        if not self._plan.communicates and checked.purpose is not Purpose.CLIP_BY_GIVEN_NORM:
            self._tensor_norms = [local_norm_now([grad]) for grad in grads[::stride]]
        self._interval = checked.interval_until_now(self._norm_of_a_few_weights())
        if len(checked.records) < 2 or checked.purpose is Purpose.MEASURE:
            return ""

        for peer in peers_in(ranks_in(self._options.scope)):
            published.fetch(peer)
            if peer not in checked.confirmed_by and published.is_confirmed(checked.records, peer):
                checked.confirmed_by.add(peer)
            conflict = published.find_conflict(checked.records, self._interval, peer)
            if conflict is not None and (message := self._judge(conflict, stride)):
                checked.forget_records()  # The caller may mend the layout, and go on.
                return message
            if checked.is_own_work:
                break
        return ""

    def _norm_of_a_few_weights(self) -> float:
        """Returns a number that changes when an optimizer steps, even a fused one."""
        found = self._found
        if found.are_gradients or self._plan.communicates:
            return 0.0
        pairs = zip(found.parameters, found.grads, strict=True)
        trained = [parameter for parameter, grad in pairs if grad is not None]
        try:
            return local_norm_now([local_tensor(each) for each in trained[:1] + trained[-2:]])
        except (TypeError, RuntimeError):  # The weights may be quantized, or offloaded.
            return 0.0

    def _judge(self, conflict: Conflict, stride: int) -> str:
        checked = self._set
        is_accumulating = (
            checked.has_accumulated_into(self._first_gradient)
            and not self._interval.has_updated_weights
        )
        judge = Judge(
            self._process,
            checked,
            self._items,
            self._found,
            conflict,
            is_sharded=self._plan.communicates,
            is_accumulating=is_accumulating,
        )
        verdict = judge.verdict()
        if verdict is Verdict.UNDECIDED:
            self._is_undecided = True
            return ""
        if verdict is Verdict.OWN_WORK:
            checked.is_own_work = True
            return ""

        ranks, own, theirs = (dist.get_rank(), conflict.peer), conflict.own, conflict.theirs
        if own.has_same_norm(theirs):
            if own.rule != theirs.rule:
                return advice.different_rules(ranks)
            return advice.different_states(ranks)
        names = []
        if own.shapes == theirs.shapes:
            sampled_names = self._quoted_names()[::stride]
            names = [sampled_names[position] for position in own.differing_tensors(theirs)]
        return advice.different_norms(ranks, (own.norm, theirs.norm), names, judge.cause)

    # Names, for messages.

    @functools.cached_property
    def _names(self) -> list[str]:
        names = [info.name for info in self._plan.native.parameters()]
        if any(names):
            return names
        return [each.name for each in named_parameters(self._items, {}, self._found)]

    def _quoted_names(self) -> list[str]:
        return [f"parameter {name}" if name.isdigit() else repr(name) for name in self._names]

    def _unmatched_patterns(self) -> list[str]:
        keys = (key for mapping in self._options.mappings for key in mapping)
        index = _native.NameIndex(self._names)
        return [key for key in keys if isinstance(key, str) and not index.matches(key)]
