"""Models that DeepSpeed splits into experts, stages or tensor shards, each beside its plain twin.

A layout's class is the plain model. Its `engine` splits a copy of it, `step` trains that on this
rank's samples, and `local` gives what this rank should hold of the plain model's weights.
"""

import copy
import functools
import re
from typing import ClassVar

import torch
import torch.distributed as dist
from torch import nn

import zero
from training import BATCH, LIMIT, Net, batches, sgd

_FIRST_GROUPS = {}
_group_of = functools.cache(dist.new_group)


@functools.cache
def _mesh(shape, names):
    return dist.device_mesh.init_device_mesh("cpu", shape, mesh_dim_names=names)


def forget_groups():
    """DeepSpeed keeps its process groups in a module's variables, for one layout a process."""
    import deepspeed
    from deepspeed.utils import groups

    # Gloo keeps threads for every group, so engines share one group for each set of ranks.
    deepspeed.comm.new_group = lambda ranks: _group_of(tuple(ranks))
    deepspeed.comm.initialize_mesh_device = _mesh
    zero.use_gloo_alone()
    deepspeed.init_distributed("gloo")
    if not _FIRST_GROUPS:
        names = [name for name in vars(groups) if name.isupper() or name in ("mpu", "mesh_device")]
        _FIRST_GROUPS.update({name: copy.copy(getattr(groups, name)) for name in names})
    vars(groups).update({name: copy.copy(value) for name, value in _FIRST_GROUPS.items()})


def _initialize(model, groups, stage, data_ranks, micro_batches=1, **options):
    import deepspeed

    sizes = {
        "train_micro_batch_size_per_gpu": BATCH // data_ranks // micro_batches,
        "gradient_accumulation_steps": micro_batches,
    }
    config = zero.config(stage, **{"gradient_clipping": LIMIT, **sizes, **options})
    return deepspeed.initialize(model=model, optimizer=sgd(groups), config=config)[0]


def _loss(output, labels):
    return (output.float() - labels.float()).square().mean()


class Layout(nn.Module):
    def step(self, engine, index, bad=True):
        group = engine.data_parallel_group
        batch = batches(group.rank(), group.size(), bad)[index]
        with torch.compiler.set_stance("force_eager"):  # DeepSpeed would compile its gating.
            engine.backward(engine(**batch)["loss"])
        engine.step()


