"""Gradients that an optimizer has already used are refused, and merely missing ones are not."""

import math

import pytest
import torch
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward

import gradclip
from exact import DEVICE
from gradclip import Clipper, Norm

pytestmark = pytest.mark.any_device


def small_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)).to(DEVICE)


def backward(model, size=1.0):
    model(torch.full((4,), size, device=DEVICE)).sum().backward()


def step_in_hooks(parameters, set_to_none=True, fused=False):
    for parameter in parameters:
        optimizer = torch.optim.SGD([parameter], 0.1, fused=fused)

        def hook(_, optimizer=optimizer):
            optimizer.step()
            optimizer.zero_grad(set_to_none)

        parameter.register_post_accumulate_grad_hook(hook)


WAYS_TO_STEP_EARLY = {
    "hooks": step_in_hooks,
    "fused hooks": lambda parameters: step_in_hooks(parameters, fused=True),
    "hooks that zero": lambda parameters: step_in_hooks(parameters, set_to_none=False),
    "torch's helper": lambda parameters: _apply_optimizer_in_backward(
        torch.optim.SGD, parameters, {"lr": 0.1}
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("way", WAYS_TO_STEP_EARLY)
@pytest.mark.parametrize("hooks_come_first", [False, True])
@pytest.mark.parametrize("attached", [False, True])
def test_an_optimizer_in_the_backward_pass_is_refused_at_once(way, hooks_come_first, attached):
    model = small_model()
    optimizer = torch.optim.SGD(model.parameters())
    if hooks_come_first:
        WAYS_TO_STEP_EARLY[way](list(model.parameters()))
    if attached:
        gradclip.attach(optimizer, rule=Norm(1))
        step = optimizer.step
    else:
        step = Clipper(model, Norm(1)).clip
    if not hooks_come_first:
        WAYS_TO_STEP_EARLY[way](list(model.parameters()))
    backward(model)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="during the backward pass"):
            step()


def test_some_parameters_that_step_early_are_refused():
    model = small_model()
    step_in_hooks(model[0].parameters())
    optimizer = torch.optim.SGD(model[1].parameters())
    whole, rest = Clipper(model, Norm(1)), Clipper(model[1], Norm(1))
    with pytest.raises(RuntimeError, match="2 parameters are moving"):
        for _ in range(2):
            backward(model)
            whole.step(optimizer)
    for _ in range(3):
        backward(model)
        assert rest.step(optimizer).clipped


def test_a_clip_that_comes_after_the_step_is_refused():
    model = small_model()
    optimizer, clipper = torch.optim.SGD(model.parameters()), Clipper(model, Norm(1))
    with pytest.raises(RuntimeError, match="has already stepped"):
        for _ in range(3):
            backward(model)
            optimizer.step()
            optimizer.zero_grad()
            clipper.clip()


def test_one_optimizer_that_steps_in_each_hook_is_refused_before_it_moves():
    model = small_model()
    optimizer, before = torch.optim.SGD(model.parameters()), model[1].bias.item()
    gradclip.attach(optimizer, rule=Norm(1))
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(lambda _: optimizer.step())
    with pytest.raises(RuntimeError, match="before all gradients exist"):
        backward(model)
    assert model[1].bias.item() == before


@pytest.mark.parametrize("hook", [None, "register_hook", "register_post_accumulate_grad_hook"])
def test_missing_gradients_alone_are_not_refused(hook):
    model, target, idle = small_model(), small_model(), small_model()
    everything = nn.ModuleList([model, target, idle])
    for parameter in everything.parameters() if hook else ():
        getattr(parameter, hook)(lambda _: None)
    optimizer, clipper = torch.optim.SGD(model.parameters()), Clipper(everything, Norm(1))
    for size in (None, None, 0.0, 1.0, None, None, None, 1.0, math.pi):
        optimizer.zero_grad()
        if size is not None:
            backward(model, size)
        assert not clipper.step(optimizer).skipped
        if size is not None:
            target.load_state_dict(model.state_dict())  # As a target network in RL.
    assert clipper.totals()["steps"] == 9


def test_empty_steps_after_a_checkpoint_was_loaded_warn_once():
    model = small_model()
    clipper = Clipper(model, Norm(1))
    model.load_state_dict({name: value + 1 for name, value in model.state_dict().items()})
    with pytest.warns(UserWarning, match="no gradient") as caught:
        for _ in range(25):
            clipper.clip()
    assert len(caught) == 1


@pytest.mark.skipif(DEVICE == "cpu", reason="torchao's offload needs a GPU, or make gpu-sim")
@pytest.mark.parametrize("call", ["step", "clip", "attach"])
@pytest.mark.parametrize("offload_gradients", [False, True])
def test_torchaos_cpu_offload_is_refused(call, offload_gradients):
    from torchao.optim import CPUOffloadOptimizer

    model = small_model()
    optimizer = CPUOffloadOptimizer(
        model.parameters(), torch.optim.SGD, minimal_size=8, offload_gradients=offload_gradients
    )
    before = [parameter.tolist() for parameter in model.parameters()]
    with pytest.raises(RuntimeError, match="CPUOffloadOptimizer"):
        if call == "attach":
            gradclip.attach(optimizer, rule=Norm(1))
        backward(model)
        torch.cuda.synchronize()
        calls = {
            "step": lambda: Clipper(model, Norm(1)).step(optimizer),
            "clip": lambda: Clipper(model, Norm(1)).clip(),
            "attach": optimizer.step,
        }
        calls[call]()
    assert [parameter.tolist() for parameter in model.parameters()] == before
