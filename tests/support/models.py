"""A small transformer, and the ways to spread it."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import CPUOffloadPolicy, ShardingStrategy, fully_shard
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.nn import functional

from ranks import mesh

WIDTH, WORDS = 8, 13


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 12), nn.Linear(12, WIDTH)

    def forward(self, x):
        q, k, v = (f(x).unflatten(-1, (-1, 2)).transpose(1, 2) for f in (self.q, self.k, self.v))
        x = x + self.out(((q @ k.mT).softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.down(self.up(self.norm(x)).tanh())


def transformer():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), Block(), Block(), nn.Linear(WIDTH, WORDS))


def batch(step, part=0, parts=1):
    tokens = torch.randint(WORDS, (8, 6), generator=torch.Generator().manual_seed(step))
    return tokens.chunk(parts)[part]


def loss_of(logits, tokens):
    return functional.cross_entropy(logits.flatten(0, 1).float(), tokens.roll(1, 1).flatten())


def _fsdp1(model, **options):
    policy = ModuleWrapPolicy([Block])
    return FSDP(model, device_id=torch.device("cpu"), auto_wrap_policy=policy, **options)


def _fsdp2(model, device_mesh, **options):
    for module in (model[1], model[2], model):
        fully_shard(module, mesh=device_mesh, **options)
    return model


def _tensor_parallel(model, device_mesh, sequence=False):
    for block in model[1:3]:
        plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
        plan.update(out=RowwiseParallel(), down=RowwiseParallel())
        if sequence:  # The norm's gradients are then Partial.
            plan.update(norm=SequenceParallel(), up=ColwiseParallel(input_layouts=Shard(1)))
            block.norm.register_forward_pre_hook(lambda _, args: _split(args[0], device_mesh))
        parallelize_module(block, device_mesh, plan)
    return model


def _fsdp1_over_tp(model, sequence=False, **options):
    grid = mesh(2, 2)
    return _fsdp1(_tensor_parallel(model, grid["b"], sequence), device_mesh=grid["a"], **options)


def _split(x, device_mesh):
    from torch.distributed.tensor import DTensor, Replicate

    return DTensor.from_local(x, device_mesh, [Replicate()]).redistribute(placements=[Shard(1)])


# A layout's number of ranks, how many of them see different data, and how to apply it.
LAYOUTS = {
    "ddp": (2, 2, nn.parallel.DistributedDataParallel),
    "fsdp1": (2, 2, _fsdp1),
    "fsdp1 original": (2, 2, lambda m: _fsdp1(m, use_orig_params=True)),
    "fsdp1 zero2": (2, 2, lambda m: _fsdp1(m, sharding_strategy=ShardingStrategy.SHARD_GRAD_OP)),
    "fsdp1 unsharded": (2, 2, lambda m: _fsdp1(m, sharding_strategy=ShardingStrategy.NO_SHARD)),
    "fsdp2": (2, 2, lambda m: _fsdp2(m, mesh(2))),
    "fsdp2 offload": (2, 2, lambda m: _fsdp2(m, mesh(2), offload_policy=CPUOffloadPolicy(False))),
    "tp": (2, 1, lambda m: _tensor_parallel(m, mesh(2))),
    "sp": (2, 1, lambda m: _tensor_parallel(m, mesh(2), sequence=True)),
    "fsdp1 hybrid": (
        4,
        4,
        lambda m: _fsdp1(
            m, sharding_strategy=ShardingStrategy.HYBRID_SHARD, device_mesh=mesh(2, 2)
        ),
    ),
    "fsdp1 hybrid zero2": (
        4,
        4,
        lambda m: _fsdp1(
            m,
            sharding_strategy=ShardingStrategy._HYBRID_SHARD_ZERO2,
            device_mesh=mesh(2, 2),
            use_orig_params=True,
        ),
    ),
    "fsdp1 over tp": (4, 2, _fsdp1_over_tp),
    "fsdp1 original over sp": (4, 2, lambda m: _fsdp1_over_tp(m, True, use_orig_params=True)),
    "hsdp": (4, 4, lambda m: _fsdp2(m, mesh(2, 2))),
    "fsdp2 over tp": (
        4,
        2,
        lambda m: _fsdp2(_tensor_parallel(m, mesh(2, 2)["b"]), mesh(2, 2)["a"]),
    ),
}


def layouts_on(size):
    return [name for name, (ranks, _, _) in LAYOUTS.items() if ranks == size]


def spread(layout):
    """The model, and a function that runs one step's backward pass on this rank's data."""
    ranks, parts, apply = LAYOUTS[layout] if layout else (1, 1, lambda model: model)
    model = apply(transformer())
    part = dist.get_rank() * parts // ranks if layout else 0

    def backward(step, scale=1.0):
        tokens = batch(step, part, parts)
        (loss_of(model(tokens), tokens) * scale).backward()

    return model, backward


def gathered(model):
    """Each parameter, whole, in the unwrapped model's order and by its name there."""
    with FSDP.summon_full_params(model):
        return {
            name.replace("_fsdp_wrapped_module.", "").removeprefix("module."): (
                p.full_tensor() if hasattr(p, "full_tensor") else p
            )
            .detach()
            .clone()
            for name, p in model.named_parameters()
        }
