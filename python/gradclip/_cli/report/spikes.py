"""Finds the spikes in a series of norms, and the changes of its level.

The level on each side of a step is the median of the step's neighbours on that side. A spike stands
far above both levels. A step of the warm-up does not stand above the steps before it, and a step
of a lasting rise does not stand above the steps after it.

The functions here work on the logarithms of the norms, called `logs`, so that noise is judged as a
ratio. `before` and `after` are the logarithms of the two levels at each step.
"""

import math
import sys
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gradclip._cli.report.run import Flags, Floats, Integers

_Logs: TypeAlias = NDArray[np.float32]

NEIGHBOURS = 25  # With this many on each side, a burst of up to 12 steps still counts as spikes.
_LEAST_RATIO = 2.5
_SURE_RATIO = 10.0  # A norm this far above its level is a spike, however noisy the run is.
_FEWEST_TO_JUDGE_NOISE = 20
_NOISE_STRETCH = 1000

_SHIFT_RATIO = 2.0
_FEWEST_FOR_A_SHIFT = 7
_COLLAPSE_RATIO = 100.0
_COLLAPSE_STEPS = 5  # A collapse takes at most this many steps.

_SETTLED_RATIO = 1.25
_FLAT_RATIO = 1.1
_STEEP_WARM_UP_RATIO = 4.0

_RECURRENCES = 25
_RECURRING_WITHIN = 500
_LEVEL_WIDTH = 1.6  # Spikes whose heights vary by more than this are not a level, however frequent.

_CHUNK = 2**14  # This many windows are sorted at a time, to bound the memory.


class Shift(NamedTuple):
    """A lasting change of level. `at` is the index of the first norm at the new level."""

    at: int
    before: float
    after: float


class SecondLevel(NamedTuple):
    """A high level that recurs among lower norms. `indices` are those of the high norms."""

    indices: Integers
    low: float
    high: float


class Trend(NamedTuple):
    """The levels at the start and at the end of a slow change."""

    start: float
    end: float


class Findings(NamedTuple):
    """What `find` has found.

    Attributes:
        spikes: The ratio of each spike to its level, by the spike's index.
        warm_up: The index of the first norm after the warm-up, or 0 if there is no warm-up.
        shifts: The lasting changes of level.
        trend: A slow change over the whole run.
        second_level: A high level that is too frequent to count as spikes.
        collapse: A sudden and very deep fall from which the norm does not recover.
    """

    spikes: dict[int, float]
    warm_up: int
    shifts: list[Shift]
    trend: Trend | None = None
    second_level: SecondLevel | None = None
    collapse: Shift | None = None


