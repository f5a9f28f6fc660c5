"""Trains the model of ported_model.py in many layouts on four ranks, with a bug or without."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, parallel
from torch.utils.checkpoint import checkpoint

import gradclip
from benchmarks.ported_model import (
    BATCH,
    LENGTH,
    WIDTH,
    Block,
    FeedForward,
    LanguageModel,
    batch_of,
    summed_loss,
    token_count,
)

RANKS = 4
LEARNING_RATE = 1e-3


class Bug(Enum):
    """wrong_gradients.py describes each of these."""

    RANKS_OWN_COUNT = auto()
    MICRO_BATCHES_OWN_COUNT = auto()
    MICRO_BATCHES_SUMMED = auto()
    WRAPPER_BYPASSED = auto()
    REENTRANT_CHECKPOINT = auto()
    EXPERTS_DIVISOR = auto()
    SHARDS_SWAPPED = auto()
    NORMS_AVERAGED = auto()
    INPUT_GRADIENT_NOT_REDUCED = auto()
    DIVIDED_TWICE = auto()
    MICRO_BATCH_DROPPED = auto()
    SUM_RESCALED = auto()
    EACH_STAGE_DIVIDES = auto()
    TIE_NOT_REDUCED = auto()
    STALE_STAGE_BUFFER = auto()


class Port(NamedTuple):
    """One way to train the model.

    Attributes:
        layout: A key of `LAYOUTS`.
        numbers: "float32"; "autocast" to bfloat16; "bfloat16" throughout; or "master", which
            computes in bfloat16 and keeps the weights in float32.
        change: A function that edits the model's gradients before each step.
    """

    layout: str
    numbers: str = "float32"
    micro_batches: int = 1
    bug: Bug | None = None
    is_tied: bool = False
    steps: int = 3
    change: Callable[[nn.Module], None] | None = None


@functools.cache
def mesh(*shape: int) -> DeviceMesh:
    return init_device_mesh("cpu", shape, mesh_dim_names=("outer", "inner")[: len(shape)])


class Run:
    """Trains in one process. A subclass shards the model, and says which data this rank takes."""

    replica = 0
    replicas = 1  # The layout averages the gradients over this many shares of the batch.

    def __init__(self, port: Port, log: Path) -> None:
        self.port = port
        self.model = LanguageModel(is_tied=port.is_tied)
        if port.numbers == "bfloat16":
            self.model.bfloat16()
        self.keywords: dict[str, Any] = {"log": log, "sketch": port.steps}
        self.wrapped = self.wrap()
        self.set_up_steps()

    def wrap(self) -> nn.Module:
        return self.model

    def set_up_steps(self) -> None:
        self.optimizer = torch.optim.AdamW(self.wrapped.parameters(), LEARNING_RATE)
        self.clipper = gradclip.Clipper(self.wrapped, **self.keywords)

    def train(self) -> None:
        for step in range(1, self.port.steps + 1):
            tokens, labels = batch_of(step)
            self.all_tokens = token_count(labels)
            tokens, labels = (each.chunk(self.replicas)[self.replica] for each in (tokens, labels))
            self.own_tokens = token_count(labels)
            self.compute_gradients(tokens, labels)
            if self.port.change is not None:
                self.port.change(self.model)
            self.step()

    def compute_gradients(self, tokens: Tensor, labels: Tensor) -> None:
        count = self.port.micro_batches
        for index, pair in enumerate(zip(tokens.chunk(count), labels.chunk(count), strict=True)):
            self.backward(index, *pair)

    def backward(self, index: int, tokens: Tensor, labels: Tensor) -> None:
        self.loss(self.forward(tokens), labels).backward()

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.port.numbers == "autocast"):
            return cast(Tensor, self.wrapped(inputs))

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Returns a micro-batch's term of the mean over all the tokens of the step."""
        bug, micro_batches = self.port.bug, self.port.micro_batches
        divisor = self.all_tokens / self.replicas
        if bug is Bug.RANKS_OWN_COUNT:
            divisor = self.own_tokens
        elif bug is Bug.MICRO_BATCHES_OWN_COUNT:
            divisor = token_count(labels) * micro_batches
        elif bug is Bug.MICRO_BATCHES_SUMMED:
            divisor /= micro_batches
        elif bug is Bug.DIVIDED_TWICE:
            divisor *= micro_batches
        return summed_loss(logits, labels) / divisor

    def step(self) -> None:
        self.clipper.step(self.optimizer)
        self.optimizer.zero_grad()


