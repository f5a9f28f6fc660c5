"""What the picture shows."""

import math

import numpy as np
import pytest
from matplotlib.figure import Figure

from step_logs import line, write_log


@pytest.fixture
def figures(monkeypatch):
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda f, *a, **k: (saved.append(f), save(f, *a, **k)))
    return saved


def test_spikes_skips_loss_and_layers(tmp_path, report, figures):
    def step(i):
        norm = {1234: 20.0, 2000: math.nan}.get(i, 1.0)
        layers = {"a": 0.5, "$b_\n": norm if i != 2000 else None}
        return line(i, norm, skipped=norm != 1, layers=layers, fields={"loss": 1 / i})

    (tmp_path / "log").write_text("".join(map(step, range(1, 3001))))
    report(tmp_path / "log", "--plot", tmp_path / "plot.png", "--from", 1001)
    norms, loss, layers = figures[0].axes
    marks = {curve.get_label(): curve.get_xydata().tolist() for curve in norms.lines}
    assert marks["spike"] == marks["skipped"] == [[1234, 20]]
    assert [x for x, _ in marks["non-finite"]] == [2000]
    assert max(y for _, y in marks["norm"]) == 20  # Thinning the curve keeps the peak.
    assert loss.lines[0].get_ydata().max() == pytest.approx(1 / 1001)
    assert [label.get_text() for label in layers.get_yticklabels()] == ["a", "'$b_\\n'"]
    assert np.nanmax(layers.collections[0].get_array(), axis=1).tolist() == [1, 20]


def test_spikes_are_labelled_without_overlaps(tmp_path, report, figures):
    culprit = {"rank": 3, "micro_batch": 1, "norm": 40.0, "ratio": 40.0}
    spikes = {100: {"culprits": [culprit]}, 101: {"grew": {"$head_$": 30}}, 399: {}}
    text = [line(i, 20.0, **spikes[i]) if i in spikes else line(i, 1.0) for i in range(1, 401)]
    (tmp_path / "log").write_text("".join(text))
    report(tmp_path / "log", "--plot", tmp_path / "plot.png")
    labels = figures[0].axes[0].texts
    assert [label.get_text() for label in labels] == [
        "step 100\nrank 3, micro-batch 1",
        "step 101\n$head_$ grew most",
        "step 399",
    ]
    assert not labels[0].get_window_extent().overlaps(labels[1].get_window_extent())


def test_a_bare_log_has_one_panel(tmp_path, report, figures):
    report(write_log(tmp_path / "log", [1, 2]), "--plot", tmp_path / "plot.svg")
    assert len(figures[0].axes) == 1 and "<svg" in (tmp_path / "plot.svg").read_text()


def test_a_refused_picture_writes_nothing(tmp_path, report):
    text = write_log(tmp_path / "log.jsonl", [1, 2]).read_text()
    assert "names the log itself" in report(tmp_path, "--plot", tmp_path / "log.jsonl")
    assert "not supported" in report(tmp_path, "--plot", tmp_path / "plot.doc")
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]
