"""Memory estimators trace a training step with FakeTensors on a fake process group."""

import pytest
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import gradclip
from exact import DEVICE, assert_close, with_grad

pytestmark = pytest.mark.any_device


@pytest.fixture
def mesh():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=8)
    yield init_device_mesh(DEVICE, (2, 4), mesh_dim_names=("replicas", "shards"))
    dist.destroy_process_group()


def check_the_functions(parameters):
    for order in (2, 3, torch.inf):
        norm = gradclip.clip_grad_norm_(parameters, 1, order)
        assert isinstance(norm, FakeTensor)
        assert (norm.shape, norm.dtype, norm.device.type) == ((), torch.float32, DEVICE)
    norm = gradclip.get_total_norm([parameter.grad for parameter in parameters])
    gradclip.clip_grads_with_norm_(parameters, 1, norm)
    gradclip.clip_grad_value_(parameters, 1)


@pytest.mark.parametrize("placement", [Shard(0), Replicate(), Partial()], ids=str)
def test_each_placement(mesh, placement):
    with FakeTensorMode():
        weight, grad = torch.empty(2, 4, 3, device=DEVICE)
        held = Replicate() if placement.is_partial() else placement
        parameter = torch.nn.Parameter(DTensor.from_local(weight, mesh, [Shard(1), held]))
        parameter.grad = DTensor.from_local(grad, mesh, [Shard(1), placement])
        check_the_functions([parameter])


@pytest.mark.parametrize("dimensions", [("shards",), ("replicas", "shards")])
def test_fsdp2(mesh, dimensions):
    mesh = mesh[dimensions]
    with FakeTensorMode():
        model = fully_shard(torch.nn.Linear(8, 8, device=DEVICE), mesh=mesh)
        model(torch.ones(8, device=DEVICE)).sum().backward()
        check_the_functions(list(model.parameters()))
        assert isinstance(gradclip.clip_grad_norm_(model, 1), FakeTensor)


def test_a_gradient_that_is_no_dtensor():
    with FakeTensorMode():
        check_the_functions([with_grad(torch.empty(3, device=DEVICE))])


def test_real_tensors_count_only_this_rank(mesh):
    parameter = with_grad([3, 4])
    assert gradclip.clip_grad_norm_(parameter, 1, sharded_over=mesh["shards"]).item() == 5
    assert_close(parameter.grad, [0.6, 0.8])