def find(norms: Floats) -> Findings:
    """Analyzes a run's norms. Zeros and NaNs say nothing about the level, and are passed over."""
    is_usable = norms > 0
    logs = np.log(norms, where=is_usable, out=np.zeros(len(norms), np.float32))[is_usable]
    if len(logs) < 2:
        return Findings({}, 0, [])
    width = min(NEIGHBOURS, max(3, len(logs) // 4 | 1))
    before, after = _levels(logs, width)
    spikes = _spikes(logs, before, after)
    second_level = _take_second_level(spikes, logs, before)
    warm_up = _warm_up(logs, before)
    collapse = trend = None
    if second_level is None:
        collapse = _collapse(logs, before, after, width)
    if collapse is not None and collapse.at <= warm_up:
        warm_up = 0
    shifts = _shifts(logs, before, after, width, warm_up)
    if second_level is None:
        trend = _trend(logs[warm_up:], shifts)

    # So far, indices have counted only the usable norms.
    original = np.flatnonzero(is_usable)
    spikes = {int(original[index]): ratio for index, ratio in spikes.items()}
    shifts = [shift._replace(at=int(original[shift.at])) for shift in shifts]
    if warm_up:
        warm_up = int(original[warm_up])
    if second_level is not None:
        second_level = second_level._replace(indices=original[second_level.indices])
    if collapse is not None:
        collapse = collapse._replace(at=int(original[collapse.at]))
    return Findings(spikes, warm_up, shifts, trend, second_level, collapse)


def _exp(log: float | np.float32) -> float:
    """Returns the exponential, rounded since the logarithms have only the digits of float32."""
    return float(f"{math.exp(min(log, math.log(sys.float_info.max) - 1)):.5g}")


def _levels(logs: _Logs, width: int) -> tuple[_Logs, _Logs]:
    """Returns the median of the `width` values before each value, and of those after it.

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


def _sigma(logs: _Logs) -> float:
    """Estimates the standard deviation from successive differences, which a trend hardly alters."""
    median_difference_at_sigma_1 = 0.954
    return float(np.median(np.abs(np.diff(logs)))) / median_difference_at_sigma_1


def _noise(logs: _Logs, excess: _Logs) -> _Logs:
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


def _spikes(logs: _Logs, before: _Logs, after: _Logs) -> dict[int, float]:
    """Returns the ratio of each spike to its level, by the spike's index."""
    excess = logs - np.maximum(before, after)
    bar = _noise(logs, excess).clip(math.log(_LEAST_RATIO), math.log(_SURE_RATIO))
    found = excess >= bar
    # The first value has nothing before it. A warm-up would not fall so far at once.
    excess[0] = logs[0] - np.median(logs[1:NEIGHBOURS])
    found[0] = logs[0] - logs[1:4].max() >= math.log(_SURE_RATIO)
    # The ends of a long burst have the burst as their neighbours, so they use its middle's level.
    spikes: dict[int, float] = {}
    levels = logs - excess
    for middle in sorted(np.flatnonzero(found).tolist(), key=levels.__getitem__):
        spikes.setdefault(middle, _exp(excess[middle]))
        for direction in (-1, 1):
            for i in range(middle + direction, middle + direction * NEIGHBOURS, direction):
                if i in spikes or not 0 <= i < len(logs) or logs[i] - levels[middle] < bar[i]:
                    break
                spikes[i] = _exp(logs[i] - levels[middle])
    return dict(sorted(spikes.items()))


def _take_second_level(spikes: dict[int, float], logs: _Logs, before: _Logs) -> SecondLevel | None:
    """Removes recurring spikes of similar height from `spikes`, and returns their level.

    A norm that is far above that level stays a spike.
    """
    indices = np.array(list(spikes), np.int64)
    is_first_of_burst = np.diff(indices, prepend=-2) > 1
    starts = indices[is_first_of_burst]
    if len(starts) < _RECURRENCES:
        return None
    is_dense = np.ptp(sliding_window_view(starts, _RECURRENCES), axis=1) <= _RECURRING_WITHIN
    recurs = np.convolve(is_dense, np.ones(_RECURRENCES)) > 0
    indices = indices[recurs[np.cumsum(is_first_of_burst) - 1]]
    if not len(indices) or np.ptp(np.percentile(logs[indices], [70, 90])) > math.log(_LEVEL_WIDTH):
        return None
    heights = []
    for group in np.array_split(indices, max(1, len(indices) // (4 * _RECURRENCES))):
        heights.append(np.percentile(logs[group], 75))  # Some lie between the levels.
        for index, excess in zip(group.tolist(), logs[group] - heights[-1], strict=True):
            spikes[index] = _exp(excess)
            if spikes[index] < _LEAST_RATIO:
                del spikes[index]
    return SecondLevel(indices, _exp(np.median(before[indices])), _exp(np.median(heights)))


def _warm_up(logs: _Logs, before: _Logs) -> int:
    """Returns the index at which a high level from the run's first tenth has settled, or 0.

    A warm-up ends within the first fifth, or else it is steep and the run is flat after it. Any
    other fall is a decline.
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


def _collapse(logs: _Logs, before: _Logs, after: _Logs, width: int) -> Shift | None:
    """Finds a fall within a few steps, from a steady level to a far lower level that lasts."""
    highest_later = np.maximum.accumulate(after[::-1])[::-1]
    least_fall = math.log(_COLLAPSE_RATIO)
    indices = np.flatnonzero(before - highest_later >= least_fall)
    for index in indices[(indices >= 2 * _COLLAPSE_STEPS) & (indices < len(logs) - width)].tolist():
        is_steady = abs(np.median(logs[index - _COLLAPSE_STEPS : index]) - before[index]) < 1
        has_begun = logs[index] < before[index] - least_fall / 2
        is_sudden = (
            before[index] - np.median(logs[index : index + 2 * _COLLAPSE_STEPS]) >= least_fall
        )
        if is_steady and has_begun and is_sudden:
            return Shift(index, _exp(before[index]), _exp(after[index]))
    return None


def _sides_stand_apart(logs: _Logs, indices: Integers, width: int, gap: int) -> Flags:
    """Returns whether nearly all values on one side of each index lie above those on the other.

    Noise hardly ever does that, whatever its distribution.
    """
    windows, strays = sliding_window_view(logs, width), width // 7
    left = np.sort(windows[np.maximum(indices - gap - width, 0)])
    right = np.sort(windows[np.minimum(indices + gap + 1, len(windows) - 1)])
    falls = left[:, strays] > right[:, -1 - strays]
    return np.asarray(falls | (right[:, strays] > left[:, -1 - strays]))


def _trend(logs: _Logs, shifts: list[Shift]) -> Trend | None:
    """Finds a change from the first tenth to the last that the shifts do not account for."""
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


def _shifts(logs: _Logs, before: _Logs, after: _Logs, width: int, warm_up: int) -> list[Shift]:
    """Finds the lasting changes of level after the warm-up."""
    start, stop = max(warm_up, width), max(0, len(logs) - width)
    change = np.abs(after[start:stop] - before[start:stop])
    indices = start + np.flatnonzero(change >= math.log(_SHIFT_RATIO))
    if not len(indices) or width < _FEWEST_FOR_A_SHIFT:
        return []
    confirmed = []
    for chunk in np.array_split(indices, len(indices) // _CHUNK + 1):
        is_sudden = _sides_stand_apart(logs, chunk, width, gap=0)
        is_gradual = _sides_stand_apart(logs, chunk, width, gap=width // 2)
        confirmed.append(chunk[is_sudden | is_gradual])
    indices = np.concatenate(confirmed)
    if not len(indices):
        return []
    rises = after[indices] > before[indices]
    cuts = np.flatnonzero((np.diff(indices) > width) | (rises[1:] != rises[:-1])) + 1
    shifts = []
    for group in np.split(indices, cuts):
        old, new = before[group[0]], after[group[-1]]
        # Find the split that best puts the old level on one side and the new level on the other.
        values = logs[group[0] : group[-1] + 2]
        nearer_new = np.sign(np.abs(values - old) - np.abs(values - new))
        split = int(np.cumsum(np.append(0, nearer_new[:-1])).argmin())
        shifts.append(Shift(int(group[0]) + split, _exp(old), _exp(new)))
    return shifts
