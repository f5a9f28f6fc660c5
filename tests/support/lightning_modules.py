"""A LightningModule over the tests' small model."""

import lightning

from training import Net, sgd


class Plain(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch):
        return self.net(**batch)["loss"]

    def configure_optimizers(self):
        return sgd([p for p in self.parameters() if p.requires_grad])
