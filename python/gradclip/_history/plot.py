"""Draws norm and limit over time."""

import io
import math
from pathlib import Path

from matplotlib.figure import Figure

from gradclip._history.summary import Span


def plot(spans: list[Span], title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    steps = [span.step for span in spans]
    high = [span.greatest or math.nan for span in spans]
    low = [span.least if 0 < span.least < math.inf else math.nan for span in spans]
    axes.fill_between(steps, low, high, color="C0", alpha=0.3, linewidth=0)
    axes.plot(steps, high, color="C0", linewidth=0.8, marker=".", markersize=2, label="norm")
    if any(span.limit for span in spans):
        axes.plot(steps, [span.limit or math.nan for span in spans], color="C1", label="limit")
    if skipped := [span.step for span in spans if span.skipped]:
        top = axes.get_xaxis_transform()
        axes.plot(
            skipped, [0.98] * len(skipped), "x", color="C3", transform=top, label="non-finite"
        )
    scale = "log" if any(span.greatest for span in spans) else "linear"
    axes.set(xlabel="step", ylabel="gradient norm", yscale=scale)
    axes.set_title(title, parse_math=False)
    figure.legend(loc="outside right upper")
    picture = io.BytesIO()  # A failure to draw leaves no half-written file.
    figure.savefig(picture, format=path.suffix[1:].lower() or "png", dpi=120)
    path.write_bytes(picture.getvalue())
