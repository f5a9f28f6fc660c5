"""Accelerate, with several clips or optimizers in a step."""

import copy
import json
import math
import pickle
import random
from typing import ClassVar

import pytest
import torch
from accelerate import Accelerator
from torch import nn
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict
from torch.optim.optimizer import _global_optimizer_pre_hooks

import accelerated
import gradclip

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:gradclip skipped", "ignore:.*replaces the limit"
)


@pytest.fixture(autouse=True)
def detach_afterwards():
    yield
    while Run.handles:
        Run.handles.pop().detach()


class Run:
    """Two weights that start at 0, and SGD at rate 1, so that a weight is minus its steps."""

    handles: ClassVar = []

    def __init__(self, optimizers=1, scale=None, dtype=None, prepared=True, parts=1, **options):
        accelerated.reset("single")
        self.accelerator = Accelerator(cpu=True, gradient_accumulation_steps=parts)
        self.accelerator.scaler = scale and torch.amp.GradScaler("cpu", init_scale=scale)
        self.handle = gradclip.attach(self.accelerator, **options)
        self.handles.append(self.handle)
        self.model = self.accelerator.prepare(
            nn.ParameterList(nn.Parameter(torch.zeros(2, dtype=dtype)) for _ in range(2))
        )
        owned = [[p] for p in self.model] if optimizers == 2 else [self.model.parameters()]
        wrap = self.accelerator.prepare if prepared else lambda optimizer: optimizer
        self.optimizers = [wrap(torch.optim.SGD(each, 1)) for each in owned]

    def backward(self, first, second=(0.0, 0.0)):
        pairs = zip(self.model, (first, second), strict=True)
        self.accelerator.backward(sum(((p + 1) * torch.tensor(v)).sum() for p, v in pairs))

    def clip(self, limit, which=slice(None)):
        return self.accelerator.clip_grad_norm_(list(self.model)[which], limit).item()

    def step(self):
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    @property
    def moved(self):
        return pytest.approx([-x for p in self.model for x in p.tolist()], rel=1e-5)

    def log(self, path):
        self.handle.detach()
        lines = map(json.loads, path.read_text().splitlines())
        return [line for line in lines if "step" in line]


@pytest.mark.parametrize(
    ("rule", "prepared"),
    [
        (None, True),
        (None, False),
        ("autoclip(percentile=100) + norm(1)", True),
        ("norm(auto)", True),
    ],
)
def test_measuring_and_then_clipping_is_one_step(rule, prepared, tmp_path):
    run = Run(rule=rule, prepared=prepared, log=tmp_path / "log")
    for _ in range(2):
        run.backward([3.0, 4.0])
        assert [run.clip(math.inf), run.clip(1)] == [5, 5]
        run.step()
    assert run.moved == [1.2, 1.6, 0, 0]
    lines = [(x["step"], x["grad_norm"], x["clipped"]) for x in run.log(tmp_path / "log")]
    assert lines == [(1, 5, True), (2, 5, True)]


def test_by_value_and_then_by_norm():
    run = Run()
    run.backward([3.0, 40.0])
    run.accelerator.clip_grad_value_(run.model.parameters(), 4)
    run.clip(1)
    run.step()
    assert run.moved == [0.6, 0.8, 0, 0] and run.handle.report.step == 1


@pytest.mark.parametrize("scale", [None, 64])
def test_measuring_single_layers_is_no_step(scale, tmp_path):
    run = Run(scale=scale, rule="norm(1)", log=tmp_path / "log")
    run.backward([3.0, 0.0], [0.0, 4.0])
    assert [run.clip(math.inf, slice(i, i + 1)) for i in range(2)] == [3, 4]
    run.step()
    assert run.moved == [0.6, 0, 0, 0.8]
    assert [line["grad_norm"] for line in run.log(tmp_path / "log")] == [5]


