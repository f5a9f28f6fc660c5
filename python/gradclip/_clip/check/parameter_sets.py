"""Keeps track of the sets of parameters that a process clips, and of which calls are checked."""

import enum
import itertools
import time
import weakref
import zlib
from collections import Counter
from collections.abc import Hashable
from typing import Any

import torch.distributed as dist
from torch import Tensor, UntypedStorage, nn

from gradclip import _native
from gradclip._clip.check.peers import Interval, PublishedNorms, Record
from gradclip._clip.check.store import Store, process_start_time
from gradclip._clip.check.ties import TieSearch
from gradclip._clip.check.traffic import TrafficMark
from gradclip._torch.groups import Ranks
from gradclip._torch.names import shape_of
from gradclip._torch.parameters import ParamsAndGrads
from gradclip._torch.tensors import local_tensor

_MOST_SETS = 4096  # Beyond this, the half that has been idle the longest is forgotten.
# Some programs make new parameters in every step. Each time that a process has checked this many
# calls, a new set must last twice as long before its check begins. So short-lived sets stop costing
# anything, while a model that trains for long is always checked.
_CALLS_PER_DOUBLING = 3000
_LONGEST_DELAY_DOUBLINGS = 10
# Once a set's check has ended, its trainable parameters are counted in every so many calls.
_CALLS_PER_COUNT = 16

_set_numbers = itertools.count()


class Purpose(enum.Enum):
    """What a call does with its norm."""

    CLIP = enum.auto()
    CLIP_BY_GIVEN_NORM = enum.auto()
    # It measures a model's gradients, in a way that torch's functions do not offer.
    MEASURE_MODEL = enum.auto()
    # It measures as torch's functions would, so the caller may well want each rank's own norm.
    MEASURE = enum.auto()


def storage_of(tensor: Tensor) -> UntypedStorage | None:
    try:
        return local_tensor(tensor).untyped_storage()
    except (RuntimeError, ValueError):  # Sparse and lazy tensors have none.
        return None


class ParameterSet:
    """One use of one set of parameters, and the state of its check.

    Attributes:
        purpose: What the calls do.
        clips: Whether they may change the gradients.
        is_model: False for tensors that are not `nn.Parameter`s, such as inputs.
        end_ids: The ids of the first and the last parameter.
        first_call: The process's count of calls when this set was first seen.
        last_call: That count at the set's latest call.
        delay: The number of calls that are still to pass before the check begins.
        checked_calls: The number of calls that have been checked.
        checked_steps: Those among them that have shown something.
        is_own_work: Whether the set has been found to be each rank's own, which ends its check.
        may_train_apart: Whether no wrapper has promised to keep the set equal on all ranks.
        weights_norm: The norm of a few of the weights, in the latest checked call.
        number: Identifies the set in its records.
        records: Its published records.
        confirmed_by: The peers that have had the same norms.
        directions: By group, how the gradients pointed while all ranks' shards were equal.
        tie_searches: By group of pipeline stages, the search for a tied weight.
    """

    def __init__(self, found: ParamsAndGrads, purpose: Purpose, call: int, delay: int) -> None:
        tensors = found.parameters
        self.purpose = purpose
        self.clips = purpose in (Purpose.CLIP, Purpose.CLIP_BY_GIVEN_NORM)
        self.is_model = not tensors or found.are_gradients or isinstance(tensors[0], nn.Parameter)
        self.end_ids: set[int] = set()
        if not found.are_gradients:
            self.end_ids = set(map(id, tensors[:1] + tensors[-1:]))
        self.first_call = self.last_call = call
        self.delay = delay
        self.checked_calls = 0
        self.is_own_work = False
        self.may_train_apart = False
        self.weights_norm = 0.0
        self.confirmed_by: set[int] = set()
        self.directions: dict[Ranks, set[float]] = {}
        self.tie_searches: dict[Ranks, TieSearch] = {}
        self.forget_records()
        self._shapes: int | None = None
        self._calls = 0
        self._most_trainable = 0
        self._mark: TrafficMark | None = None
        self._storage: weakref.ref[UntypedStorage] | None = None
        self._storage_has_lasted: bool | None = None
        self._gradient: tuple[weakref.ref[UntypedStorage], int] | None = None

    def forget_records(self) -> None:
        """Begins the comparison with the peers anew."""
        self.number = next(_set_numbers)
        self.records: list[Record] = []
        self.checked_steps = 0

    def restart_if_unfrozen(self, parameters: list[Tensor]) -> None:
        """Counts a call, and begins the check anew if more parameters are trained than ever before.

        DDP does not reduce the gradients of layers that are unfrozen after it has wrapped a model.
        """
        self._calls += 1
        if self.has_finished_check and self._calls % _CALLS_PER_COUNT:
            return
        trainable = sum(parameter.requires_grad for parameter in parameters)
        if trainable > self._most_trainable:
            self._most_trainable = trainable
            self.checked_calls = 0
            self._mark = None
            self.forget_records()

    @property
    def has_finished_check(self) -> bool:
        return (
            self.checked_steps >= _native.CHECKED_STEPS
            or self.checked_calls >= _native.MOST_CHECKED_CALLS
            or self.is_own_work
        )

    @property
    def is_alive(self) -> bool:
        """Whether the parameters' memory still exists. It is False for bare gradients."""
        return self._storage is not None and self._storage() is not None

    def shapes(self, found: ParamsAndGrads) -> int:
        """Returns a digest of the parameters' shapes."""
        if self._shapes is None:
            self._shapes = zlib.crc32(repr(list(map(shape_of, found.parameters))).encode())
        return self._shapes

    def is_continued_by(self, parameter: Tensor) -> bool:
        """Returns False if a new parameter has been given the id of this set's first parameter.

        A weak reference to the parameter would break `torch.utils.swap_tensors`, so this watches
        its storage. Some optimizers replace the storage in every step. The sign of a new parameter
        is therefore that the storage stops lasting from call to call, or begins to.
        """
        storage = storage_of(parameter)
        if storage is None:
            return True
        if self._storage is not None:
            has_lasted = self._storage() is storage
            if self._storage_has_lasted not in (None, has_lasted):
                return False
            self._storage_has_lasted = has_lasted
            if has_lasted:
                return True
        self._storage = weakref.ref(storage)
        return True

    def interval_until_now(self, weights_norm: float) -> Interval:
        """Returns what has happened since `begin_interval`. The norm is that of a few weights."""
        has_updated_weights = weights_norm != self.weights_norm
        self.weights_norm = weights_norm
        if self._mark is None:
            return Interval()
        return Interval(self._mark.has_communicated_since(), has_updated_weights)

    def begin_interval(self, gradient: Tensor | None) -> None:
        """Marks the end of a call. `gradient` is its first gradient."""
        self._mark = TrafficMark()
        self._gradient = None
        if gradient is None or gradient.is_inference():
            return
        if (storage := storage_of(gradient)) is not None:
            self._gradient = weakref.ref(storage), gradient._version

    def has_accumulated_into(self, gradient: Tensor | None) -> bool:
        """Returns whether the first gradient has been kept since the last call, and added to."""
        if gradient is None or self._gradient is None or gradient.is_inference():
            return False
        storage, version = self._gradient
        return storage() is storage_of(gradient) and gradient._version != version


