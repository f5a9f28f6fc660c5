"""python with_fabric.py"""

import torch
from lightning import Fabric

import gradclip

fabric = Fabric()
handle = gradclip.attach(fabric)
model = torch.nn.Linear(8, 1)
model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters()))
for batch in torch.randn(8, 4, 8, device=fabric.device):
    fabric.backward((model(batch) - 5).square().mean())
    fabric.clip_gradients(model, optimizer, max_norm=1.0)
    optimizer.step()
    optimizer.zero_grad()
print(handle.report)
