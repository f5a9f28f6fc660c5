"""One optimizer step is one decision, one unscaling and one log line, whatever happens in it."""

import copy
import functools
import json
import math
import pickle
import subprocess
import sys
import types
import weakref

import pytest
import torch
from test_step import scaler_at
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import gradclip
from exact import DEVICE, assert_close, with_grad
from gradclip import Clipper, Norm, SkipAbove
from gradclip._clip import planner
from gradclip._torch import marks

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore:gradclip skipped")]
fused_or_not = pytest.mark.parametrize("fused", [False, True])


def sgd(parameter, fused=False):
    return torch.optim.SGD([parameter], 1, fused=fused)


def lines_in(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def backward(scaler, parameter, slope=0.5):
    scaler.scale((parameter * slope).sum()).backward()


def weight():
    return nn.Parameter(torch.zeros(1, device=DEVICE))


@pytest.mark.parametrize("finish", ["apply", "step", "hand_off"])
def test_memory_that_is_replaced_after_prepare(finish):
    parameter = with_grad([3.0] * 100_000)
    pending = Clipper(parameter, Norm(1)).prepare(sgd(parameter))
    parameter.grad.data = parameter.grad.data * 2
    bystander = torch.full_like(parameter, 7)
    with pytest.raises(RuntimeError, match="gradients have changed"):
        getattr(pending, finish)()
    assert (bystander == 7).all() and (parameter.grad == 6).all()
    pending.refresh().step()
    assert parameter.norm().item() == pytest.approx(1, rel=1e-3)


def test_a_pending_clip_keeps_its_memory_from_other_tensors():
    parameter = with_grad([3.0] * 100)
    pending = Clipper(parameter, Norm(1)).prepare()
    storage = weakref.ref(parameter.grad.untyped_storage())
    parameter.grad.data = parameter.grad.data * 2
    assert storage() is not None
    pending.close()
    assert storage() is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64, torch.complex64])
