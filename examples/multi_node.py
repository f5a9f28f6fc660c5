"""Hybrid sharding over several nodes. On each node, with its own --node-rank:

torchrun --nnodes 2 --node-rank 0 --nproc-per-node 8 --master-addr FIRST_NODE multi_node.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import gradclip

device = "cuda" if torch.cuda.is_available() else "cpu"
dist.init_process_group("nccl" if device == "cuda" else "gloo")
per_node = int(os.environ["LOCAL_WORLD_SIZE"])
shape = (dist.get_world_size() // per_node, per_node)
mesh = init_device_mesh(device, shape, mesh_dim_names=("nodes", "shards"))

torch.manual_seed(0)
model = fully_shard(nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)), mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters())
torch.manual_seed(dist.get_rank())
for step in range(3):
    (model(torch.randn(8, 64, device=device)) - 5).square().mean().backward()
    reference = (
        torch.cat([p.grad.full_tensor().flatten() for p in model.parameters()]).double().norm()
    )
    norm = gradclip.clip_grad_norm_(model, 1.0)
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: norm {norm.item()}, gathered {reference.float().item()}\n", end="")

# A Gloo thread that frees a tensor as Python exits aborts the process. A barrier's handle keeps
# the last collectives' tensors alive, so it is stored in a global.
barriers = []
for group in (dist.group.WORLD, *mesh.get_all_groups()):
    barriers.append(dist.barrier(group, async_op=True))
    barriers[-1].wait()
dist.destroy_process_group()
