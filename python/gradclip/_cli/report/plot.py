"""Draws the pictures of `gradclip report --plot` and `gradclip compare --plot`."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise, product
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from gradclip._cli.report import records
from gradclip._cli.report.compare.alignment import Pair
from gradclip._cli.report.compare.comparison import Comparison
from gradclip._cli.report.results import Spike, Summary
from gradclip._cli.report.run import Floats, Integers, Run
from gradclip._cli.report.text import shown

_MOST_POINTS = 1000
_MOST_HEAT_COLUMNS = 300  # Each column is then a few pixels wide.
_MOST_LABELS = 24
_MOST_SPIKE_LABELS = 12
_DRAWABLE = (1e-100, 1e100)


def plot(
    run: Run, window: slice, summary: Summary, replayed_limits: Floats | None, path: Path
) -> None:
    """Draws the steps in `window`. `replayed_limits` has the limits of --rule for those steps."""
    steps = run.steps[window]
    heights = [3.2]
    losses = None
    if run.losses is not None and np.isfinite(run.losses[window]).any():
        losses = run.losses[window]
        heights.append(1.6)
    names, heat, edges = _layer_growth(run, window)
    if names:
        heights.append(min(4, 1 + len(names) / 7))

    figure = Figure(figsize=(10, sum(heights) + 0.8), layout="constrained")
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    _draw_norms(panels[0], run, window, summary, replayed_limits)
    if losses is not None:
        _curve(panels[1], steps, losses, color="C2")
        panels[1].set_ylabel("loss")
    if names:
        _draw_layers(panels[-1], names, heat, edges)
    for panel in panels:
        panel.set_xmargin(0.01)
    panels[0].set_title(shown(run.source.name), parse_math=False)
    panels[-1].set_xlabel("step")
    _label_spikes(figure, panels[0], summary["spikes"])
    _save(figure, path)


def plot_comparison(pair: Pair, result: Comparison, path: Path) -> None:
    """Draws both runs' norms, and their ratio below them."""
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    norms_a, norms_b = pair.norms()
    for name, run, norms, color in (("A", pair.a, norms_a, "C0"), ("B", pair.b, norms_b, "C1")):
        label = f"{name}: {shown(run.source)[-30:]}".replace("$", r"\$")
        _curve(top, pair.steps, _positive(norms), color, label)
        _mark_nonfinite(top, pair.steps[np.isnan(norms)], color)
    _curve(bottom, pair.steps, _positive(pair.ratios()), "C2")
    tolerance = min(result["tolerance"], 0.9)
    bottom.axhspan(1 - tolerance, 1 / (1 - tolerance), color="grey", alpha=0.3, linewidth=0)
    for panel, label in ((top, "gradient norm"), (bottom, "B / A")):
        panel.set(yscale="log", ylabel=label)
        if parting := result["parting"]:
            panel.axvline(parting["step"], color="C3", linestyle=":", label="they part")
    bottom.yaxis.set_major_formatter("{x:g}")
    bottom.set_xlabel("step")
    top.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    _save(figure, path)


@contextmanager
def _ignoring_missing_glyphs() -> Iterator[None]:
    """A name in the log may have characters that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _save(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()  # A failure to draw leaves no half-written file.
    with _ignoring_missing_glyphs():
        figure.savefig(picture, format=path.suffix[1:].lower() or "png", dpi=110)
    path.write_bytes(picture.getvalue())


def _bounds(count: int, most: int) -> Integers:
    """Returns the boundaries that cut `count` steps into at most `most` stretches."""
    return np.linspace(0, count, min(count, most) + 1).astype(int)


def _curve(axes: Axes, steps: Integers, values: Floats, color: str, label: str = "") -> None:
    """Draws a line. A long run becomes a band from each stretch's least value to its greatest."""
    starts = _bounds(len(steps), _MOST_POINTS)[:-1]
    low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    known = np.isfinite(low) & np.isfinite(high)
    x, low, high = steps[starts][known], low[known], high[known]
    axes.fill_between(x, low, high, color=color, alpha=0.4, linewidth=0)
    marker = "." if len(x) < 100 else ""
    axes.plot(x, high, color=color, linewidth=0.8, marker=marker, label=label)


def _mark_nonfinite(axes: Axes, steps: Integers, color: str) -> None:
    if len(steps):
        heights, top = np.full(len(steps), 0.98), axes.get_xaxis_transform()
        axes.plot(steps, heights, "v", color=color, ms=4, transform=top, label="non-finite")


def _positive(values: Floats) -> Floats:
    """Returns the values in a form that a logarithmic axis can show."""
    return np.where(values > 0, values.astype(float).clip(*_DRAWABLE), np.nan)