@pytest.mark.parametrize("scale", [None, 64])
def test_each_layer_has_its_own_limit(scale):
    run = Run(scale=scale)
    run.backward([3.0, 4.0], [3.0, 4.0])
    assert [run.clip(1, slice(1)), run.clip(2, slice(1, 2))] == [5, 5]
    run.step()
    assert run.moved == [0.6, 0.8, 1.2, 1.6]


@pytest.mark.parametrize("scale", [None, 64])
@pytest.mark.parametrize("rule", [None, "autoclip(percentile=0) + norm(auto)"])
def test_subsets_that_are_clipped_apart_keep_their_norms(rule, scale, tmp_path):
    run = Run(scale=scale, rule=rule, log=tmp_path / "log")
    for _ in range(2):
        run.backward([12.0, 0.0], [3.0, 4.0])
        assert [run.clip(1, slice(1)), run.clip(1, slice(1, 2))] == [12, 5]
        run.step()
        assert run.handle.report.grad_norm == 5
    assert run.moved == [2, 0, 1.2, 1.6]
    assert [line["grad_norm"] for line in run.log(tmp_path / "log")] == [12, 5, 12, 5]


def test_a_clip_of_all_and_then_of_a_subset_keeps_the_first_norm(tmp_path):
    run = Run(log=tmp_path / "log")
    for _ in range(2):
        run.backward([12.0, 0.0], [3.0, 4.0])
        assert [run.clip(6.5), run.clip(1, slice(1))] == pytest.approx([13, 6])
        run.step()
    assert run.moved == [2, 0, 3, 4]
    assert [line["grad_norm"] for line in run.log(tmp_path / "log")] == pytest.approx([13, 6] * 2)


@pytest.mark.parametrize("edit_comes_last", [False, True])
@pytest.mark.parametrize(("factor", "moved"), [(1e6, [1, 0, 0.6, 0.8]), (math.nan, [0, 0, 0, 0])])
def test_an_edit_of_one_of_two_subsets_is_noticed(factor, moved, edit_comes_last):
    run = Run()
    run.backward([12.0, 0.0], [3.0, 4.0])
    run.clip(1, slice(1))
    calls = [lambda: run.model[0].grad.mul_(factor), lambda: run.clip(1, slice(1, 2))]
    for call in reversed(calls) if edit_comes_last else calls:
        call()
    run.step()
    assert run.moved == moved


@pytest.mark.parametrize("optimizers", [1, 2])
@pytest.mark.parametrize(("late", "moved"), [(1e6, [0, 0, 1, 0]), (math.nan, [0, 0, 0, 0])])
def test_a_backward_pass_after_the_clip(late, moved, optimizers):
    run = Run(optimizers)
    run.backward([0.0, 0.0], [3.0, 0.0])
    run.clip(1)
    run.backward([0.0, 0.0], [late, 0.0])
    run.step()
    assert run.moved == moved and run.handle.report.step == 1


def test_a_nan_between_two_optimizers_steps():
    run = Run(2)
    run.backward([3.0, 0.0], [0.0, 4.0])
    run.clip(1)
    run.optimizers[0].step()
    run.backward([0.0, 0.0], [math.nan, 0.0])
    run.optimizers[1].step()
    assert run.moved == [0.6, 0, 0, 0] and run.handle.report.skipped


@pytest.mark.parametrize("clips", ["never", "first", "before each step"])
def test_two_optimizers_on_one_scaler_when_the_first_overflows(clips):
    run = Run(2, scale=64)
    run.backward([math.inf, 0.0], [0.3, 0.4])
    for i in range(2) if clips == "first" else ():
        run.clip(10, slice(i, i + 1))
    for i, optimizer in enumerate(run.optimizers):
        if clips == "before each step":
            run.clip(10, slice(i, i + 1))
        optimizer.step()
    assert run.moved == [0, 0, 0.3, 0.4]
    assert [optimizer.step_was_skipped for optimizer in run.optimizers] == [True, False]
    assert run.accelerator.scaler.get_scale() == 32


