"""Rules from text and mappings."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradclip import AGC, AdaGC, AutoClip, Norm, Rule, Value, ZClip
from gradclip._rule_text import parse_rules, wants_limit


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
    assert parse_rules(spec, limit=7) == rules
    assert not wants_limit(spec)


@pytest.mark.parametrize(
    "spec", ["agc + zclip(max_norm=AUTO)", [{"name": "norm", "max_norm": "auto"}]]
)
@pytest.mark.parametrize(
    ("limit", "cap"), [(0.5, 0.5), (None, math.inf), (0, math.inf), (-1, math.inf)]
)
def test_auto_is_the_frameworks_limit(spec, limit, cap):
    assert wants_limit(spec) and parse_rules(spec, limit)[-1].max_norm == cap


@pytest.mark.parametrize("rule", [Norm(1e-7, "inf"), Value(2), ZClip(max_norm=math.inf), AdaGC()])
def test_a_rule_reads_back_from_its_repr(rule):
    assert parse_rules(repr(rule)) == [rule]


def test_a_rule_of_ones_own_is_found_but_hides_no_built_in_one():
    class Halve(Rule):
        def __init__(self, mode="fast", steps=1):
            self.settings = mode, steps

    class NORM(Rule):
        pass

    own, built_in = parse_rules([{"name": "halve", "mode": "Slow", "steps": "3"}, "norm(1)"])
    assert (type(own), own.settings, built_in) == (Halve, ("Slow", 3), Norm(1))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("zclap", "no rule 'zclap'; the rules are AGC, AdaGC, .*ZClip"),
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
        parse_rules(spec)


def test_another_type_is_refused():
    with pytest.raises(TypeError, match="text, a mapping or a list"):
        parse_rules(["zclip", 1.0])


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
        rules = parse_rules(text, 1)
    except ValueError as error:
        assert str(error)
    else:
        assert rules and all(isinstance(rule, Rule) for rule in rules)
