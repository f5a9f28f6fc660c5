"""`clip_in_backward` among real optimizers, autograd's features, and what it must refuse."""

import copy
import gc
import json
import math
import pickle
import warnings

import pytest
import torch
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.utils.checkpoint import checkpoint

import gradclip
from exact import DEVICE, exact_norm
from in_backward import Receiver, backward_with, flat

pytestmark = pytest.mark.any_device

LIMIT = 0.01


class Tied(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(7, 8)
        self.blocks = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
        self.reentrant = reentrant
        self.to(DEVICE)

    def forward(self, blocks=(0, 1, 2)):
        hidden = self.embedding(torch.arange(5, device=DEVICE))
        for block in (self.blocks[i] for i in blocks):
            if self.reentrant is None:
                hidden = block(hidden)
            else:
                hidden = checkpoint(block, hidden, use_reentrant=self.reentrant)
        return (hidden @ self.embedding.weight.T).float().square().mean()


def true_gradients(model, *arguments):
    twin = copy.deepcopy(model)
    twin.zero_grad()
    twin(*arguments).backward()
    return [each.grad for each in twin.parameters() if each.grad is not None]


def assert_clipped(clipper, received, true):
    """A first step, or one with absent gradients, leaves a part of the limit unused."""
    assert clipper.report.grad_norm == pytest.approx(exact_norm(true), 1e-5)
    assert 0.25 * LIMIT < flat(received).norm() <= LIMIT


def with_optimi(model):
    import optimi

    optimizer = optimi.SGD(model.parameters(), lr=1.0, gradient_release=True, triton=False)
    optimi.prepare_for_gradient_release(model, optimizer)
    return lambda: None


def with_torchs_helper(model):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _apply_optimizer_in_backward(torch.optim.SGD, model.parameters(), {"lr": 1.0})
    return lambda: None


def with_torchao(model):
    if DEVICE == "cpu":
        pytest.skip("torchao's CPUOffloadOptimizer needs a GPU")
    from torchao.optim import CPUOffloadOptimizer

    # The biases stay on the GPU, and step after the backward pass.
    optimizer = CPUOffloadOptimizer(
        model.parameters(), torch.optim.SGD, offload_gradients=True, minimal_size=16, lr=1.0
    )

    def finish_step():
        optimizer.step()
        optimizer.zero_grad()

    return finish_step


@pytest.mark.parametrize("clip_comes_first", [False, True])
@pytest.mark.parametrize("set_up", [with_optimi, with_torchs_helper, with_torchao])
def test_real_optimizers_move_the_weights_by_the_limit(set_up, clip_comes_first):
    model, twin = Tied(), Tied()
    if clip_comes_first:
        clipper = gradclip.clip_in_backward(model, LIMIT)
        finish_step = set_up(model)
    else:
        finish_step = set_up(model)
        clipper = gradclip.clip_in_backward(model, LIMIT)
    for step in range(3):
        twin.load_state_dict(model.state_dict())
        before = flat(model.parameters())
        model().backward()
        finish_step()
        moved = (flat(model.parameters()) - before).norm().item()
        assert moved == pytest.approx(clipper.report.applied_norm, 1e-3)
        assert step == 0 or moved == pytest.approx(LIMIT, 1e-2)
        assert clipper.report.grad_norm == pytest.approx(exact_norm(true_gradients(twin)), 1e-5)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_tied_weights_checkpointing_and_absent_gradients(reentrant, set_to_none):
    model = Tied(reentrant)
    clipper = gradclip.clip_in_backward(model, LIMIT)
    receiver = Receiver(model.parameters(), set_to_none)
    for step, blocks in enumerate([(0, 1, 2), (0, 2), (2, 1, 0), (1,)], 1):
        model(blocks).backward()
        assert_clipped(clipper, receiver.take(), true_gradients(model, blocks))
        assert clipper.report.step == step


def test_autocast():
    model = Tied()
    receiver, clipper = Receiver(model.parameters()), gradclip.clip_in_backward(model, LIMIT)
    twin = Tied()
    with torch.autocast(torch.device(DEVICE).type, torch.bfloat16):
        losses = model(), twin()
    for loss in losses:
        loss.backward()
    assert_clipped(clipper, receiver.take(), [each.grad for each in twin.parameters()])


def test_a_compiled_model():
    model = Tied()
    receiver, clipper = Receiver(model.parameters()), gradclip.clip_in_backward(model, LIMIT)
    torch.compile(model, backend="aot_eager", fullgraph=True)().backward()
    assert_clipped(clipper, receiver.take(), true_gradients(model))


def test_a_gradient_that_shares_memory_is_scaled_alone():
    first, second, upstream = (torch.ones(4, device=DEVICE, requires_grad=True) for _ in range(3))
    receiver = Receiver([first, second])
    clipper = gradclip.clip_in_backward([first, second], LIMIT)
    gradient = torch.full((2, 2), 3.0, device=DEVICE)
    ((upstream * 2).view(2, 2) + first.view(2, 2) + second.view(2, 2)).backward(gradient)
    assert_clipped(clipper, receiver.take(), [torch.full((8,), 3.0)])
    assert upstream.grad.tolist() == [6.0] * 4
    assert gradient.tolist() == [[3.0, 3.0]] * 2


def test_an_ordinary_gradient_is_not_copied():
    model = nn.Linear(4, 4, device=DEVICE)
    addresses = []
    model.weight.register_hook(lambda gradient: addresses.append(gradient.data_ptr()))
    gradclip.clip_in_backward(model, LIMIT)
    model(torch.ones(2, 4, device=DEVICE)).sum().backward()
    assert addresses == [model.weight.grad.data_ptr()]


@pytest.mark.filterwarnings("ignore:gradclip skipped")
@pytest.mark.parametrize(("weight", "norm"), [(1.0, LIMIT), (math.nan, 0.0)])
def test_sparse_gradients(weight, norm):
    model = nn.Embedding(5, 2, sparse=True)
    gradclip.clip_in_backward(model, LIMIT)
    (weight * model(torch.tensor([1, 1, 3]))).sum().backward()
    assert model.weight.grad.to_dense().norm().item() == pytest.approx(norm, 1e-3)


def test_autograd_grad_is_no_step():
    model = Tied()
    clipper = gradclip.clip_in_backward(model, LIMIT)
    model().backward()
    probed = torch.autograd.grad(model(), list(model.parameters()))
    assert torch.equal(flat(probed), flat(true_gradients(model)))
    model.zero_grad()
    model().backward()
    assert clipper.report.step == 2


def test_a_parameter_that_is_unfrozen_later_is_clipped():
    model = Tied()
    model.embedding.requires_grad_(False)
    clipper = gradclip.clip_in_backward(model, LIMIT)
    assert not model.embedding.weight.requires_grad
    model().backward()
    model.zero_grad()
    model.embedding.requires_grad_()
    model().backward()
    assert_clipped(clipper, [each.grad for each in model.parameters()], true_gradients(model))


def test_a_pass_that_raises_does_not_spoil_the_next(tmp_path):
    model, log = Tied(), tmp_path / "steps.jsonl"
    receiver = Receiver(model.parameters())
    clipper = gradclip.clip_in_backward(model, LIMIT, log=log)

    def run_out_of_memory(_):
        raise torch.OutOfMemoryError

    handle = model.blocks[0].weight.register_hook(run_out_of_memory)
    with pytest.raises(torch.OutOfMemoryError):
        model().backward()
    handle.remove()
    stepped = len(receiver.take())
    # On a GPU, autograd's thread lets go of the failed pass only some time after it has raised.
    with pytest.warns(UserWarning, match="its backward pass raised"):
        model().backward()
        clipper.flush()
    assert_clipped(clipper, receiver.take(), true_gradients(model))
    assert (clipper.report.step, clipper.state_dict()["in_backward"]["steps"]) == (2, 1)
    failed = json.loads(log.read_text().splitlines()[0])
    assert (failed["skip_reason"], failed["already_stepped"]) == ("interrupted", stepped)


@pytest.mark.filterwarnings("ignore:gradclip skipped")
def test_batch_norm_recovers_from_a_nan():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).to(DEVICE)
    gradclip.clip_in_backward(model, LIMIT)
    model(torch.full((3, 2), math.nan, device=DEVICE)).sum().backward()
    assert model[1].running_mean.tolist() == [0.0, 0.0]