@pytest.mark.parametrize("size", [1, 300, 100_001])
@pytest.mark.parametrize("is_stepped", [False, True])
def test_a_step_by_hand_through_data_ends_the_step(dtype, size, is_stepped):
    parameter = nn.Parameter(torch.zeros(size, dtype=dtype, device=DEVICE))
    parameter.grad = torch.ones_like(parameter)
    clipper = Clipper(parameter, Norm(1e3))
    clipper.clip()
    if is_stepped:
        parameter.data[size // 2 :] -= 1  # The first half stays, as an embedding's rows may.
    parameter.grad = torch.ones_like(parameter)
    assert clipper.step(sgd(parameter)).step == (2 if is_stepped else 1)


@fused_or_not
@pytest.mark.parametrize("attached", [False, True])
@pytest.mark.parametrize(("factor", "moved"), [(1e6, [-0.6, -0.8]), (math.nan, [0, 0])])
def test_a_pre_hook_that_changes_the_gradients(fused, attached, factor, moved):
    parameter = with_grad([3, 4])
    optimizer = sgd(parameter, fused)
    optimizer.register_step_pre_hook(lambda *_: parameter.grad.data.mul_(factor) is None or None)
    if attached:
        handle = gradclip.attach(optimizer, rule=Norm(1))
        optimizer.step()
        report = handle.report
    else:
        report = Clipper(parameter, Norm(1)).step(optimizer)
    assert_close(parameter, moved)
    assert (report.step, report.skipped) == (1, math.isnan(factor))


def test_a_rejected_step_that_is_taken_anyway():
    parameter = with_grad([1e6])
    assert Clipper(parameter, [SkipAbove(9), Norm(1)]).clip().skipped
    sgd(parameter).step()
    assert parameter.item() == 0


@pytest.mark.parametrize("then", ["edit", "clip"])
def test_a_rules_skip_stands_until_the_next_backward_pass(then):
    parameter = with_grad([1e6])
    clipper, optimizer = Clipper(parameter, SkipAbove(9)), torch.optim.AdamW([parameter])
    clipper.clip()
    parameter.grad.div_(2) if then == "edit" else clipper.clip()
    report = clipper.step(optimizer)
    assert (report.step, report.skipped, len(optimizer.state)) == (1, True, 0)
    parameter.grad.fill_(1e6)
    clipper.clip()
    parameter.sum().backward()
    report = clipper.step(optimizer)
    assert (report.step, report.grad_norm, report.skipped) == (3, 1, False)


@fused_or_not
@pytest.mark.parametrize("hook", ["post-hook on a", "pre-hook on b"])
def test_a_hook_that_changes_a_later_optimizers_gradients(fused, hook):
    a, b = with_grad([3]), with_grad([4])
    optimizers = [sgd(a, fused), sgd(b, fused)]
    first, second = optimizers
    register = first.register_step_post_hook if "post" in hook else second.register_step_pre_hook
    register(lambda *_: b.grad.data.mul_(1e6) is None or None)
    assert Clipper([a, b], Norm(1)).step(optimizers).step == 1
    assert_close(torch.cat([a, b]), [-0.6, -1])


@pytest.mark.parametrize("scale", [1, 1024])
def test_a_clipper_over_an_attached_fused_optimizer(scale):
    parameter, scaler = weight(), scaler_at(scale)
    clipper, optimizer = Clipper(parameter, Norm(1)), sgd(parameter, fused=True)
    gradclip.attach(optimizer, rule=SkipAbove(9))
    for _ in range(3):
        optimizer.zero_grad()
        backward(scaler, parameter, 500)
        clipper.step(optimizer, scaler=scaler)
    assert_close(parameter, [-3])


@fused_or_not
def test_an_overflow_that_was_clamped_after_unscale(fused):
    parameter, scaler = weight(), scaler_at(8)
    optimizer = sgd(parameter, fused)
    backward(scaler, parameter, math.inf)
    scaler.unscale_(optimizer)
    parameter.grad.clamp_(-1, 1)
    assert Clipper(parameter).step(optimizer, scaler=scaler).skip_reason == "overflow"
    assert (parameter.item(), scaler.get_scale()) == (0, 4)


def take_turns(a, b, scalers, every):
    """As in a GAN: `a` steps in each batch, and `b` in one of `every` batches."""
    clip_a, clip_b, for_a, for_b = Clipper(a, Norm(9)), Clipper(b, Norm(9)), sgd(a), sgd(b)
    for batch in range(1, 25):
        for_a.zero_grad()
        backward(scalers[0], a)
        clip_a.step(for_a, scaler=scalers[0])
        backward(scalers[1], a + b)  # As a generator's loss, it reaches the discriminator too.
        if batch % every == 0:
            clip_b.step(for_b, scaler=scalers[1])
            for_b.zero_grad()


@pytest.mark.parametrize(("shared", "every"), [(True, 1), (False, 1), (False, 3)])
def test_optimizers_that_take_turns_while_the_scale_grows(shared, every):
    a, b = weight(), weight()
    scalers = [torch.amp.GradScaler(DEVICE, 4, growth_interval=3) for _ in range(2)]
    take_turns(a, b, [scalers[0]] * 2 if shared else scalers, every)
    assert (a.item(), b.item()) == (-12, -12) and scalers[0].get_scale() > 100


def test_accumulating_while_another_clipper_changes_the_scale_is_refused():
    a, b = weight(), weight()
    scaler = torch.amp.GradScaler(DEVICE, 4, growth_interval=2)
    with pytest.raises(RuntimeError, match="a scaler of its own"):
        take_turns(a, b, [scaler, scaler], every=3)
    # The gradient is as the three backward passes left it, under the scales 4, 8 and 8.
    assert (b.item(), b.grad.item()) == (0, 10)


@pytest.mark.parametrize("selects", [False, True])
def test_two_clippers_of_one_model_while_the_scale_grows(selects):
    a, b = weight(), weight()
    model = nn.ParameterList([a, b])
    scaler = torch.amp.GradScaler(DEVICE, 4, growth_interval=1)
    first, second = Clipper(model), Clipper(model)
    backward(scaler, a + b)
    first.step(sgd(a), scaler=scaler, parameters=[a] if selects else None)
    backward(scaler, weight())
    second.step(sgd(b), scaler=scaler, parameters=[b])
    assert (a.item(), b.item()) == (-0.5, -0.5)


def test_the_only_clipper_takes_its_model_in_two_steps_while_the_scale_grows(monkeypatch):
    monkeypatch.setattr(planner, "_live_planners", weakref.WeakSet())  # Other tests leave some.
    a, b = weight(), weight()
    scaler = torch.amp.GradScaler(DEVICE, 4, growth_interval=1)
    clipper = Clipper(nn.ParameterList([a, b]))
    backward(scaler, a + b)
    clipper.step(sgd(a), scaler=scaler, parameters=[a])
    backward(scaler, weight())
    clipper.step(sgd(b), scaler=scaler, parameters=[b])
    assert (a.item(), b.item()) == (-0.5, -0.5)


def test_a_step_that_comes_several_updates_late():
    a, b = weight(), weight()
    scaler, for_a = torch.amp.GradScaler(DEVICE, 4, growth_interval=1), sgd(a)
    first, second = Clipper(a), Clipper(b)
    backward(scaler, b)
    for _ in range(3):
        for_a.zero_grad()
        backward(scaler, a)
        first.step(for_a, scaler=scaler)
    second.step(sgd(b), scaler=scaler)
    assert b.item() == -0.5


def test_a_sound_layers_statistics_are_left_alone():
    model = nn.Sequential(nn.BatchNorm1d(2).eval(), nn.BatchNorm1d(2)).to(DEVICE)
    clipper = Clipper(model)
    model[0].running_mean.fill_(5)
    model[1](torch.full((4, 2), math.nan, device=DEVICE)).sum().backward()
    assert clipper.clip().skipped
    assert [layer.running_mean.tolist() for layer in model] == [[5, 5], [0, 0]]


def test_unnamed_parameters_do_not_get_each_others_averages():
    p, q = with_grad([0.03]), with_grad([3])
    clipper = Clipper([p, q], gradclip.AdaGC())
    clipper.clip()
    with pytest.raises(ValueError, match="have no names"):
        Clipper([q], gradclip.AdaGC()).load_state_dict(clipper.state_dict())


@fused_or_not
def test_a_scaler_skips_a_rejected_step_with_momentum(fused):
    parameter, scaler = weight(), scaler_at(4)
    optimizer = torch.optim.SGD([parameter], 1, momentum=0.9, fused=fused)
    clipper, before = Clipper(parameter, SkipAbove(9)), vars(scaler).keys() | set()
    for slope in (1, 50):
        optimizer.zero_grad()
        backward(scaler, parameter, slope)
        clipper.clip(optimizer, scaler=scaler)
        scaler.step(optimizer)
        scaler.update()
    assert (parameter.item(), scaler.get_scale()) == (-1, 4)
    assert vars(scaler).keys() == before and b"gradclip" not in pickle.dumps(scaler)


@fused_or_not
@pytest.mark.parametrize("change", ["grows", "shrinks"])
@pytest.mark.parametrize("backward_for_b", ["before", "before, and again for a", "after", "both"])
def test_a_step_changes_the_scale_for_another_clipper(fused, change, backward_for_b):
    a, b = weight(), weight()
    scaler = torch.amp.GradScaler(DEVICE, 64, growth_interval=1)
    first, second = Clipper(a, Norm(1)), Clipper(b, Norm(1))
    for_a, for_b = sgd(a, fused), sgd(b, fused)
    backward(scaler, a, math.inf if change == "shrinks" else 0.5)
    if backward_for_b != "after":
        backward(scaler, b)
    first.step(for_a, scaler=scaler)
    for_a.zero_grad()
    assert scaler.get_scale() != 64
    if backward_for_b == "before, and again for a":
        backward(scaler, a)
    elif backward_for_b != "before":
        backward(scaler, b)
    if backward_for_b == "both":
        with pytest.raises(RuntimeError, match="update_scaler=False"):
            second.step(for_b, scaler=scaler)
        assert b.item() == 0
        return
    second.step(for_b, scaler=scaler)
    assert b.item() == -0.5
    if a.grad is not None:
        before = a.item()
        first.step(for_a, scaler=scaler)
        assert a.item() == before - 0.5


def test_one_clipper_has_unscaled_what_a_later_step_uses():
    a, b, other, scaler = weight(), weight(), weight(), scaler_at(64)
    clipper, for_a = Clipper([a, b], Norm(9)), sgd(a)
    backward(scaler, a + b)
    clipper.step(for_a, scaler=scaler)
    for_a.zero_grad()
    backward(scaler, other)
    clipper.step(sgd(b), scaler=scaler)
    assert (a.item(), b.item()) == (-0.5, -0.5)


@fused_or_not
def test_an_interrupted_step_under_a_scaler(fused):
    parameter, scaler = weight(), scaler_at(65536)
    clipper, optimizer = Clipper(parameter, Norm(1)), sgd(parameter, fused)
    backward(scaler, parameter)

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        clipper.step(optimizer, scaler=scaler, step=interrupt)
    with pytest.raises(RuntimeError, match="run the backward pass again"):
        clipper.step(optimizer, scaler=scaler)
    assert parameter.item() == 0
    scaler.update()
    optimizer.zero_grad()
    backward(scaler, parameter)
    clipper.step(optimizer, scaler=scaler)
    assert parameter.item() == -0.5


@fused_or_not
def test_going_on_after_an_error_inside_the_scalers_step(fused):
    parameter, scaler = weight(), scaler_at(65536)
    optimizer = sgd(parameter, fused)
    gradclip.attach(optimizer, rule=Norm(1), error_if_nonfinite=True)
    backward(scaler, parameter, math.nan)
    with pytest.raises(RuntimeError, match="non-finite"):
        scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    backward(scaler, parameter)
    scaler.step(optimizer)
    assert parameter.item() == -0.5


def test_a_call_that_raises_unscales_neither_optimizer():
    a, b, scaler = weight(), weight(), scaler_at(8)
    optimizers = [sgd(a), sgd(b)]
    backward(scaler, a + b)
    scaler.unscale_(optimizers[0])
    with pytest.raises(ZeroDivisionError):
        Clipper([a, b], lambda norm: norm / 0).step(optimizers, scaler=scaler)
    assert (a.grad.item(), b.grad.item()) == (0.5, 4)


@fused_or_not
@pytest.mark.parametrize("bad_step", [0, 2])
def test_batch_norms_statistics_are_put_back(fused, bad_step):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).to(DEVICE)
    clipper, optimizer = Clipper(model, Norm(1)), torch.optim.SGD(model.parameters(), fused=fused)
    for step in range(bad_step + 1):
        before = copy.deepcopy(model.state_dict())
        batch = torch.randn(4, 2).to(DEVICE) * (math.nan if step == bad_step else 1)
        optimizer.zero_grad()
        model(batch).square().sum().backward()
        clipper.step(optimizer)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@fused_or_not
