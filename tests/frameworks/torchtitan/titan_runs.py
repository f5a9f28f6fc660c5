"""A tiny Qwen3 in torchtitan's own Trainer, with the same weights and batches under any layout."""

import zlib
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import titan_patches  # noqa: F401
import torch
import torchtitan
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.distributed.tensor.debug import _clear_sharding_prop_cache
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.data.loader import BaseDataLoader
from torchtitan.components.data.types import TokenizedTrainingMicrobatch
from torchtitan.components.loss import CrossEntropyLoss
from torchtitan.components.optim import AdamW, LRSchedulersContainer, Optim, OptimizersContainer
from torchtitan.components.tokenizer import BaseTokenizer
from torchtitan.config import TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.models.common import CosSinRoPE
from torchtitan.models.common.aux_loss import AuxLoss
from torchtitan.models.qwen3 import flavors
from torchtitan.observability.metrics import MetricsProcessor
from torchtitan.trainer import Trainer

IS_0_4 = torchtitan.__version__.startswith("0.4.")
WIDTH, VOCABULARY, LENGTH, SEQUENCES, LAYERS = 16, 32, 8, 4, 4
LAYOUTS = {
    "single": {},
    "fsdp": {"data_parallel_shard_degree": 4},
    "hsdp": {"data_parallel_replicate_degree": 2, "data_parallel_shard_degree": 2},
    "fsdp+tp": {"tensor_parallel_degree": 2},
    "fsdp+pp": {"pipeline_parallel_degree": 2, "num_pp_microbatches": 2},
    "tp+interleaved": {
        "tensor_parallel_degree": 2,
        "pipeline_parallel_degree": 2,
        "pipeline_parallel_schedule": "Interleaved1F1B",
        "num_pp_microbatches": 2,
    },
    "fsdp+ep": {"expert_parallel_degree": 2},
    "tp+ep": {"tensor_parallel_degree": 2, "expert_parallel_degree": 4},
    "pp+ep": {"pipeline_parallel_degree": 2, "num_pp_microbatches": 2, "expert_parallel_degree": 2},
}


class NoTokenizer(BaseTokenizer):
    @dataclass(kw_only=True, slots=True)
    class Config(BaseTokenizer.Config):
        pass

    def __init__(self, config, **kwargs):
        super().__init__()

    encode = decode = get_vocab_size = None


