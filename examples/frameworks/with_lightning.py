"""python with_lightning.py. On GPUs, strategy="fsdp" needs no other change."""

import lightning
import torch

import gradclip


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return (self.layer(batch) - 5).square().mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(
    gradient_clip_val=1.0, max_epochs=1, logger=False, enable_checkpointing=False
)
handle = gradclip.attach(trainer)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(32, 8), 4))
print(handle.report)
