"""Rules from outside the package, and resuming with other rules or models."""

import gc
import math
import weakref

import pytest
import torch
import torch.distributed as dist
from test_state import Previous
from torch import nn

from exact import DEVICE, assert_close, with_grad
from gradclip import (
    Action,
    AdaGC,
    Attachment,
    AutoClip,
    Clipper,
    Needs,
    Norm,
    Rule,
    SkipSpikes,
    ZClip,
)
from ranks import on_ranks

pytestmark = pytest.mark.any_device


class EachTensor(Rule):
    needs = Needs(tensor_norms=True)

    def decide(self, measured):
        limits = [1 if name == "a" else 2 for name in measured.names]
        pairs = zip(limits, measured.tensor_norms, strict=True)
        return Action(factors=[min(1, limit / norm) for limit, norm in pairs])


class EachRow(Rule):
    needs = Needs(row_norms=True)

    def decide(self, measured):
        ratios = torch.tensor(measured.weight_row_norms) / torch.tensor(measured.row_norms)
        return Action(factors=ratios.clamp(max=1), clamp=0.75)


def test_rules_for_each_tensor_and_each_row():
    model = {"a": with_grad([3, 4]), "b": with_grad([6, 8])}
    assert Clipper(model, EachTensor()).clip().factor == pytest.approx(0.2)
    assert_close(torch.cat([p.grad for p in model.values()]), [0.6, 0.8, 1.2, 1.6])
    parameter = with_grad(
        torch.tensor([[3, 0.1], [4, 0]], device=DEVICE).T, weight=[[1, 0], [1, 0]]
    )
    Clipper(parameter, EachRow()).clip()
    assert_close(parameter.grad, [[0.6, 0.75], [0.1, 0]])


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (Action(factors=[0.5]), "one factor for each"),
        (Action(clamp=-1), "clamp"),
        (Action(limit=math.nan), "limit"),
    ],
)
def test_a_bad_action(action, words):
    with pytest.raises(ValueError, match=words):
        Clipper(with_grad([1]), lambda norm: action).clip()


def test_a_built_in_rule_can_be_called_and_overridden():
    class Halved(ZClip):
        def limit(self, norm):
            return super().limit(norm) / 2

    assert (ZClip().limit(3), Norm(2).limit(3)) == (1, 2)
    rule, parameter = Halved(), with_grad([3, 4])
    first, second = Clipper(parameter, rule), Clipper(parameter, rule)
    assert first.clip().limit == 0.5
    assert_close(parameter.grad, [0.3, 0.4])
    assert second.state_dict()["learned"]["0/0"]["values"] == [0, 0, 0]
    second.load_state_dict(first.state_dict())
    assert second.state_dict()["learned"]["0/0"]["values"] == [1, 5, 0]


def test_one_rule_with_state_in_two_clippers():
    rule = Previous()
    first, second = Clipper(with_grad([0.5]), rule), Clipper(with_grad([0.25]), rule)
    assert [clipper.clip().limit for clipper in (first, second, first, second)] == [1, 1, 0.5, 0.25]
    assert rule.norms == [0.5, 0.5]


def test_a_rule_that_refers_to_its_clipper_keeps_no_model_alive():
    model = nn.Linear(1, 1)
    model.clipper = Clipper(model, lambda norm, model=model: 1.0)
    model(torch.ones(1)).backward()
    model.clipper.clip()
    alive = weakref.ref(model.weight)
    del model
    gc.collect()
    assert alive() is None


def trained(rule, layers=1):
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(layers)))
    clipper = Clipper(model, rule)
    for step in range(3):
        for parameter in model.parameters():
            parameter.grad = torch.full_like(parameter, step + 1.0)
        clipper.clip()
    return clipper


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("saved", "resumed"),
    [
        (Norm(1), Norm(2)),
        (ZClip(), ZClip(z_threshold=4, max_norm=math.inf)),
        (AutoClip(10, 5), AutoClip(90, 5)),
        (SkipSpikes(), SkipSpikes(sigmas=9)),
        (AdaGC(), AdaGC(relative_limit=2)),
    ],
)
def test_resuming_with_another_threshold_and_an_added_layer(saved, resumed):
    state, clipper = trained(saved).state_dict(), trained(resumed, layers=2)
    clipper.load_state_dict(state)
    for key, learned in state["learned"].items():
        now = clipper.state_dict()["learned"][key]
        assert now.get("values") == learned.get("values")
        added = {"1.weight": 0, "1.bias": 0} if "averages" in learned else {}
        assert now.get("averages", {}) == {**learned.get("averages", {}), **added}
    assert clipper.clip().step == 4


