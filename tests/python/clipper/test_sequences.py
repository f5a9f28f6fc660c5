"""A step is right, or it is refused: sequences of calls in one process."""

import copy
import json
import math
import os
import pickle
import warnings

import pytest
import torch
from test_step import scaler_at
from torch import nn

import gradclip
from exact import DEVICE, Foreign, assert_close, with_grad
from gradclip import AGC, AdaGC, Clipper, Norm, Value, ZClip

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore:gradclip skipped")]
fused_or_not = pytest.mark.parametrize("fused", [False, True])


def sgd(parameters, fused=False):
    return torch.optim.SGD(parameters, 1, fused=fused)


def lines_of(clipper, log):
    clipper.flush()
    return [json.loads(line) for line in log.read_text().splitlines()]


EDITS = {
    "backward": lambda p, value: (p * value).sum().backward(),
    "in place": lambda p, value: p.grad.fill_(value),
    "through data": lambda p, value: p.grad.data.fill_(value),
    "replaced": lambda p, value: setattr(p, "grad", torch.full_like(p, value)),
}


@fused_or_not
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("value", [1e6, math.nan])
@pytest.mark.parametrize("rule", [Norm(1), ZClip()])
def test_an_edit_between_clip_and_step(fused, edit, value, rule, tmp_path):
    first, second = with_grad([3, 4]), with_grad([0])
    clipper = Clipper([first, second], rule, log=tmp_path / "log")
    clipper.clip()
    EDITS[edit](second, value)
    report = clipper.step(sgd([first, second], fused))
    skipped = math.isnan(value)
    assert (report.step, report.skipped, report.grad_norm) == (1, skipped, None if skipped else 1e6)
    assert_close(second, [0 if skipped else -1])
    assert [line["grad_norm"] for line in lines_of(clipper, tmp_path / "log")] == [report.grad_norm]
    learned = clipper.state_dict()["learned"]
    assert not learned or learned["0/0"]["values"][:2] == ([0, 0] if skipped else [1, 1e6])


@fused_or_not
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rule", [Norm(1), Value(0.3), AGC(), AdaGC(), lambda norm: norm / 2])
def test_clip_then_step_is_one_step(fused, dtype, rule, tmp_path):
    def weights(clip_first):
        torch.manual_seed(0)
        parameter = with_grad(torch.randn(9, 7).to(DEVICE, dtype))
        clipper = Clipper(parameter, rule, log=tmp_path / str(clip_first))
        if clip_first:
            clipper.clip()
        report = clipper.step(sgd([parameter], fused and clip_first))
        return parameter.tolist(), report.as_dict(), lines_of(clipper, tmp_path / str(clip_first))

    assert weights(True) == weights(False)


def test_gradients_that_come_after_a_clip_of_none():
    parameter = nn.Parameter(torch.zeros(2, device=DEVICE))
    clipper = Clipper(parameter, Norm(1))
    clipper.clip()
    parameter.grad = torch.tensor([3.0, 4.0], device=DEVICE)
    assert clipper.step(sgd([parameter])).step == 1
    assert_close(parameter, [-0.6, -0.8])


@fused_or_not
def test_nan_in_a_parameter_that_only_the_optimizer_has(fused):
    own, other = with_grad([3, 4]), with_grad([math.nan])
    clipper = Clipper(own, Norm(1))
    clipper.clip()
    assert clipper.step(sgd([own, other], fused)).skipped
    assert own.tolist() + other.tolist() == [0, 0, 0]


def test_a_pending_clip_refuses_changed_gradients_and_a_second_step():
    parameter = with_grad([3, 4])
    clipper, optimizer = Clipper(parameter, Norm(1)), sgd([parameter])
    pending = clipper.prepare(optimizer)
    assert (pending.report.grad_norm, parameter.grad.tolist()) == (5, [3, 4])
    parameter.grad.mul_(2)
    with pytest.raises(RuntimeError, match="have changed"):
        pending.step()
    pending = clipper.prepare(optimizer, same_step=True)
    assert (pending.step().step, pending.report.grad_norm) == (1, 10)
    with pytest.raises(RuntimeError, match="is over"):
        pending.step()
    assert_close(parameter, [-0.6, -0.8])