class RandomTokens(BaseDataLoader):
    """Deals one endless list of sequences out to the data-parallel ranks."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        pass

    def __init__(self, config, *, dp_world_size, dp_rank, **kwargs):
        self.ranks, self.rank, self.dealt = dp_world_size, dp_rank, 0
        self.max_num_documents = config.max_num_documents

    def __iter__(self):
        while True:
            generator = torch.Generator().manual_seed(self.dealt + self.rank)
            tokens = torch.randint(VOCABULARY, (LENGTH + 1,), generator=generator)
            self.dealt += self.ranks
            yield TokenizedTrainingMicrobatch(
                input=tokens[:-1],
                labels=tokens[1:],
                positions=torch.arange(LENGTH),
                padding_mask=torch.zeros(LENGTH, dtype=torch.bool),
                loss_token_counts=torch.tensor(LENGTH),
                routing_token_counts=torch.tensor([LENGTH]),
            )

    def state_dict(self):
        return {"dealt": self.dealt}

    def load_state_dict(self, state_dict):
        self.dealt = state_dict["dealt"]


def _model(parallelism, experts):
    model = flavors.build_model_config("debugmodel_moe", parallelism=parallelism, seq_len=LENGTH)
    model.dim = model.tok_embeddings.embedding_dim = model.lm_head.in_features = WIDTH
    model.vocab_size = model.tok_embeddings.num_embeddings = model.lm_head.out_features = VOCABULARY
    model.norm.normalized_shape = WIDTH
    if IS_0_4:
        model.local_compile_regions = []
    else:
        model.local_compile.regions = []
    sizes = {"n_layers": LAYERS, "dim": WIDTH, "n_heads": 2, "n_kv_heads": 2, "head_dim": 8}
    sizes |= {"rope": CosSinRoPE.Config(dim=8, max_context_length=LENGTH)}
    sizes |= {"attn_backend": "varlen", "enable_sp": True}
    if experts:
        spread = parallelism.expert_parallel_degree > 1
        model.layers = flavors._build_qwen3_moe_layers(
            **sizes, moe_hidden_dim=WIDTH, num_experts=4, top_k=2, enable_ep=spread
        )
        for layer in model.layers:
            if experts == "balanced":
                layer.feed_forward.load_balance_coeff = 0.01
            else:  # The balancing loss depends on how the batch is split.
                layer.feed_forward.router.aux_loss = None
    else:
        model.layers = flavors._build_qwen3_layers(**sizes, hidden_dim=WIDTH)
    return model


def _training_settings(steps):
    """Turns off graph capture, since the stand-in GPU cannot capture a collective."""
    common = {
        "num_tokens_per_microbatch_per_dp_rank": LENGTH,
        "num_tokens_per_train_step": LENGTH * SEQUENCES,
        "steps": steps,
    }
    if IS_0_4:
        training = TrainingConfig(
            **common,
            max_context_length=LENGTH,
            disable_cuda_graphs=True,
            mixed_precision_param="float32",
        )
        return {"training": training}
    return {
        "training": TrainingConfig(**common, disable_accelerator_graphs=True),
        "precision": torchtitan.config.PrecisionConfig(param_dtype="float32"),
    }


def compute_in_bfloat16(config):
    if IS_0_4:
        config.training.mixed_precision_param = "bfloat16"
    else:
        config.precision.param_dtype = "bfloat16"


def recipe(folder, layout="single", *, experts=False, steps=3, max_norm=1.0, save_every=None):
    parallelism = ParallelismConfig(**LAYOUTS[layout])
    # With so large an eps, AdamW's update shows the size of the gradients.
    optimizer = AdamW.Config(pattern=".*", lr=0.5, eps=1.0, weight_decay=0.01)
    return Trainer.Config(
        model=_model(parallelism, experts),
        parallelism=parallelism,
        dump_folder=str(folder),
        tokenizer=NoTokenizer.Config(),
        dataloader=RandomTokens.Config(max_num_documents=1),
        loss=CrossEntropyLoss.Config(global_vocab_size=VOCABULARY),
        metrics=MetricsProcessor.Config(log_freq=1),
        activation_remat=None,
        optim=Optim.Config(
            optimizer=OptimizersContainer.Config(optimizers=[optimizer]),
            lr_scheduler=LRSchedulersContainer.Config(warmup_steps=0, decay_ratio=0.0),
            max_norm=max_norm,
        ),
        **_training_settings(steps),
        checkpointer=save_every
        and CheckpointManager.Config(interval=save_every, last_save_model_only=False),
    )


def _parameters(trainer):
    return {n: p for part in trainer.engine.model_parts for n, p in part.named_parameters()}


def _whole(tensor):
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().cpu().clone()


def weights(trainer):
    """This pipeline stage's, unsharded."""
    return {name: _whole(parameter) for name, parameter in _parameters(trainer).items()}


def gradients(trainer):
    return {name: _whole(parameter.grad) for name, parameter in _parameters(trainer).items()}


def before_each_update(trainer, hook):
    """Calls ``hook(step, parameters)`` after the backward pass. True from it skips the update."""
    engine, original = trainer.engine, trainer.engine.optim_step

    def optim_step():
        if not hook(engine.num_completed_steps + 1, _parameters(trainer)):
            return original()
        engine.num_completed_steps += 1
        return torch.zeros(())

    engine.optim_step = optim_step


@contextmanager
def built(config):
    """A Trainer whose `logged` lists what it sends to TensorBoard and Weights & Biases."""
    # torchtitan expects one model in a process.
    AuxLoss._group_counts.clear()
    _clear_sharding_prop_cache()
    trainer = config.build()
    trainer.logged = []
    logger = SimpleNamespace(
        log=lambda metrics, step: trainer.logged.append(metrics), close=lambda: None
    )
    if IS_0_4:
        trainer.metrics_processor.logger = logger
    else:
        trainer.metrics_processor.loggers = [logger]
    for name, parameter in _parameters(trainer).items():
        generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        start = 0.3 * torch.randn(parameter.shape, generator=generator) + ("norm" in name)
        if isinstance(parameter, DTensor):
            mesh, placements = parameter.device_mesh, parameter.placements
            start = distribute_tensor(start, mesh, placements, src_data_rank=None)
        with torch.no_grad():
            parameter.copy_(start)
    try:
        yield trainer
    finally:
        trainer.close()
