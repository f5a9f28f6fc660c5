"""Lightning's Trainer."""

import csv
import importlib
import math
import pickle
import sys

import lightning
import pytest
import torch
import torch.distributed as dist
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import cpu_strategies
import gradclip
import zero
from exact import DEVICE
from fitting import QUIET, WAYS_TO_CLIP, loader, wait_for_set_up
from models import gathered
from ranks import on_ranks
from training import LIMIT, SPIKE, Net, adaptive, assert_matches, batches, reference, samples, sgd

pytestmark = [
    pytest.mark.any_device,
    pytest.mark.filterwarnings("ignore:.*(num_workers|many workers|LeafSpec)"),
]


class Steps:
    def __init__(self, manual=None, fused=False, parallel=None):
        super().__init__()
        self.net, self.norms = Net(), []
        self.manual, self.fused, self.parallel = manual, fused, parallel
        self.automatic_optimization = manual is None

    def configure_model(self):
        if self.parallel == "tp":  # Only part of the model, so that plain tensors remain.
            plan = ColwiseParallel(output_layouts=torch.distributed.tensor.Replicate())
            parallelize_module(self.net.first, self.device_mesh["tensor_parallel"], plan)
        elif self.parallel == "fsdp2":
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def on_fit_start(self):
        wait_for_set_up()

    def training_step(self, batch):
        loss = self.net(**batch)["loss"]
        if self.manual:
            optimizer = self.optimizers()
            optimizer.zero_grad()
            self.manual_backward(loss)
            self.clip_gradients(optimizer, LIMIT, self.manual)
            optimizer.step()
        return loss

    def on_train_batch_end(self, *args):
        if not self.trainer.fit_loop._should_accumulate():
            norm = self.trainer.callback_metrics.get("grad_norm")
            self.norms.append(None if norm is None else norm.item())

    def configure_optimizers(self):
        return sgd(self.trainer.model.parameters(), fused=self.fused)


class Module(Steps, lightning.LightningModule):
    pass


class Cli(Module):
    def __init__(self):
        super().__init__()

    def train_dataloader(self):
        return loader(batches())


def trainer_for(**options):
    return lightning.Trainer(**{**QUIET, "gradient_clip_val": LIMIT, **options})


@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_order_eps_logging_and_attaching_twice(package, tmp_path):
    package = importlib.import_module(package)
    module = type("Module", (Steps, package.LightningModule), {})()
    loggers = sys.modules[package.Trainer.__module__.replace("trainer.trainer", "loggers")]
    trainer = package.Trainer(
        **{**QUIET, "logger": loggers.CSVLogger(tmp_path)}, gradient_clip_val=LIMIT
    )
    gradclip.attach(trainer)
    handle = gradclip.attach(trainer, norm_type=1, eps=0.5)
    trainer.fit(module, loader(batches()))
    with open(f"{trainer.logger.log_dir}/metrics.csv") as file:
        logged = [
            float(row["grad_norm"]) if row["grad_norm"] else None for row in csv.DictReader(file)
        ]
    assert_matches(logged, gathered(module), reference(order=1, eps=0.5))
    assert handle.report.step == 6
    handle.detach()
    assert not trainer.callbacks and "optimizer_step" not in vars(trainer.precision_plugin)


