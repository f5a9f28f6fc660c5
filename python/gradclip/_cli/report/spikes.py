"""Finds the spikes in a series of norms, and how its level changes.

The level on each side of a step is the median of its neighbours on that side. A spike stands far
above both levels. A warm-up does not stand above the steps before it, nor a lasting rise above
those after it. Levels are logarithms, so that noise is judged as a ratio.
"""

import math
import sys
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradclip._cli.report.run import Floats

NEIGHBOURS = 25  # On each side, so that a burst of up to 12 steps is still spikes.
_LEAST_RATIO = 2.5
_SURE_RATIO = 10.0  # However noisy the run is.
_SHIFT_RATIO = 2.0
_SETTLED_RATIO = 1.25
_FEWEST_TO_JUDGE_NOISE = 20
_NOISE_STRETCH = 1000
_FLAT_RATIO = 1.1
_LEVEL_WIDTH = 1.6  # Spikes of all heights are no level, however often they come.
_FEWEST_FOR_A_SHIFT = 7
_RECURRENCES, _RECURRING_WITHIN = 25, 500
_CHUNK = 2**14
_STEEP_WARM_UP_RATIO = 4.0
_COLLAPSE_RATIO = 100.0
_COLLAPSE_STEPS = 5  # A collapse takes at most this many steps.


class Shift(NamedTuple):
    at: int
    before: float
    after: float


class SecondLevel(NamedTuple):
    places: Floats
    low: float
    high: float


class Trend(NamedTuple):
    start: float
    end: float


class Findings(NamedTuple):
    """Places are indices into the norms."""

    spikes: dict[int, float]  # Each one's ratio to its neighbours.
    warm_up: int  # The first place after it.
    shifts: list[Shift]
    trend: Trend | None = None
    second_level: SecondLevel | None = None
    collapse: Shift | None = None


