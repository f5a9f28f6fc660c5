"""A tiny Qwen2 in verl's own TrainingWorker, with its PPO losses, and without Ray."""

import gc
import importlib.metadata
import math
import os
import queue
import sys
from functools import partial
from unittest import mock

import verl_imports  # isort: skip  # noqa: F401

import torch
import torch.distributed as dist
from mbridge.core import register_model
from mbridge.models.qwen2 import Qwen2Bridge
from megatron.core import parallel_state
from megatron.core.dist_checkpointing.strategies import filesystem_async
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec
from megatron.core.optimizer import DistributedOptimizer
from megatron.core.transformer.dot_product_attention import DotProductAttention
from tokenizers import Tokenizer, models
from transformers import (
    AutoModelForTokenClassification,
    PreTrainedTokenizerFast,
    Qwen2Config,
    Qwen2ForCausalLM,
)
from verl.trainer.config import CheckpointConfig
from verl.utils import tensordict_utils
from verl.utils.metric import reduce_metrics
from verl.workers import config as configs
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp import transformer_impl
from verl.workers.engine_workers import TrainingWorker
from verl.workers.utils.losses import ppo_loss, sft_loss, value_loss

VOCABULARY, PROMPT, RESPONSE, SAMPLES, LIMIT = 128, 3, 5, 4, 0.05
_SET_STATES = DistributedOptimizer._set_main_param_and_optimizer_states
torch.compiler.set_stance("force_eager")


def _load_critic(original=AutoModelForTokenClassification.from_pretrained, **keywords):
    """verl always asks for FlashAttention here, whose kernels the stand-in GPU cannot run."""
    return original(**{**keywords, "attn_implementation": "eager"})


def _log_probs(logits, original=transformer_impl.logprobs_from_logits, **keywords):
    """The stand-in GPU has no log_softmax from float16 to float32."""
    return original(logits.float(), **keywords)


def _set_states(self, parameter, tensors, original=_SET_STATES):
    """Megatron's checkpoints hold no count of steps for each parameter, as torch's Adam does.
    Megatron loads one tensor for all, which that Adam would then raise once for each."""
    own = self._get_main_param_and_optimizer_states(parameter)
    step = self.optimizer.state[own["param"]]["step"] = own["step"].clone()
    original(self, parameter, {**tensors, "step": step})


def _use_verls_backends():
    store, rank, size = dist.distributed_c10d._get_default_store(), dist.get_rank(), 2
    dist.destroy_process_group()
    store = dist.PrefixStore("verl", store)
    dist.init_process_group("cpu:gloo,cuda:nccl", store=store, rank=rank, world_size=size)


AutoModelForTokenClassification.from_pretrained = _load_critic
transformer_impl.logprobs_from_logits = _log_probs
DistributedOptimizer._set_main_param_and_optimizer_states = _set_states
# Saving would start a server process for this queue, which outlives its rank.
filesystem_async._results_queue = queue.Queue()
_use_verls_backends()
gc.freeze()  # verl collects garbage at many points, and need not scan these modules.


class _CausalAttention(DotProductAttention):
    """verl's padding mask has the shape that Transformer Engine takes. No sample here is padded."""

    def forward(self, query, key, value, attention_mask, **kwargs):
        return super().forward(query, key, value, None, **kwargs)


@register_model("qwen2")
class _WithoutTransformerEngine(Qwen2Bridge):
    """Megatron's own layers keep their norms apart, and so under other names."""

    def _get_transformer_layer_spec(self, vp_stage=None):
        block = get_gpt_decoder_block_spec(self.config, False, normalization="RMSNorm")
        for layer in block.layer_specs:
            layer.submodules.self_attention.submodules.core_attention = _CausalAttention
        return block

    def _weight_name_mapping_mcore_to_hf(self, name):
        name = name.replace("input_layernorm.", "self_attention.linear_qkv.layer_norm_")
        name = name.replace("pre_mlp_layernorm.", "mlp.linear_fc1.layer_norm_")
        return super()._weight_name_mapping_mcore_to_hf(name)


def _saved_model(folder):
    path = folder / "model"
    if dist.get_rank() == 0 and not path.exists():
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": VOCABULARY}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
        model = Qwen2ForCausalLM(Qwen2Config(num_hidden_layers=2, **sizes, **heads))
        model.save_pretrained(path)
        words = Tokenizer(models.BPE({"<|endoftext|>": 0}, []))
        PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(path)
    dist.barrier()
    return str(path)


