"""`sketch=N` gives the sketch of the whole gradient, however the ranks share that gradient."""

import json
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard

import gradclip
from ranks import mesh, on_ranks
from scripts import ROOT
from sketches import assert_sketches_of, logged

sys.path.append(str(ROOT))
from benchmarks import wrong_gradients
from benchmarks.ported_runs import Bug

on_four_ranks = on_ranks(4)


def check_log(parameters, whole, folder, **options):
    clipper = gradclip.Clipper(parameters, log=folder / "log", sketch=1, **options)
    clipper.clip()
    if dist.get_rank() == 0:
        assert_sketches_of(logged(folder / "log")[0], whole, folder)


@on_four_ranks
def test_uneven_empty_strided_and_partial_shards(tmp_path):
    torch.manual_seed(0)
    grid, line = mesh(2, 2), mesh(4)
    cases = {
        "uneven": ((7, 5), line, [Shard(0)]),
        "empty": ((2, 5), line, [Shard(0)]),
        "columns": ((3, 2, 5), line, [Shard(2)]),
        "vector": ((5,), grid, [Replicate(), Shard(0)]),
        "both": ((5, 7), grid, [Shard(1), Shard(0)]),
        "nested": ((7, 3), grid, [Shard(0), Shard(0)]),
        "reversed": ((8, 3), grid, [_StridedShard(0, split_factor=2), Shard(0)]),
        "fused": ((12, 3), grid, [Replicate(), _StridedShard(0, split_factor=3)]),
        "submesh": ((5, 3), grid["b"], [Shard(0)]),
        "scalar": ((), grid, [Replicate(), Replicate()]),
    }
    whole = {name: torch.randn(shape) for name, (shape, _, _) in cases.items()}
    grads = {name: distribute_tensor(whole[name], *case[1:]) for name, case in cases.items()}
    terms = torch.randn(2, 4, 3)
    row, column = grid.get_coordinate()
    for operation, total in (("sum", terms.sum(0)), ("avg", terms.mean(0))):
        local = terms[row].chunk(2)[column]
        grads[operation] = DTensor.from_local(local, grid, [Partial(operation), Shard(0)])
        whole[operation] = total
    whole["plain"] = grads["plain"] = torch.randn(3)
    parameters = {name: grad.detach().clone().requires_grad_() for name, grad in grads.items()}
    for name, grad in grads.items():
        parameters[name].grad = grad
    check_log(parameters, whole, tmp_path)


@on_four_ranks
def test_gradients_that_some_or_all_ranks_lack(tmp_path):
    torch.manual_seed(0)
    whole = {"some": torch.randn(8, 3), "none": None}
    whole["some"][:2] = 0
    parameters = {
        name: nn.Parameter(distribute_tensor(torch.zeros(8, 3), mesh(4), [Shard(0)]))
        for name in whole
    }
    grad = distribute_tensor(whole["some"], mesh(4), [Shard(0)])
    if dist.get_rank() > 0:
        parameters["some"].grad = grad
    check_log(parameters, whole, tmp_path)


@on_four_ranks
def test_a_stage_group_that_also_spans_the_shards(tmp_path):
    torch.manual_seed(0)
    whole = {"0.weight": torch.randn(5, 3), "1.weight": torch.randn(4, 2)}
    name = f"{mesh(2, 2).get_local_rank('a')}.weight"
    grad = distribute_tensor(whole[name], mesh(2, 2)["b"], [Shard(0)])
    weight = nn.Parameter(grad.clone())
    weight.grad = grad
    check_log({name: weight}, whole, tmp_path, sharded_over=dist.group.WORLD)
    if dist.get_rank() == 0:
        assert (tmp_path / "log").read_text().count('"shape"') == 2


