"""Which calls are checked: the first few on each set of parameters."""

import contextlib
import weakref
import zlib
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist
from torch import Tensor, nn

from gradclip._clip.check.peers import Board, Series
from gradclip._clip.check.store import Store
from gradclip._torch.groups import Ranks
from gradclip._torch.names import shape_of
from gradclip._torch.parameters import ParamsAndGrads

_STEPS = 6  # So many calls are checked. Those whose norm is zero or not finite do not count...
_MOST_CALLS = 100  # ...up to this many.
_MOST_SUBJECTS = 1000  # In a process's life: some programs make new parameters in every step.


@dataclass(slots=True)
class Subject:
    """One use of one set of parameters."""

    series: Series
    are_gradients: bool
    trains: bool  # It clips a model's gradients. Otherwise it measures, or clips those of inputs.
    clips_before: int  # The process's, when this was first seen.
    steps: int = 0
    calls: int = 0
    moment: tuple[int, int] | None = None  # Of the last outcome.
    # For each group, what the gradients looked like while all its ranks' pieces were equal.
    directions: dict[Ranks, set[float]] = field(default_factory=dict)
    # The first parameter's. Once it is gone, other parameters may have the same ids. A weak
    # reference to the parameter itself would break torch.utils.swap_tensors.
    _storage: "weakref.ref[Any] | None" = None
    _keeps_storage: bool = False  # Some optimizers replace it in every step.

    @property
    def is_over(self) -> bool:
        return self.steps >= _STEPS or self.calls >= _MOST_CALLS

    @property
    def is_gone(self) -> bool:
        return self.is_over and self._keeps_storage and not self._has_storage()

    def _has_storage(self) -> bool:
        return self._storage is not None and self._storage() is not None

    def note_storage(self, parameter: Tensor) -> None:
        self._keeps_storage = self._has_storage()
        with contextlib.suppress(RuntimeError, ValueError):  # Sparse and lazy ones have none.
            local = getattr(parameter, "_local_tensor", parameter)
            self._storage = weakref.ref(local.untyped_storage())


class Process:
    """All that is kept for one default group."""

    def __init__(self) -> None:
        self.store = Store()
        self.board = Board(self.store)
        self.clips = 0  # Calls whose subject trains.
        self.calls: Counter[Ranks] = Counter()  # Over each group; the same on all its ranks.
        self._subjects: dict[Hashable, Subject] = {}
        self._room = _MOST_SUBJECTS if dist.get_world_size() > 1 else 0

    def subject_to_check(self, found: ParamsAndGrads, clips: bool, use: Hashable) -> Subject | None:
        tensors = found.parameters
        is_model = not tensors or isinstance(tensors[0], nn.Parameter)
        # Gradients are new objects in each step, so they go by their shapes.
        are_gradients = are_bare_gradients(found)
        trains = clips and (is_model or are_gradients)
        self.clips += trains
        ends = (each.shape if are_gradients else id(each) for each in tensors[:1] + tensors[-1:])
        key = (*ends, clips, use)
        subject = self._subjects.get(key)
        if subject is None or subject.is_gone:
            if not self._room:
                return None
            self._room -= 1
            shapes = zlib.crc32(repr([shape_of(each) for each in tensors]).encode())
            subject = Subject(Series(shapes, clips), are_gradients, trains, self.clips)
            self._subjects[key] = subject
        if subject.is_over or not self.store.works:
            return None
        if tensors and not are_gradients:
            subject.note_storage(tensors[0])
        return subject


_processes: "weakref.WeakKeyDictionary[Any, Process]" = weakref.WeakKeyDictionary()


def this_process() -> Process:
    world = dist.group.WORLD
    return _processes.get(world) or _processes.setdefault(world, Process())


def are_bare_gradients(found: ParamsAndGrads) -> bool:
    tensors = found
    return bool(tensors.parameters) and tensors.parameters[0] is tensors.grads[0]