def test_the_users_own_step_ends_a_step(fused, tmp_path):
    parameter, log = weight(), tmp_path / "log"
    clipper, optimizer = Clipper(parameter, Norm(9), log=log), sgd(parameter, fused)
    (3 * parameter).backward()
    clipper.clip()
    optimizer.step()
    optimizer.zero_grad()
    (4 * parameter).backward()
    assert clipper.step(optimizer).step == 2
    clipper.flush()
    assert [line["grad_norm"] for line in lines_in(log)] == [3, 4]


def test_two_clippers_and_a_copy_share_a_log(tmp_path):
    parameters, log = {"a": weight(), "b": weight()}, tmp_path / "log"
    clippers = {name: Clipper(p, Norm(1), log=log, name=name) for name, p in parameters.items()}
    for step in (1, 2, 3):
        for name, parameter in parameters.items():
            parameter.grad = torch.full_like(parameter, step)
            clippers[name].clip()
        copy.deepcopy(clippers["a"]).clip()
        for name, parameter in parameters.items():
            clippers[name].step(sgd(parameter), fields={"batch": step})
    for clipper in clippers.values():
        clipper.flush()
    found = [(line["name"], line["step"], line["grad_norm"]) for line in lines_in(log)]
    assert sorted(found) == [(name, step, step) for name in "ab" for step in (1, 2, 3)]


