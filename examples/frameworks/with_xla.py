"""PJRT_DEVICE=CPU python with_xla.py"""

import torch
import torch_xla
from torch_xla.core import xla_model

import gradclip

model = torch.nn.Linear(8, 1).to("xla")
optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
handle = gradclip.attach(optimizer, rule=gradclip.Norm(1.0))
for batch in torch.randn(8, 4, 8):
    (model(batch.to("xla")) - 5).square().mean().backward()
    xla_model.optimizer_step(optimizer)
    optimizer.zero_grad()
    torch_xla.sync()
print(handle.report)