def test_two_optimizers_on_one_scaler_with_one_clip():
    run = Run(2, scale=64)
    for first in (math.inf, 3.0, 3.0):
        run.backward([first, 0.0], [0.0, 4.0])
        run.clip(1)
        run.step()
    assert run.moved == [1.2, 0, 0, 1.6]
    assert (run.handle.report.step, run.accelerator.scaler.get_scale()) == (3, 32)


def test_each_optimizer_is_named_in_the_log(tmp_path):
    run = Run(2, rule="norm(1)", log=tmp_path / "log")
    run.backward([3.0, 0.0], [0.0, 4.0])
    run.step()
    lines = {line["name"]: line["grad_norm"] for line in run.log(tmp_path / "log")}
    assert lines == {"optimizer 0": 3, "optimizer 1": 4}


def test_the_log_has_the_mean_loss_of_a_step(tmp_path):
    run = Run(parts=2, rule="norm(1)", log=tmp_path / "log")
    for first in (2.0, 4.0):
        with run.accelerator.accumulate(run.model):
            run.backward([first, 0.0])
            run.step()
    assert [line["fields"]["loss"] for line in run.log(tmp_path / "log")] == [3]


def test_a_step_that_the_user_drops_is_counted():
    run = Run()
    for first in (math.nan, 3.0):
        run.backward([first, 4.0])
        if math.isfinite(run.clip(1)):
            run.step()
        run.optimizers[0].zero_grad()
    assert run.moved == [0.6, 0.8, 0, 0] and run.handle.report.step == 2


def test_an_unprepared_optimizer_skips_too():
    run = Run(prepared=False)
    with pytest.warns(UserWarning, match="skip"):
        for first in (math.nan, 3.0):
            run.backward([first, 4.0])
            run.clip(1)
            run.step()
    assert run.moved == [0.6, 0.8, 0, 0] and run.handle.report.step == 2


def refused_as_unprepared():
    return pytest.raises(RuntimeError, match=r"accelerator.prepare.*Prepare its optimizer")


@pytest.mark.parametrize("options", [{}, {"scale": 64}, {"parts": 2}])
@pytest.mark.parametrize("first_is_prepared", [False, True])
def test_a_rule_with_an_unprepared_optimizer_is_refused(first_is_prepared, options):
    run = Run(2, prepared=False, rule="norm(1)", **options)
    if first_is_prepared:
        run.optimizers[0] = run.accelerator.prepare(run.optimizers[0])
    assert not _global_optimizer_pre_hooks
    with refused_as_unprepared(), run.accelerator.accumulate(run.model):
        run.backward([3.0, 4.0], [3.0, 4.0])
        run.step()
    assert run.moved == [0, 0, 0, 0]


def test_an_unprepared_optimizer_is_refused_in_a_plain_backward_pass_until_detach():
    run = Run(prepared=False, rule="norm(1)")
    with refused_as_unprepared():
        sum(run.model).sum().backward()
    run.handle.detach()
    sum(run.model).sum().backward()


def test_an_unprepared_optimizer_is_refused_inside_its_closure():
    run = Run(prepared=False, rule="norm(1)")
    with refused_as_unprepared():
        run.optimizers[0].step(lambda: run.backward([3.0, 4.0]))
    assert run.moved == [0, 0, 0, 0]


@pytest.mark.parametrize("joins_prepared_optimizer", [False, True])
def test_a_layer_that_is_unfrozen_later(joins_prepared_optimizer):
    run = Run(2, prepared=False, rule="norm(1)")
    run.model[1].requires_grad_(False)
    run.optimizers = [run.accelerator.prepare(run.optimizers[0])]
    run.backward([3.0, 4.0])
    run.step()
    run.model[1].requires_grad_(True)
    if joins_prepared_optimizer:
        run.optimizers[0].add_param_group({"params": [run.model[1]]})
        run.backward([0.0, 0.0], [3.0, 4.0])
        run.step()
        assert run.moved == [0.6, 0.8, 0.6, 0.8]
    else:
        with refused_as_unprepared():
            run.backward([0.0, 0.0], [3.0, 4.0])