class OneProcess(Run):
    def forward(self, inputs: Tensor) -> Tensor:
        if self.port.numbers != "master":
            return super().forward(inputs)
        weights = {name: weight.bfloat16() for name, weight in self.model.named_parameters()}
        return cast(Tensor, torch.func.functional_call(self.model, weights, inputs))


class DataParallel(Run):
    def wrap(self) -> nn.Module:
        self.replica, self.replicas = dist.get_rank(), RANKS
        return nn.parallel.DistributedDataParallel(self.model)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.port.bug is Bug.WRAPPER_BYPASSED:
            return cast(Tensor, self.model(inputs))
        return super().forward(inputs)


class Unreduced(Run):
    """Data parallelism in which the gradients are still to be averaged when gradclip sees them."""

    def wrap(self) -> nn.Module:
        self.replica, self.replicas = dist.get_rank(), RANKS
        self.keywords["averaged_over"] = dist.group.WORLD
        return self.model

    def step(self) -> None:
        pending = self.clipper.prepare(self.optimizer)
        pending.apply()
        pending.close()
        for parameter in self.model.parameters():
            dist.all_reduce(cast(Tensor, parameter.grad).div_(RANKS))
        self.optimizer.step()
        self.optimizer.zero_grad()


class Fsdp1(Run):
    def wrap(self) -> nn.Module:
        self.replica, self.replicas = dist.get_rank(), RANKS
        options: dict[str, Any] = {"use_orig_params": "flat" not in self.port.layout}
        if self.port.numbers == "master":
            options["mixed_precision"] = fsdp.MixedPrecision(param_dtype=torch.bfloat16)
        policy = ModuleWrapPolicy([Block])
        return fsdp.FullyShardedDataParallel(
            self.model, auto_wrap_policy=policy, device_id=torch.device("cpu"), **options
        )


def _fully_shard(model: LanguageModel, over: DeviceMesh, numbers: str) -> None:
    policy = fsdp.MixedPrecisionPolicy()
    if numbers == "master":
        policy = fsdp.MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
    for module in (*model.blocks.values(), model):
        fsdp.fully_shard(module, mesh=over, mp_policy=policy)


class Fsdp2(Run):
    def wrap(self) -> nn.Module:
        self.replica, self.replicas = dist.get_rank(), RANKS
        model = self.model
        if self.port.bug is Bug.REENTRANT_CHECKPOINT:
            embed = model.embed.forward
            model.embed.forward = functools.partial(checkpoint, embed, use_reentrant=True)
        _fully_shard(
            model, mesh(2, 2) if self.port.layout == "HSDP" else mesh(RANKS), self.port.numbers
        )
        return model

    def step(self) -> None:
        for name, parameter in self.model.named_parameters():
            if self.port.bug is Bug.EXPERTS_DIVISOR and ".mlp." in name:
                cast(Tensor, parameter.grad).mul_(2)
            if self.port.bug is Bug.SHARDS_SWAPPED and name == "blocks.1.mlp.up.weight":
                grad = cast(DTensor, parameter.grad)
                grad.to_local().copy_(grad.full_tensor().chunk(RANKS)[dist.get_rank() ^ 1])
        super().step()