class Process:
    """All that the check keeps for one default process group.

    Attributes:
        store: The store that the ranks share.
        published: The records of this rank and its peers.
        group_calls: The number of calls over each group. It is equal on the group's ranks.
        sets: The sets of parameters that have been seen.
        fruitless_searches: The searches for wrappers that have not led to a refusal, since the
            last refusal, or since a new model has passed its check.
    """

    def __init__(self, start_time: float) -> None:
        self.store = Store(start_time)
        self.published = PublishedNorms(self.store)
        self.group_calls: Counter[Ranks] = Counter()
        self.sets: dict[Hashable, ParameterSet] = {}
        self.fruitless_searches = 0
        self._has_peers = dist.get_world_size() > 1
        self._calls = 0
        self._checked_calls = 0

    def set_to_check(
        self, found: ParamsAndGrads, purpose: Purpose, use: Hashable
    ) -> ParameterSet | None:
        """Counts a call. Returns its set of parameters if the call is to be checked."""
        if not self._has_peers:
            return None
        self._calls += 1
        tensors = found.parameters
        key: Hashable = use
        first_parameter = None
        if found.are_gradients:  # They are new objects in each step, so they go by their shapes.
            key = tensors[0].shape, tensors[-1].shape, purpose, use
        elif tensors:
            first_parameter = tensors[0]
            key = id(first_parameter), id(tensors[-1]), purpose, use

        known = self.sets.get(key)
        if known is None or not (first_parameter is None or known.is_continued_by(first_parameter)):
            known = self._add_set(key, found, purpose)
            if first_parameter is not None:
                known.is_continued_by(first_parameter)
        known.last_call = self._calls
        if first_parameter is not None:
            known.restart_if_unfrozen(tensors)
        if known.has_finished_check or not self.store.works:
            return None
        if known.delay > 0:
            known.delay -= 1
            return None
        self._checked_calls += 1
        return known

    def _add_set(self, key: Hashable, found: ParamsAndGrads, purpose: Purpose) -> ParameterSet:
        if len(self.sets) >= _MOST_SETS:
            by_age = sorted(self.sets.items(), key=lambda entry: entry[1].last_call)
            self.sets = dict(by_age[_MOST_SETS // 2 :])
        doublings = min(self._checked_calls // _CALLS_PER_DOUBLING, _LONGEST_DELAY_DOUBLINGS)
        self.sets[key] = ParameterSet(found, purpose, self._calls, delay=2**doublings - 1)
        return self.sets[key]


_processes: "weakref.WeakKeyDictionary[Any, Process]" = weakref.WeakKeyDictionary()
_default_groups_seen = itertools.count()


def this_process() -> Process:
    world = dist.group.WORLD
    process = _processes.get(world)
    if process is None:
        # A later default group may have been given the store of an earlier one.
        is_first_group = next(_default_groups_seen) == 0
        process = Process(process_start_time() if is_first_group else time.time())
        _processes[world] = process
    return process
