"""An attached optimizer, in the less usual ways of stepping it."""

import copy
import functools
import json
import math
import pickle

import pytest
import torch
from torch import nn

import gradclip
from gradclip import AutoClip, Norm
from training import Net, batches, sgd

pytestmark = pytest.mark.filterwarnings("error:gradclip")


def weights(*sizes):
    return [nn.Parameter(torch.zeros(size)) for size in sizes]


def backward(parameters, values, scaler=None):
    loss = sum((p * torch.tensor(v)).sum() for p, v in zip(parameters, values, strict=True))
    (scaler.scale(loss) if scaler else loss).backward()


def moved(*parameters):
    return pytest.approx([-x for p in parameters for x in p.tolist()], rel=1e-5)


class SharpnessAware(torch.optim.Optimizer):
    """SAM (arXiv 2010.01412): climbs along the caller's gradient, and steps by the one there."""

    def __init__(self, parameters):
        super().__init__(parameters, {})
        self.base_optimizer = torch.optim.SGD(self.param_groups, 0.5)
        self.param_groups = self.base_optimizer.param_groups

    @torch.no_grad()
    def step(self, closure=None):
        parameters = self.param_groups[0]["params"]
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters])
        climbs = [0.05 * p.grad / norm for p in parameters]
        torch._foreach_add_(parameters, climbs)
        self.zero_grad()
        torch.enable_grad()(closure)()
        torch._foreach_sub_(parameters, climbs)
        self.base_optimizer.step()


def test_a_sharpness_aware_optimizer():
    def run(attached):
        model = Net()
        optimizer = SharpnessAware(model.parameters())
        if attached:
            gradclip.attach(optimizer, rule=Norm(0.1))
        for batch in batches(bad=False):

            def closure(batch=batch):
                model(**batch)["loss"].backward()
                if not attached:
                    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)

            closure()
            optimizer.step(closure)
            optimizer.zero_grad()
        return model.state_dict()

    torch.testing.assert_close(run(True), run(False))


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("through_a_closure", [False, True])
def test_opacus_rewrites_the_gradients_inside_its_step(through_a_closure):
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    layer = nn.Linear(2, 1, bias=False)
    nn.init.zeros_(layer.weight)
    model, inner = GradSampleModule(layer), torch.optim.SGD(layer.parameters(), 1)
    optimizer = DPOptimizer(inner, noise_multiplier=0, max_grad_norm=100, expected_batch_size=1)
    handle = gradclip.attach(optimizer, rule=Norm(1))

    def closure():
        model(torch.tensor([[3.0, 4.0]])).sum().backward()

    optimizer.step(closure if through_a_closure else closure())
    assert moved(layer.weight[0]) == [0.6, 0.8]
    assert (handle.report.step, handle.report.clipped) == (1, True)
    assert handle.report.grad_norm == pytest.approx(5, rel=1e-5)


def test_a_wrapper_that_makes_a_nan_is_skipped():
    class Dividing(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, {})
            self.inner = inner

        def step(self, closure=None):
            weight.grad.data.div_(0)
            self.inner.step()

    (weight,) = weights(2)
    optimizer = Dividing(torch.optim.SGD([weight], 1))
    handle = gradclip.attach(optimizer, rule=Norm(1))
    backward([weight], [[3.0, 4.0]])
    with pytest.warns(UserWarning, match="skipped"):
        optimizer.step()
    assert handle.report.skipped and moved(weight) == [0, 0]


@pytest.mark.parametrize("through_a_closure", [False, True])
def test_a_wrapper_that_changes_nothing_reports_the_first_norm(through_a_closure):
    class Passing(torch.optim.Optimizer):
        def __init__(self, inner):
            super().__init__(inner.param_groups, {})
            self.inner = inner

        def step(self, closure=None):
            closure and closure()
            self.inner.step()

    (weight,) = weights(2)
    optimizer = Passing(torch.optim.SGD([weight], 1))
    handle = gradclip.attach(optimizer, rule=Norm(1))
    closure = functools.partial(backward, [weight], [[3.0, 4.0]])
    optimizer.step(closure if through_a_closure else closure())
    assert moved(weight) == [0.6, 0.8]
    assert (handle.report.step, handle.report.grad_norm, handle.report.clipped) == (1, 5, True)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("unscale", [False, True])
