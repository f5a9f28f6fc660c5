"""Finds the spikes, the warm-up and the lasting shifts in a series of norms.

The level on each side of a step is the median of its neighbours on that side. A spike stands far
above both levels. A warm-up does not stand above the steps before it, nor a lasting rise above
those after it. Levels are logarithms, so that noise is judged as a ratio.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gradclip._report.run import Array

NEIGHBOURS = 25  # On each side, so that a burst of up to 12 steps is still spikes.
_LEAST_RATIO = 2.5
_SURE_RATIO = 10.0  # However noisy the run is.
_SHIFT_RATIO = 2.0
_SETTLED_RATIO = 1.25
_FEWEST_TO_JUDGE_NOISE = 20
_NOISE_STRETCH = 1000
_CHUNK = 2**14


class Shift(NamedTuple):
    at: int
    before: float
    after: float


class Findings(NamedTuple):
    """Places are indices into the norms."""

    spikes: dict[int, float]  # Each one's ratio to its neighbours.
    warm_up: int  # The first place after it.
    shifts: list[Shift]


def find(norms: Array) -> Findings:
    """Zeros and NaNs say nothing about the level, and are passed over."""
    usable = norms > 0
    logs = np.log(norms, where=usable, out=np.zeros(len(norms), np.float32))[usable]
    if len(logs) < 2:
        return Findings({}, 0, [])
    width = min(NEIGHBOURS, max(3, len(logs) // 4 | 1))
    before, after = _levels(logs, width)
    noise = _noise(logs)
    spikes = _spikes(logs, before, after, noise)
    warm_up = _warm_up(logs, before)
    shifts = _shifts(logs, before, after, noise, width, warm_up)
    place = np.arange(len(norms), dtype=np.uint32)[usable]
    return Findings(
        {int(place[i]): ratio for i, ratio in spikes.items()},
        int(place[warm_up]) if warm_up else 0,
        [shift._replace(at=int(place[shift.at])) for shift in shifts],
    )


def _exp(log: float) -> float:
    """Rounded, since the logarithms have only float32's digits."""
    return float(f"{math.exp(min(log, math.log(sys.float_info.max) - 1)):.5g}")


def _levels(logs: Array, width: int) -> tuple[Array, Array]:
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


def _noise(logs: Array) -> Array:
    """How far above its level noise alone would carry a value in a run of this length.

    The spread comes from the differences of successive values, which a trend hardly changes.
    """
    noise = np.zeros_like(logs)
    if len(logs) >= _FEWEST_TO_JUDGE_NOISE:
        sigmas = math.sqrt(2 * math.log(len(logs))) + 1
        count = max(1, len(logs) // _NOISE_STRETCH)
        for out, part in zip(
            np.array_split(noise, count), np.array_split(logs, count), strict=True
        ):
            out[:] = sigmas * np.median(np.abs(np.diff(part))) / 0.954  # That median, at sigma 1.
    return noise


def _spikes(logs: Array, before: Array, after: Array, noise: Array) -> dict[int, float]:
    excess = logs - np.maximum(before, after)
    found = excess >= noise.clip(math.log(_LEAST_RATIO), math.log(_SURE_RATIO))
    # The first value has nothing before it. A warm-up would not fall so far at once.
    excess[0] = logs[0] - np.median(logs[1:NEIGHBOURS])
    found[0] = logs[0] - logs[1:4].max() >= math.log(_SURE_RATIO)
    return {int(i): _exp(excess[i]) for i in np.flatnonzero(found)}


def _warm_up(logs: Array, before: Array) -> int:
    """From a high level in the first tenth of the run, until it is near the usual level."""
    usual = min(np.median(half) for half in np.array_split(logs, 2))
    peak = int(before[: len(logs) // 10 + 1].argmax())
    if before[peak] < usual + math.log(_SHIFT_RATIO):
        return 0
    settled = before[peak:] <= usual + math.log(_SETTLED_RATIO)
    return min(peak + int(settled.argmax()) if settled.any() else len(logs), len(logs) * 3 // 4)


def _shifts(
    logs: Array, before: Array, after: Array, noise: Array, width: int, warm_up: int
) -> list[Shift]:
    start, stop = max(warm_up, width), max(0, len(logs) - width)
    change = np.abs(after[start:stop] - before[start:stop])
    spread = 1.253 * math.sqrt(2 / width)  # Of the difference of two medians, at sigma 1.
    found = (change >= math.log(_SHIFT_RATIO)) & (change >= noise[start:stop] * spread)
    places = start + np.flatnonzero(found)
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
