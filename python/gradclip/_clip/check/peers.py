"""Finds out whether this rank's norms are the same as those of ranks that it does not reduce over.

Each rank publishes a record of each checked call, and reads the records of a few peers. One record
without a match shows nothing: the peer may be late, or only one rank may make that call. There is a
*conflict* if two ranks, at the same stage of the run, each make several calls in a row that have no
match on the other.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch.distributed as dist

from gradclip import _native
from gradclip._clip.check.store import Store

_KEPT_RECORDS = 4096  # For each rank. Older keys in the store are overwritten.
_LONGEST_STREAK = 16  # No more unmatched records than this are looked at.
# Ranks are drifting apart if their weights still differ after they have communicated this often.
_MEETINGS_FOR_DRIFT = 3
_SAME_NORM = 1e-5  # The relative difference between the portable path and the kernels.


class Interval(NamedTuple):
    """What has happened on a rank since its previous call on the same parameters."""

    has_communicated: bool = False
    has_updated_weights: bool = False


class Record(NamedTuple):
    """One checked call on one rank.

    Attributes:
        set_number: Identifies the set of parameters on that rank.
        position: The number of earlier records for that set.
        shapes: A digest of the parameters' shapes.
        clips: False if the call only measured.
        clock: The number of collectives that all ranks of the scope had joined by then.
        time: The wall-clock time.
        interval: What had happened since the previous call.
        weights_norm: The norm of a few of the weights, or 0 if it is not known.
        norm: The call's norm.
        tensor_norms: The norms of some of the gradients, if the rank holds all of them.
        tolerance: The relative difference that replicas of such gradients may have.
        rule: A digest of the limit or the rule.
        learned: A sum of the numbers that the rule has learned.
    """

    set_number: int
    position: int
    shapes: int
    clips: bool
    clock: int
    time: float
    interval: Interval
    weights_norm: float
    norm: float
    tensor_norms: list[float]
    tolerance: float
    rule: int
    learned: float

    def has_same_norm(self, other: "Record") -> bool:
        if math.isclose(self.norm, other.norm, rel_tol=_SAME_NORM):
            return True
        # Unrelated norms are often within the wider tolerance by chance. So it applies only to the
        # same step, and must hold for each tensor too.
        tolerance = max(self.tolerance, other.tolerance)
        is_close = math.isclose(self.norm, other.norm, rel_tol=tolerance)
        return is_close and self.position == other.position and not self.differing_tensors(other)

    def matches(self, other: "Record") -> bool:
        if self.rule != other.rule or not self.has_same_norm(other):
            return False
        return math.isclose(self.learned, other.learned, rel_tol=4 * self.tolerance)

    def differing_tensors(self, other: "Record") -> list[int]:
        """Returns the positions in `tensor_norms` at which the two records differ."""
        own, others = (
            _native.ReplicaNorms(each.tensor_norms, math.hypot(*each.tensor_norms), each.tolerance)
            for each in (self, other)
        )
        return own.differing_from(others)


class Conflict(NamedTuple):
    """A streak of calls in which this rank and a peer got different results.

    Attributes:
        peer: The other rank.
        own: One of this rank's records from the streak.
        theirs: The peer's record that should have matched it.
        throughout: What has happened in every interval of the streak, on both ranks.
        now: What has happened on this rank since its last record.
        is_drifting: Whether the ranks communicate now and then, without making their weights equal.
    """

    peer: int
    own: Record
    theirs: Record
    throughout: Interval
    now: Interval
    is_drifting: bool


def peers_in(scope: Sequence[int]) -> list[int]:
    """Returns the few ranks whose records this rank reads.

    The two neighbours link all ranks in a ring. With the opposite rank as well, most ranks see a
    difference in the same step.
    """
    rank = dist.get_rank()
    position = scope.index(rank)
    peers = {scope[(position + offset) % len(scope)] for offset in (1, -1, len(scope) // 2)}
    return sorted(peers - {rank})


class PublishedNorms:
    """This rank's records, and those that it has read from its peers."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rank = dist.get_rank()
        self._records: dict[int, deque[Record]] = defaultdict(lambda: deque(maxlen=_KEPT_RECORDS))
        self._counts: dict[int, int] = defaultdict(int)  # The records published or read, by rank.

    def publish(self, record: Record) -> None:
        count = self._counts[self._rank]
        self._records[self._rank].append(record)
        self._counts[self._rank] = count + 1
        self._store.write(f"records/{self._rank}/{count % _KEPT_RECORDS}", record)
        self._store.write(f"records/{self._rank}", count + 1)
        # A write is not acknowledged. After this read, the peers are sure to find the record.
        self._store.read(f"records/{self._rank}")

    def fetch(self, peer: int) -> None:
        """Reads the records that a peer has published since the last call."""
        count = self._store.read(f"records/{peer}") or 0
        for index in range(max(self._counts[peer], count - _KEPT_RECORDS), count):
            if fields := self._store.read(f"records/{peer}/{index % _KEPT_RECORDS}"):
                record = Record(*fields)
                self._records[peer].append(record._replace(interval=Interval(*record.interval)))
        self._counts[peer] = max(self._counts[peer], count)

    def is_confirmed(self, records: list[Record], peer: int) -> bool:
        """Returns whether a peer has had the very norms of one set's latest records.

        Among many sets, a norm may be close to another by chance. So it takes one norm that is
        equal, or two that are close.
        """
        close_norms = 0
        for record, candidates in self._with_candidates(records, peer):
            norms = [candidate.norm for candidate in candidates]
            close_norms += any(math.isclose(record.norm, n, rel_tol=_SAME_NORM) for n in norms)
            if record.norm in norms or close_norms == 2:
                return True
        return False

    def has_same_tensor_norms(self, records: list[Record], peer: int) -> bool:
        """Returns whether a peer has had the norm of each tensor in one of a set's latest records.

        The total would not do after an earlier clip, which brings every rank's norm to the limit.
        """
        return any(
            record.has_same_norm(candidate) and not record.differing_tensors(candidate)
            for record, candidates in self._with_candidates(records, peer)
            for candidate in candidates
        )

    def find_conflict(self, records: list[Record], now: Interval, peer: int) -> Conflict | None:
        """Compares one set's records with a peer's. `now` is the interval since the last record."""
        streak = self._unmatched_streak(records, peer)
        if len(streak) < 2:
            return None
        for theirs in self._counterparts(records, peer):
            their_streak = self._unmatched_streak(theirs, self._rank)
            # Two calls are enough for the same shapes, unless the ranks have agreed before.
            has_matched = len(streak) < len(records) or len(their_streak) < len(theirs)
            needed = 3 if has_matched or records[0].shapes != theirs[0].shapes else 2
            own_calls = _concurrent(streak, their_streak)[-needed:]
            their_calls = _concurrent(their_streak, streak)[-needed:]
            if min(len(own_calls), len(their_calls)) < needed:
                continue
            if own_calls[-1] is not records[-1] and theirs[-1].position < records[-1].position:
                continue  # The peer has yet to publish the call that may end the streak.
            later = records[own_calls[0].position + 1 :] + their_calls[1:]
            intervals = [now, *(record.interval for record in later)]
            throughout = Interval(
                has_communicated=all(each.has_communicated for each in intervals),
                has_updated_weights=all(each.has_updated_weights for each in intervals),
            )
            is_drifting = _is_drifting(records, theirs)
            return Conflict(peer, own_calls[-1], their_calls[-1], throughout, now, is_drifting)
        return None

    def _since(self, rank: int, clock: int, time: float) -> list[Record]:
        """Returns a rank's records, the latest first, back to one that is before both marks.

        Neither mark is enough alone. Hosts differ in their time, and Gloo counts each send and
        receive as a collective, so that the clocks of pipeline stages drift apart.
        """
        records = []
        for record in reversed(self._records[rank]):
            if record.clock < clock and record.time < time:
                break
            records.append(record)
        return records

    def _with_candidates(
        self, records: list[Record], rank: int
    ) -> Iterator[tuple[Record, list[Record]]]:
        """Yields one set's latest records, going back, each with those of a rank that may match."""
        for index in range(len(records))[::-1][:_LONGEST_STREAK]:
            record, previous = records[index], records[max(index - 1, 0)]
            yield record, self._since(rank, record.clock, previous.time)

    def _unmatched_streak(self, records: list[Record], rank: int) -> list[Record]:
        """Returns one set's records since the last one that has a match on the given rank."""
        streak: list[Record] = []
        for record, candidates in self._with_candidates(records, rank):
            if any(map(record.matches, candidates)):
                break
            streak.insert(0, record)
        return streak

    def _counterparts(self, records: list[Record], peer: int) -> list[list[Record]]:
        """Returns the records of the peer's sets that are most like this one."""
        recent = self._since(peer, records[1].clock, records[1].time)
        active = {record.set_number for record in recent}
        by_set = defaultdict(list)
        for record in self._records[peer]:
            if record.set_number in active:
                by_set[record.set_number].append(record)
        own = records[0]
        same_shapes = [each for each in by_set.values() if each[0].shapes == own.shapes]
        same_use = [each for each in same_shapes or by_set.values() if each[0].clips == own.clips]
        return same_use or same_shapes


def _is_drifting(records: list[Record], theirs: list[Record]) -> bool:
    """Returns whether the ranks have just met again, and no meeting has made their weights equal.

    A loop that lacks an all-reduce may log only in every tenth step. Local SGD communicates just
    as rarely, but leaves the ranks with the same weights.
    """
    if not records[-1].interval.has_communicated or theirs[-1].clock < records[-1].clock:
        return False
    after_meetings = [each.weights_norm for each in records if each.interval.has_communicated]
    if len(after_meetings) < _MEETINGS_FOR_DRIFT:
        return False
    return {each.weights_norm for each in theirs}.isdisjoint(after_meetings)


def _concurrent(streak: list[Record], other: list[Record]) -> list[Record]:
    """Returns the records of one streak that fall within the span of the other."""
    if not other:
        return []
    first, last = other[0], other[-1]
    return [
        record
        for record in streak
        if first.clock <= record.clock <= last.clock or first.time <= record.time <= last.time
    ]