def test_an_overflow_is_reported_and_counted(fused, unscale):
    (weight,), scaler = weights(2), torch.amp.GradScaler("cpu", init_scale=64)
    optimizer = torch.optim.SGD([weight], 1, fused=fused)
    handle = gradclip.attach(optimizer, rule=Norm(1), max_skips=3)

    def step(values):
        optimizer.zero_grad()
        backward([weight], [values], scaler)
        if unscale:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        return handle.report.step, handle.report.skip_reason, scaler.get_scale()

    assert step([3.0, 4.0]) == (1, None, 64)
    assert step([math.inf, 4.0]) == (2, "overflow", 32)
    assert step([math.inf, 4.0]) == (3, "overflow", 16)
    with pytest.raises(RuntimeError, match="3 steps"):
        step([math.inf, 4.0])
    assert moved(weight) == [0.6, 0.8]


@pytest.mark.parametrize("fused", [False, True])
def test_a_rules_skip_warns_once_and_leaves_the_loss_scale(fused):
    (weight,), scaler = weights(2), torch.amp.GradScaler("cpu", init_scale=64)
    optimizer = torch.optim.SGD([weight], 1, fused=fused)
    handle = gradclip.attach(optimizer, rule="skipabove(1)")
    with pytest.warns(UserWarning, match="skip") as caught:
        for _ in range(2):
            optimizer.zero_grad()
            backward([weight], [[3.0, 4.0]], scaler)
            scaler.step(optimizer)
            scaler.update()
    assert (len(caught), handle.report.skipped, scaler.get_scale()) == (1, True, 64)
    assert moved(weight) == [0, 0]


@pytest.mark.parametrize("fused", [False, True])
def test_an_overflow_that_the_user_clamps_is_still_skipped(fused):
    (weight,), scaler = weights(2), torch.amp.GradScaler("cpu", init_scale=64)
    optimizer = torch.optim.SGD([weight], 1, fused=fused)
    gradclip.attach(optimizer, rule=Norm(1))
    backward([weight], [[math.inf, 4.0]], scaler)
    scaler.unscale_(optimizer)
    weight.grad.clamp_(-1, 1)
    scaler.step(optimizer)
    scaler.update()
    assert moved(weight) == [0, 0] and scaler.get_scale() == 32


def test_lbfgs_and_its_loss_in_the_log(tmp_path):
    def run(attached):
        model, batch = Net(), batches()[0]
        optimizer = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=3)
        handle = attached and gradclip.attach(optimizer, rule=Norm(0.5), log=tmp_path / "log")

        def closure():
            optimizer.zero_grad()
            loss = model(**batch)["loss"]
            loss.backward()
            if not attached:
                gradclip.clip_grad_norm_(model, 0.5)
            return loss

        loss = optimizer.step(closure).item()
        if attached:
            handle.detach()
        return model.state_dict(), loss

    stock = run(False)
    torch.testing.assert_close(run(True), stock)
    line = json.loads((tmp_path / "log").read_text().splitlines()[0])
    assert line["fields"] == {"loss": pytest.approx(stock[1])}


def test_a_compiled_step():
    (weight,) = weights(2)
    optimizer = torch.optim.SGD([weight], 1)
    handle = gradclip.attach(optimizer, rule=Norm(1))
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    for _ in range(3):
        optimizer.zero_grad()
        backward([weight], [[3.0, 4.0]])
        step()
    assert moved(weight) == [1.8, 2.4] and handle.report.step == 3


def test_fp16_weights_under_a_scaler_give_torchs_error():
    weight, scaler = nn.Parameter(torch.zeros(2).half()), torch.amp.GradScaler("cpu", init_scale=4)
    optimizer = torch.optim.AdamW([weight])
    gradclip.attach(optimizer, rule=Norm(1))
    backward([weight], [[3.0, 4.0]], scaler)
    with pytest.raises(ValueError, match="Attempting to unscale FP16 gradients"):
        scaler.step(optimizer)
    assert moved(weight) == [0, 0]