def test_it_lasts_until_detach_and_stays_out_of_pickles():
    model = Tied()
    gradclip.clip_in_backward(model, LIMIT)
    gc.collect()
    model().backward()
    assert flat(each.grad for each in model.parameters()).norm() <= LIMIT
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        model = pickle.loads(pickle.dumps(model))
    model.zero_grad()

    clipper = gradclip.clip_in_backward(model, LIMIT)
    with pytest.raises(ValueError, match="already clipping"):
        gradclip.clip_in_backward(model, LIMIT)
    model().backward()
    model.zero_grad()
    clipper.detach()
    model().backward()
    assert torch.equal(flat(each.grad for each in model.parameters()), flat(true_gradients(model)))
    gradclip.clip_in_backward(model, LIMIT)


@pytest.mark.parametrize("earlier_steps", [0, 3])
def test_accumulation_is_refused_before_any_hook_runs(earlier_steps):
    model, calls = Tied(), []
    gradclip.clip_in_backward(model, LIMIT)
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(calls.append)
    for _ in range(earlier_steps):
        model().backward()
        model.zero_grad(set_to_none=False)
    model().backward()
    calls.clear()
    with pytest.raises(RuntimeError, match="cannot accumulate"):
        model().backward()
    assert not calls


def test_two_parameters_with_one_buffer_are_refused():
    parameters = [torch.ones(3, device=DEVICE, requires_grad=True) for _ in range(2)]
    parameters[0].grad = parameters[1].grad = torch.zeros(3, device=DEVICE)
    gradclip.clip_in_backward(parameters, LIMIT)
    with pytest.raises(RuntimeError, match="a buffer of its own"):
        backward_with(parameters, [torch.ones(3, device=DEVICE)] * 2)