class _TopOne(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(6, 4, bias=False)
        self.experts = nn.ModuleList(nn.Linear(6, 6) for _ in range(4))

    def forward(self, tokens):
        shares = self.gate(tokens).softmax(-1)
        shares = shares * (shares == shares.amax(-1, keepdim=True))
        return (sum(shares[..., [i]] * expert(tokens) for i, expert in enumerate(self.experts)),)


class Experts(Layout):
    """Four experts, spread over `spread` ranks. Each sample makes eight tokens."""

    def __init__(self, spread=2):
        super().__init__()
        torch.manual_seed(0)
        self.spread = spread
        self.first, self.moe, self.second = nn.Linear(5, 48), _TopOne(), nn.Linear(6, 3)

    def forward(self, x, labels):
        tokens = self.first(x.to(self.second.weight.dtype)).tanh().view(-1, 8, 6)
        return {"loss": _loss(self.second(self.moe(tokens)[0].sum(1)), labels)}

    def engine(self, stage, **options):
        from deepspeed.moe.layer import MoE
        from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer

        forget_groups()
        model = copy.deepcopy(self)
        model.moe = MoE(6, nn.Linear(6, 6), 4, self.spread, drop_tokens=False, use_rts=False)
        model.load_state_dict(self.local(self.state_dict()))
        everything = {"params": list(model.parameters()), "name": "all"}
        groups = split_params_into_different_moe_groups_for_optimizer(everything)
        return _initialize(model, groups, stage, dist.get_world_size(), **options)

    def local(self, weights):
        count, local = 4 // self.spread, {}
        for name, weight in weights.items():
            if found := re.fullmatch(r"moe.experts.(\d).(.*)", name):
                owner, place = divmod(int(found[1]), count)
                if owner == dist.get_rank() % self.spread:
                    local[f"moe.deepspeed_moe.experts.deepspeed_experts.{place}.{found[2]}"] = (
                        weight
                    )
            else:
                local[name.replace("moe.gate", "moe.deepspeed_moe.gate.wg")] = weight
        return local


class AutoTensor(Net, Layout):
    """DeepSpeed's own tensor parallelism, over two ranks."""

    CUTS: ClassVar = {"first.weight": 0, "first.bias": 0, "second.weight": 1}

    def engine(self, stage, **options):
        forget_groups()
        kinds = {"first": "column", "second": "row"}
        specs = [{"patterns": [f".*{n}.weight"], "partition_type": k} for n, k in kinds.items()]
        plan = {"use_default_specs": False, "layer_specs": specs}
        options["tensor_parallel"] = {"autotp_size": 2, "partition_config": plan}
        model = Net()
        return _initialize(model, model.parameters(), stage, dist.get_world_size() // 2, **options)

    def local(self, weights):
        return _cut(weights, self.CUTS, 2)


def _cut(weights, cuts, ranks):
    place = dist.get_rank() % ranks
    return {n: w.chunk(ranks, cuts[n])[place] if n in cuts else w for n, w in weights.items()}


class _Block(nn.Module):
    """With a group, it is split by hand, and marked as Megatron-LM marks it."""

    def __init__(self, group=None):
        super().__init__()
        self.group, width = group, 6 if group is None else 6 // group.size()
        self.up, self.down = nn.Linear(5, width), nn.Linear(width, 5, bias=False)
        for parameter in self.parameters():
            parameter.tensor_model_parallel = group is not None

    def forward(self, x):
        if self.group is None:
            return self.down(self.up(x).tanh())
        from deepspeed.module_inject.layers import ColumnParallel, RowParallel

        hidden = self.up(ColumnParallel.apply(self.group, x)).tanh()
        return RowParallel.apply(self.group, self.down(hidden), False)


class Pipeline(Layout):
    """Two stages, which share a tied weight. Each has `width` tensor-parallel ranks."""

    def __init__(self, width=1):
        super().__init__()
        torch.manual_seed(0)
        self.width = width
        self.tied_modules = nn.ModuleDict({"tied": nn.Linear(5, 5, bias=False)})
        for name, layer in (("1", _Block()), ("3", _Block()), ("5", nn.Linear(5, 3))):
            self.add_module(name, layer)

    def forward(self, x, labels):
        tied, layers = self.tied_modules["tied"], self._modules
        return {"loss": _loss(layers["5"](tied(layers["3"](layers["1"](tied(x)).tanh()))), labels)}

    def engine(self, stage, **options):
        from deepspeed.pipe import PipelineModule, TiedLayerSpec
        from deepspeed.runtime.pipe.topology import PipeModelDataParallelTopology

        forget_groups()
        data_ranks = dist.get_world_size() // 2 // self.width
        group = _mesh((4 // self.width, self.width), ("rest", "tensor")).get_group("tensor")
        group = group if self.width > 1 else None
        tied = TiedLayerSpec("tied", nn.Linear, 5, 5, bias=False)
        model = PipelineModule(
            [tied, _Block(group), nn.Tanh(), _Block(group), tied, nn.Linear(5, 3)],
            topology=PipeModelDataParallelTopology(2, self.width, data_ranks),
            loss_fn=_loss,
            partition_method="uniform",
        )
        model.load_state_dict(self.local(self.state_dict()))
        options["pipeline"] = {"pipe_partitioned": False, "grad_partitioned": False}
        return _initialize(model, model.parameters(), stage, data_ranks, 2, **options)

    def step(self, engine, index, bad=True):
        group, dtype = engine.data_parallel_group, next(engine.parameters()).dtype
        x, labels = batches(group.rank(), group.size(), bad)[index].values()
        engine.train_batch(zip(x.to(dtype).chunk(2), labels.chunk(2), strict=True))

    def local(self, weights):
        elsewhere = "35" if dist.get_rank() < dist.get_world_size() // 2 else "1"
        parts = {"up.weight": 0, "up.bias": 0, "down.weight": 1}
        cuts = {f"{block}.{part}": dim for block in "13" for part, dim in parts.items()}
        return _cut({n: w for n, w in weights.items() if n[0] not in elsewhere}, cuts, self.width)
