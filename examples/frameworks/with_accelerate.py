"""python with_accelerate.py, or accelerate launch"""

import torch
import torch.distributed as dist
from accelerate import Accelerator

import gradclip

accelerator = Accelerator()
handle = gradclip.attach(accelerator)
model = torch.nn.Linear(8, 1)
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
for batch in torch.randn(8, 4, 8, device=accelerator.device):
    accelerator.backward((model(batch) - 5).square().mean())
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
print(handle.report)

# A Gloo thread that frees a tensor as Python exits aborts the process. A barrier's handle keeps
# the last collectives' tensors alive, so it is stored in a global.
if dist.is_initialized():
    barrier = dist.barrier(async_op=True)
    barrier.wait()
    dist.destroy_process_group()
