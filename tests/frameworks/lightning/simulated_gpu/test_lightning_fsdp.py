"""Lightning's 16-mixed under its real FSDP strategy, which needs CUDA, on two cards over Gloo."""

import lightning
import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.strategies import FSDPStrategy
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

import gradclip
from fitting import QUIET, loader
from models import gathered
from ranks import on_ranks
from training import LIMIT, Net, assert_matches, batches, reference, sgd


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.norms = Net(), []

    def training_step(self, batch):
        return self.net(**batch)["loss"]

    def on_train_batch_end(self, *args):
        norm = self.trainer.callback_metrics.get("grad_norm")
        self.norms.append(None if norm is None else norm.item())

    def configure_optimizers(self):
        return sgd(self.parameters())


def fit(attached, **options):
    strategy = FSDPStrategy(
        cluster_environment=TorchElasticEnvironment(),
        process_group_backend="gloo",
        auto_wrap_policy={torch.nn.Linear},
    )
    options = {**QUIET, "accelerator": "cuda", "devices": 2, "precision": "16-mixed", **options}
    trainer, module = lightning.Trainer(strategy=strategy, **options), Module()
    assert type(trainer.scaler) is ShardedGradScaler
    trainer.scaler._init_scale = 64.0
    if attached:
        gradclip.attach(trainer)
    trainer.fit(module, loader(batches(dist.get_rank(), 2)))
    assert sum(p.numel() for p in module.parameters()) < 57
    assert trainer.scaler.get_scale() == 32
    return module.norms, gathered(trainer.model)


@on_ranks(2)
def test_by_norm():
    assert_matches(*fit(True, gradient_clip_val=LIMIT), reference(), 0.01)


@on_ranks(2)
def test_by_value_as_stock():
    options = {"gradient_clip_val": LIMIT, "gradient_clip_algorithm": "value"}
    stock = fit(False, **options)[1]
    torch.testing.assert_close(fit(True, **options)[1], stock)