@pytest.mark.parametrize("precision", ["32", "16-mixed", "bf16-mixed"])
@pytest.mark.parametrize(
    "how", ["automatic", "fused", "accumulated", "manual norm", "manual value"]
)
def test_precisions_and_loops(precision, how):
    manual = how.partition(" ")[2] or None
    module, options = Module(manual, fused=how == "fused"), {"precision": precision}
    if precision == "16-mixed":
        scaler = torch.amp.GradScaler(DEVICE, init_scale=64)
        options = {"plugins": MixedPrecision("16-mixed", DEVICE, scaler)}
    halves = 2 if how == "accumulated" else 1
    trainer = trainer_for(
        accumulate_grad_batches=halves, gradient_clip_val=None if manual else LIMIT, **options
    )
    gradclip.attach(trainer)
    trainer.fit(module, torch.utils.data.DataLoader(samples(), 4 // halves))
    assert_matches(
        module.norms,
        gathered(module),
        reference(manual or "norm"),
        1e-4 if precision == "32" else 0.03,
    )
    assert precision != "16-mixed" or scaler.get_scale() == 32


def test_a_limit_of_zero_only_measures_and_skips():
    module, trainer = Module(), trainer_for(gradient_clip_val=0)
    gradclip.attach(trainer)
    trainer.fit(module, loader(batches()))
    assert_matches(module.norms, gathered(module), reference(None))


def test_the_callback_from_a_yaml_file(tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text("""
trainer:
  callbacks:
    - class_path: gradclip.integrations.lightning.GradClip
      init_args:
        rule:
          class_path: gradclip.ZClip
          init_args: {warmup_steps: 3, max_norm: .inf}
""")
    monkeypatch.setattr("sys.argv", ["train.py", "fit", f"--config={tmp_path / 'config.yaml'}"])
    cli = LightningCLI(Cli, trainer_defaults=QUIET, save_config_callback=None)
    assert_matches(cli.model.norms, gathered(cli.model), reference(adaptive()[1]))


def two_ranks(strategy, **options):
    environment = {"cluster_environment": TorchElasticEnvironment()}
    if strategy in ("tp", "fsdp2"):
        sizes = (1, 2) if strategy == "tp" else (2, 1)
        return trainer_for(
            devices=2,
            strategy=ModelParallelStrategy(*sizes),
            plugins=[TorchElasticEnvironment()],
            **options,
        )
    if strategy.startswith("zero"):
        made = cpu_strategies.DeepSpeed(config=zero.config(int(strategy[-1])), **environment)
    else:
        made = {"ddp": DDPStrategy, "fsdp": cpu_strategies.FSDP}[strategy](**environment)
    return trainer_for(devices=2, strategy=made, **options)


def fit(trainer, strategy, steps=slice(None), **options):
    module = Module(parallel=strategy)
    trainer.fit(
        module,
        loader((batches() if strategy == "tp" else batches(dist.get_rank(), 2))[steps]),
        **options,
    )
    local = sum(getattr(p, "_local_tensor", p).numel() for p in trainer.model.parameters())
    assert (local < 57) == (strategy not in ("ddp", "zero2"))
    return module.norms, zero.weights(module) if strategy.startswith("zero") else gathered(
        trainer.model
    )


@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "fsdp2", "tp", "zero2", "zero3"])
@on_ranks(2, pool="deepspeed")
def test_strategies(strategy):
    for algorithm, order, rule in WAYS_TO_CLIP:
        trainer = two_ranks(strategy, gradient_clip_algorithm=algorithm)
        gradclip.attach(trainer, **({"rule": rule} if rule else {"norm_type": order}))
        spike = SPIKE if rule else math.inf
        assert_matches(*fit(trainer, strategy), reference(algorithm, order, skip_above=spike))


@pytest.mark.parametrize("strategy", ["ddp", "fsdp", "zero2"])
@on_ranks(2, pool="deepspeed")
def test_state_travels_in_checkpoints(strategy, tmp_path):
    rule, paper = adaptive()
    first, second = two_ranks(strategy), two_ranks(strategy, max_epochs=2)
    gradclip.attach(first, rule=rule)
    gradclip.attach(second, rule=rule)
    with pytest.warns(UserWarning, match="replaces the limit of 0.1") as caught:
        norms, _ = fit(first, strategy, slice(5))
    assert sum("replaces" in str(warning.message) for warning in caught) == 1
    first.save_checkpoint(tmp_path / "last.ckpt")
    rest, weights = fit(second, strategy, slice(5, None), ckpt_path=tmp_path / "last.ckpt")
    assert_matches(norms + rest, weights, reference(paper))


def test_a_checkpoint_without_state_starts_afresh(tmp_path):
    first, second = trainer_for(), trainer_for(max_epochs=2, gradient_clip_val=None)
    first.fit(Module(), loader(batches(bad=False)))
    first.save_checkpoint(tmp_path / "last.ckpt")
    handle = gradclip.attach(second, rule=gradclip.ZClip())
    with pytest.warns(UserWarning, match="afresh") as caught:
        second.fit(Module(), loader(batches()), ckpt_path=tmp_path / "last.ckpt")
    assert (sum("afresh" in str(w.message) for w in caught), handle.report.step) == (1, 6)


def test_an_attached_trainer_can_be_sent_to_spawned_workers():
    trainer, module = trainer_for(), Module()
    gradclip.attach(trainer)
    pickle.loads(pickle.dumps(trainer)).fit(module, loader(batches()))
    assert_matches(module.norms, gathered(module), reference())
