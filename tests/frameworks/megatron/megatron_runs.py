"""A tiny GPT in Megatron's own schedules, with the same weights and batches under any layout."""

import re
import zlib

import megatron.core
import megatron_patches  # noqa: F401
import torch
import torch.distributed as dist
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import (
    get_gpt_layer_local_spec,
    get_gpt_mtp_block_spec,
)
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module

from exact import DEVICE

WIDTH, VOCABULARY, LENGTH, SEQUENCES, LAYERS, EXPERTS = 16, 32, 8, 8, 4, 4
VERSION = tuple(map(int, megatron.core.__version__.split(".")[:2]))
_EARLIER_SHARDINGS = {
    "dp_reshardable": "dp_zero_gather_scatter",
    "fully_reshardable": "fully_sharded_model_space",
}
_layout = None


def forget_layout():
    global _layout
    _layout = None
    parallel_state.destroy_model_parallel()
    parallel_state._EMBEDDING_GLOBAL_RANKS = None  # 0.13 keeps them for the next layout.


def _arrange(tp=1, pp=1, chunks=None, ep=1, expert_tp=None, instances=1):
    global _layout
    if _layout != (tp, pp, chunks, ep, expert_tp, instances):
        forget_layout()
        _layout = (tp, pp, chunks, ep, expert_tp, instances)
        parallel_state.initialize_model_parallel(
            tp,
            pp,
            chunks,
            expert_model_parallel_size=ep,
            expert_tensor_parallel_size=expert_tp,
            num_distributed_optimizer_instances=instances,
        )


class Run:
    def __init__(
        self,
        *,
        tp=1,
        pp=1,
        chunks=None,
        experts=False,
        ep=1,
        expert_tp=None,
        distributed=False,
        instances=1,
        overlap=False,
        frozen=None,
        dtype=torch.float32,
        indexer=False,
        model_settings=None,
        reduction_settings=None,
        **optimizer_settings,
    ):
        _arrange(tp, pp, chunks, ep, expert_tp, instances)
        precision = {"fp16": dtype == torch.float16, "bf16": dtype == torch.bfloat16}
        self.config = TransformerConfig(
            num_layers=LAYERS,
            hidden_size=WIDTH,
            ffn_hidden_size=WIDTH,
            num_attention_heads=2,
            hidden_dropout=0.0,
            attention_dropout=0.0,
            add_bias_linear=not experts,
            use_cpu_initialization=True,
            params_dtype=dtype,
            pipeline_dtype=dtype,
            tensor_model_parallel_size=tp,
            sequence_parallel=experts and tp > 1,
            pipeline_model_parallel_size=pp,
            virtual_pipeline_model_parallel_size=chunks,
            expert_model_parallel_size=ep,
            expert_tensor_parallel_size=expert_tp,
            num_moe_experts=EXPERTS if experts else None,
            moe_token_dispatcher_type="alltoall",
            moe_router_load_balancing_type="none",
            finalize_model_grads_func=finalize_model_grads,
            **precision,
            **model_settings or {},
        )
        reduction = DistributedDataParallelConfig(
            use_distributed_optimizer=distributed,
            num_distributed_optimizer_instances=instances,
            overlap_grad_reduce=overlap,
            bucket_size=1000,
            **{"grad_reduce_in_fp32": True, **(reduction_settings or {})},
        )
        self.named, self._frozen, self._indexer = {}, frozen, indexer
        bare = [self._chunk(i if chunks else None) for i in range(chunks or 1)]
        if distributed and optimizer_settings.get("optimizer") == "muon":
            self.model = [_wrapped_for_muon(self.config, reduction, bare, optimizer_settings)]
        else:
            self.model = [DistributedDataParallel(self.config, reduction, each) for each in bare]
        # With so large an eps, Adam's update shows the size of the gradients.
        settings = {"lr": 0.5, "adam_eps": 1.0, "params_dtype": dtype, **optimizer_settings}
        self.optimizer = get_megatron_optimizer(
            OptimizerConfig(use_distributed_optimizer=distributed, **precision, **settings),
            self.model,
        )
        self.config.no_sync_func = self.model[0].no_sync if overlap else None
        self.config.grad_scale_func = self.optimizer.scale_loss

    def _chunk(self, index):
        where = {"ignore_virtual": False, "vp_stage": index}
        layer, heads = get_gpt_layer_local_spec(self.config.num_moe_experts), None
        if self.config.mtp_num_layers:
            heads = get_gpt_mtp_block_spec(self.config, layer, False, vp_stage=index)
        chunk = GPTModel(
            self.config,
            layer,
            VOCABULARY,
            LENGTH,
            pre_process=parallel_state.is_pipeline_first_stage(**where),
            post_process=parallel_state.is_pipeline_last_stage(**where),
            share_embeddings_and_output_weights=True,
            mtp_block_spec=heads,
            vp_stage=index,
        )
        if self._indexer and chunk.pre_process:
            _add_indexer(chunk.decoder.layers[0].self_attention)
        chunk.to(DEVICE)
        for name, parameter in chunk.named_parameters():
            name = _name_in_one_process(name, chunk)
            self.named[name] = parameter
            parameter.requires_grad = not (self._frozen and re.search(self._frozen, name))
            shape = list(parameter.shape)
            if getattr(parameter, "tensor_model_parallel", False):
                shape[parameter.partition_dim] *= _tensor_group(name).size()
            seed = zlib.crc32(_TIED.get(name, name).encode())
            start = 0.3 * torch.randn(shape, generator=torch.Generator().manual_seed(seed))
            parameter.data.copy_(self._piece(name, start + name.endswith("norm.weight")))
        half = self.config.fp16 or self.config.bf16
        return Float16Module(self.config, chunk) if half else chunk

    def _piece(self, name, whole):
        parameter, group = self.named[name], _tensor_group(name)
        if not getattr(parameter, "tensor_model_parallel", False):
            return whole
        return whole.chunk(group.size(), parameter.partition_dim)[group.rank()]

    def backward(self, step, loss_factor=1.0):
        def forward(batches, chunk):
            tokens = next(batches)
            positions = torch.arange(LENGTH, device=DEVICE)[None]
            future = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool, device=DEVICE).triu(1)
            output = chunk(tokens[:, :-1], positions, future, labels=tokens[:, 1:])
            return output, lambda losses: (losses.mean() * loss_factor, {})

        generator = torch.Generator().manual_seed(step)
        batch = torch.randint(VOCABULARY, (SEQUENCES, LENGTH + 1), generator=generator)
        group = parallel_state.get_data_parallel_group()
        microbatches = batch.to(DEVICE).chunk(group.size())[group.rank()].chunk(2)
        for chunk in self.model:
            chunk.zero_grad_buffer()
        self.optimizer.zero_grad()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=[iter(microbatches) for _ in self.model],
            model=self.model,
            num_microbatches=2,
            seq_length=LENGTH,
            micro_batch_size=len(microbatches[0]),
        )

    def step(self, step, loss_factor=1.0):
        self.backward(step, loss_factor)
        return self.optimizer.step()

    def weights(self):
        return {name: parameter.detach().cpu().clone() for name, parameter in self.named.items()}

    def pieces_of(self, weights):
        """This rank's pieces of one process's weights."""
        return {name: self._piece(name, weights[_TIED.get(name, name)]) for name in self.named}

    def _state(self, sharding, **keywords):
        if VERSION < (0, 15):
            sharding = _EARLIER_SHARDINGS.get(sharding)
        metadata = {"distrib_optim_sharding_type": sharding, "chained_optim_avoid_prefix": True}
        metadata["dp_cp_group"] = parallel_state.get_data_parallel_group(with_context_parallel=True)
        state = {
            f"model{i}": chunk.module.sharded_state_dict(metadata=metadata)
            for i, chunk in enumerate(self.model)
        }
        optimizer = self.optimizer.sharded_state_dict(state, metadata=metadata, **keywords)
        return {**state, "optimizer": optimizer}

    def save(self, folder, sharding="fully_reshardable"):
        folder.mkdir(exist_ok=True)
        dist_checkpointing.save(self._state(sharding), str(folder))

    @torch.no_grad()
    def load(self, folder, sharding="fully_reshardable"):
        parts = getattr(self.optimizer, "chained_optimizers", [self.optimizer])
        for part in parts:
            # With torch's own Adam, the distributed optimizer loads only after a first step.
            for parameter in part.get_parameters():
                parameter.grad = torch.zeros_like(parameter)
            part.optimizer.step()
        state = dist_checkpointing.load(self._state(sharding, is_loading=True), str(folder))
        for i, chunk in enumerate(self.model):
            chunk.module.load_state_dict(state[f"model{i}"])
        self.optimizer.load_state_dict(state["optimizer"])
        for each in (each for part in parts for each in part.optimizer.state.values()):
            if "step" in each:  # It also gives all parameters one count to raise.
                each["step"] = each["step"].clone()

    def spoil(self):
        """Puts NaN into the last rank's gradients, and into their data-parallel copies."""
        chunk = self.model[-1]
        grads = (chunk.expert_parallel_buffers or chunk.buffers)[0].grad_data
        if chunk.ddp_config.use_distributed_optimizer:
            copies = getattr(chunk, "inter_dist_opt_group", None)
        else:
            copies = chunk.expt_dp_group if chunk.expert_parallel_buffers else chunk.dp_group
        ranks = dist.get_process_group_ranks(copies) if copies else [dist.get_rank()]
        if dist.get_world_size() - 1 in ranks:
            grads.fill_(torch.nan)