def test_a_rule_with_nothing_prepared_is_refused():
    accelerated.reset("single")
    accelerator, weight = Accelerator(cpu=True), torch.zeros(2, requires_grad=True)
    gradclip.attach(accelerator, rule="norm(1)")
    with refused_as_unprepared():
        accelerator.backward(weight.sum())


def test_a_prepared_teacher_without_gradients_needs_no_optimizer():
    run = Run(rule="norm(1)")
    teacher = run.accelerator.prepare(nn.Linear(2, 2))
    with torch.no_grad():
        teacher(torch.ones(2))
    run.backward([3.0, 4.0])
    run.step()
    assert run.moved == [0.6, 0.8, 0, 0]


@pytest.mark.parametrize("scale", [None, 64])
def test_a_step_of_the_raw_optimizer_ends_the_step_and_heeds_the_skip(scale):
    run = Run(scale=scale)
    raw, scaler = run.optimizers[0].optimizer, run.accelerator.scaler
    for step, first in enumerate((3.0, math.nan, 3.0), start=1):
        raw.zero_grad(set_to_none=False)
        run.backward([first, 4.0])
        run.clip(1)
        if scaler is None:
            raw.step()
        else:
            scaler.step(raw)
            scaler.update()
        assert (run.handle.report.step, run.handle.report.skipped) == (step, step == 2)
    assert run.moved == [1.2, 1.6, 0, 0]


def test_a_step_of_the_optimizer_inside_a_users_wrapper_ends_the_step():
    class Wrapper(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, {})
            self.inner = inner

    run = Run(prepared=False)
    inner = run.optimizers[0]
    run.accelerator.prepare(Wrapper(inner))
    for first in (3.0, math.nan, 3.0):
        inner.zero_grad(set_to_none=False)
        run.backward([first, 4.0])
        run.clip(1)
        inner.step()
    assert run.moved == [1.2, 1.6, 0, 0] and run.handle.report.step == 3


@pytest.mark.parametrize("scale", [None, 64])
def test_a_clip_while_accumulating_returns_the_norm_so_far(scale):
    run, norms = Run(parts=2, scale=scale), []
    for first in ([6.0, 8.0], [-6.0, 8.0]):
        with run.accelerator.accumulate(run.model):
            run.backward(first)
            norms.append(run.clip(1))
            run.step()
    assert norms == [5, 8] and run.moved == [0, 1, 0, 0] and run.handle.report.step == 1


@pytest.mark.parametrize("calls", [1, 2])
def test_a_rule_that_only_skips_takes_the_limits_order_and_eps(calls):
    run = Run(rule="skipabove(10)", norm_type="inf", eps=4)
    for first in ([3.0, 4.0], [8.0, 8.0]):
        run.backward(first)
        for _ in range(calls):
            run.clip(1)
        run.step()
    assert run.moved == [3 / 8, 4 / 8, 0, 0] and run.handle.report.skipped


@pytest.mark.parametrize("rule", ["norm(1)", "skipabove(auto)", "skipspikes + zclip"])
@pytest.mark.parametrize("option", [{"norm_type": 1}, {"eps": 1}])
def test_other_rules_have_their_own_order_and_eps(rule, option):
    with pytest.raises(ValueError, match="set them on the rule"):
        Run(rule=rule, **option)
    with pytest.raises(ValueError, match="set them on the rule"):
        gradclip.attach(torch.optim.SGD([torch.ones(1)]), rule="skipspikes", **option)


@pytest.mark.parametrize("unscaled_by", ["the scaler", "clip"])
def test_an_overflow_that_the_user_clamps_is_still_skipped(unscaled_by):
    run = Run(scale=64)
    run.backward([math.inf, 4.0])
    if unscaled_by == "clip":
        run.clip(1)
    else:
        run.accelerator.scaler.unscale_(run.optimizers[0].optimizer)
    run.model[0].grad.clamp_(-1, 1)
    run.step()
    assert run.moved == [0, 0, 0, 0] and run.handle.report.skip_reason == "overflow"
    assert run.accelerator.scaler.get_scale() == 32


