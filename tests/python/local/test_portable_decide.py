"""The portable path repeats the C++ decision in torch's operators. This holds the two together."""

import math
import random
import struct

import pytest
import torch

from exact import assert_close
from gradclip import _native
from gradclip._backend import portable as _portable
from portable import (
    CPU,
    FIRST_LIMB,
    HEADER_WORDS,
    INF,
    KEY,
    NAN,
    NORM_WORDS,
    ROUGH,
    SETTINGS,
    UNIT_BIT,
    imitate,
    limbs_of,
)

ORDERS = (2.0, 1.0, math.inf, -math.inf, 0.0, 3.0, -1.5)
SCHEDULE, LOSS_SCALE, DIGEST_RANGE = 4, 6, 2**40


def partial_norm(rng, order, reach):
    """Words as several ranks add them up. The norm is within 2^reach of 1, and often near a tie."""
    words = [0] * NORM_WORDS
    words[ROUGH] = 1
    for flag in (NAN, INF):
        words[flag] = int(rng.random() < 0.02)
    if rng.random() < 0.05:
        return words
    edges = [e for e in (-151, -150, -149, -127, 126, 127, 128, 1022, 1023) if abs(e) <= reach]
    exponent = rng.choice(
        [rng.randint(-3, 3), rng.randint(-reach, reach), rng.choice(edges or [0])]
    )
    digits = rng.choice([rng.getrandbits(52), rng.getrandbits(23) << 29 | 2**28, 2**52 - 1]) | 2**52
    if math.isinf(order):
        norm = math.ldexp(digits, min(exponent, 1023) - 52)
        (bits,) = struct.unpack("q", struct.pack("d", norm))
        words[KEY] = bits if order > 0 else 2**63 - 1 - bits
        return words
    power = 2 if order == 2 else 1
    if order not in (1, 2):
        exponent = rng.randint(0, 30)
    total = digits**power << power * (exponent - 52) + UNIT_BIT
    share = total * rng.randrange(100) // 100
    words[FIRST_LIMB:] = map(sum, zip(limbs_of(share), limbs_of(total - share), strict=True))
    return words


def case(seed, reach):
    """A message, an order, groups and the other arguments of `decide`."""
    rng = random.Random(seed)
    order, skips = rng.choice(ORDERS), rng.random() < 0.7
    groups = [
        (rng.choice([0, 1e-6, 1, 3, 1e9, math.inf]), rng.choice([0, 1e-6]), rng.random() < 0.2)
        for _ in range(rng.choice([1, 1, 2, 4]) if skips else 1)
    ]
    scale = rng.choice([1.0, 1.0, 1.0, 65536.0, 1000.0, 2.0**-20]) if skips else 1.0
    ranks, schedule = rng.randint(1, 4), rng.randrange(DIGEST_RANGE)
    message = torch.zeros(HEADER_WORDS, dtype=torch.int64)
    for _ in range(ranks):
        header = [int(rng.random() < chance) for chance in (0.02, 0.2, 0.2, 0)] + [0] * 8
        digest = schedule ^ (rng.random() < 0.02)
        header[SCHEDULE : SCHEDULE + 2] = digest, DIGEST_RANGE - digest
        its_scale = torch.tensor([scale * (2 if rng.random() < 0.02 else 1)])
        its = _portable.new_message(header, HEADER_WORDS, its_scale, CPU)
        message = torch.maximum(message, its) if math.isinf(order) else message + its
    words = [word for _ in groups for word in partial_norm(rng, order, reach)]
    if skips and rng.random() < 0.05:
        scale = rng.choice([0.0, -1.0, math.inf, math.nan])
    peak = rng.uniform(1, 2) * 2 ** rng.randint(-50, 50)
    settings = SETTINGS | {
        "float64": rng.random() < 0.2,
        "skips": skips,
        "tolerance": rng.choice([0, 0, 0.5]),
        "schedule": schedule,
        "shared": rng.random() < 0.5,
        "peak": peak if rng.random() < 0.9 else rng.choice([0.0, math.inf if reach > 128 else 0.0]),
        "loss_scale": scale,
    }
    return torch.cat([message, torch.tensor(words)]), order, groups, settings


def both_decisions(seed, reach, dtype):
    message, order, groups, settings = case(seed, reach)
    alone = settings.pop("alone")
    expected = _native.decide_on_host(message.tolist(), order, groups, **settings)
    if seed % 2:
        settings["peak"] = torch.tensor([settings["peak"]], dtype=dtype)
    if seed % 2 and settings["skips"]:
        settings["loss_scale"] = torch.tensor([settings["loss_scale"]])
    actual = _portable.decide(message, order, groups, alone=alone, **settings)
    return order, actual, expected


def test_the_same_bits_as_the_core():
    skipped = 0
    for seed in range(1500):
        order, actual, expected = both_decisions(seed, 1030, torch.float64)
        tolerance = 1e-14 if order in (3, -1.5) else 0  # Libraries differ in pow's last bits.
        factors, *others = (None if result is None else result.tolist() for result in actual)
        # Factors this small come from norms past float64's range, which only the core rounds.
        assert factors == pytest.approx(expected[0], tolerance, 1e-280, nan_ok=True), seed
        for mine, theirs in zip(others, expected[1:], strict=True):
            assert mine is None or mine == pytest.approx(theirs, tolerance, 0, nan_ok=True), seed
        skipped += expected[4][0]
    assert 150 < skipped < 750


@pytest.mark.parametrize("kind", ["float32", "lazy"])
def test_close_to_the_core_without_float64(kind, monkeypatch):
    imitate(kind, monkeypatch)
    for seed in range(400):
        _, actual, expected = both_decisions(seed, 80, torch.float32)
        assert_close(actual[0].double().view(-1, 2).prod(1), expected[0][::2])
        assert_close(actual[2], expected[2])
        assert actual[4] is None or actual[4].tolist() == expected[4]