_TIED = {"output_layer.weight": "embedding.word_embeddings.weight"}


def _add_indexer(attention):
    """Megatron's own needs Transformer Engine. Its optimizer knows an indexer by this name."""
    attention.indexer = torch.nn.Linear(WIDTH, WIDTH)
    attention.register_forward_pre_hook(lambda module, args: (module.indexer(args[0]), *args[1:]))


def _wrapped_for_muon(config, reduction, chunks, settings):
    from megatron.core.optimizer.layer_wise_optimizer import configure_ddp_for_layer_wise_optimizer

    (chunk,) = chunks
    lay_out = configure_ddp_for_layer_wise_optimizer(
        chunks,
        reduction,
        use_layer_wise_distributed_optimizer=True,
        layer_wise_param_layout=settings.get("layer_wise_param_layout", "padded"),
    )
    layout = lay_out(
        list(chunk.parameters()),
        None,
        parallel_state.get_data_parallel_world_size(),
        reduction,
        expert_data_parallel_world_size=parallel_state.get_expert_data_parallel_world_size(),
    )
    return DistributedDataParallel(config, reduction, chunk, full_param_layout=layout)


def _tensor_group(name):
    if ".experts." in name:
        return parallel_state.get_expert_tensor_parallel_group()
    return parallel_state.get_tensor_model_parallel_group()


def _name_in_one_process(name, chunk):
    layers = chunk.decoder.layers
    name = re.sub(
        r"(?<=decoder\.layers\.)\d+", lambda i: str(layers[int(i[0])].layer_number - 1), name
    )
    each = EXPERTS // parallel_state.get_expert_model_parallel_world_size()
    first = each * parallel_state.get_expert_model_parallel_rank()
    return re.sub(r"(?<=local_experts\.)\d+", lambda i: str(first + int(i[0])), name)
