"""torchrun --nproc-per-node 2 with_fairscale.py"""

import torch
import torch.distributed as dist
from fairscale.nn.data_parallel import ShardedDataParallel
from fairscale.optim import OSS

import gradclip

dist.init_process_group("gloo")
layer = torch.nn.Linear(8, 1)
optimizer = OSS(layer.parameters(), torch.optim.AdamW)
model = ShardedDataParallel(layer, optimizer)
handle = gradclip.attach(optimizer, model=model)
for batch in torch.randn(8, 4, 8):
    (model(batch) - 5).square().mean().backward()
    optimizer.clip_grad_norm(1.0)
    optimizer.step()
    model.zero_grad()
print(handle.report)

# A Gloo thread that frees a tensor as Python exits aborts the process. A barrier's handle keeps
# the last collectives' tensors alive, so it is stored in a global.
barrier = dist.barrier(async_op=True)
barrier.wait()
dist.destroy_process_group()