def test_a_factor_that_is_handed_off():
    parameter = with_grad([3072, 4096])
    factor = Clipper(parameter, Norm(1)).prepare(loss_scale=1024).hand_off()
    assert parameter.grad.tolist() == [3072, 4096]
    gradclip.scale_gradients_([parameter.grad, None], factor)
    assert_close(parameter.grad, [0.6, 0.8])


def test_two_limits_in_one_step():
    parameter = with_grad([6, 30])
    clipper = Clipper(parameter)
    clipper.prepare(rule=Value(8)).apply()
    report = clipper.prepare(rule=Norm(1), same_step=True).apply()
    assert (report.step, report.limit, report.grad_norm) == (1, 1, pytest.approx(936**0.5))
    assert_close(parameter.grad, [0.6, 0.8])


@fused_or_not
@pytest.mark.parametrize("clips", ["", "a", "ab"])
@pytest.mark.parametrize("together", [False, True])
def test_two_optimizers_one_scaler_one_clipper(fused, clips, together):
    parameters, scaler = [with_grad([65536]), with_grad([65536])], scaler_at(65536)
    optimizers = dict(zip("ab", (sgd([p], fused) for p in parameters), strict=True))
    clipper = Clipper(parameters, Norm(10))
    for name in clips:
        clipper.clip(optimizers[name], scaler=scaler)
    for each in [list(optimizers.values())] if together else optimizers.values():
        clipper.step(each, scaler=scaler)
    assert_close(torch.cat(parameters), [-1, -1])
    assert scaler.state_dict()["_growth_tracker"] == 1


@fused_or_not
@pytest.mark.parametrize("unscale", ["never", "both first", "each in turn"])
@pytest.mark.parametrize("overflows", [0, 1])
def test_two_clippers_one_scaler_one_backward(fused, unscale, overflows):
    parameters = [nn.Parameter(torch.zeros(2, device=DEVICE)) for _ in range(2)]
    scaler, optimizers = scaler_at(1024), [sgd([p], fused) for p in parameters]
    clippers, slopes = [Clipper(p, Norm(1)) for p in parameters], torch.tensor([0.3, 0.4])
    for bad in (math.inf, 1):
        terms = [p * slopes.to(DEVICE) for p in parameters]
        scaler.scale((terms[overflows] * bad + terms[1 - overflows]).sum()).backward()
        for optimizer in optimizers if unscale == "both first" else ():
            scaler.unscale_(optimizer)
        for clipper, optimizer in zip(clippers, optimizers, strict=True):
            if unscale == "each in turn":
                scaler.unscale_(optimizer)
            clipper.step(optimizer, scaler=scaler)
            optimizer.zero_grad()
    assert_close(parameters[overflows], [-0.3, -0.4])
    assert_close(parameters[1 - overflows], [-0.6, -0.8])
    assert (scaler.get_scale(), scaler.state_dict()["_growth_tracker"]) == (512, 1)
    assert pickle.loads(pickle.dumps(scaler)).get_scale() == 512


def test_a_scaled_backward_into_unscaled_gradients_is_refused():
    parameter, scaler = with_grad([8]), scaler_at(8)
    clipper, optimizer = Clipper(parameter, Norm(99)), sgd([parameter])
    clipper.clip(optimizer, scaler=scaler)
    scaler.scale(parameter.sum()).backward()
    with pytest.raises(RuntimeError, match="added scaled gradients"):
        clipper.step(optimizer, scaler=scaler)
    assert parameter.tolist() == [0]


def test_an_overflow_that_is_mended_after_clip_is_not_stepped_scaled():
    parameter, scaler = with_grad([4, math.inf]), scaler_at(8)
    clipper, optimizer = Clipper(parameter, Norm(99)), sgd([parameter])
    assert clipper.clip(optimizer, scaler=scaler).skip_reason == "overflow"
    parameter.grad.nan_to_num_(0, 0)
    assert not clipper.step(optimizer, scaler=scaler).skipped
    assert (parameter.tolist(), scaler.get_scale()) == ([-0.5, 0], 8)


