"""What counts as a spike, a warm-up and a lasting shift, and the limit that follows."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradclip._cli.report.spikes import Findings, find
from step_logs import noisy, spike_steps, write_log

WARM_UPS = {
    "exponential": [1 + 39 * math.exp(-i / 10) for i in range(60)],
    "linear": [40 - 0.39 * i for i in range(100)],
    "short": [40, 20, 10, 5, 2],
    "after a rise": [*range(1, 41, 2), *range(40, 0, -1)],
}


@pytest.mark.parametrize("warm_up", WARM_UPS)
def test_a_warm_up_is_no_spike_and_sets_no_limit(tmp_path, summary, warm_up):
    norms = noisy([*WARM_UPS[warm_up], *[1] * 200])
    norms[149] = 6
    found = summary(write_log(tmp_path / "log", norms))
    assert (spike_steps(found), found["shifts"]) == ([150], [])
    assert found["spikes"][0]["grad_norm"] == 6
    assert found["spikes"][0]["ratio"] == pytest.approx(6, rel=0.05)
    assert 1 <= found["suggested_limit"] <= 1.15


@pytest.mark.parametrize("norms", [[5], [5] * 3, [0, 1] * 50, [1, 3] * 50, [math.nan] * 9])
def test_a_steady_run_has_no_spikes(tmp_path, report, norms):
    assert "spikes: none" in report(
        write_log(tmp_path / "log", norms), "--plot", tmp_path / "a.svg"
    )


@pytest.mark.parametrize("sigma", [0.01, 0.2, 0.35])
@pytest.mark.parametrize("count", [50, 1000, 100_000])
def test_noise_is_not_spikes(sigma, count):
    assert find(np.random.default_rng(0).lognormal(0, sigma, count)) == Findings({}, 0, [])


@pytest.mark.parametrize("place", [0, 1, 10, 19])
def test_one_spike_in_a_short_run(tmp_path, summary, place):
    norms = noisy([4.7] * 19, 0.02)
    norms.insert(place, 1072)
    found = summary(write_log(tmp_path / "log", norms))
    assert spike_steps(found) == [place + 1] and 4.7 <= found["suggested_limit"] <= 5


def test_a_mild_burst_is_found_worst_first(tmp_path, summary):
    norms = noisy([1] * 400, 0.15)
    norms[200:204] = [3.7, 3.9, 3.6, 3.8]
    spikes = summary(write_log(tmp_path / "log", norms))["spikes"]
    assert [spike["step"] for spike in spikes] == [202, 204, 201, 203]


@pytest.mark.parametrize("level", [8, 0.2])
def test_a_lasting_shift_is_named_and_is_no_spike(tmp_path, summary, level):
    found = summary(write_log(tmp_path / "log", noisy([1] * 300 + [level] * 40)))
    near = {"before": pytest.approx(1, rel=0.1), "after": pytest.approx(level, rel=0.1)}
    assert (found["spikes"], found["shifts"]) == ([], [{"step": 301, **near}])


@pytest.mark.parametrize("steps_before", [15, 60, 300])
def test_a_collapse_is_no_warm_up_and_sets_no_limit(tmp_path, summary, steps_before):
    found = summary(write_log(tmp_path / "log", noisy([3] * steps_before + [1e-3] * 500, 0.1)))
    assert (found["warm_up_until"], found["suggested_limit_doubt"]) == (None, "collapse")
    assert f"after step {steps_before}," in found["health"]["collapse"]


def test_a_long_and_mild_fall_is_a_decline():
    found = find(np.array(noisy([max(1, 3 - i / 60) for i in range(300)])))
    assert found.warm_up == 0 and found.trend.start > 2 * found.trend.end


def test_steps_near_zero_do_not_hide_a_spike():
    norms = np.array(noisy([1, 1, 0.004] * 30, 0.15))
    norms[46] = 6
    assert list(find(norms).spikes) == [46]


def test_a_later_rise_does_not_cut_the_warm_up_short(tmp_path, summary):
    levels = [0.5 + 6 * math.exp(-i / 12) for i in range(240)] + [4] * 160
    found = summary(write_log(tmp_path / "log", noisy(levels)))
    assert [shift["step"] for shift in found["shifts"]] == [241]
    assert 40 < found["warm_up_until"] < 80


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("draw", ["exponential", "pareto", "chisquare"])
def test_wide_or_skewed_noise_is_no_shift_and_no_trend(draw, seed):
    found = find(getattr(np.random.default_rng(seed), draw)(2, 30_000))
    assert (found.warm_up, found.shifts, found.trend) == (0, [], None)


@pytest.mark.parametrize("level", [lambda i: 10 * (i + 5) ** -0.4, lambda i: 8 * 0.998**i])
def test_a_slow_decline_is_no_warm_up_and_has_no_one_limit(tmp_path, summary, report, level):
    log = write_log(tmp_path / "log", noisy(map(level, range(1000)), 0.2))
    found = summary(log)
    assert (found["warm_up_until"], found["shifts"], found["spikes"]) == (None, [], [])
    assert found["trend"] == pytest.approx({"start": level(50), "end": level(950)}, rel=0.15)
    assert found["suggested_limit_clips"] == pytest.approx(0.05, abs=0.005)
    assert "a slow decline" in report(log) and "none, since no one limit suits" in report(log)
    assert summary(log, "--from", 800)["suggested_limit_doubt"] is None


def test_a_gradual_drop_in_a_noisy_decline_is_one_shift():
    levels = [20 * 0.998**i / (1 + 4 * min(1, max(0, (i - 600) / 30))) for i in range(1300)]
    found = find(np.array(noisy(levels, 0.4)))
    assert [600 <= shift.at <= 630 for shift in found.shifts] == [True] and found.trend


@pytest.mark.parametrize(("share", "high"), [(0.08, 5), (0.15, 1000), (0.4, 30)])
def test_a_level_that_recurs_is_not_spikes(tmp_path, summary, share, high):
    is_high = np.random.default_rng(0).random(3000) < share
    norms = noisy(np.where(is_high, high, 1).tolist(), 0.1)
    norms[1999] = 20 * high
    found = summary(write_log(tmp_path / "log", norms), "--plot", tmp_path / "plot.svg")
    assert (spike_steps(found), found["shifts"]) == ([2000], [])
    level = found["second_level"]
    assert (level["low"], level["high"]) == pytest.approx((1, high), rel=0.15)
    assert found["suggested_limit_doubt"] == "two_levels"


def test_the_share_that_a_limit_clips_counts_the_warm_up(tmp_path, summary, report):
    norms = noisy([*WARM_UPS["exponential"], *[1] * 440])
    found = summary(log := write_log(tmp_path / "log", norms))
    share = sum(norm > found["suggested_limit"] for norm in norms) / 500
    assert found["suggested_limit_clips"] == share > 0.1
    assert f"which would clip {share:.1%} of all steps" in report(log)
    assert "none, since there are too few steps" in report(log, "--from", 490)


def test_the_largest_steps_show_without_a_spike(tmp_path, report):
    norms = noisy([1] * 100)
    norms[9], norms[49], norms[69] = 1.5, 2, 1.75
    text = report(write_log(tmp_path / "log", norms))
    assert "spikes: none\nlargest: 2 at step 50, 1.75 at step 70, 1.5 at step 10\n" in text


@pytest.mark.parametrize("start", [500, 982])
def test_a_long_burst_is_found_whole(start):
    norms = np.array(noisy([1] * 1000))
    norms[start : start + 18] *= 50
    assert list(find(norms).spikes) == list(range(start, start + 18))


def test_frequent_spikes_of_all_heights_stay_spikes():
    norms = np.array(noisy([1] * 1500))
    norms[7::15] = np.random.default_rng(0).permutation(np.geomspace(5, 100, 100))
    assert list(find(norms).spikes) == list(range(7, 1500, 15))


def test_a_run_that_blows_up_at_its_end(tmp_path, summary):
    found = summary(write_log(tmp_path / "log", [1] * 200 + [9, 80, 700, math.nan, math.nan]))
    assert (spike_steps(found), found["nonfinite"], found["suggested_limit"]) == (
        [201, 202, 203],
        2,
        1,
    )


def test_a_range_and_a_limit(tmp_path, summary, report):
    log = write_log(tmp_path / "log", [1] * 30 + [9] + [1] * 29 + [7, 1.5] + [1] * 38)
    found = summary(log, "--from", 61, "--to", 70, "--limit", 1)
    assert (found["steps"], found["clipped"], spike_steps(found)) == (10, 1, [61])
    assert found["above_limit"] == {"limit": 1, "steps": 2, "share": 0.2}
    assert "above 1.5: 2 (2.0%)" in report(log, "--limit", 1.5)
    assert "the log has steps 1 to 100" in report(log, "--from", 101)
    assert "--limit must be" in report(log, "--limit", "nan")


def test_the_extremes_of_float64(tmp_path, summary):
    log = write_log(tmp_path / "log", [5e-324] * 20 + [1.7e308] + [5e-324] * 20)
    assert spike_steps(summary(log, "--plot", tmp_path / "plot.svg")) == [21]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.sets(st.integers(0, 499), max_size=10), st.integers(-100, 100), st.integers(0, 99))
def test_planted_spikes_are_found_at_any_scale(places, exponent, seed):
    norms = np.array(noisy([10.0**exponent] * 500, 0.1, seed))
    places = {place + 1 for place in places if place % 2} & {*range(4, 500)}
    norms[list(places)] *= 20
    assert set(find(norms).spikes) == places
