"""Decides which calls are checked, and runs the checks around one."""

import contextlib
import functools
import math
import weakref
import zlib
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from gradclip._check import peers, wrappers
from gradclip._check.copies import Comparison, Directions
from gradclip._check.store import Store
from gradclip._engine.gradients import in_plan_order
from gradclip._find.names import named_parameters, shape_of
from gradclip._find.parameters import Found
from gradclip._plan.groups import Ranks, is_capturing, ranks_in
from gradclip._plan.plan import Plan
from gradclip._plan.sharding import ShardingOptions

STEPS = 6  # So many calls are checked. Those whose norm is zero or not finite do not count...
_MOST_CALLS = 100  # ...up to this many.
_MOST_SUBJECTS = 1000  # In a process's life: some programs make new parameters in every step.


@dataclass(slots=True)
class _Subject:
    """One use of one set of parameters."""

    series: peers.Series
    are_gradients: bool
    clips_before: int  # The process's, when this was first seen.
    # The first parameter's. Once it is gone, other parameters may have the same ids. A weak
    # reference to the parameter itself would break torch.utils.swap_tensors.
    storage: "weakref.ref[Any] | None" = None
    keeps_storage: bool = False  # Some optimizers replace it in every step.
    steps: int = 0
    calls: int = 0
    moment: tuple[int, int] | None = None  # Of the last outcome.
    directions: Directions = field(default_factory=dict)

    @property
    def is_over(self) -> bool:
        return self.steps >= STEPS or self.calls >= _MOST_CALLS

    @property
    def has_storage(self) -> bool:
        return self.storage is not None and self.storage() is not None


class _Process:
    """All that is kept for one default group."""

    def __init__(self) -> None:
        self.store = Store()
        self.board = peers.Board(self.store)
        self.subjects: dict[Hashable, _Subject] = {}
        self.room = _MOST_SUBJECTS if dist.get_world_size() > 1 else 0
        self.clips = 0
        self.calls: Counter[Ranks] = Counter()  # Over each group; the same on all its ranks.


_processes: "weakref.WeakKeyDictionary[Any, _Process]" = weakref.WeakKeyDictionary()


def watch(
    found: Found, plan: Plan, options: ShardingOptions, clips: bool, owner: Hashable = None
) -> "Watch | None":
    """None for a call that is not checked. That costs no read, wait or message.

    Args:
        clips: The call may change gradients. Otherwise it only measures.
        owner: Tells apart those who clip the same parameters. A new one is checked anew.
    """
    if not found.distributed or options.scope == "local":
        return None
    process = _processes.get(dist.group.WORLD) or _processes.setdefault(
        dist.group.WORLD, _Process()
    )
    process.clips += clips
    for group in plan.groups:
        process.calls[group.ranks] += 1
    tensors = found.tensors.parameters
    # Gradients are new objects in each step, so they go by their shapes.
    are_gradients = bool(tensors) and tensors[0] is found.tensors.grads[0]
    if are_gradients and not (clips or plan.communicates):
        return None  # They may be any tensors.
    ends = [each.shape if are_gradients else id(each) for each in tensors[:1] + tensors[-1:]]
    key = (len(tensors), *ends, clips, owner, options.names_groups, options.scope == "global")
    subject = process.subjects.get(key)
    if subject is None or (subject.is_over and subject.keeps_storage and not subject.has_storage):
        if not process.room:
            return None
        process.room -= 1
        shapes = zlib.crc32(repr([shape_of(each) for each in tensors]).encode())
        subject = _Subject(peers.Series(shapes, clips), are_gradients, process.clips)
        process.subjects[key] = subject
    if subject.is_over or not process.store.works:
        return None
    if is_capturing() or not all(map(_has_values, found.tensors.locals)):
        return None
    if tensors and not are_gradients:
        subject.keeps_storage, subject.storage = subject.has_storage, _storage_of(tensors[0])
    return Watch(process, subject, found, plan, options)


def _storage_of(parameter: Tensor) -> "weakref.ref[Any] | None":
    with contextlib.suppress(RuntimeError, ValueError):  # Sparse and lazy ones have none.
        return weakref.ref(getattr(parameter, "_local_tensor", parameter).untyped_storage())
    return None


def _has_values(gradient: Tensor | None) -> bool:
    return gradient is None or not (gradient.is_meta or isinstance(gradient, FakeTensor))


class Watch:
    """The check of one call: `objection` before it, and `finish` afterwards, even if it raises."""

    def __init__(
        self,
        process: _Process,
        subject: _Subject,
        found: Found,
        plan: Plan,
        options: ShardingOptions,
    ) -> None:
        self._process, self._subject = process, subject
        self._found, self._plan, self._options = found, plan, options
        self._keys: list[str] = []  # Those that this rank has written first.
        # Ranks that each work out a gradient may differ in its last bits.
        is_half = any(g is not None and g.element_size() <= 2 for g in found.tensors.locals)
        self._tolerance = 2e-2 if is_half else 1e-3

    def objection(self, items: list[Any]) -> Exception | None:
        """The call must still join its collectives, and raise this once the other ranks know."""
        found, plan, series = self._found, self._plan, self._subject.series
        if found.error or plan.error:
            return None
        parameters = in_plan_order(found.tensors.parameters, plan, cut=False)
        error = wrappers.sharded_over_replicas(items, parameters, plan)
        # With an empty mapping, the call itself finds out whether other ranks name tensors.
        if error is None and plan.communicates and self._options.sharded_over != {}:
            error = self._compare_copies(items)
        # A run whose clips are checked may measure what it likes.
        is_judged = series.clips or self._process.clips == self._subject.clips_before
        if error is None and is_judged:
            error = self._process.board.contradiction(series, ranks_in(self._options.scope))
            if error is not None:
                series.outcomes.clear()  # The caller may mend it, and go on.
                self._subject.steps = 0
        return error

    def finish(self, norm: float, rule: int, learned: float = 0) -> None:
        """`norm` is NaN if the call has raised. Reading it shows that all ranks have compared."""
        process, subject, series = self._process, self._subject, self._subject.series
        for key in self._keys:
            process.store.delete(key)
        subject.calls += 1
        if not 0 < norm < math.inf:
            return
        subject.steps += 1
        now = peers.clock()
        if not series.clips:
            # Between the micro-batches of one step, ranks differ for good reason.
            moment = now, sum(each._version for each in self._found.tensors.parameters)
            if subject.are_gradients or subject.moment == moment:
                return
            subject.moment = moment
        position = len(series.outcomes)
        outcome = peers.Outcome(now, position, norm, self._tolerance, rule, learned)
        process.board.post(series, outcome)

    def _names(self, items: list[Any]) -> list[str]:
        names = [info.name for info in self._plan.native.parameters()]
        if not any(names):
            names = [each.name for each in named_parameters(items, {}, self._found)]
        return [f"parameter {name}" if name.isdigit() else repr(name) for name in names]

    def _compare_copies(self, items: list[Any]) -> Exception | None:
        process, plan = self._process, self._plan
        names = functools.partial(self._names, items)
        try:
            grads = in_plan_order(self._found.tensors.locals, plan, cut=True)
            comparison = Comparison(grads, plan, self._tolerance, names, self._subject.directions)
        except (TypeError, RuntimeError):
            return None  # The call itself says what is wrong with the gradients.
        self._keys = comparison.written
        for group in plan.groups:
            ranks = zlib.crc32(repr(sorted(group.ranks)).encode())
            key = f"copies/{min(group.ranks)}/{ranks}/{process.calls[group.ranks]}"
            if error := comparison.difference(group, process.store, key):
                return error
        return None
