"""torchrun --nproc-per-node 2 with_deepspeed.py"""

import deepspeed
import torch
import torch.distributed as dist

import gradclip

config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_clipping": 1.0,
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 10_000},
}
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.AdamW(model.parameters())
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
handle = gradclip.attach(engine)
for batch in torch.randn(8, 4, 8, device=engine.device):
    engine.backward((engine(batch) - 5).square().mean())
    engine.step()
print(handle.report)

# A Gloo thread that frees a tensor as Python exits aborts the process. A barrier's handle keeps
# the last collectives' tensors alive, so it is stored in a global.
if __name__ == "__main__":
    barriers = []
    for group in (dist.group.WORLD, engine.data_parallel_group):
        barriers.append(dist.barrier(group, async_op=True))
        barriers[-1].wait()
    dist.destroy_process_group()