def test_a_run_that_raises_right_after_clip(tmp_path):
    script = f"""
import sys, torch, gradclip
parameter = torch.nn.Parameter(torch.zeros(1, device={DEVICE!r}))
clipper = gradclip.Clipper(parameter, gradclip.Norm(1), log=sys.argv[1])
parameter.grad = torch.ones_like(parameter)
clipper.clip()
raise KeyError
"""
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "log"], capture_output=True)
    assert run.returncode == 1 and len(lines_in(tmp_path / "log")) == 1


def test_a_model_can_be_converted_after_clip(monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    model = nn.ParameterList([with_grad([3, 4])])
    clipper = Clipper(model, Norm(1))
    clipper.clip()
    assert_close(model.double()[0].grad, [0.6, 0.8])


@pytest.mark.parametrize("finish", ["apply", "step", "hand_off"])
@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("factor", [1000, math.nan])
def test_a_write_through_data_after_prepare(finish, applied, factor):
    parameter = with_grad([3, 4])
    pending = Clipper(parameter, Norm(1)).prepare(sgd(parameter))
    if applied:
        pending.apply()
    parameter.grad.data.mul_(factor)
    with pytest.raises(RuntimeError, match="gradients have changed"):
        getattr(pending, finish)()
    assert parameter.tolist() == [0, 0]
    pending.refresh().step()
    assert_close(parameter, [0, 0] if math.isnan(factor) else [-0.6, -0.8])


@pytest.mark.parametrize("place", ["instance", "class", "below a scheduler", "attached", "step="])
def test_a_wrapper_on_a_fused_step_sees_clipped_gradients(place, monkeypatch):
    parameter, seen = with_grad([3, 4]), []
    optimizer = sgd(parameter, fused=True)
    original = torch.optim.SGD.step

    @functools.wraps(original)
    def wrapper(self):
        seen.append(parameter.grad.norm().item())
        return original(self)

    if place == "class":
        monkeypatch.setattr(torch.optim.SGD, "step", wrapper)
    elif place != "step=":
        optimizer.step = types.MethodType(wrapper, optimizer)
    if place == "below a scheduler":
        torch.optim.lr_scheduler.ConstantLR(optimizer, factor=1)
    if place == "attached":
        gradclip.attach(optimizer, rule=Norm(1))
    clipper = Clipper(parameter, Norm(1))
    for _ in range(2):
        parameter.grad = torch.tensor([3.0, 4.0], device=DEVICE)
        if place == "attached":
            optimizer.step()
        else:
            clipper.step(optimizer, step=wrapper if place == "step=" else None)
    assert seen == pytest.approx([1, 1])


@pytest.mark.parametrize("loads", ["before", "after", "in mid-run"])
def test_loaded_statistics_outlast_a_bad_batch(loads):
    model = nn.BatchNorm1d(2).to(DEVICE)
    loaded = {name: value + 5 for name, value in model.state_dict().items()}
    if loads == "before":
        model.load_state_dict(loaded)
    clipper, optimizer = Clipper(model, Norm(1)), torch.optim.SGD(model.parameters())
    if loads == "in mid-run":
        model(torch.randn(4, 2).to(DEVICE)).sum().backward()
        clipper.step(optimizer)
    if loads != "before":
        model.load_state_dict(loaded)
    model(torch.full((4, 2), math.nan, device=DEVICE)).sum().backward()
    assert clipper.step(optimizer).skipped
    torch.testing.assert_close(model.state_dict(), loaded, rtol=0, atol=0)
    assert b"gradclip" not in pickle.dumps(model)
    copy.deepcopy(model).load_state_dict(loaded)


def test_a_follower_is_checked_by_the_rule_that_its_step_has_inherited():
    a, b = with_grad([3]), with_grad([4])
    clipper, optimizers = Clipper([a, b]), [sgd(a), sgd(b)]
    clipper.prepare(optimizers, rule=Norm(0.5, "inf")).apply()
    pending = clipper.prepare(optimizers, same_step=True)
    pending.step(only=optimizers[0])
    b.grad.data.mul_(100)
    assert not pending.covers(optimizers[1])


def test_a_scheduled_limit_leaves_no_engines_behind(tmp_path):
    parameter = with_grad([3])
    attachment = gradclip.Attachment("zclip(max_norm=auto)", log=tmp_path / "log")
    finalizers = []
    for limit in range(1, 20):
        attachment.step("main", [parameter], sgd(parameter), limit=limit)
        finalizers.append(len(weakref.finalize._registry))
    assert finalizers[-1] <= finalizers[0]
    attachment.detach()
    assert [line["step"] for line in lines_in(tmp_path / "log")] == list(range(1, 20))


@pytest.mark.parametrize("context", [torch.inference_mode, FakeTensorMode, torch.no_grad])
def test_a_backward_mark_that_is_first_made_in_an_odd_context(context):
    marks._numbered_leaf.cache_clear()
    with context():
        mark = marks.BackwardMark()
    assert not mark.has_run()
    weight().sum().backward()
    assert mark.has_run() and not marks.BackwardMark().has_run()
