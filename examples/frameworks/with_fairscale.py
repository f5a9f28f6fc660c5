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
dist.destroy_process_group()