class TensorParallel(Run):
    def wrap(self) -> nn.Module:
        model, layout = self.model, self.port.layout
        over = mesh(2, 2)["inner"] if "FSDP2" in layout else mesh(RANKS)
        plan: dict[str, parallel.ParallelStyle] = {
            f"blocks.*.{name}": parallel.ColwiseParallel()
            for name in ("attention.query", "attention.key", "attention.value", "mlp.up")
        }
        plan["blocks.*.attention.out"] = parallel.RowwiseParallel()
        plan["blocks.*.mlp.down"] = parallel.RowwiseParallel()
        if "sequence" in layout:  # The last norm's gradient is then Partial.
            plan["norm"] = parallel.SequenceParallel()
            plan["head"] = parallel.ColwiseParallel(
                input_layouts=Shard(1), output_layouts=Replicate()
            )
            model.norm.register_forward_pre_hook(
                lambda _, inputs: DTensor.from_local(inputs[0], over, [Replicate()])
            )
        parallel.parallelize_module(model, over, plan)
        if self.port.bug is Bug.INPUT_GRADIENT_NOT_REDUCED:
            mlp = cast(Block, model.blocks["0"]).mlp
            mlp.forward = functools.partial(_without_input_reduction, mlp, over)  # type: ignore[method-assign]
        if "FSDP2" in layout:
            self.replica, self.replicas = mesh(2, 2).get_local_rank("outer"), 2
            _fully_shard(model, mesh(2, 2)["outer"], self.port.numbers)
        return model

    def set_up_steps(self) -> None:
        # torch's foreach kernels cannot mix DTensors with plain tensors.
        self.optimizer = torch.optim.AdamW(self.model.parameters(), LEARNING_RATE, foreach=False)
        self.clipper = gradclip.Clipper(self.model, **self.keywords)

    def step(self) -> None:
        if self.port.bug is Bug.NORMS_AVERAGED:
            for parameter in self.model.norm.parameters():
                grad = cast(DTensor, parameter.grad)
                averaged = DTensor.from_local(grad.to_local(), grad.device_mesh, [Partial("avg")])
                parameter.grad = averaged.redistribute(placements=[Replicate()])
        super().step()


def _without_input_reduction(mlp: FeedForward, over: DeviceMesh, x: Tensor) -> Tensor:
    weight, bias = (cast(DTensor, each).to_local() for each in (mlp.up.weight, mlp.up.bias))
    return cast(Tensor, mlp.down(F.gelu(F.linear(x, weight, bias))))


class Pipeline(Run):
    """Two stages that send activations and gradients by hand. Two such pipelines share the data."""

    def wrap(self) -> nn.Module:
        self.stages, self.data = mesh(2, 2)["outer"], mesh(2, 2)["inner"]
        self.stage, self.peer = self.stages.get_local_rank(), dist.get_rank() ^ 2
        self.replica, self.replicas = self.data.get_local_rank(), 2
        self.buffers: dict[int, Tensor] = {}
        self.tied = cast(Tensor, self.model.head.weight)
        self.model.keep_stage(self.stage)
        if "renumbered" in self.port.layout:
            self.model.blocks = nn.ModuleDict({"0": self.model.blocks[str(self.stage)]})
        self.keywords["sharded_over"] = self.stages
        if self.port.is_tied:
            self.keywords["replicated_over"] = {self.tied: self.stages}
        return self.model

    def backward(self, index: int, tokens: Tensor, labels: Tensor) -> None:
        bug = self.port.bug
        if bug is Bug.MICRO_BATCH_DROPPED:
            self.optimizer.zero_grad()
        dtype = next(self.model.parameters()).dtype
        received = torch.empty(len(tokens), LENGTH, WIDTH, dtype=dtype)
        if self.stage == 0:
            hidden = self.forward(tokens)
            dist.send(hidden.detach(), self.peer)
            dist.recv(received, self.peer)
            if bug is Bug.EACH_STAGE_DIVIDES:
                received /= self.port.micro_batches
            if bug is Bug.STALE_STAGE_BUFFER:
                received = self.buffers[index] = received + self.buffers.get(index, 0)
            hidden.backward(received)
        else:
            dist.recv(received, self.peer)
            loss = self.loss(self.forward(received.requires_grad_()), labels)
            if bug is Bug.SUM_RESCALED:
                loss = loss * 2
            loss.backward()
            dist.send(cast(Tensor, received.grad), self.peer)
        if bug is Bug.SUM_RESCALED and index % 2 == 1:  # A schedule of two micro-batches has ended.
            for parameter in self.model.parameters():
                cast(Tensor, parameter.grad).div_(2)

    def step(self) -> None:
        for parameter in self.model.parameters():
            dist.all_reduce(cast(Tensor, parameter.grad).div_(2), group=self.data.get_group())
        if self.port.is_tied and self.port.bug is not Bug.TIE_NOT_REDUCED:
            dist.all_reduce(cast(Tensor, self.tied.grad), group=self.stages.get_group())
        super().step()


