"""An attached optimizer steps right, or refuses, whatever the caller does around it."""

import copy
import pickle
import shutil
import warnings

import lightning
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)
from torch.nn.parallel import DistributedDataParallel

import gradclip
from exact import assert_close, with_grad
from gradclip import Norm, ZClip
from ranks import mine, on_ranks


def attached_pair(**options):
    a, b = with_grad([3]), with_grad([4])
    optimizers = [torch.optim.SGD([a], 1), torch.optim.SGD([b], 1)]
    return b, optimizers, gradclip.attach(optimizers, rule=Norm(1), **options)


def test_a_write_through_data_between_two_steps():
    b, (first, second), _ = attached_pair()
    first.step()
    b.grad.data.mul_(1e6)
    second.step()
    assert_close(b, [-1])


@on_ranks(2)
def test_an_edit_on_one_rank_between_two_steps():
    b, (first, second), handle = attached_pair(sharded_over=dist.group.WORLD)
    first.step()
    if mine(True, False):
        b.grad.mul_(1e6)
    second.step()
    assert b.item() == pytest.approx(mine(-1, -1e-6), rel=1e-4) and handle.report.clipped


def test_attaching_again_to_one_of_a_list():
    b, (first, second), _ = attached_pair()
    with pytest.raises(ValueError, match="detach"):
        gradclip.attach(first, rule=Norm(1))
    second.step()
    assert_close(b, [-0.8])


def test_a_list_that_steps_during_backward():
    b, (_, second), _ = attached_pair()
    b.register_post_accumulate_grad_hook(lambda _: second.step())
    with pytest.raises(RuntimeError, match="during the backward pass"):
        b.sum().backward()
    assert b.item() == 0


@on_ranks(2)
def test_ddp_that_steps_by_itself():
    model = DistributedDataParallel(nn.Linear(1, 1))
    model._register_fused_optim(torch.optim.SGD, 1.0)
    with pytest.raises(ValueError, match="steps during the backward pass"):
        gradclip.Clipper(model, Norm(1))
    with pytest.raises(ValueError, match="steps during the backward pass"):
        gradclip.attach(torch.optim.SGD(model.parameters()), rule=Norm(1), model=model)


def test_a_function_with_the_name_of_torchs_helper():
    parameter = with_grad([3, 4])
    optimizer = torch.optim.SGD([parameter], 1)
    gradclip.attach(optimizer, rule=Norm(1))

    def _init_optim_state():
        optimizer.step(closure=None)

    _init_optim_state()
    assert_close(parameter, [-0.6, -0.8])


def test_a_checkpoints_dummy_step_under_fabric():
    fabric, net = lightning.Fabric(accelerator="cpu"), nn.Linear(1, 1)
    handle = gradclip.attach(fabric, rule=Norm(1))
    _, optimizer = fabric.setup(net, torch.optim.Adam(net.parameters()))
    assert get_optimizer_state_dict(net, optimizer)["state"] and handle.report is None


@pytest.mark.filterwarnings("ignore:gradclip skipped")
def test_a_batch_that_is_dropped_under_fabric_is_a_step_of_its_own():
    fabric, net = lightning.Fabric(accelerator="cpu"), nn.Linear(1, 1)
    handle = gradclip.attach(fabric)
    model, optimizer = fabric.setup(net, torch.optim.SGD(net.parameters()))
    for value in (torch.nan, 1.0):
        optimizer.zero_grad()
        fabric.backward(model(torch.tensor([value])))
        fabric.clip_gradients(model, optimizer, max_norm=1)
    optimizer.step()
    assert (handle.report.step, handle.report.skipped) == (2, False)


def test_detach_leaves_nothing():
    parameter, scaler = with_grad([3]), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.SGD([parameter])
    before = set(vars(optimizer)), set(vars(scaler))
    handle = gradclip.attach(optimizer, rule=Norm(1))
    scaler.scale(parameter.sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    handle.detach()
    assert (set(vars(optimizer)), set(vars(scaler))) == before
    assert b"gradclip" not in pickle.dumps((optimizer, scaler))


@pytest.mark.parametrize("with_model", [False, True])
def test_copies(with_model):
    model = nn.ParameterList([with_grad([3, 4])])
    model.optimizer = torch.optim.SGD(model.parameters(), 1)
    gradclip.attach(model.optimizer, rule=Norm(1), model=model if with_model else None)
    with pytest.raises(TypeError, match="deepcopy"):
        copy.copy(model.optimizer)
    twin = copy.deepcopy(model)
    twin[0].grad = torch.tensor([3.0, 4.0])
    twin.optimizer.step()
    assert_close(twin[0], [-0.6, -0.8])
    assert model[0].tolist() == [0, 0]


def test_a_pickle_loads_where_its_log_cannot_be_made(tmp_path):
    optimizer = torch.optim.SGD([with_grad([3])])
    gradclip.attach(optimizer, rule=Norm(1), log=tmp_path / "run/log")
    stored = pickle.dumps(optimizer)
    shutil.rmtree(tmp_path / "run")
    (tmp_path / "run").touch()
    assert "gradclip" in pickle.loads(stored).state_dict()


def test_torchs_state_dict_helpers_do_not_lose_the_state_in_silence():
    def start():
        model = nn.Linear(1, 1)
        optimizer = torch.optim.Adam(model.parameters())
        return model, optimizer, gradclip.attach(optimizer, rule=ZClip(warmup_steps=2))

    def step(model, optimizer):
        model(torch.ones(1)).backward()
        optimizer.step()
        optimizer.zero_grad()

    model, optimizer, _ = start()
    step(model, optimizer)
    saved = get_optimizer_state_dict(model, optimizer)
    model, optimizer, handle = start()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        set_optimizer_state_dict(model, optimizer, saved)
        step(model, optimizer)
    assert handle.report.step == 1 and sum("afresh" in str(w.message) for w in caught) == 1


def test_a_pattern_that_matches_nothing():
    model = nn.Linear(1, 1)
    groups = [{"params": "head.*", "exempt": True}]
    with pytest.raises(ValueError, match="matches none"):
        gradclip.attach(torch.optim.SGD(model.parameters()), rule=Norm(1), groups=groups)


def test_a_limit_that_is_given_as_a_keyword():
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    with pytest.raises(TypeError, match=r"no setting named 'max_norm'.*rule='norm"):
        gradclip.attach(optimizer, max_norm=1.0)
