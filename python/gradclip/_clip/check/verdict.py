"""Decides whether ranks whose norms differ have a wrong layout, or are each doing their own work.

It goes by two facts:

1. Ranks that train one model are *linked*. They communicate between each call and the next, or
   they hold different parts of the model, or a wrapper has promised to keep them in step, or
   they communicate now and then without making their weights equal. Other ranks are working apart,
   as in a warm-up, in local SGD, or in an attack on the inputs.
2. A job whose main model is *confirmed* is data parallel. Another set of parameters that no wrapper
   owns is then each rank's own, such as a probe, an input, or a copy that is adapted in validation.
"""

import enum
import gc
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gradclip import _native
from gradclip._clip.check.advice import Cause
from gradclip._clip.check.parameter_sets import ParameterSet, Process
from gradclip._clip.check.peers import Conflict
from gradclip._torch import wrappers
from gradclip._torch.parameters import ParamsAndGrads

# The search for wrappers is slow. After this many searches that found nothing wrong, a set must
# have been called twice as often before it gets a search, up to a limit.
_SEARCHES_PER_DOUBLING = 8
_MOST_DOUBLINGS = 6


class Verdict(enum.Enum):
    WRONG_LAYOUT = enum.auto()
    OWN_WORK = enum.auto()
    UNDECIDED = enum.auto()  # The ranks may yet begin to train together.


class _Owners(NamedTuple):
    """The wrappers that hold any parameter of the set."""

    data_parallel: list[nn.Module]
    has_stage: bool
    is_prepared: bool

    @property
    def exist(self) -> bool:
        return bool(self.data_parallel) or self.has_stage or self.is_prepared


