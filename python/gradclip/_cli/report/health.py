"""Notes on a run's health: what its norms say about how it measures and clips."""

import statistics
from collections import Counter

import numpy as np

from gradclip._cli.report import blame
from gradclip._cli.report.run import Floats, Run
from gradclip._cli.report.spikes import Findings

_FEWEST_STEPS = 10
_NEARLY_ALL = 0.9
_PINNED_WITHIN = 0.005  # Gradients in bfloat16 are rounded after they are clipped.
_SAMPLES = 50
_LOSS_SCALED_FROM = 1000.0


def notes(run: Run, findings: Findings, window: slice, limit: float | None) -> dict[str, str]:
    """Each finding's sentence, by its name."""
    norms = run.norms[window]
    found = {}
    zeros = np.count_nonzero(norms == 0)
    if zeros and not (norms > 0).any():
        found["unmeasured"] = (
            "no norm was measured: each is 0. Some trainers print that while their clipping is "
            "off; otherwise no gradient reaches the weights"
        )
    elif zeros > len(norms) / 2 and len(norms) >= _FEWEST_STEPS:
        found["zeros"] = (
            f"the gradient is zero in {zeros / len(norms):.0%} of the steps: look for rewards that "
            "are equal within a group, labels that are all masked, or underflow"
        )
    if (norms > 0).any() and (median := np.median(norms[norms > 0])) >= _LOSS_SCALED_FROM:
        found["loss_scaled"] = (
            f"the norms look loss-scaled, with a median of {median:.3g}. If the run uses a "
            "GradScaler, call scaler.unscale_(optimizer) before clipping"
        )
    if (collapse := findings.collapse) and window.start < collapse.at < window.stop:
        found["collapse"] = (
            f"the norm collapses after step {run.steps[collapse.at - 1]}, from "
            f"{collapse.before:.3g} to {collapse.after:.3g}, and does not recover"
        )
    if len(norms) < _FEWEST_STEPS:
        return found
    alive = np.flatnonzero(norms != 0)
    if len(alive) and len(norms) - 1 - alive[-1] >= max(
        _FEWEST_STEPS, 5 * np.diff(alive).max(initial=0)
    ):
        found["zeros"] = f"the gradient is zero in every step after {run.steps[window][alive[-1]]}"
    if pinned := _pinned(norms[norms > 0]):
        found["pinned"] = pinned
    effect = "of the steps, so it sets the gradient's size, and does not just catch outliers"
    if run.clipped is not None and (share := run.clipped[window].mean()) >= _NEARLY_ALL:
        found["always_clipped"] = f"the run's limit clips {share:.0%} {effect}"
    elif limit is not None and (share := (norms > limit).mean()) >= _NEARLY_ALL:
        found["always_clipped"] = f"a limit of {limit:g} clips {share:.0%} {effect}"
    found.update(_layer_notes(run, window))
    return found


def _pinned(norms: Floats) -> str | None:
    """Norms that were clipped before they were measured crowd at the top."""
    top = norms.max(initial=0)
    at_top = np.count_nonzero(norms >= top * (1 - _PINNED_WITHIN))
    # A log with few digits has nothing just below the top but the next value that it can print.
    next_value = norms[norms < top * (1 - _PINNED_WITHIN)].max(initial=0)
    just_below = np.count_nonzero(norms >= next_value * (1 - _PINNED_WITHIN)) - at_top
    if at_top < max(_FEWEST_STEPS, len(norms) / 20) or at_top < 3 * just_below:
        return None
    return (
        f"the norm is pinned at {top:.3g} in {at_top / len(norms):.0%} of the steps, so something "
        "clipped before it was measured, and spikes cannot show; log the norm from before clipping"
    )


def _layer_notes(run: Run, window: slice) -> dict[str, str]:
    places = window.start + np.flatnonzero(run.norms[window] > 0)
    leaders: Counter[str] = Counter()
    zero_shares = []
    sample = places[:: len(places) // _SAMPLES + 1]
    for place in sample:
        record = run.record(place)
        if layers := blame.numbers(record, "layers"):
            zero_shares.append([*layers.values()].count(0) / len(layers))
        norms = layers or blame.numbers(record, "largest")
        if len(norms) > 2:
            leader = max(norms, key=norms.__getitem__)
            whole = max(run.norms[place], np.hypot.reduce([*norms.values()]))
            leaders[leader] += int((norms[leader] / whole) ** 2 >= _NEARLY_ALL)
    found = {}
    name = max(leaders, key=leaders.__getitem__, default="")
    if leaders[name] > len(sample) / 2:
        found["one_layer"] = (
            f"{name!r} holds over {_NEARLY_ALL:.0%} of the squared norm in most steps, so it "
            "alone decides when all layers are clipped; groups= gives it a limit of its own"
        )
    if zero_shares and (share := statistics.median(zero_shares)) > 0.5:
        found["zero_layers"] = (
            f"{share:.0%} of the layers have a gradient of zero in most steps: they are frozen, "
            "unused or cut off from the loss"
        )
    return found
