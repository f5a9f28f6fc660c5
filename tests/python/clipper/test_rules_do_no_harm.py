"""At its defaults no rule stalls or starves a sound run, and each still acts on a real spike."""

import math
import random
import statistics

import pytest

from exact import with_grad
from gradclip import Clipper, Rule

pytestmark = [pytest.mark.filterwarnings("error", "ignore:gradclip skipped")]

STEPS = 900
# From a step and a random generator to a norm. Nearly all lie below ZClip's cap of 1.
RUNS = {
    "steady": lambda step, draw: 0.1 * draw.uniform(0.9, 1.1),
    "declining": lambda step, draw: 0.5 * 0.997**step * draw.uniform(0.8, 1.2),
    "rising": lambda step, draw: 0.01 * 1.004**step * draw.uniform(0.8, 1.2),
    "rising at once": lambda step, draw: (0.1 if step < 300 else 0.5) * draw.uniform(0.9, 1.1),
    "heavy-tailed": lambda step, draw: 0.02 * draw.lognormvariate(0, 0.9),
    "two levels": lambda step, draw: (
        (0.5 if draw.random() < max(0.1, 0.98**step) else 0.005) * draw.uniform(0.7, 1.3)
    ),
}
# For each rule, the least that its median step and its mean step may keep of their gradients.
# AutoClip's task is to cut nine steps in ten down to the tenth.
RULES = {
    "norm(1)": (1, 1),
    "value(1)": (1, 1),
    "skipabove(10)": (1, 1),
    "skipspikes": (1, 0.99),
    "zclip": (1, 0.85),
    "adagc": (0.6, 0.6),
    "autoclip": (0.03, 0.03),
    "agc": (1, 1),
}


def shares_kept(rule, norms, resume_every):
    parameter, shares = with_grad([0], weight=[100]), []
    clipper = Clipper(parameter, rule)
    for step, norm in enumerate(norms):
        if step % resume_every == 0:
            state, clipper = clipper.state_dict(), Clipper(parameter, rule)
            clipper.load_state_dict(state)
        before = parameter.grad.fill_(norm).item()
        clipper.clip()
        shares.append(parameter.grad.item() / before)
    return shares


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("rule", RULES)
def test_a_sound_run_and_then_a_spike(rule, run):
    draw = random.Random(rule + run)
    norms = [RUNS[run](step, draw) for step in range(STEPS)] + [1000]
    *shares, of_the_spike = shares_kept(rule, norms, resume_every=40)
    assert [*shares, of_the_spike] == shares_kept(rule, norms, resume_every=STEPS + 1)
    late = shares[-300:]
    assert statistics.median(late) >= RULES[rule][0] and statistics.fmean(late) >= RULES[rule][1]
    assert shares.count(0) <= (8 if run == "rising at once" else 4)
    assert of_the_spike < 0.002


@pytest.mark.parametrize("run", ["steady", "declining", "rising", "rising at once"])
@pytest.mark.parametrize("rule", ["skipspikes", "zclip(max_norm=inf)", "autoclip", "adagc"])
def test_a_learning_rule_acts_on_a_spike_below_any_fixed_limit(rule, run):
    draw = random.Random(rule + run)
    norms = [RUNS[run](step, draw) for step in range(STEPS)]
    assert shares_kept(rule, [*norms, 20 * max(norms[-100:])], resume_every=40)[-1] < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_growing_spikes_do_not_raise_skip_spikes_bar(seed):
    draw = random.Random(seed)
    norms = [RUNS["steady"](step, draw) for step in range(STEPS)]
    norms[100] = 0.2
    places = range(700, STEPS, 20)
    for count, place in enumerate(places):
        norms[place] = 0.43 * 1.5**count
    shares = shares_kept("skipspikes", norms, resume_every=40)
    assert [step for step, share in enumerate(shares) if share == 0] == [*places]


@pytest.mark.parametrize("early", [[40, 50], range(300, 310)], ids=["two early", "a burst"])
def test_spikes_that_were_accepted_do_not_blind_skip_spikes_for_good(early):
    draw = random.Random(0)
    norms = [RUNS["steady"](step, draw) for step in range(3000)]
    for step in early:
        norms[step] = 3
    norms[400::100] = [2] * 26
    shares = shares_kept("skipspikes", norms, resume_every=500)[400::100]
    # The ninth skip of one level would be one too many; see the next tests.
    first_skip = shares.index(0)
    assert first_skip <= 10 and shares[first_skip : first_skip + 8] == [0] * 8


def shares_of_rare_batches(rate, ordinary, spread, seed, steps=2000):
    """Batches at 100 times the norm begin at step 300. Returns the share kept of each."""
    draw = random.Random(seed)
    is_rare = [step >= 300 and draw.random() < rate for step in range(steps)]
    norms = [
        10 * draw.lognormvariate(0, spread) if rare else ordinary(step, draw)
        for step, rare in enumerate(is_rare)
    ]
    shares = shares_kept("skipspikes", [*norms, 1e4], resume_every=40)
    assert shares[-1] == 0
    assert shares == shares_kept("skipspikes", [*norms, 1e4], resume_every=steps + 1)
    return [share for share, rare in zip(shares, is_rare, strict=False) if rare]


@pytest.mark.parametrize(("spread", "most_skips"), [(0.1, 8), (1, 30)])
def test_skip_spikes_lets_a_second_task_train(spread, most_skips):
    shares = shares_of_rare_batches(0.3, RUNS["steady"], spread, seed=0)
    assert len(shares) > 450 and 8 <= shares.count(0) <= most_skips


@pytest.mark.parametrize("seed", range(4))
def test_skip_spikes_lets_a_rare_reward_through(seed):
    """In GRPO, a step without any reward has only the small gradient of the KL term."""
    shares = shares_of_rare_batches(0.02, RUNS["heavy-tailed"], 0.3, seed)
    assert shares.count(0) <= 12 and len(shares) > 20 and statistics.fmean(shares[12:]) > 0.8


def test_autoclip_follows_a_lasting_rise():
    draw = random.Random(0)
    norms = [RUNS["steady"](step, draw) * (1e-6 if step < 300 else 1) for step in range(400)]
    assert min(shares_kept("autoclip", norms, resume_every=40)[333:]) > 0.4


def test_skip_spikes_skips_next_to_nothing_of_a_heavy_tail():
    from gradclip._rules.running import replay

    draw = random.Random(0)
    norms = [math.exp(draw.gauss(0, 0.9)) for _ in range(20_000)]
    assert sum(skipped for _, skipped in replay(Rule.parse("skipspikes"), norms)) < 40
