"""Draws the README's chart from the file that `gradclip bench local --json FILE` saves."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

results = json.loads(Path(sys.argv[1]).read_bytes())
cases = ["under the limit", "clipping", "by value"]
figure = Figure(figsize=(9, 3.4), layout="constrained")
for axes, case in zip(figure.subplots(1, 3, sharex=True, sharey=True), cases, strict=True):
    rows = [row for row in reversed(results["local"]) if row["case"] == case]
    names = [row["gradients"] for row in rows]
    bars = axes.barh(names, [row["torch"] / row["gradclip"] for row in rows], color="C0")
    axes.bar_label(bars, fmt="%.1f×", padding=3)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_title(case)
    axes.margins(x=0.2)
    axes.spines[["top", "right"]].set_visible(False)
figure.supxlabel(f"times as fast as torch's default call ({results['machine']})", fontsize=10)
figure.savefig(sys.argv[2], dpi=100)
