"""The notes on a run's health, and that a sound run has none."""

import pytest

from step_logs import line, noisy, write_log


@pytest.mark.parametrize(
    ("norms", "expected"),
    [
        (noisy([1] * 500, 0.3), []),
        (noisy([1] * 500, 0.003), []),
        ([0] * 40, ["unmeasured"]),
        (noisy([0, 0, 1] * 40), ["zeros"]),
        ([min(norm, 1.2) for norm in noisy([1] * 500, 0.2)], ["pinned"]),
        (noisy([9] * 50), ["always_clipped"]),
        (noisy([1] * 60 + [0] * 40), ["zeros"]),
        (noisy([65536] * 50, 0.3), ["loss_scaled", "always_clipped"]),
        (noisy([1] * 30 + [1e-4] * 300), ["collapse"]),
        ([round(norm, 2) for norm in noisy([0.3] * 500, 0.015)], []),
    ],
    ids=range(10),
)
def test_the_norms_alone(tmp_path, summary, report, norms, expected):
    health = summary(write_log(tmp_path / "log", norms))["health"]
    assert list(health) == expected
    assert all(f"note: {note}\n" in report(tmp_path / "log") for note in health.values())


def test_what_was_not_measured_has_no_verdict(tmp_path, report):
    assert "spikes: none" not in report(write_log(tmp_path / "log", [0] * 40))
    assert "none, since these norms have been clipped" in report(
        write_log(tmp_path / "b", [1] * 40)
    )


def test_loss_scaled_norms_get_no_limit(tmp_path, report):
    text = report(write_log(tmp_path / "log", noisy([65536] * 50, 0.3)))
    assert "suggested limit: none, since these norms look loss-scaled" in text


def test_a_limit_that_would_clip_every_step(tmp_path, report):
    log = write_log(tmp_path / "log", noisy([1] * 50))
    assert "a limit of 0.1 clips 100% of the steps" in report(log, "--limit", 0.1)


@pytest.mark.parametrize(
    ("key", "shares", "expected"),
    [
        ("layers", [0.6, 0.6, 0.5, 0.17], []),
        ("layers", [0.1, 0.98, 0.1, 0.1], ["one_layer"]),
        ("largest", [0.1, 0.98, 0.1], ["one_layer"]),
        ("largest", [0.01, 0.3, 0.01], []),
        ("layers", [0, 0.7, 0, 0, 0.7], ["zero_layers"]),
    ],
)
def test_the_layers(tmp_path, summary, key, shares, expected):
    with (tmp_path / "log").open("w") as file:
        for step, norm in enumerate(noisy([1] * 200), 1):
            file.write(line(step, norm, **{key: {f"l{i}": norm * s for i, s in enumerate(shares)}}))
    health = summary(tmp_path / "log")["health"]
    assert list(health) == expected and "'l1'" in health.get("one_layer", "'l1'")
