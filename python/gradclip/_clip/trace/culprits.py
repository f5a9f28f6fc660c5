"""Which parts of a step stand out. A part is one micro-batch on one data-parallel rank."""

import itertools
import math
import statistics
from collections import defaultdict, deque
from typing import Any, NamedTuple

MOST_CULPRITS = 32  # In one step. After a NaN in the weights, every part is one.

_REMEMBERED = 128
_RECENT = 32
_FEWEST_REMEMBERED = 8
_LEAST_RATIO = 3.0
_SURE_RATIO = 10.0  # However noisy the parts are, and before their noise is known.
_SIGMAS = 5.0
# A rank sees only its piece of a part, which may have grown less than the whole.
_SUSPECT_SHARE = 0.7


class Level(NamedTuple):
    """What one rank's parts are usually like."""

    squares: float  # The median sum of squares.
    bar: float  # A part must be so many times larger, in norm, to stand out.


class Past:
    def __init__(self) -> None:
        self._logs: deque[float] = deque(maxlen=_REMEMBERED)

    def add(self, squares: list[float]) -> None:
        self._logs.extend(math.log(each) for each in squares if 0 < each < math.inf)

    def level(self) -> Level | None:
        if len(self._logs) < _FEWEST_REMEMBERED:
            return None
        middle = statistics.median(list(self._logs)[-_RECENT:])
        # The spread comes from successive differences, which a trend hardly changes.
        step = statistics.median(abs(b - a) for a, b in itertools.pairwise(self._logs))
        sigma = step / 0.954 / 2  # Of the norm's logarithm.
        bar = math.exp(min(_SIGMAS * sigma, math.log(_SURE_RATIO)))
        return Level(math.exp(middle), max(bar, _LEAST_RATIO))


def is_suspect(squares: float, level: Level | None) -> bool:
    """Whether the other ranks' parts must be looked at. This rank can tell by itself."""
    if level is None:
        return squares != 0
    return not squares <= level.squares * (_SUSPECT_SHARE * level.bar) ** 2


class RankParts(NamedTuple):
    rank: int  # The first of those that work on the same micro-batches.
    squares: list[float]
    level: Level | None
    fields: dict[int, dict[str, Any]]  # Of its suspects, by micro-batch.


class Part(NamedTuple):
    rank: int
    micro_batch: int
    norm: float
    usual: float | None  # Its rank's norm.
    bar: float
    fields: dict[str, Any]

    @property
    def has_risen(self) -> bool:
        return self.usual is not None and self.norm >= self.bar * self.usual


def joined(ranks: list[RankParts]) -> list[Part]:
    """Adds up the pieces of ranks that work together."""
    teams: dict[int, list[RankParts]] = defaultdict(list)
    for each in ranks:
        teams[each.rank].append(each)
    parts = []
    for rank, team in sorted(teams.items()):
        levels = [each.level for each in team if each.level is not None]
        usual = math.sqrt(sum(level.squares for level in levels)) if levels else None
        bar = statistics.median(level.bar for level in levels) if levels else _SURE_RATIO
        for i, pieces in enumerate(zip(*(each.squares for each in team), strict=False)):
            fields = next((each.fields[i] for each in team if i in each.fields), {})
            parts.append(Part(rank, i, math.sqrt(sum(pieces)), usual, bar, fields))
    return parts


def culprits(parts: list[Part]) -> list[dict[str, Any]]:
    """Those that are not finite, and then those far above both the others and their past."""
    finite = sorted(part.norm for part in parts if 0 < part.norm < math.inf)
    found = []
    for part in parts:
        if not math.isfinite(part.norm):
            found.append((math.inf, part))
        elif part.norm > 0 and len(finite) > 1:
            # The lower median of the others, if this one lies above it. So half may be bad.
            others = finite[(len(finite) - 2) // 2]
            ratio = part.norm / max(others, part.usual or 0)
            if ratio >= part.bar:
                found.append((ratio, part))
    found.sort(key=lambda each: -each[0])
    return [
        {
            "rank": part.rank,
            "micro_batch": part.micro_batch,
            "norm": part.norm if math.isfinite(part.norm) else None,
            "ratio": ratio if math.isfinite(ratio) else None,
            "fields": part.fields,
        }
        for ratio, part in found[:MOST_CULPRITS]
    ]
