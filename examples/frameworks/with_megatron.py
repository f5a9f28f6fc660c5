"""torchrun --nproc-per-node 4 with_megatron.py"""

import os

import torch
from megatron.core import parallel_state, tensor_parallel
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.transformer import TransformerConfig

import gradclip


def train() -> gradclip.Handle:
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=2)
    tensor_parallel.model_parallel_cuda_manual_seed(0)
    torch.manual_seed(0)
    config = TransformerConfig(
        num_layers=2,
        hidden_size=32,
        num_attention_heads=2,
        tensor_model_parallel_size=2,
        use_cpu_initialization=True,
    )
    gpt = GPTModel(config, get_gpt_layer_local_spec(), vocab_size=64, max_sequence_length=8).cuda()
    reduction = DistributedDataParallelConfig(use_distributed_optimizer=True)
    model = [DistributedDataParallel(config, reduction, gpt)]
    settings = OptimizerConfig(lr=1e-3, clip_grad=0.5, use_distributed_optimizer=True)
    optimizer = get_megatron_optimizer(settings, model)

    handle = gradclip.attach(optimizer, model=model)

    torch.manual_seed(parallel_state.get_data_parallel_rank())
    positions = torch.arange(8, device="cuda")[None]
    future = torch.ones(1, 1, 8, 8, dtype=torch.bool, device="cuda").triu(1)
    for tokens in torch.randint(64, (4, 2, 9)).cuda():
        model[0].zero_grad_buffer()
        optimizer.zero_grad()
        model[0](tokens[:, :-1], positions, future, labels=tokens[:, 1:]).mean().backward()
        finalize_model_grads(model)
        optimizer.step()
    return handle


if __name__ == "__main__":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group()
    print(train().report)
    torch.distributed.destroy_process_group()