def find(norms: Floats) -> Findings:
    """Zeros and NaNs say nothing about the level, and are passed over."""
    usable = norms > 0
    logs = np.log(norms, where=usable, out=np.zeros(len(norms), np.float32))[usable]
    if len(logs) < 2:
        return Findings({}, 0, [])
    width = min(NEIGHBOURS, max(3, len(logs) // 4 | 1))
    before, after = _levels(logs, width)
    spikes = _spikes(logs, before, after)
    second = _take_second_level(spikes, logs, before)
    collapse = None if second else _collapse(logs, before, after, width)
    warm_up = _warm_up(logs, before)
    if collapse and collapse.at <= warm_up:
        warm_up = 0
    shifts = _shifts(logs, before, after, width, warm_up)
    place = np.arange(len(norms), dtype=np.uint32)[usable]
    return Findings(
        {int(place[i]): ratio for i, ratio in spikes.items()},
        int(place[warm_up]) if warm_up else 0,
        [shift._replace(at=int(place[shift.at])) for shift in shifts],
        None if second else _trend(logs[warm_up:], shifts),
        second and second._replace(places=place[second.places]),
        collapse and collapse._replace(at=int(place[collapse.at])),
    )


def _exp(log: float) -> float:
    """Rounded, since the logarithms have only float32's digits."""
    return float(f"{math.exp(min(log, math.log(sys.float_info.max) - 1)):.5g}")


def _levels(logs: Floats, width: int) -> tuple[Floats, Floats]:
    """The median of the `width` values before each one, and of those after it.

    Near the end it is not yet known whether a rise lasts, so missing values count as low.
    """
    medians = np.empty(len(logs) + width + 1, np.float32)
    medians[:width] = [np.median(logs[: max(count, 1)]) for count in range(width)]
    padded = np.append(logs, np.full(width, -np.inf, np.float32))
    windows = sliding_window_view(padded, width)
    for start in range(0, len(windows), _CHUNK):
        chunk = np.sort(windows[start : start + _CHUNK])
        medians[width + start : width + start + len(chunk)] = chunk[:, width // 2]
    return medians[: len(logs)], medians[width + 1 :]


def _sigma(logs: Floats) -> float:
    """The spread, from the differences of successive values, which a trend hardly changes."""
    return float(np.median(np.abs(np.diff(logs)))) / 0.954  # That median, at sigma 1.


def _noise(logs: Floats, excess: Floats) -> Floats:
    """Returns how far above its level noise alone would carry a value in a run of this length.

    Values far below their level, such as those of nearly empty batches, say nothing about that.
    """
    noise = np.zeros_like(logs)
    if len(logs) >= _FEWEST_TO_JUDGE_NOISE:
        sigmas = math.sqrt(2 * math.log(len(logs))) + 1
        count = max(1, len(logs) // _NOISE_STRETCH)
        is_ordinary = excess > -math.log(_SURE_RATIO)
        for start, stop in pairwise(np.linspace(0, len(logs), count + 1).astype(int)):
            ordinary = logs[start:stop][is_ordinary[start:stop]]
            if len(ordinary) > 1:
                noise[start:stop] = sigmas * _sigma(ordinary)
    return noise


def _spikes(logs: Floats, before: Floats, after: Floats) -> dict[int, float]:
    excess = logs - np.maximum(before, after)
    bar = _noise(logs, excess).clip(math.log(_LEAST_RATIO), math.log(_SURE_RATIO))
    found = excess >= bar
    # The first value has nothing before it. A warm-up would not fall so far at once.
    excess[0] = logs[0] - np.median(logs[1:NEIGHBOURS])
    found[0] = logs[0] - logs[1:4].max() >= math.log(_SURE_RATIO)
    # The ends of a long burst have the burst for their neighbours, so they take its middle's level.
    spikes: dict[int, float] = {}
    levels = logs - excess
    for middle in sorted(np.flatnonzero(found).tolist(), key=levels.__getitem__):
        spikes.setdefault(middle, _exp(excess[middle]))
        for way in (-1, 1):
            for i in range(middle + way, middle + way * NEIGHBOURS, way):
                if i in spikes or not 0 <= i < len(logs) or logs[i] - levels[middle] < bar[i]:
                    break
                spikes[i] = _exp(logs[i] - levels[middle])
    return dict(sorted(spikes.items()))


def _take_second_level(
    spikes: dict[int, float], logs: Floats, before: Floats
) -> SecondLevel | None:
    """What comes again and again is a level of its own. What is far above it stays a spike."""
    places = np.array(list(spikes), np.int64)
    is_first_of_burst = np.diff(places, prepend=-2) > 1
    starts = places[is_first_of_burst]
    if len(starts) < _RECURRENCES:
        return None
    is_dense = np.ptp(sliding_window_view(starts, _RECURRENCES), axis=1) <= _RECURRING_WITHIN
    recurs = np.convolve(is_dense, np.ones(_RECURRENCES)) > 0
    places = places[recurs[np.cumsum(is_first_of_burst) - 1]]
    if not len(places) or np.ptp(np.percentile(logs[places], [70, 90])) > math.log(_LEVEL_WIDTH):
        return None
    heights = []
    for group in np.array_split(places, max(1, len(places) // (4 * _RECURRENCES))):
        heights.append(np.percentile(logs[group], 75))  # Some lie between the two levels.
        for place, excess in zip(group.tolist(), logs[group] - heights[-1], strict=True):
            spikes[place] = _exp(excess)
            if spikes[place] < _LEAST_RATIO:
                del spikes[place]
    return SecondLevel(places, _exp(np.median(before[places])), _exp(np.median(heights)))


def _warm_up(logs: Floats, before: Floats) -> int:
    """From a high level in the first tenth of the run, until it is near the usual level.

    It ends within the first fifth, or else the run is flat after it. A longer fall is a decline.
    """
    usual = min(np.median(half) for half in np.array_split(logs, 2))
    peak = int(before[: len(logs) // 10 + 1].argmax())
    settled = before[peak : len(logs) // 2] <= usual + math.log(_SETTLED_RATIO)
    least = max(math.log(_SHIFT_RATIO), 2 * _sigma(logs[:_NOISE_STRETCH]))
    if before[peak] < usual + least or not settled.any():
        return 0
    end = peak + int(settled.argmax())
    first, second = map(np.median, np.array_split(logs[end:], 2))
    is_steep = before[peak] >= usual + math.log(_STEEP_WARM_UP_RATIO)
    has_ended = end <= len(logs) / 5 or (is_steep and first - second <= math.log(_FLAT_RATIO))
    return end if has_ended and end > 3 else 0


def _collapse(logs: Floats, before: Floats, after: Floats, width: int) -> Shift | None:
    """Finds a fall within a few steps, from a steady level to a far lower level that lasts."""
    highest_later = np.maximum.accumulate(after[::-1])[::-1]
    least_fall = math.log(_COLLAPSE_RATIO)
    places = np.flatnonzero(before - highest_later >= least_fall)
    for place in places[(places >= 2 * _COLLAPSE_STEPS) & (places < len(logs) - width)].tolist():
        is_steady = abs(np.median(logs[place - _COLLAPSE_STEPS : place]) - before[place]) < 1
        has_begun = logs[place] < before[place] - least_fall / 2
        is_sudden = (
            before[place] - np.median(logs[place : place + 2 * _COLLAPSE_STEPS]) >= least_fall
        )
        if is_steady and has_begun and is_sudden:
            return Shift(place, _exp(before[place]), _exp(after[place]))
    return None


def _sides_stand_apart(logs: Floats, places: Floats, width: int, gap: int) -> Floats:
    """Whether nearly all values on one side of each place lie above those on the other.

    Noise hardly ever does that, whatever its distribution.
    """
    windows, strays = sliding_window_view(logs, width), width // 7
    left = np.sort(windows[np.maximum(places - gap - width, 0)])
    right = np.sort(windows[np.minimum(places + gap + 1, len(windows) - 1)])
    falls = left[:, strays] > right[:, -1 - strays]
    return np.asarray(falls | (right[:, strays] > left[:, -1 - strays]))


def _trend(logs: Floats, shifts: list[Shift]) -> Trend | None:
    """A change from the first tenth to the last that the shifts do not account for."""
    count = max(len(logs) // 10, NEIGHBOURS // 2)
    if len(logs) < 3 * count:
        return None
    first, last = logs[:count], logs[-count:]
    change = float(np.median(last) - np.median(first))
    shifted = sum(math.log(shift.after) - math.log(shift.before) for shift in shifts)
    error = (first.std() + last.std()) / math.sqrt(count)
    least = max(math.log(_SHIFT_RATIO), 4 * error)
    if abs(change) < least or (change - shifted) * np.sign(change) < math.log(_SHIFT_RATIO):
        return None
    return Trend(_exp(np.median(first)), _exp(np.median(last)))


def _shifts(logs: Floats, before: Floats, after: Floats, width: int, warm_up: int) -> list[Shift]:
    start, stop = max(warm_up, width), max(0, len(logs) - width)
    change = np.abs(after[start:stop] - before[start:stop])
    places = start + np.flatnonzero(change >= math.log(_SHIFT_RATIO))
    if not len(places) or width < _FEWEST_FOR_A_SHIFT:
        return []
    confirmed = []
    for chunk in np.array_split(places, len(places) // _CHUNK + 1):
        is_sudden = _sides_stand_apart(logs, chunk, width, gap=0)
        is_gradual = _sides_stand_apart(logs, chunk, width, gap=width // 2)
        confirmed.append(chunk[is_sudden | is_gradual])
    places = np.concatenate(confirmed)
    rises = after[places] > before[places]
    cuts = np.flatnonzero((np.diff(places) > width) | (rises[1:] != rises[:-1])) + 1
    shifts = []
    for group in np.split(places, cuts) if len(places) else []:
        old, new = before[group[0]], after[group[-1]]
        # The split that best puts the old level on one side and the new level on the other.
        values = logs[group[0] : group[-1] + 2]
        nearer_new = np.sign(np.abs(values - old) - np.abs(values - new))
        split = int(np.cumsum(np.append(0, nearer_new[:-1])).argmin())
        shifts.append(Shift(int(group[0]) + split, _exp(old), _exp(new)))
    return shifts