def _engine_and_optimizer(strategy, settings):
    common = {"use_dynamic_bsz": False, "micro_batch_size_per_gpu": 2, **settings}
    # With so large an eps, Adam's update shows the size of the gradients.
    optimizer = {"lr": 0.5, "clip_grad": LIMIT, "total_training_steps": 10}
    if strategy == "megatron":
        parallel_state.destroy_model_parallel()
        unfused = {"masked_softmax_fusion": False, "gradient_accumulation_fusion": False}
        engine = configs.McoreEngineConfig(
            vanilla_mbridge=True,
            override_transformer_config={"sequence_parallel": False, **unfused},
            **common,
        )
        return engine, configs.McoreOptimizerConfig(
            lr_decay_style="constant", override_optimizer_config={"adam_eps": 1.0}, **optimizer
        )
    common.setdefault("mixed_precision", {"param_dtype": "fp32"})
    engine = configs.FSDPEngineConfig(strategy=strategy, use_torch_compile=False, **common)
    return engine, configs.FSDPOptimizerConfig(override_optimizer_config={"eps": 1.0}, **optimizer)


def _load_plugin():
    """As a new process does when it imports verl."""
    sys.modules.pop("gradclip.integrations.verl", None)
    (plugin,) = importlib.metadata.entry_points(group="verl.plugins", name="gradclip")
    plugin.load()


class Run:
    """`setting` is GRADCLIP_VERL; with an empty one, this is stock verl."""

    def __init__(self, folder, strategy, setting="", role="actor", lora_rank=0, **settings):
        engine, optimizer = _engine_and_optimizer(strategy, settings)
        model = configs.HFModelConfig(
            path=_saved_model(folder),
            override_config={"attn_implementation": "eager"},
            use_remove_padding=strategy != "megatron",
            enable_gradient_checkpointing=False,
            lora_rank=lora_rank,
        )
        config = configs.TrainingWorkerConfig(
            model_type="value_model" if role == "critic" else "language_model",
            model_config=model,
            engine_config=engine,
            optimizer_config=optimizer,
            checkpoint_config=CheckpointConfig(),
        )
        with (
            mock.patch.dict(os.environ, GRADCLIP_VERL=setting),
            mock.patch.object(EngineRegistry, "new", EngineRegistry.new),
        ):
            _load_plugin()
            self.worker = TrainingWorker(config)
        torch.manual_seed(0)
        self.worker.reset()
        self.engine = self.worker.engine
        if getattr(self.engine, "scaler", None) is not None:
            self.engine.scaler._init_scale = 64.0  # So that a spike does not overflow.
        sizes = {"strategy": strategy, "use_dynamic_bsz": True}
        losses = {
            "actor": partial(ppo_loss, config=configs.ActorConfig(rollout_n=1, **sizes)),
            "critic": partial(value_loss, config=configs.CriticConfig(**sizes)),
            "sft": partial(sft_loss, config=None),
        }
        self.worker.set_loss_fn(losses[role])

    def batch(self, number, spike=1.0):
        """This rank's samples. `spike` multiplies the last rank's last sample's signal."""
        rank, ranks = self.engine.get_data_parallel_rank(), self.engine.get_data_parallel_size()
        generator = torch.Generator().manual_seed(10 * number + rank)
        tokens = torch.randint(1, VOCABULARY, (SAMPLES, PROMPT + RESPONSE), generator=generator)
        signal = torch.randn(SAMPLES, RESPONSE, generator=generator)
        if rank == ranks - 1:
            signal[-1] *= spike
        columns = {
            "input_ids": tokens,
            "position_ids": torch.arange(PROMPT + RESPONSE).expand_as(tokens),
            "loss_mask": torch.ones_like(tokens),
            "prompts": tokens[:, :PROMPT],
            "responses": tokens[:, PROMPT:],
            "response_mask": torch.ones_like(signal),
            "old_log_probs": torch.full_like(signal, -math.log(VOCABULARY)),
            "advantages": signal,
            "values": torch.zeros_like(signal),
            "returns": signal,
        }
        nested = {
            name: torch.nested.as_nested_tensor(list(rows), layout=torch.jagged)
            for name, rows in columns.items()
        }
        uids = [f"{number}-{rank}-{row}" for row in range(SAMPLES)]
        settings = {"temperature": 1.0, "global_batch_size": SAMPLES * ranks}
        return tensordict_utils.get_tensordict({**nested, "uid": uids}, settings)

    def step(self, number, spike=1.0):
        """Returns what the RL trainers would log, or None on a rank that reports nothing."""
        batch = self.batch(number, spike)
        tensordict_utils.assign_non_tensor(batch, num_mini_batch=1)
        output = self.worker.train_mini_batch(batch)
        return output if output is None else reduce_metrics(output["metrics"])

    def weights(self):
        """This rank's, as the optimizer holds them."""
        torch.cuda.synchronize()  # verl offloads without waiting.
        parameters = [p for group in self.engine.optimizer.param_groups for p in group["params"]]
        return [getattr(p, "_local_tensor", p).detach().to("cpu", copy=True) for p in parameters]