@pytest.mark.parametrize("through", ["accelerate", "a list"])
@pytest.mark.parametrize("seed", range(20))
def test_no_sequence_of_calls_steps_by_more_than_the_limit(seed, through):
    choose, run = random.Random(seed), Run(2, rule="norm(1)")
    if through == "a list":
        run.handle.detach()
        run.optimizers = [each.optimizer for each in run.optimizers]
        gradclip.attach(run.optimizers, rule="norm(1)")
    values, steps = [0.0, 0.1, 3.0, 1e6] * 4 + [math.nan], 0
    for move in choose.choices(["backward", "edit", "clip", "step", "step", "zero"], k=80):
        i = choose.randrange(2)
        weight, before = run.model[i], run.model[i].detach().clone()
        if move == "backward":
            run.backward([choose.choice(values), 1.0], [choose.choice(values), 1.0])
        elif move == "edit" and weight.grad is not None:
            weight.grad.add_(choose.choice(values))
        elif move == "clip" and through == "accelerate":
            run.clip(choose.choice([1, math.inf]), choose.choice([slice(None), slice(i, i + 1)]))
        elif move == "zero":
            run.optimizers[i].zero_grad(choose.random() < 0.5)
        elif move == "step":
            run.optimizers[i].step()
            assert (weight - before).norm() <= 1.001
            steps += not torch.equal(weight, before)
    assert steps


def test_a_rules_skip_warns_and_leaves_the_loss_scale():
    run = Run(scale=64, rule="skipabove(auto)")
    run.backward([3.0, 4.0])
    with pytest.warns(UserWarning, match="skip"):
        run.clip(1)
        run.step()
    assert run.moved == [0, 0, 0, 0] and run.accelerator.optimizer_step_was_skipped
    assert run.accelerator.scaler.get_scale() == 64


@pytest.mark.parametrize("clips", [True, False])
def test_fp16_weights_under_a_scaler_give_accelerates_error(clips):
    run = Run(scale=4, dtype=torch.float16)
    run.backward([3.0, 4.0])
    with pytest.raises(ValueError, match="Attempting to unscale FP16 gradients"):
        run.clip(1) if clips else run.step()
    assert run.moved == [0, 0, 0, 0]


def test_a_limit_that_changes_is_the_rules_cap():
    run = Run(rule="zclip(max_norm=auto)")
    for limit in (1, 2, -1):
        run.backward([3.0, 4.0])
        run.clip(limit)
        run.step()
    assert run.moved == [0.6 * 8, 0.8 * 8, 0, 0] and run.handle.report.step == 3


def test_unfreezing_keeps_the_rules_state():
    run = Run(rule="autoclip(percentile=0)")
    for frozen, second in ((True, [0.6, 0.8]), (False, [3.0, 4.0])):
        run.model[0].requires_grad_(not frozen)
        run.backward([0.0, 0.0], second)
        run.clip(math.inf, slice(int(frozen), None))
        run.step()
    assert run.moved == [0, 0, 1.2, 1.6]


def test_torchs_dummy_step_is_not_counted():
    run = Run(rule="norm(1)")
    get_optimizer_state_dict(run.model, run.optimizers[0])
    assert run.handle.report is None


def test_copies_are_refused_until_detached():
    run = Run()
    assert copy.deepcopy(run.accelerator) is run.accelerator  # As without gradclip.
    for duplicate, each in ((pickle.dumps, run.accelerator), (copy.deepcopy, run.optimizers[0])):
        with pytest.raises(TypeError, match=r"detach\(\) first"):
            duplicate(each)
    run.handle.detach()
    assert len(pickle.loads(pickle.dumps(run.accelerator))._optimizers) == 1
