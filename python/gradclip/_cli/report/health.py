"""Notes on a run's health: what the norms reveal about how the run measures and clips."""

import statistics
from collections import Counter

import numpy as np

from gradclip._cli.report import records
from gradclip._cli.report.run import Floats, Integers, Run
from gradclip._cli.report.spikes import Findings

_FEWEST_STEPS = 10
_NEARLY_ALL = 0.9
_PINNED_WITHIN = 0.005  # Gradients in bfloat16 are rounded after they are clipped.
_LOSS_SCALED_FROM = 1000.0
_STEPS_SAMPLED = 50


def notes(run: Run, findings: Findings, window: slice, limit: float | None) -> dict[str, str]:
    """Returns a sentence for each problem of the steps in `window`, by the problem's name."""
    steps, norms = run.steps[window], run.norms[window]
    found = {
        "unmeasured": _unmeasured(norms),
        "loss_scaled": _loss_scaled(norms[norms > 0]),
        "collapse": _collapse(run, findings, window),
    }
    if len(norms) >= _FEWEST_STEPS:
        found["zeros"] = _zeros(steps, norms)
        found["pinned"] = _pinned(norms[norms > 0])
        found["always_clipped"] = _always_clipped(run, window, limit)
        with_gradients = window.start + np.flatnonzero(norms > 0)
        sample = with_gradients[:: len(with_gradients) // _STEPS_SAMPLED + 1]
        found["one_layer"] = _one_layer(run, sample)
        found["zero_layers"] = _zero_layers(run, sample)
    return {name: note for name, note in found.items() if note is not None}


def _unmeasured(norms: Floats) -> str | None:
    if (norms > 0).any() or not (norms == 0).any():
        return None
    return (
        "no norm was measured: each is 0. Some trainers print that while their clipping is off; "
        "otherwise no gradient reaches the weights"
    )


def _loss_scaled(norms: Floats) -> str | None:
    if 2 * np.count_nonzero(norms >= _LOSS_SCALED_FROM) <= len(norms):
        return None
    return (
        f"the norms look loss-scaled, since most are above {_LOSS_SCALED_FROM:,.0f}. If the run "
        "uses a GradScaler, call scaler.unscale_(optimizer) before clipping"
    )


def _collapse(run: Run, findings: Findings, window: slice) -> str | None:
    collapse = findings.collapse
    if collapse is None or not window.start < collapse.at < window.stop:
        return None
    return (
        f"the norm collapses after step {run.steps[collapse.at - 1]}, from {collapse.before:.3g} "
        f"to {collapse.after:.3g}, and does not recover"
    )


def _zeros(steps: Integers, norms: Floats) -> str | None:
    nonzero = np.flatnonzero(norms != 0)
    if not len(nonzero):
        return None
    final_zeros = len(norms) - 1 - nonzero[-1]
    if final_zeros >= max(_FEWEST_STEPS, 5 * np.diff(nonzero).max(initial=0)):
        return f"the gradient is zero in every step after {steps[nonzero[-1]]}"
    share = 1 - len(nonzero) / len(norms)
    if share <= 0.5 or not (norms > 0).any():
        return None
    return (
        f"the gradient is zero in {share:.0%} of the steps: look for rewards that are equal "
        "within a group, labels that are all masked, or underflow"
    )


def _pinned(norms: Floats) -> str | None:
    """Norms that were clipped before they were measured crowd at the top."""
    top = norms.max(initial=0)
    at_top = np.count_nonzero(norms >= top * (1 - _PINNED_WITHIN))
    # A log with few digits also has many equal norms, but as many at the next value below the top.
    next_value = norms[norms < top * (1 - _PINNED_WITHIN)].max(initial=0)
    just_below = np.count_nonzero(norms >= next_value * (1 - _PINNED_WITHIN)) - at_top
    if at_top < max(_FEWEST_STEPS, len(norms) / 20) or at_top < 3 * just_below:
        return None
    return (
        f"the norm is pinned at {top:.3g} in {at_top / len(norms):.0%} of the steps, so something "
        "clipped before it was measured, and spikes cannot show; log the norm from before clipping"
    )


def _always_clipped(run: Run, window: slice, limit: float | None) -> str | None:
    effect = "of the steps, so it sets the gradient's size, and does not just catch outliers"
    if run.clipped is not None and (share := run.clipped[window].mean()) >= _NEARLY_ALL:
        return f"the run's limit clips {share:.0%} {effect}"
    if limit is not None and (share := (run.norms[window] > limit).mean()) >= _NEARLY_ALL:
        return f"a limit of {limit:g} clips {share:.0%} {effect}"
    return None


def _one_layer(run: Run, sample: Integers) -> str | None:
    times_dominant: Counter[str] = Counter()
    for index in sample:
        record = run.record(index)
        norms = records.norms(record, "layers") or records.norms(record, "largest")
        if len(norms) <= 2:
            continue
        largest = max(norms, key=norms.__getitem__)
        total = max(run.norms[index], np.hypot.reduce(list(norms.values())))
        if (norms[largest] / total) ** 2 >= _NEARLY_ALL:
            times_dominant[largest] += 1
    for name, count in times_dominant.items():
        if count > len(sample) / 2:
            return (
                f"{name!r} holds over {_NEARLY_ALL:.0%} of the squared norm in most steps, so it "
                "alone decides when all layers are clipped; groups= gives it a limit of its own"
            )
    return None


def _zero_layers(run: Run, sample: Integers) -> str | None:
    shares = []
    for index in sample:
        if norms := list(records.norms(run.record(index), "layers").values()):
            shares.append(norms.count(0) / len(norms))
    if not shares or statistics.median(shares) <= 0.5:
        return None
    return (
        f"{statistics.median(shares):.0%} of the layers have a gradient of zero in most steps: "
        "they are frozen, unused or cut off from the loss"
    )
