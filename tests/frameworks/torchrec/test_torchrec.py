"""TorchRec, in its own environment."""

import functools
import math
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.optim import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.clipping import GradientClipping, GradientClippingOptimizer

import gradclip
from models import FSDP, gathered
from ranks import collectives, mesh, on_ranks
from scripts import output_of
from training import LIMIT, Net, assert_matches, batches, reference, sgd
from variations import (
    MIDDLE,
    VARIATIONS,
    assert_same_run,
    autocast_for,
    micro_batches,
    model_for,
    scaler_for,
)

CPU = torch.device("cpu")


class Shampoo(torch.optim.Optimizer):
    """Plain Shampoo (arXiv 1802.09568), since Distributed Shampoo is not on PyPI. Like it, this
    communicates within its step, so a skip on only some ranks would hang."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self, closure=None):
        for p in self.param_groups[0]["params"]:
            sharded = hasattr(p, "full_tensor")
            grad = (p.grad.full_tensor() if sharded else p.grad).reshape(len(p), -1)
            roots = []
            for side, g in (("left", grad), ("right", grad.T)):
                total = self.state[p][side] = (
                    self.state[p].get(side, 0.01 * torch.eye(len(g))) + g @ g.T
                )
                values, vectors = torch.linalg.eigh(total)
                roots.append(vectors * values**-0.25 @ vectors.T)
            update = (roots[0] @ grad @ roots[1]).view(p.shape)
            (p.to_local() if sharded else p).sub_(
                0.1 * (update.chunk(2)[dist.get_rank()] if sharded else update)
            )


OPTIMIZERS = {
    "sgd": sgd,
    "adam": functools.partial(torch.optim.Adam, lr=0.1, eps=0.01),
    "adagrad": functools.partial(torch.optim.Adagrad, lr=0.1, eps=0.01),
    "shampoo": Shampoo,
}


def sharded(kind):
    net = Net()
    return (
        FSDP(net, device_id=CPU, use_orig_params=True)
        if kind == "fsdp1"
        else fully_shard(net, mesh=mesh(2))
    )


def clipping(model, make=sgd, how="norm", beside=(), **options):
    keyed = KeyedOptimizerWrapper(dict(model.named_parameters()), make)
    inner = CombinedOptimizer([*beside, keyed]) if beside else keyed
    return GradientClippingOptimizer(
        inner, GradientClipping(how), LIMIT, **{"enable_global_grad_clip": True, **options}
    )


def train(model, optimizer, handle, extra=lambda: 0):
    norms = []
    for batch in batches(dist.get_rank(), 2):
        (model(**batch)["loss"] + extra()).backward()
        optimizer.step()
        optimizer.zero_grad()
        assert optimizer.last_total_grad_norm is handle.report.norm
        norms.append(handle.report.grad_norm)
    assert sum(getattr(p, "_local_tensor", p).numel() for p in model.parameters()) < 57
    return norms, gathered(model)


@pytest.mark.parametrize("how", ["norm", "value"])
@pytest.mark.parametrize(
    ("kind", "name"),
    [(k, n) for k in ("fsdp1", "fsdp2") for n in OPTIMIZERS if (k, n) != ("fsdp1", "shampoo")],
)
@on_ranks(2)
def test_dense_optimizers(kind, name, how):
    model = sharded(kind)
    optimizer = clipping(model, OPTIMIZERS[name], how)
    handle = gradclip.attach(optimizer, model=model if kind == "fsdp1" else None)
    assert_matches(*train(model, optimizer, handle), reference(how, optimizer=OPTIMIZERS[name]))
    assert optimizer.state_dict()["gradclip"]["clippers"]["0"]["steps"] == 6


@pytest.mark.parametrize("kind", ["fsdp1", "fsdp2"])
@on_ranks(2)
def test_param_to_pgs(kind):
    model = sharded(kind)
    if kind == "fsdp1":
        with pytest.raises(ValueError, match="needs model= or param_to_pgs"):
            gradclip.attach(clipping(model))
    groups = {p: [dist.group.WORLD] for p in model.parameters()}
    optimizer = clipping(model, param_to_pgs=groups, norm_type="inf")
    assert_matches(*train(model, optimizer, gradclip.attach(optimizer)), reference(order=math.inf))


@pytest.mark.parametrize("kind", ["fsdp1", "fsdp2"])
@on_ranks(2)
def test_per_rank_clipping_warns_once_and_does_not_communicate(kind):
    model = sharded(kind)
    optimizer = clipping(model, enable_global_grad_clip=False)
    model(**batches(dist.get_rank(), 2)[0])["loss"].backward()
    local = [
        getattr(p.grad, "_local_tensor", p.grad) for p in model.parameters() if p.grad is not None
    ]
    before = torch.nn.utils.get_total_norm(local).item()
    with warnings.catch_warnings(record=True) as caught, collectives() as ran:
        warnings.simplefilter("always")
        handle = gradclip.attach(optimizer)
        optimizer.step()
    assert (sum("its own shard" in str(w.message) for w in caught), ran) == (1, [])
    assert handle.report.grad_norm == pytest.approx(before)
    assert torch.nn.utils.get_total_norm(local).item() == pytest.approx(LIMIT, rel=1e-4)


@pytest.mark.parametrize("kind", ["fsdp1", "fsdp2"])
@on_ranks(2)
def test_beside_sharded_embeddings(kind):
    tables = [
        EmbeddingBagConfig(name=n, embedding_dim=4, num_embeddings=9, feature_names=[n])
        for n in "ab"
    ]
    holder = nn.ModuleDict({"bags": EmbeddingBagCollection(tables, device=torch.device("meta"))})
    sharder = EmbeddingBagCollectionSharder(fused_params={"learning_rate": 0.1})
    places = {name: table_wise(rank=rank, compute_kernel="fused") for rank, name in enumerate("ab")}
    plan = construct_module_sharding_plan(holder["bags"], places, sharder, 2, 2, "cpu")
    sparse = DistributedModelParallel(
        holder,
        device=CPU,
        plan=ShardingPlan({"bags": plan}),
        sharders=[sharder],
        init_data_parallel=False,
    )
    ids = KeyedJaggedTensor.from_lengths_sync(
        ["a", "b"], torch.tensor([1, 2]), torch.tensor([1, 1])
    )

    def embedded():
        return sparse.module["bags"](ids).wait().values().sum()

    model, before = sharded(kind), embedded().item()
    optimizer = clipping(model, beside=[sparse.fused_optimizer])
    handle = gradclip.attach(optimizer, model=nn.ModuleList([sparse, model]))
    assert_matches(*train(model, optimizer, handle, embedded), reference())
    assert embedded().item() < before - 1


def run_dense(variation, attached):
    model, scaler, optimizers = model_for(variation), scaler_for(variation), []

    def start(attach):
        parts = (model.first, model.second) if variation == "two optimizers" else (model,)
        optimizers[:] = [clipping(p, how="none" if "off" in variation else "norm") for p in parts]
        for optimizer in optimizers if attach else ():
            gradclip.attach(optimizer)

    def backward(data):
        for batch in data:
            with autocast_for(variation):
                loss = model(**batch)["loss"]
            scaler.scale(loss).backward()

    start(attached and variation != "resuming")
    for step, data in enumerate(micro_batches(variation)):
        model.first.requires_grad_(variation != "unfreezing" or step >= MIDDLE)
        if (variation, step) == ("resuming", MIDDLE):
            state = optimizers[0].state_dict()
            start(attached)
            optimizers[0].init_state()
            optimizers[0].load_state_dict(state)
        if variation == "closure" and attached:  # TorchRec alone clips before the closure runs.
            optimizers[0].step(functools.partial(backward, data))
        else:
            backward(data)
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
        model.zero_grad()
    return gathered(model), scaler.get_scale()


@pytest.mark.parametrize("variation", VARIATIONS)
def test_stock_and_attached(variation):
    assert_same_run(run_dense, variation)


def test_the_example():
    assert output_of("frameworks/with_torchrec.py", ranks=2).count("'clipped': True") == 2