@pytest.mark.parametrize("other", [None, [ZClip(), AutoClip()], [ZClip(0.5), Previous()]])
def test_resuming_with_another_rule(other):
    state, fresh = trained([ZClip(), Previous()]).state_dict(), Clipper(nn.Linear(2, 2), other)
    with pytest.raises(ValueError, match="strict=False"):
        fresh.load_state_dict(state)
    expected = fresh.state_dict()["learned"]
    with pytest.warns(UserWarning, match="starts afresh"):
        fresh.load_state_dict(state, strict=False)
    kept = [] if other is None else ["0/0"] if other[0] == ZClip() else ["0/1"]
    expected.update({key: state["learned"][key] for key in kept})
    assert (fresh.state_dict()["steps"], fresh.state_dict()["learned"]) == (3, expected)


class LoggingSkipSpikes(SkipSpikes):
    def decide(self, measured):
        return super().decide(measured)


class RenamedSkipSpikes(SkipSpikes):
    pass


class SkipByTensor(Rule):
    needs = Needs(tensor_norms=True)

    def decide(self, measured):
        return Action(skip=max(measured.tensor_norms) > 100)


def moves_in_a_trainer(rule, norms, limits=(1,), algorithm="norm"):
    """Returns each step's move. `limits` are those of the trainer's clip calls in one step."""
    parameter, attachment = with_grad([0]), Attachment(rule)
    optimizer, moves = torch.optim.SGD([parameter], 1), []
    for norm in norms:
        parameter.data.zero_()
        parameter.grad.fill_(norm)
        for limit in limits:
            attachment.prepare(
                "0", [parameter], optimizer, limit=limit, algorithm=algorithm, same_step=True
            ).apply()
        attachment.step("0", [parameter], optimizer)
        moves.append(-parameter.item())
    return pytest.approx(moves, rel=1e-5)


@pytest.mark.filterwarnings("error", "ignore:gradclip skipped")
@pytest.mark.parametrize("algorithm", ["norm", "value"])
@pytest.mark.parametrize("limits", [(1,), (math.inf, 1)])
@pytest.mark.parametrize(
    "rule",
    [
        LoggingSkipSpikes(window=4),
        RenamedSkipSpikes(window=4),
        SkipByTensor(),
        lambda norm: Action(skip=norm > 100),
        ["skipabove(100)", lambda norm: math.inf],
    ],
)
def test_any_rule_that_only_skips_keeps_the_trainers_limit(rule, limits, algorithm):
    assert moves_in_a_trainer(rule, [5, 6, 7, 500, 0.5], limits, algorithm) == [1, 1, 1, 0, 0.5]


@pytest.mark.parametrize("limits", [(1,), (math.inf, 1), (None, 1)])
@pytest.mark.parametrize(
    ("rule", "moves"),
    [
        (lambda norm: 6.0, [5, 6]),
        (lambda norm: Action(clamp=6), [5, 6]),
        (EachTensor(), [2, 2]),
        ([lambda norm: Action(), Norm(6)], [5, 6]),
        (lambda norm: Action(limit=3) if norm > 6 else Action(), [1, 3]),
    ],
)
def test_a_rule_replaces_the_trainers_limit_in_the_steps_in_which_it_clips(rule, moves, limits):
    with pytest.warns(UserWarning, match="replaces the limit"):
        assert moves_in_a_trainer(rule, [5, 8], limits) == moves


@on_ranks(2)
@pytest.mark.filterwarnings("ignore:.*replaces the limit")
def test_factors_on_one_stage_replace_the_trainers_limit_on_all():
    class HalveFirstStage(Rule):
        needs = Needs(tensor_norms=True)

        def decide(self, measured):
            return Action(factors=[0.5] if dist.get_rank() == 0 else [])

    parameter = with_grad([8])
    attachment = Attachment(HalveFirstStage(), sharded_over=dist.group.WORLD)
    attachment.prepare("0", {f"stage{dist.get_rank()}": parameter}, limit=1).apply()
    assert parameter.grad.item() == [4, 8][dist.get_rank()]


def test_each_rules_warnings_are_shown_once_however_they_begin():
    def warner(*endings):
        def rule(norm):
            ending = endings[int(norm) % len(endings)]
            return Action(warning=f"The gradient norm is unusual at {norm}: {ending}")

        return rule

    parameter = with_grad([0])
    clipper = Clipper(parameter, [warner("limit 1"), warner("limit 2"), warner("low", "high")])
    with pytest.warns(UserWarning) as caught:
        for norm in range(2, 12):
            parameter.grad.fill_(norm)
            clipper.clip()
    endings = [str(each.message).partition(": ")[2] for each in caught]
    assert endings == ["limit 1", "limit 2", "low", "high"]