def test_float16_weights_under_a_scaler_are_refused():
    parameter = with_grad([1], torch.float16)
    with pytest.raises(ValueError, match="Attempting to unscale FP16 gradients"):
        Clipper(parameter).step(sgd([parameter]), scaler=scaler_at(2))
    assert (parameter.tolist(), parameter.grad.tolist()) == ([0], [1])


@fused_or_not
@pytest.mark.parametrize("groups", [[], [{"params": "*", "exempt": True}]])
def test_unscaling_that_overflows_is_skipped(fused, groups):
    parameter = with_grad([3e38])
    report = Clipper(parameter, groups=groups).step(sgd([parameter], fused), scaler=scaler_at(0.25))
    assert (report.skipped, parameter.tolist()) == (True, [0])


def test_a_loss_scale_of_zero():
    parameter = with_grad([0])
    with pytest.raises((ValueError, RuntimeError), match="loss scale is 0"):
        Clipper(parameter).step(sgd([parameter]), scaler=scaler_at(0))


@pytest.mark.parametrize("first", [Value(1), AGC(), AdaGC(), Norm(1)])
def test_a_rule_that_raises_has_written_and_taught_nothing(first):
    parameter = with_grad([3, 4])
    clipper = Clipper(parameter, [ZClip(max_norm=4), first, lambda norm: None])
    before = clipper.state_dict()
    with pytest.raises(TypeError, match="not None"):
        clipper.clip()
    assert (parameter.grad.tolist(), clipper.state_dict()) == ([3, 4], before)


@fused_or_not
def test_one_buffer_for_two_parameters(fused):
    buffer = torch.tensor([6.0, 8.0], device=DEVICE)
    model = {"a": with_grad(buffer), "b": with_grad(buffer[:])}
    with pytest.raises(RuntimeError, match="share one gradient buffer"):
        Clipper(model, Norm(1), groups=[{"params": "b", "exempt": True}]).clip()
    Clipper(model, Norm(99)).step(sgd(model.values(), fused), scaler=scaler_at(2))
    assert_close(torch.cat([*model.values()]), [-3, -4, -3, -4])


def test_overlap_on_the_portable_path():
    buffer = torch.ones(4).as_subclass(Foreign)
    with pytest.raises(RuntimeError, match="overlap"):
        Clipper([with_grad(buffer), with_grad(buffer[::2])], Norm(1)).clip()
    assert buffer.tolist() == [1] * 4


def test_two_parameters_with_one_name():
    model = [("w", with_grad([math.nan])), ("w", with_grad([2]))]
    clipper = Clipper(model, AdaGC(warmup_norm=99))
    assert clipper.clip().nonfinite == ["w"]
    model[0][1].grad.fill_(1)
    clipper.clip()
    assert clipper.state_dict()["learned"]["0/0"]["averages"] == {"w": 1, "w#2": 2}


@pytest.mark.parametrize("rule", [Norm(1), AGC(0.2)])
def test_inference_tensors_and_an_unused_lazy_layer(rule):
    with torch.inference_mode():
        grad = torch.tensor([3.0, 4.0], device=DEVICE)
    model = nn.ModuleList([nn.ParameterList([with_grad(grad, weight=[3, 4])]), nn.LazyLinear(1)])
    clipper = Clipper(model, rule, per_parameter=True)
    assert clipper.clip().grad_norm == 5 and clipper.state_dict()["steps"] == 1
    assert_close(grad, [0.6, 0.8])


class SharpnessAware(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self, closure=None):
        (parameter,) = self.param_groups[0]["params"]
        ascent = 0.1 * parameter.grad
        parameter.add_(ascent)
        self.zero_grad()
        torch.enable_grad()(closure)()
        parameter.sub_(ascent + 0.5 * parameter.grad)


def test_finding_out_how_an_optimizer_uses_its_closure_leaves_no_trace():
    class Counting(torch.optim.SGD):
        def step(self, closure):
            self.param_groups[0]["calls"] = self.param_groups[0].get("calls", 0) + 1
            return super().step(closure)

    parameter = with_grad([3, 0])  # From an earlier, accumulated batch.
    optimizer, slopes = Counting([parameter], 1), torch.tensor([0.0, 4.0], device=DEVICE)
    Clipper(parameter, Norm(1)).step(optimizer, closure=lambda: (parameter @ slopes).backward())
    assert optimizer.param_groups[0]["calls"] == 1
    assert_close(parameter, [-0.6, -0.8])


