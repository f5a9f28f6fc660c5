"""Cached plans, layouts from outside the package, and every pair of placements."""

import gc
import itertools
import random
import weakref

import pytest
import torch
import torch.distributed as dist
from test_layouts import placed
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import papers
from exact import assert_close, exact_norm, with_grad
from gradclip import AGC, AdaGC, Clipper, Norm, Sharding, clip_grad_norm_, get_total_norm
from ranks import mesh, mine, on_ranks


@on_ranks(2)
def test_a_layout_from_outside():
    """Columns that are cut by hand, and a gradient that is a sum over the ranks."""
    columns, term, whole = with_grad([mine(3, 4)]), with_grad([mine(5, 7)]), with_grad([84])
    columns.kind, term.kind = "columns", "term"
    shardings = {
        "columns": Sharding(sharded_over=dist.group.WORLD),
        "term": Sharding(mesh=mesh(2), placements=(Partial(),)),
    }

    def layout(parameter):
        return shardings.get(getattr(parameter, "kind", None))

    parameters = [columns, term, whole]
    assert clip_grad_norm_(parameters, 99, layout=layout).item() == 85
    report = Clipper(parameters, layout=layout, per_parameter=True).clip()
    assert report.as_dict()["norms"] == {"0": 5, "1": 12, "2": 84}
    del term.kind
    term.grad.fill_(0)
    assert clip_grad_norm_(parameters, 99, layout=layout).item() == pytest.approx(7081**0.5)
    with pytest.raises(TypeError, match=r"must return a gradclip\.Sharding"):
        clip_grad_norm_(parameters, 99, layout=lambda parameter: dist.group.WORLD)


@on_ranks(2)
def test_a_cached_plan_gives_what_a_fresh_one_does():
    choose, model, cut, wholes = random.Random(0), nn.ParameterDict(), {}, {}
    group = dist.new_group([0, 1])
    options = {"sharded_over": [cut], "per_parameter": True}
    options["groups"] = [{"params": "x*", "exempt": True}]
    cached = Clipper(model, **options)

    def put(name):
        cut.pop(model.pop(name), None) if name in model else None
        whole = wholes[name] = torch.randn(choose.choice([2, 4]), 2)
        how = choose.choice(["plain", "by hand", Shard(0), Shard(1), Replicate()])
        if isinstance(how, str):
            piece = whole.chunk(2)[dist.get_rank()] if how == "by hand" else whole
            model[name] = with_grad(piece.clone())
            cut.update({model[name]: group} if how == "by hand" else {})
        else:
            model[name] = placed(whole, mesh(2), how)

    torch.manual_seed(0)
    put("x")
    for _ in range(250):
        name, move = choose.choice("abcd"), choose.randrange(8)
        if move < 2 or name not in model:
            put(name)
        elif move == 2:
            cut.pop(model.pop(name), None)
            del wholes[name]
        elif move == 3:  # Frozen.
            model[name].requires_grad_(False).grad, wholes[name] = None, torch.zeros(1)
        elif move == 4 and isinstance(model[name].grad, DTensor):
            placement = choose.choice([Shard(0), Shard(1), Replicate()])
            model[name].grad = distribute_tensor(
                wholes[name], mesh(2), [placement], src_data_rank=None
            )
        elif move == 5 and not {"a", "b"} - wholes.keys():
            model["a"], model["b"] = model["b"], model["a"]
            wholes["a"], wholes["b"] = wholes["b"], wholes["a"]
        elif move == 6 and choose.random() < 0.2:
            dist.barrier()
            dist.destroy_process_group(group)
            if cut:
                with pytest.raises(ValueError, match="destroyed"):
                    cached.clip()
            group = dist.new_group([0, 1])
            cut.update(dict.fromkeys(cut, group))
        elif move == 7 and model[name].grad is not None and not isinstance(model[name], DTensor):
            model[name].data = model[name].data.double()
            model[name].grad = model[name].grad.double()
        report, fresh = cached.clip().as_dict(), Clipper(model, **options).clip().as_dict()
        assert {**report, "step": 1} == fresh
        assert report["norms"] == pytest.approx({k: v.norm().item() for k, v in wholes.items()})
        norm = get_total_norm(model, sharded_over=[cut], dtype=torch.float32).item()
        assert norm == exact_norm(wholes.values())


@on_ranks(2)
def test_a_plan_keeps_nothing_alive():
    group, model = dist.new_group([0, 1]), nn.ParameterList([with_grad([1])])
    clipper = Clipper(model, Norm(1))
    clipper.clip()
    clip_grad_norm_(model, 1, sharded_over={model[0]: group})
    torch.utils.swap_tensors(model[0], with_grad([2]))  # It refuses weakly referenced tensors.
    alive = [weakref.ref(each) for each in (group, model[0], model[0].grad)]
    model[0] = with_grad([3])
    dist.barrier()
    dist.destroy_process_group(group)
    del group
    gc.collect()
    assert [each() for each in alive] == [None] * 3
    assert clipper.clip().grad_norm == 3


def spread_out(whole, grid, placements):
    """A Partial's terms differ from rank to rank."""
    plain = [Replicate() if p.is_partial() else p for p in placements]
    local = distribute_tensor(whole.clone(), grid, plain, src_data_rank=None).to_local()
    for coordinate, placement in zip(grid.get_coordinate(), placements, strict=True):
        local = local * (1.5, -0.5)[coordinate] if placement.is_partial() else local
    return DTensor.from_local(local, grid, placements, shape=whole.shape, stride=whole.stride())


def piece_of(whole, tensor):
    return spread_out(whole, tensor.device_mesh, tensor.placements).to_local()


@pytest.mark.parametrize("order", [[[0, 1], [2, 3]], [[3, 1], [0, 2]], [2, 0, 3, 1]])
@on_ranks(4)
def test_every_pair_of_placements(order):
    grid, kinds = DeviceMesh("cpu", order), [Shard(0), Shard(1), Replicate()]
    partial = [Partial()] if grid.ndim == 2 else []
    torch.manual_seed(0)
    parameters, weights, grads = [], [], []
    for of_weight in itertools.product(kinds, repeat=grid.ndim):
        for of_grad in itertools.product(kinds + partial, repeat=grid.ndim):
            for shape in [(5, 3), (5,)][: 1 if Shard(1) in (*of_weight, *of_grad) else 2]:
                weights.append(torch.randn(shape))
                grads.append(torch.randn(shape))
                parameters.append(nn.Parameter(spread_out(weights[-1], grid, of_weight)))
                parameters[-1].grad = spread_out(grads[-1], grid, of_grad)
    for rule, paper in ((AGC(0.5), papers.agc(0.5)), (AdaGC(warmup_steps=1), papers.adagc(1))):
        clipper = Clipper(parameters, rule, per_parameter=True)
        for _ in range(2):
            for i, parameter in enumerate(parameters):
                parameter.grad.to_local().mul_(1 + i % 3)
                grads[i].mul_(1 + i % 3)
            norms = [grad.norm().item() for grad in grads]
            paper(grads, weights)
            assert [*clipper.clip().as_dict()["norms"].values()] == pytest.approx(norms, rel=1e-5)
            for parameter, grad in zip(parameters, grads, strict=True):
                assert_close(parameter.grad.to_local(), piece_of(grad, parameter.grad), 1e-4)
