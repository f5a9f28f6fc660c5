"""Rules from text and mappings."""

import math

import pytest
import torch
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import gradclip
from gradclip import AGC, AdaGC, AutoClip, Norm, Rule, Value, ZClip


@pytest.mark.parametrize(
    ("spec", "rules"),
    [
        ("zclip", [ZClip()]),
        (" NORM( 1e+1, Norm_Type = -INF )\n", [Norm(10, -math.inf)]),
        ("AutoClip(history=64)\n + value(.5)+ada_gc", [AutoClip(history=64), Value(0.5), AdaGC()]),
        ("[agc(eps='1e-2'), norm(2)]", [AGC(eps=0.01), Norm(2)]),
        ({"Name": "ZClip", "max_norm": 2, "EPS": "1e-8"}, [ZClip(max_norm=2, eps=1e-8)]),
        (
            [{"name": "auto-clip"}, "agc + norm(1)", Value(3)],
            [AutoClip(), AGC(), Norm(1), Value(3)],
        ),
        ("zclip(max_norm=off) + norm(None)", [ZClip(max_norm=math.inf), Norm(math.inf)]),
        ({"name": "zclip", "max_norm": False}, [ZClip(max_norm=math.inf)]),  # YAML's `off`.
        ("None", [Norm(math.inf)]),
    ],
)
def test_the_forms(spec, rules):
    assert Rule.parse(spec, limit=7) == rules
    assert not Rule.wants_limit(spec)


@pytest.mark.parametrize(
    "spec", ["agc + zclip(max_norm=AUTO)", [{"name": "norm", "max_norm": "auto"}]]
)
@pytest.mark.parametrize(
    ("limit", "cap"), [(0.5, 0.5), (None, math.inf), (0, math.inf), (-1, math.inf)]
)
def test_auto_is_the_frameworks_limit(spec, limit, cap):
    assert Rule.wants_limit(spec) and Rule.parse(spec, limit)[-1].max_norm == cap


@pytest.mark.parametrize("rule", [Norm(1e-7, "inf"), Value(2), ZClip(max_norm=math.inf), AdaGC()])
def test_a_rule_reads_back_from_its_repr(rule):
    assert Rule.parse(repr(rule)) == [rule]


def test_a_rule_of_ones_own_is_found_but_hides_no_built_in_one():
    class Halve(Rule):
        def __init__(self, mode="fast", steps=1):
            self.settings = mode, steps

    class NORM(Rule):
        pass

    own, built_in = Rule.parse([{"name": "halve", "mode": "Slow", "steps": "3"}, "norm(1)"])
    assert (type(own), own.settings, built_in) == (Halve, ("Slow", 3), Norm(1))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("zclap", "no rule 'zclap'. The rules are AGC, AdaGC, .*ZClip"),
        ("rule", "no rule 'rule'"),
        ("norm", "Norm: missing a required argument: 'max_norm'"),
        ("norm(limit=1)", "Norm: .*'limit' .its settings: max_norm, norm_type"),
        ("norm(1, max_norm=2)", "multiple values"),
        ("norm(max_norm=1, MAX_NORM=2)", "given twice"),
        ("norm(-1)", "Norm: max_norm"),
        ("norm(big)", "Norm: .*'big'"),
        ("norm(true)", "must be a number"),
        ("norm(" + "9" * 400 + ")", "Norm: .*too large"),
        ("", "cannot read"),
        ("norm(1", "cannot read"),
        ("norm(1) * 2", "cannot read"),
        ("norm(print('ran'))", "cannot read"),
        ("norm(1)+" * 200, "at most 1,000"),
        ({"max_norm": 1}, "needs one 'name'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_cause(spec, words):
    with pytest.raises(ValueError, match=words):
        Rule.parse(spec)


def test_another_type_is_refused():
    with pytest.raises(TypeError, match="text, a mapping or a list"):
        Rule.parse(["zclip", 1.0])


def nested(depth, inner="norm(1)"):
    for _ in range(depth):
        inner = [inner]
    return inner


def aliases(inner):
    """Thirty lines that stand for 9**30 values."""
    lines = [f"- &a0 {inner}"]
    lines += [f"- &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 31)]
    return yaml.safe_load("\n".join(lines))[-1]


BAD_RULES = {
    "deep": lambda: nested(5000),
    "endless": lambda: yaml.safe_load("&a [*a]"),
    "aliases": lambda: aliases("norm(1)"),
    "aliases of nothing": lambda: aliases("[]"),
    "aliases as the name": lambda: {"name": aliases("norm")},
    "aliases as a setting": lambda: {"name": "norm", "max_norm": aliases("1")},
    "a long name": lambda: {"name": "x" * 10**6},
    "a long key": lambda: {"name": "zclip", "x" * 10**6: 1},
    "a long setting": lambda: {"name": "norm", "max_norm": "x" * 10**6},
    "many keys": lambda: dict.fromkeys(map(str, range(10**4))),
    "deep text": lambda: "norm(" + "-" * 990 + "1)",
    "a huge number": lambda: 10**5000,
    "a huge limit": lambda: {"name": "norm", "max_norm": 10**5000},
    "a huge window": lambda: "skipspikes(window=1e30)",
    "an endless warm-up": lambda: "zclip(warmup_steps=inf)",
}


@pytest.mark.parametrize("name", BAD_RULES)
def test_a_refusal_is_short_at_each_entry_point(name):
    rule, parameter = BAD_RULES[name](), torch.nn.Parameter(torch.zeros(1))
    for call in (
        lambda: Rule.parse(rule),
        lambda: gradclip.Clipper(parameter, rule),
        lambda: gradclip.Clipper(parameter, groups=[{"params": parameter, "rule": rule}]),
        lambda: gradclip.attach(torch.optim.SGD([parameter]), rule=rule),
    ):
        with pytest.raises((TypeError, ValueError)) as refusal:
            call()
        assert len(str(refusal.value)) < 500 and "incompatible" not in str(refusal.value)


def test_lists_in_lists_keep_their_order():
    spec = [nested(100), ["value(2)", ["norm(3)"]], "agc"]
    assert Rule.parse(spec) == [Norm(1), Value(2), Norm(3), AGC()]


@pytest.mark.parametrize("huge", [2**63, -(10**30), 10**5000, math.inf, math.nan], ids=range(5))
@pytest.mark.parametrize(("rule", "setting"), [(AutoClip, "history"), (AdaGC, "warmup_steps")])
def test_a_huge_count_is_refused_by_name(rule, setting, huge):
    with pytest.raises(ValueError, match=f"^{setting} .{{,70}}$"):
        rule(**{setting: huge})


PIECES = [
    "norm",
    "zclip",
    "(",
    ")",
    "+",
    "-",
    ",",
    "=",
    "1",
    "auto",
    "max_norm",
    "[",
    "]",
    "*",
    "''",
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map(" ".join))
def test_any_text_gives_rules_or_a_value_error(text):
    try:
        rules = Rule.parse(text, 1)
    except ValueError as error:
        assert str(error)
    else:
        assert rules and all(isinstance(rule, Rule) for rule in rules)