def test_a_scaler_is_refused_but_an_idle_one_is_not():
    device = torch.device(DEVICE).type
    idle, disabled = torch.amp.GradScaler(device), torch.amp.GradScaler(device, enabled=False)
    idle.scale(torch.ones((), device=DEVICE))
    model = Tied()
    receiver, clipper = Receiver(model.parameters()), gradclip.clip_in_backward(model, LIMIT)
    disabled.scale(model()).backward()
    assert receiver.take()
    clipper.detach()

    gradclip.clip_in_backward(model, LIMIT)
    scaler = torch.amp.GradScaler(device)
    with pytest.raises(RuntimeError, match="GradScaler"):
        scaler.scale(model()).backward()
    assert not receiver.take()


def test_a_gradient_that_arrives_twice_is_refused():
    model = Tied(reentrant=True)
    Receiver(model.parameters())
    gradclip.clip_in_backward(model, LIMIT)
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        model((0, 0)).backward()


@pytest.mark.filterwarnings("ignore:Using backward")
def test_create_graph_is_refused():
    model = Tied()
    gradclip.clip_in_backward(model, LIMIT)
    with pytest.raises(RuntimeError, match="create_graph"):
        model().backward(create_graph=True)


def test_models_that_the_hooks_would_miss_are_refused():
    with pytest.raises(ValueError, match="no memory yet"):
        gradclip.clip_in_backward(nn.Linear(2, 2, device="meta"), LIMIT)
    with pytest.raises(ValueError, match="no parameter that requires"):
        gradclip.clip_in_backward(Tied().requires_grad_(False), LIMIT)
    model = Tied()
    gradclip.clip_in_backward(model, LIMIT)
    model.blocks[0] = nn.Linear(8, 8, device=DEVICE)
    with pytest.raises(RuntimeError, match="did not have"):
        model.forward().backward()


def replace_last_block(model):
    model.blocks[2] = nn.Linear(8, 8, device=DEVICE)


def replace_all_parameters(model):
    model.load_state_dict(Tied().state_dict(), assign=True)


@pytest.mark.parametrize("change", [replace_last_block, replace_all_parameters])
def test_new_parameters_are_refused_before_their_gradients_reach_the_optimizer(change):
    model = Tied()
    clipper = gradclip.clip_in_backward(model, LIMIT)
    change(model)
    receiver = Receiver(model.parameters())
    with torch.no_grad():
        model()
    with pytest.raises(RuntimeError, match="did not have"):
        model().backward()
    assert not receiver.take()
    clipper.detach()
    clipper = gradclip.clip_in_backward(model, LIMIT)
    model().backward()
    assert_clipped(clipper, receiver.take(), true_gradients(model))


def test_a_frozen_teacher_and_a_functional_call_are_no_new_parameters():
    model = Tied()
    receiver, clipper = Receiver(model.parameters()), gradclip.clip_in_backward(model, LIMIT)
    model.teacher = Tied().requires_grad_(False)
    weights = {name: each.detach() for name, each in model.named_parameters()}
    torch.func.grad(lambda weights: torch.func.functional_call(model, weights, ()))(weights)
    model().backward()
    assert_clipped(clipper, receiver.take(), true_gradients(model))


@pytest.mark.parametrize("limit", [None, "1.0", gradclip.Norm(1.0)])
def test_a_limit_that_is_no_number_is_refused(limit):
    with pytest.raises(TypeError, match="max_norm must be a number"):
        gradclip.clip_in_backward(Tied(), limit)