def test_muon_and_adamw_share_one_norm(tmp_path):
    def run(attached):
        model = Net()
        matrices, vectors = ([p for p in model.parameters() if p.dim() == n] for n in (2, 1))
        both = [torch.optim.Muon(matrices, 0.1), torch.optim.AdamW(vectors, 0.1, eps=0.1)]
        handle = attached and gradclip.attach(both, rule=Norm(0.1), log=tmp_path / "log")
        for batch in batches(bad=False):
            model(**batch)["loss"].backward()
            if not attached:
                gradclip.clip_grad_norm_(model, 0.1)
            for optimizer in both:
                optimizer.step()
                optimizer.zero_grad()
        if attached:
            handle.detach()
        return model.state_dict()

    torch.testing.assert_close(run(True), run(False))
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert [line["step"] for line in lines if "step" in line] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("unscaled", [(), (0,), (1,), (0, 1)])
@pytest.mark.parametrize("fused", [False, True])
def test_a_list_under_a_scaler(unscaled, fused):
    parameters, scaler = weights(1, 1), torch.amp.GradScaler("cpu", init_scale=64)
    both = [torch.optim.SGD([p], 1, fused=fused) for p in parameters]
    handle = gradclip.attach(both, rule=Norm(1))
    for values in ([[3.0], [math.inf]], [[3.0], [4.0]]):
        backward(parameters, values, scaler)
        for i in unscaled:
            scaler.unscale_(both[i])
        for optimizer in both:
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
    assert moved(*parameters) == [0.6, 0.8]
    assert (handle.report.step, scaler.get_scale()) == (2, 32)


def test_a_list_whose_optimizers_step_in_any_order():
    parameters = weights(1, 1)
    first, second = (torch.optim.SGD([p], 1) for p in parameters)
    gradclip.attach([first, second], rule=Norm(1))
    for stepped in ([first], [second, first]):
        backward(parameters, [[3.0], [4.0]])
        for optimizer in stepped:
            optimizer.step()
        first.zero_grad()
        second.zero_grad()
    assert moved(*parameters) == [1.2, 0.8]
    with pytest.raises(RuntimeError, match="list of optimizers"):
        first.step(lambda: None)


@pytest.mark.parametrize(
    ("given", "rule", "words"),
    [([], "norm(1)", "empty"), ([3], "norm(1)", "to a int"), (None, "norm(auto)", "no limit for")],
)
def test_refusals(given, rule, words):
    with pytest.raises((TypeError, ValueError), match=words):
        gradclip.attach(sgd(weights(1)) if given is None else given, rule=rule)


def test_a_parameter_group_added_later_is_clipped():
    parameters = weights(1, 1)
    optimizer = torch.optim.SGD(parameters[:1], 1)
    gradclip.attach(optimizer, rule=Norm(1))
    optimizer.add_param_group({"params": parameters[1:]})
    backward(parameters, [[3.0], [4.0]])
    optimizer.step()
    assert moved(*parameters) == [0.6, 0.8]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_clips(duplicate):
    model = nn.ParameterList(weights(2))
    optimizer = torch.optim.SGD(model.parameters(), 1)
    handle = gradclip.attach(optimizer, rule=AutoClip(percentile=0), model=model)
    backward(model, [[0.6, 0.8]])
    optimizer.step()
    optimizer.zero_grad()
    other_model, other = duplicate((model, optimizer))
    backward(other_model, [[3.0, 4.0]])
    other.step()
    assert moved(*other_model) == [1.2, 1.6]  # It knows the first step's norm.
    assert moved(*model) == [0.6, 0.8] and handle.report.step == 1


def test_a_copy_of_one_of_a_list_is_refused():
    both = [sgd(weights(1)), sgd(weights(1))]
    handle = gradclip.attach(both, rule=Norm(1))
    with pytest.raises(TypeError, match=r"detach\(\) first"):
        copy.deepcopy(both[1])
    handle.detach()
    assert copy.deepcopy(both[1]).defaults == both[1].defaults


def test_step_passes_on_arguments_and_results():
    class Talking(torch.optim.SGD):
        def step(self, word, closure=None, *, times=1):
            super().step()
            return word * times

    optimizer = Talking(weights(1))
    gradclip.attach(optimizer, rule=Norm(1))
    optimizer.param_groups[0]["params"][0].grad = torch.ones(1)
    assert optimizer.step("a", times=2) == "aa"


def test_layers_pass_through():
    model = Net()
    optimizer = sgd(model.parameters())
    handle = gradclip.attach(optimizer, rule=Norm(1), model=model, layers=1, check_replicas=2)
    model(**batches()[0])["loss"].backward()
    expected = torch.nn.utils.get_total_norm([p.grad for p in model.first.parameters()])
    optimizer.step()
    assert handle.report.metrics()["layer_norm/first"] == pytest.approx(expected.item(), rel=1e-5)