class TorchPipeline(Run):
    """Two stages of torch's pipelining, each sharded by FSDP2 over two ranks."""

    def wrap(self) -> nn.Module:
        from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

        stages, data = mesh(2, 2)["outer"], mesh(2, 2)["inner"]
        self.replica, self.replicas = data.get_local_rank(), 2
        self.stage = stages.get_local_rank()
        self.model.keep_stage(self.stage)
        _fully_shard(self.model, data, self.port.numbers)
        stage = PipelineStage(
            self.model, self.stage, 2, torch.device("cpu"), group=stages.get_group()
        )
        self.schedule = ScheduleGPipe(stage, 2, self.loss, scale_grads=False)
        return self.model

    def set_up_steps(self) -> None:
        self.optimizer = torch.optim.AdamW(self.model.parameters(), LEARNING_RATE)
        self.clipper = gradclip.Clipper(cast(nn.Module, self.schedule), **self.keywords)

    def compute_gradients(self, tokens: Tensor, labels: Tensor) -> None:
        if self.stage == 0:
            self.schedule.step(tokens)
        else:
            self.schedule.step(target=labels)


class Zero(Run):
    def set_up_steps(self) -> None:
        os.environ["DS_ACCELERATOR"] = "cpu"
        deepspeed = importlib.import_module("deepspeed")
        # DeepSpeed would take a minute to compile its shared-memory operator.
        vars(importlib.import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None
        self.replica, self.replicas = dist.get_rank(), RANKS
        stage = int(self.port.layout[-1])
        zero = {"stage": stage, "reduce_bucket_size": 10**5, "allgather_bucket_size": 10**5}
        config = {
            "train_batch_size": BATCH,
            "zero_optimization": {**zero, "stage3_param_persistence_threshold": 0},
            "bf16": {"enabled": self.port.numbers == "master"},
            "gradient_clipping": 0,
        }
        optimizer = torch.optim.AdamW(self.model.parameters(), LEARNING_RATE)
        with contextlib.redirect_stdout(None):
            self.engine, *_ = deepspeed.initialize(
                model=self.model, optimizer=optimizer, config=config
            )
        gradclip.attach(self.engine, **self.keywords)

    def backward(self, index: int, tokens: Tensor, labels: Tensor) -> None:
        self.engine.backward(self.loss(self.engine(tokens), labels))

    def step(self) -> None:
        self.engine.step()


LAYOUTS: dict[str, type[Run]] = {
    "one process": OneProcess,
    "DDP": DataParallel,
    "averaged_over": Unreduced,
    "FSDP1": Fsdp1,
    "FSDP1, flat parameters": Fsdp1,
    "FSDP2": Fsdp2,
    "HSDP": Fsdp2,
    "tensor parallel": TensorParallel,
    "tensor and sequence parallel": TensorParallel,
    "FSDP2 over tensor parallel": TensorParallel,
    "pipeline": Pipeline,
    "pipeline, renumbered layers": Pipeline,
    "torch's pipeline over FSDP2": TorchPipeline,
    "ZeRO-1": Zero,
    "ZeRO-2": Zero,
    "ZeRO-3": Zero,
}


def train(port: Port, log: Path) -> None:
    """Trains and writes the log. All ranks must call this, unless the layout is one process."""
    LAYOUTS[port.layout](port, log).train()