@pytest.mark.parametrize("rule", [Norm(1), Value(1)])
def test_an_infinity_is_not_lost_between_clip_and_a_further_backward(rule):
    parameter = with_grad([math.inf, 0])
    clipper = Clipper(parameter, rule)
    clipper.clip()
    parameter.sum().backward()
    assert clipper.step(sgd([parameter])).skipped and parameter.tolist() == [0, 0]


def test_a_sharpness_aware_optimizer():
    def train(ours, factors):
        parameter = nn.Parameter(torch.tensor([3.0, -1.0], device=DEVICE))
        optimizer, clipper = SharpnessAware([parameter]), Clipper(parameter, Norm(1))

        def closure():
            (parameter.pow(4).sum() * factors.pop()).backward()
            if not ours:
                torch.nn.utils.clip_grad_norm_(parameter, 1)

        while factors:
            optimizer.zero_grad()
            closure()
            clipper.step(optimizer, closure=closure) if ours else optimizer.step(closure)
        return parameter

    torch.testing.assert_close(train(True, [1, 1, math.nan, 1, 1, 1]), train(False, [1] * 4))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent(duplicate):
    model = nn.ParameterDict({"w": with_grad([3, 4])})
    model.clipper = Clipper(model, ZClip())
    model.report = model.clipper.clip()
    twin = duplicate(model)
    assert twin.report.as_dict() == model.report.as_dict()
    twin["w"].grad = torch.tensor([8.0, 6.0], device=DEVICE)
    assert twin.clipper.step(sgd(twin.parameters())).step == 2
    assert_close(torch.cat([twin["w"], model["w"]]), [-0.8, -0.6, 0, 0])
    steps = (each.clipper.state_dict()["learned"]["0/0"]["values"][0] for each in (twin, model))
    assert list(steps) == [2, 1]


def test_the_optimizers_step_stays_compiled():
    graphs = []
    parameter = with_grad(torch.tensor([3.0, 4.0]))
    optimizer, clipper = torch.optim.SGD([parameter], 1, foreach=True), Clipper(parameter, Norm(1))
    backend = lambda graph, _: graphs.append(graph.code) or graph  # noqa: E731
    step = torch.compile(lambda: clipper.step(optimizer), backend=backend)
    for _ in range(3):
        parameter.grad.copy_(torch.tensor([3.0, 4.0]))
        assert step().grad_norm == 5
    assert ["_foreach_add_" in code for code in graphs] == [True]
    assert_close(parameter, [-1.8, -2.4])


def test_a_log_that_cannot_be_written(tmp_path):
    import resource
    import signal

    parameter, log = with_grad([1]), tmp_path / "log"
    assert Clipper(parameter, log=os.devnull).clip().step == 1
    clipper = Clipper(parameter, log=log)
    clipper.clip(), clipper.flush()
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:  # The next line fits only in part.
            resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 20, limits[1]))
            clipper.clip(), clipper.clip(), clipper.flush()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert ["cannot write its step log" in str(warning.message) for warning in caught] == [True]
    clipper.clip()
    assert [line["step"] for line in lines_of(clipper, log)] == [1, 4]


def test_gradients_that_are_only_in_main_grad():
    parameter = nn.Parameter(torch.zeros(2, device=DEVICE))
    parameter.main_grad = torch.tensor([3.0, 4.0], device=DEVICE)
    other = with_grad([12])
    for parameters in ([parameter], [other, parameter]):
        with pytest.raises(RuntimeError, match="grad_attr='main_grad'"):
            gradclip.clip_grad_norm_(parameters, 1)
    assert other.grad.item() == 12
    assert gradclip.get_total_norm(parameter, grad_attr="main_grad").item() == 5
    assert gradclip.clip_grad_norm_(parameter, 1, grad_attr="main_grad").item() == 5
    gradclip.clip_grad_value_(parameter, 0.7, grad_attr="main_grad")
    assert_close(parameter.main_grad, [0.6, 0.7])
