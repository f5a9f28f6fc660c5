"""A fused step, in which a GPU decides by the rules' forecasts, beside the rules on the host."""

import math
import random

import pytest
import torch

from exact import DEVICE, with_grad
from gradclip import Clipper

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore:gradclip skipped")]

RULES = [
    "skipabove(9) + norm(2)",
    "skipspikes(window=6, sigmas=2)",
    "skipabove(50) + skipspikes(window=6, sigmas=2) + zclip(warmup_steps=3, max_norm=3)",
    "zclip(warmup_steps=2, z_threshold=1, max_norm=inf)",
    "zclip(warmup_steps=2, norm_type=1) + skipabove(0.9)",  # This order cannot be forecast.
    "autoclip(percentile=37, history=5)",
    "autoclip(percentile=0, history=1)",
    "autoclip(percentile=100, history=4, norm_type=inf)",
]


def sizes(seed):
    choose = random.Random(seed)
    odd = [0, math.nan, 8, 100]
    return [
        choose.choice(odd) if choose.random() < 0.25 else choose.uniform(1, 2) for _ in range(24)
    ]


def train(rule, on_host, scaled):
    torch.manual_seed(0)
    main, other = with_grad([0] * 3), with_grad([0] * 2)
    groups = [{"params": [other], "rule": "autoclip"}] if scaled else []
    clipper = Clipper([main, other], rule, groups=groups)
    optimizer = torch.optim.SGD([main, other], 0.1, fused=True)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=8, enabled=scaled)
    reports, states = [], []
    for step, size in enumerate(sizes(rule)):
        for parameter in (main, other):
            parameter.grad = scaler.scale((size * torch.randn(len(parameter))).to(DEVICE))
        if on_host:
            reports.append(clipper.prepare(optimizer, scaler=scaler).step())
        else:
            reports.append(clipper.step(optimizer, scaler=scaler))
        if step % 7 == 3:
            states.append(dict(clipper.state_dict()))
            clipper.load_state_dict(states[-1])
    outcomes = [(each.grad_norm, each.skip_reason, each.factor, each.limit) for each in reports]
    return outcomes, states, scaler.get_scale(), main.tolist(), other.tolist()


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_the_same_decisions_and_weights_to_the_bit(rule, scaled):
    assert train(rule, False, scaled) == train(rule, True, scaled)
