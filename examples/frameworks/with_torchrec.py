"""torchrun --nproc-per-node 2 with_torchrec.py"""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torchrec.optim import KeyedOptimizerWrapper
from torchrec.optim.clipping import GradientClipping, GradientClippingOptimizer

import gradclip

dist.init_process_group("gloo")
model = fully_shard(torch.nn.Linear(8, 2), mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
dense = KeyedOptimizerWrapper(dict(model.named_parameters()), torch.optim.Adagrad)
optimizer = GradientClippingOptimizer(
    dense, GradientClipping.NORM, 1.0, enable_global_grad_clip=True
)
handle = gradclip.attach(optimizer)
for batch in torch.randn(8, 4, 8):
    (model(batch) - 5).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
print(handle.report)

# A Gloo thread that frees a tensor as Python exits aborts the process. A barrier's handle keeps
# the last collectives' tensors alive, so it is stored in a global.
barrier = dist.barrier(async_op=True)
barrier.wait()
dist.destroy_process_group()