class Judge:
    """Judges one conflict.

    Args:
        is_sharded: Whether the call communicates. Such parameters are never one rank's own.
        is_accumulating: Whether the call is on one more micro-batch of the previous call's step.

    Attributes:
        cause: After a verdict of WRONG_LAYOUT, the cause as far as the wrappers show it.
    """

    def __init__(
        self,
        process: Process,
        suspect: ParameterSet,
        items: list[Any],
        found: ParamsAndGrads,
        conflict: Conflict,
        *,
        is_sharded: bool,
        is_accumulating: bool,
    ) -> None:
        self._process = process
        self._suspect = suspect
        self._items = items
        self._found = found
        self._conflict = conflict
        self._is_sharded = is_sharded
        self._is_accumulating = is_accumulating
        self.cause = Cause.UNKNOWN

    def verdict(self) -> Verdict:
        if self._is_sharded:
            return Verdict.WRONG_LAYOUT
        suspect, conflict = self._suspect, self._conflict
        has_other_part = suspect.is_model and conflict.own.shapes != conflict.theirs.shapes
        is_linked = conflict.throughout.has_communicated or has_other_part
        is_drifting = conflict.is_drifting and self._trains_a_model_that_was_never_in_step()
        if not (is_linked or is_drifting or self._may_break_a_promise()):
            return Verdict.UNDECIDED
        if self._is_clipped_again_in_step():
            return Verdict.UNDECIDED
        doublings = self._process.fruitless_searches // _SEARCHES_PER_DOUBLING
        if suspect.checked_calls < 2 ** min(doublings, _MOST_DOUBLINGS):
            return Verdict.UNDECIDED

        gc.collect()  # A model that has been dropped must not count, even if it is in a cycle.
        live = wrappers.LiveWrappers(self._items)
        owners = _Owners(
            data_parallel=[each for each in live.data_parallel if self._is_held_by(each)],
            has_stage=any(map(self._is_held_by, live.stages)),
            is_prepared=any(map(self._is_held_by, live.prepared)),
        )
        if is_linked or (is_drifting and not owners.exist):
            verdict = self._verdict_on_linked_ranks(live, owners)
        elif self._has_promise(owners) and not self._is_confirmed_by_a_set(may_overlap=True):
            verdict = Verdict.WRONG_LAYOUT
        else:
            suspect.may_train_apart = True
            verdict = Verdict.UNDECIDED

        if verdict is Verdict.WRONG_LAYOUT:
            self.cause = self._find_cause(owners)
            self._process.fruitless_searches = 0
        else:
            self._process.fruitless_searches += 1
        return verdict

    # Whether the ranks are linked.

    def _trains_a_model_that_was_never_in_step(self) -> bool:
        suspect = self._suspect
        return suspect.is_model and suspect.clips and not suspect.confirmed_by

    def _may_break_a_promise(self) -> bool:
        """Returns whether the weights drift apart, in a set that has never been in step."""
        if self._suspect.may_train_apart or not self._trains_a_model_that_was_never_in_step():
            return False
        if self._conflict.now.has_communicated:
            return False  # The wrapper may be newer than the calls that differed.
        return self._conflict.throughout.has_updated_weights

    def _has_promise(self, owners: _Owners) -> bool:
        """Returns whether a wrapper is meant to make this rank and the peer train one model."""
        if ddp := self._ddp_with_peer(owners):
            return wrappers.ddp_is_set_to_reduce(ddp)
        return owners.has_stage or (owners.is_prepared and not owners.data_parallel)

    def _verdict_on_linked_ranks(self, live: wrappers.LiveWrappers, owners: _Owners) -> Verdict:
        if ddp := self._ddp_with_peer(owners):
            if not self._suspect.clips and not wrappers.ddp_misses_trainable_parameters(ddp):
                return Verdict.OWN_WORK  # It measures the gradients before DDP has reduced them.
            if self._is_accumulating and self._conflict.own.shapes == self._conflict.theirs.shapes:
                return Verdict.UNDECIDED  # DDP reduces them with the step's last micro-batch.
        if owners.exist:
            return Verdict.WRONG_LAYOUT
        # A model may vouch for measurements of itself, but not for other clips of itself.
        may_overlap = not self._suspect.clips
        if self._is_confirmed_by_a_set(may_overlap=may_overlap) or self._is_confirmed_by_a_wrapper(
            live
        ):
            return Verdict.OWN_WORK
        return Verdict.WRONG_LAYOUT

    # Whether the job has a confirmed main model.

    def _is_clipped_again_in_step(self) -> bool:
        """Returns whether another caller clips these very parameters, and agrees with the peer.

        The suspect's calls then come before the all-reduce, as in a clip of each micro-batch.
        """
        suspect = self._suspect
        return any(
            other.end_ids == suspect.end_ids
            and other is not suspect
            and other.clips
            and other.last_call > suspect.first_call
            and self._process.published.has_same_tensor_norms(other.records, self._conflict.peer)
            for other in self._process.sets.values()
        )

    def _is_confirmed_by_a_set(self, *, may_overlap: bool) -> bool:
        """Returns whether another set that is still in use has had the same norms on the peer.

        Args:
            may_overlap: Whether that set may share parameters with the suspect.
        """
        suspect, peer = self._suspect, self._conflict.peer
        own_ids = set(map(id, self._found.parameters))
        for other in self._process.sets.values():
            if other is suspect or self._is_earlier_trial(other):
                continue
            if not may_overlap and not own_ids.isdisjoint(other.end_ids):
                continue
            if not other.is_alive and other.last_call < suspect.first_call:
                continue
            if peer in other.confirmed_by or self._process.published.is_confirmed(
                other.records, peer
            ):
                return True
        return False

    def _is_confirmed_by_a_wrapper(self, live: wrappers.LiveWrappers) -> bool:
        """Returns whether DDP or FSDP trains another model, which need never have been clipped."""
        trial_ids: set[int] = set()
        for other in filter(self._is_earlier_trial, self._process.sets.values()):
            trial_ids |= other.end_ids
        for wrapper in live.data_parallel:
            trained = [each for each in wrappers.managed_parameters(wrapper) if each.requires_grad]
            if trained and trial_ids.isdisjoint(map(id, trained)):
                return True
        return False

    def _is_earlier_trial(self, other: ParameterSet) -> bool:
        """Returns whether a set is a model like the suspect that trained briefly, and stopped.

        A sweep leaves such models behind. They are no main model, beside which the suspect runs.
        """
        if not other.is_alive or not other.records or other.last_call > self._suspect.first_call:
            return False
        was_brief = other.checked_calls < _native.CHECKED_STEPS
        return was_brief and other.records[0].shapes == self._conflict.own.shapes

    # Wrappers.

    def _is_held_by(self, wrapper: nn.Module) -> bool:
        managed = wrappers.managed_parameters(wrapper)
        if not self._found.are_gradients:
            return not set(map(id, managed)).isdisjoint(map(id, self._found.parameters))
        return not _addresses([each.grad for each in managed]).isdisjoint(
            _addresses(self._found.locals)
        )

    def _ddp_with_peer(self, owners: _Owners) -> DistributedDataParallel | None:
        for wrapper in owners.data_parallel:
            if not isinstance(wrapper, DistributedDataParallel):
                continue
            if self._conflict.peer in wrappers.ddp_ranks(wrapper):
                return wrapper
        return None

    def _find_cause(self, owners: _Owners) -> Cause:
        if ddp := self._ddp_with_peer(owners):
            if wrappers.ddp_misses_trainable_parameters(ddp):
                return Cause.UNFROZEN_AFTER_WRAPPING
            return Cause.NOT_REDUCED_BY_DDP
        is_wrapped = owners.data_parallel or owners.has_stage
        if owners.is_prepared and not is_wrapped:
            return Cause.PREPARED_WITHOUT_DDP
        return Cause.UNKNOWN


def _addresses(gradients: list[Tensor | None]) -> set[int]:
    """Returns where the dense gradients begin. Under torch.compile, a call sees only aliases."""
    plain = (each for each in gradients if type(each) is Tensor and not each.is_sparse)
    return {each.data_ptr() for each in plain if each.numel()}