@on_four_ranks
def test_fsdp1_over_tensor_parallelism(tmp_path):
    from torch.distributed.fsdp import FullyShardedDataParallel
    from torch.distributed.tensor import parallel

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 3))
    inputs = torch.randn(4, 5)
    model(inputs).square().sum().backward()
    whole = {name: parameter.grad for name, parameter in model.named_parameters()}
    model.zero_grad()
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, mesh(2, 2)["b"], plan)
    model = FullyShardedDataParallel(
        model, device_mesh=mesh(2, 2)["a"], use_orig_params=True, device_id=torch.device("cpu")
    )
    model(inputs).square().sum().backward()
    check_log(model, whole, tmp_path)


@pytest.mark.parametrize("precision", ["float32", "mixed"])
@on_ranks(3)
def test_autocast_is_seen_after_an_average_over_three_ranks(tmp_path, precision):
    torch.manual_seed(dist.get_rank())
    model = nn.parallel.DistributedDataParallel(nn.Linear(16, 16))
    with torch.autocast("cpu", enabled=precision == "mixed"):
        loss = model(torch.randn(8, 16)).square().sum()
    loss.backward()
    gradclip.Clipper(model, log=tmp_path / "log", sketch=1).clip()
    if dist.get_rank() == 0:
        assert json.loads((tmp_path / "log").read_text())["sketches"]["precision"] == precision


@pytest.mark.parametrize("how", ["by hand", "by a layout", "on one rank"])
@on_four_ranks
def test_a_shard_whose_place_is_unknown_is_refused(tmp_path, how):
    weight = nn.Parameter(torch.ones(2, 3))
    options = {}
    if how == "by hand":
        options["sharded_over"] = {weight: dist.group.WORLD}
    elif how == "by a layout":
        options["layout"] = lambda _: gradclip.Sharding(mesh=mesh(4), placements=(Shard(0),))
    else:
        local = torch.ones(1 if dist.get_rank() == 3 else 2, 3)
        sharded = DTensor.from_local(local, mesh(4), [Shard(0)], shape=(8, 3), stride=(3, 1))
        weight = nn.Parameter(sharded)
    weight.grad = (dist.get_rank() + 1) * weight.detach()
    clipper = gradclip.Clipper({"w": weight}, log=tmp_path / "log", sketch=1, **options)
    knows = how != "on one rank" or dist.get_rank() == 3
    with pytest.raises(ValueError if knows else RuntimeError, match="'w'" if knows else "rank"):
        clipper.step(torch.optim.SGD([weight], 1.0))
    assert (getattr(weight, "_local_tensor", weight) == 1).all()


@on_four_ranks
def test_rebuilt_bugs_are_named(tmp_path):
    quick = (
        Bug.RANKS_OWN_COUNT,
        Bug.SHARDS_SWAPPED,
        Bug.REENTRANT_CHECKPOINT,
        Bug.STALE_STAGE_BUFFER,
    )
    for case in wrong_gradients.BUGS:
        if case.port.bug in quick and (result := wrong_gradients.compared(case.port, tmp_path)):
            expected = case.step, wrong_gradients.wrong_parameters(case)
            assert wrong_gradients.named_in(result) == expected, case.what


@pytest.mark.parametrize(
    ("layout", "numbers", "precision"),
    [
        ("DDP", "autocast", "mixed"),
        ("FSDP1", "float32", "float32"),
        ("FSDP1, flat parameters", "master", "bfloat16"),
        ("FSDP2 over tensor parallel", "master", "bfloat16"),
        ("tensor and sequence parallel", "float32", "float32"),
        ("pipeline, renumbered layers", "float32", "float32"),
        ("torch's pipeline over FSDP2", "float32", "float32"),
    ],
)
@on_four_ranks
def test_sound_ports_agree(tmp_path, layout, numbers, precision):
    port = wrong_gradients.Port(layout, numbers, steps=2)
    if result := wrong_gradients.compared(port, tmp_path):
        assert result["agree"], result["parting"]
        found = result["sketches"]
        assert (found["steps"], found["parameters"], found["precision"]) == (2, 36, precision)
