"""Saving and resuming."""

import json
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from gradclip import AdaGC, AutoClip, Clipper, Norm, Rule, ZClip
from stored import assert_covers


class Previous(Rule):
    def __init__(self):
        self.norms = [1.0]

    def limit(self, norm):
        self.norms = [norm, self.norms[0]]
        return self.norms[1]

    def state_dict(self):
        return {"norms": self.norms}

    def load_state_dict(self, state):
        self.norms = state["norms"]


def rules():
    return [ZClip(warmup_steps=2), AutoClip(history=4), AdaGC(warmup_steps=2), Previous()]


def run(clipper, model, steps):
    results = []
    for step in steps:
        for i, parameter in enumerate(model.parameters()):
            parameter.grad = torch.full_like(parameter, (1 + (step * (i + 3)) % 7) / 16)
        results.append((clipper.clip().as_dict(), model.weight.grad.tolist()))
    return results


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("how", ["torch", "json", "dcp"])
def test_resumes_bit_for_bit(how, tmp_path):
    model = nn.Linear(2, 2)
    first, second = Clipper(torch.compile(model, backend="eager"), rules()), Clipper(model, rules())
    run(first, model, range(6))
    if how == "torch":
        torch.save(first.state_dict(), tmp_path / "state")
        second.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
    elif how == "json":
        second.load_state_dict(json.loads(json.dumps(first.state_dict(), allow_nan=False)))
    else:
        dcp.save({"clipper": first}, checkpoint_id=tmp_path)
        dcp.load({"clipper": second}, checkpoint_id=tmp_path)
    assert run(second, model, range(6, 12)) == run(first, model, range(6, 12))


def test_version_1_still_loads():
    state = json.loads((Path(__file__).parent / "state_v1.json").read_text())
    clipper = Clipper(nn.Linear(2, 2), rules())
    clipper.load_state_dict(state)
    assert_covers(clipper.state_dict()["learned"], state["learned"])
    assert clipper.clip().step == 7


def damaged(state):
    state["learned"]["0/2"]["averages"]["bias"] = -1.0


@pytest.mark.parametrize(
    ("source", "change", "words"),
    [
        (lambda: Clipper(nn.Linear(2, 2), Norm(1)), None, "from the rule Norm"),
        (lambda: Clipper(nn.Linear(2, 2), [ZClip(0.5), *rules()[1:]]), None, "alpha=0.5"),
        (lambda: Clipper(nn.Linear(3, 2), rules()), None, "'weight' had 6 elements"),
        (lambda: Clipper(nn.Linear(2, 2, bias=False), rules()), None, "another model.*'bias'"),
        (None, lambda state: state.update(version=2), "version 2"),
        (None, lambda state: state.update(steps="3"), "'steps' cannot be '3'"),
        (None, lambda state: state.pop("learned"), "lacks 'learned'"),
        (None, lambda state: state.update(steps=-1), "not a count"),
        (None, lambda state: state["learned"]["0/3"].update(own={}), "lacks 'norms'"),
        (None, damaged, "negative"),
    ],
)
def test_foreign_state_is_refused_and_changes_nothing(source, change, words):
    model = nn.Linear(2, 2)
    clipper = Clipper(model, rules())
    state = (source() if source else clipper).state_dict()
    if change:
        change(state)
    run(clipper, model, range(3))
    before = clipper.state_dict()
    with pytest.raises(ValueError, match=words):
        clipper.load_state_dict(state)
    assert clipper.state_dict() == before


def test_a_shorter_list_without_names_is_refused_unless_a_framework_checked_the_model():
    parameters = list(nn.Linear(2, 2).parameters())
    state, shorter = Clipper(parameters, AdaGC()).state_dict(), Clipper(parameters[1:], AdaGC())
    state["steps"] = 5
    with pytest.raises(ValueError, match="longer list"):
        shorter.load_state_dict(state)
    shorter._state.load_from_checkpoint(state, strict=True, model_was_checked=True)
    assert shorter.state_dict()["steps"] == 5


def test_under_a_framework_any_rule_may_follow_a_fixed_one():
    model = nn.Linear(2, 2)
    fixed, adaptive = Clipper(model, Norm(1)), Clipper(model, ZClip())
    run(fixed, model, range(3))
    adaptive._state.load_from_checkpoint(
        fixed.state_dict(), strict=True, may_follow_fixed_rule=True
    )
    with pytest.warns(UserWarning, match="afresh"):
        adaptive.flush()
    assert adaptive.state_dict() == {**Clipper(model, ZClip()).state_dict(), "steps": 3}


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=5,
)


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_fuzzed_state_is_refused_or_works(data):
    model = nn.Linear(2, 2)
    clipper = Clipper(model, rules()[:3])
    run(clipper, model, range(3))
    before, holder, key = clipper.state_dict(), {"state": clipper.state_dict()}, "state"
    inner = holder
    while isinstance(inner[key], dict | list) and inner[key] and data.draw(st.integers(0, 5)):
        inner = inner[key]
        key = data.draw(
            st.sampled_from(list(inner) if isinstance(inner, dict) else range(len(inner)))
        )
    inner[key] = data.draw(ANY_JSON)
    try:
        clipper.load_state_dict(holder["state"])
    except ValueError:
        assert clipper.state_dict() == before
    json.dumps([run(clipper, model, range(2)), clipper.state_dict()], allow_nan=False)