def _draw_norms(
    axes: Axes, run: Run, window: slice, summary: Summary, replayed_limits: Floats | None
) -> None:
    steps, norms = run.steps[window], run.norms[window]
    if (norms > 0).any():
        norms = _positive(norms)
        axes.set_yscale("log")
    _curve(axes, steps, norms, "C0", "norm")
    if run.limits is not None and np.isfinite(run.limits[window]).any():
        _curve(axes, steps, run.limits[window], "C1", "limit")
    if replayed_limits is not None and np.isfinite(replayed_limits).any():
        _curve(axes, steps, replayed_limits, "C4", "replayed limit")
    if summary["warm_up_until"] is not None and summary["warm_up_until"] > steps[0]:
        end = min(summary["warm_up_until"], steps[-1])
        axes.axvspan(steps[0], end, color="grey", alpha=0.15, linewidth=0, label="warm-up")
    if shifts := [shift["step"] for shift in summary["shifts"]]:
        upright = axes.get_xaxis_transform()
        axes.vlines(shifts, 0, 1, "C5", "dashed", transform=upright, label="lasting shift")
    if level := summary["second_level"]:
        start, end = np.clip([level["first_step"], level["last_step"]], steps[0], steps[-1])
        axes.hlines([level["low"], level["high"]], start, end, "k", zorder=3, label="two levels")
    if not summary["suggested_limit_doubt"] and (suggested := summary["suggested_limit"]):
        height = min(max(suggested, _DRAWABLE[0]), _DRAWABLE[1])
        axes.axhline(height, color="grey", linestyle=":", linewidth=1, label="suggested limit")
    if spikes := [spike["step"] for spike in summary["spikes"]]:
        heights = norms[np.searchsorted(steps, spikes)]
        axes.plot(spikes, heights, "o", color="C3", fillstyle="none", markersize=9, label="spike")
    nonfinite = np.isnan(run.norms[window])
    if run.skips is not None and (skipped := (run.skips[window] > 0) & ~nonfinite).any():
        axes.plot(steps[skipped], norms[skipped], "x", color="k", markersize=4, label="skipped")
    _mark_nonfinite(axes, steps[nonfinite], "k")
    axes.set_ylabel("gradient norm")
    axes.margins(y=0.2 if summary["spikes"] else 0.08)  # The labels need room.
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _spike_label(spike: Spike) -> str:
    """Returns the spike's step, and on a second line its culprit or the layer that grew most."""
    culprits = spike.get("culprits", [])
    layers = spike.get("layers", {})
    label = f"step {spike['step']}"
    if culprits:
        label += f"\nrank {culprits[0]['rank']}, micro-batch {culprits[0]['micro_batch']}"
        if len(culprits) > 1:
            label += f", and {len(culprits) - 1} more"
    elif layers:
        label += f"\n{shown(next(iter(layers)))[-30:]} grew most"
    return label


def _label_spikes(figure: Figure, axes: Axes, spikes: list[Spike]) -> None:
    """Labels the worst spikes. A label is left out only if it finds no free place."""
    if not spikes:
        return
    with _ignoring_missing_glyphs():
        figure.draw_without_rendering()  # The labels' places depend on the final layout.
        frame = axes.get_window_extent()
        taken: list[Bbox] = []
        for spike in spikes[:_MOST_SPIKE_LABELS]:
            height = min(max(spike["grad_norm"] or 0, _DRAWABLE[0]), _DRAWABLE[1])
            label = axes.annotate(
                _spike_label(spike),
                (spike["step"], height),
                xytext=(0, 0),
                textcoords="offset points",
                fontsize=7,
                color="C3",
                verticalalignment="center",
                parse_math=False,
                in_layout=False,
            )
            for rise, side in product((0, -19, 19, -38), ("left", "right")):
                label.set(horizontalalignment=side, position=(8 if side == "left" else -8, rise))
                box = label.get_window_extent()
                is_inside = frame.contains(*box.min) and frame.contains(*box.max)
                if is_inside and not box.count_overlaps(taken):
                    taken.append(box)
                    break
            else:
                label.remove()


def _layer_growth(run: Run, window: slice) -> tuple[list[str], Floats, Floats]:
    """Returns the layers' names, a heat map with a row for each, and the edges of its columns.

    A column stands for a stretch of steps, and shows the step with the largest global norm. A cell
    is the layer's norm divided by that layer's median.
    """
    steps, norms = run.steps[window], run.norms[window]
    bounds = _bounds(len(steps), _MOST_HEAT_COLUMNS)
    rows: dict[str, Floats] = defaultdict(lambda: np.full(len(bounds) - 1, np.nan))
    for column, (start, stop) in enumerate(pairwise(bounds)):
        record = run.record(
            window.start + start + np.nan_to_num(norms[start:stop], nan=-1).argmax()
        )
        finite = records.norms(record, "layers")
        for name in records.mapping(record, "layers"):
            rows[name][column] = finite.get(name, math.nan)
    for row in rows.values():
        row.clip(*_DRAWABLE, out=row)
        if not np.isnan(row).all():
            row /= np.nanmedian(row)
    edges = np.append(steps[bounds[:-1]], steps[-1] + 1) - 0.5
    return list(rows), np.array(list(rows.values())), edges


def _draw_layers(axes: Axes, names: list[str], heat: Floats, edges: Floats) -> None:
    colours = colormaps["RdBu_r"].with_extremes(bad="black")
    mesh = axes.pcolormesh(
        edges, np.arange(len(names) + 1) - 0.5, heat, cmap=colours, norm=LogNorm(1 / 30, 30)
    )
    mesh.set_rasterized(True)
    ticks = range(0, len(names), math.ceil(len(names) / _MOST_LABELS))
    axes.set_yticks(ticks, [shown(names[i])[-40:] for i in ticks], fontsize=7, parse_math=False)
    axes.invert_yaxis()
    mesh.sticky_edges.x.clear()  # Otherwise the frame would cut a spike at either end.
    bar = axes.inset_axes((1.02, 0, 0.02, 1))
    axes.figure.colorbar(mesh, cax=bar, format="%gx", label="norm / own median")
