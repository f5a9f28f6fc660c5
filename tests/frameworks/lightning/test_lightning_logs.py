"""What an attached Lightning Trainer logs, skips and warns of."""

import csv
import math
import re

import lightning
import pytest
import torch
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision

import gradclip
import papers
from fitting import QUIET, lines, loader, our_warnings
from gradclip.integrations.lightning import GradClip
from training import BAD_STEP, LIMIT, Net, assert_matches, batches, reference, samples, sgd

pytestmark = pytest.mark.filterwarnings("ignore")


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.losses = Net(), []

    def training_step(self, batch):
        loss = self.net(**batch)["loss"]
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return sgd(self.parameters())

    def train_dataloader(self):
        return loader(batches())


class Manual(Module):
    def __init__(self, finish=None):
        super().__init__()
        self.automatic_optimization, self.finish = False, finish

    def training_step(self, batch):
        self.zero_grad()
        self.manual_backward(super().training_step(batch))
        self.finish(self)


class Two(Manual):
    def __init__(self):
        super().__init__(lambda self: [each.step() for each in self.optimizers()])

    def configure_optimizers(self):
        return sgd(self.net.first.parameters()), sgd(self.net.second.parameters())


def fit(module, data=None, scale=None, trainer=None, **keywords):
    options = {**QUIET, **(trainer or {})}
    if scale:
        options["plugins"] = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", scale))
    trainer = lightning.Trainer(**options)
    gradclip.attach(trainer, **keywords)
    trainer.fit(module, data or loader(batches()))
    return trainer


def check(module, log, expected, tolerance=1e-4):
    norms = [line["grad_norm"] for line in lines(log)]
    assert_matches(norms, module.state_dict(), expected, tolerance)


def logged(trainer, column):
    with open(f"{trainer.logger.log_dir}/metrics.csv") as file:
        return [float(row[column]) if row[column] else None for row in csv.DictReader(file)]


class NeverClips(Module):
    def configure_gradient_clipping(self, *args, **kwargs):
        pass


@pytest.mark.parametrize("kind", [Module, NeverClips])
@pytest.mark.parametrize("scale", [None, 64])
def test_log_lines_have_the_trainers_step_and_the_mean_loss(kind, scale, tmp_path):
    module, data = kind(), torch.utils.data.DataLoader(samples(bad=False), 2)
    fit(module, data, scale, {"accumulate_grad_batches": 2}, log=tmp_path / "log")
    fields = [line["fields"] for line in lines(tmp_path / "log")]
    assert [each["trainer_step"] for each in fields] == list(range(6))
    means = torch.tensor(module.losses).view(6, 2).mean(1).tolist()
    assert [each["loss"] for each in fields] == pytest.approx(means)


def test_layer_norms_reach_the_loggers(tmp_path):
    trainer = fit(Module(), trainer={"logger": CSVLogger(tmp_path)}, layers=2)
    net = Net()
    net(**batches()[0])["loss"].backward()
    for name, layer in net.named_children():
        norms = logged(trainer, f"gradclip/layer_norm/net.{name}")
        assert norms[0] == pytest.approx(papers.norm_of([p.grad for p in layer.parameters()]))
        assert [norm is None for norm in norms] == [step == BAD_STEP for step in range(6)]


def test_each_optimizer_is_named(tmp_path):
    log = tmp_path / "log"
    trainer = fit(Two(), trainer={"logger": CSVLogger(tmp_path)}, rule="norm(0.1)", log=log)
    for name in ("optimizer_0", "optimizer_1"):
        norms = [line["grad_norm"] for line in lines(log) if line["name"] == name]
        assert logged(trainer, f"grad_norm/{name}") == pytest.approx(norms)
        assert logged(trainer, f"gradclip/{name}/skipped") == [0, 0, 1, 0, 0, 0]
    assert logged(trainer, "grad_norm/optimizer_0") != logged(trainer, "grad_norm/optimizer_1")


@pytest.mark.parametrize("watched", [False, True])
def test_one_optimizers_overflow_leaves_the_others_gradients_right(watched):
    class Overflows(Two):
        def on_after_backward(self):
            self.net.first.bias.grad[0] = math.inf

    class Watched(Overflows):
        def on_before_optimizer_step(self, optimizer):
            pass

    module, net = Watched() if watched else Overflows(), Net()
    fit(module, loader(batches()[:1]), 64)
    net(**batches()[0])["loss"].backward()
    sgd(net.second.parameters()).step()
    torch.testing.assert_close(module.net.state_dict(), net.state_dict(), rtol=0, atol=1e-3)


def test_by_value_and_then_by_norm_is_one_step(tmp_path):
    def finish(self):
        self.clip_gradients(self.optimizers(), LIMIT / 4, "value")
        self.clip_gradients(self.optimizers(), LIMIT, "norm")
        self.optimizers().step()

    module = Manual(finish)
    fit(module, log=tmp_path / "log")
    both = papers.chain(papers.value(LIMIT / 4), papers.norm(LIMIT))
    check(module, tmp_path / "log", reference(both))


def raw_step(self):
    self.optimizers(use_pl_optimizer=False).step()


def raw_clip_and_step(self):
    self.clip_gradients(self.optimizers(use_pl_optimizer=False), LIMIT, "norm")
    raw_step(self)


def raw_step_by_the_scaler(self):
    self.trainer.scaler.step(self.optimizers(use_pl_optimizer=False))
    self.trainer.scaler.update()


@pytest.mark.parametrize(
    ("finish", "scale"),
    [
        *((finish, scale) for finish in (raw_step, raw_clip_and_step) for scale in (None, 64)),
        (raw_step_by_the_scaler, 64),
    ],
)
def test_the_raw_optimizer_is_clipped_and_skipped(finish, scale, tmp_path):
    module, rule = Manual(finish), None if finish is raw_clip_and_step else gradclip.Norm(LIMIT)
    trainer = fit(module, None, scale, rule=rule, log=tmp_path / "log")
    check(module, tmp_path / "log", reference(), 0.01 if scale else 1e-4)
    assert not scale or trainer.scaler.get_scale() == 32
    assert "step" not in vars(trainer.optimizers[0])


def test_an_optimizer_keeps_an_attachment_of_its_own(tmp_path):
    class Attaches(Module):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            gradclip.attach(optimizer, rule=gradclip.Norm(LIMIT))
            return optimizer

    module = Attaches()
    fit(module, log=tmp_path / "log")
    check(module, tmp_path / "log", reference())


@pytest.mark.parametrize("scale", [None, 64])
@pytest.mark.parametrize(
    "hook", ["configure_gradient_clipping", "on_before_optimizer_step", "on_after_backward"]
)
def test_a_hook_that_clips_first_warns(hook, scale):
    def clip(self, *args, **kwargs):
        torch.nn.utils.clip_grad_norm_(self.parameters(), LIMIT)

    with our_warnings() as warned:
        fit(type("Mine", (Module,), {hook: clip})(), loader(batches(bad=False)), scale)
    assert len(warned) == 1 and "something else clips first" in warned[0]


def test_a_clip_by_hand_warns_too():
    class ByHand(Module):
        def configure_gradient_clipping(self, *args, **kwargs):
            papers.clip_to([p.grad for p in self.parameters()], LIMIT)
            super().configure_gradient_clipping(*args, **kwargs)

    with our_warnings() as warned:
        fit(ByHand(), loader(batches(bad=False)))
    assert len(warned) == 1 and "something else clips first" in warned[0]


@pytest.mark.parametrize(
    "module", [Module, lambda: Manual(raw_step), lambda: Manual(raw_step_by_the_scaler)]
)
def test_a_rules_skip_keeps_weights_momentum_and_loss_scale(module):
    results = []
    for steps in (5, 6):  # The sixth is a spike.
        made, data = module(), loader(batches(bad=False)[:steps])
        with our_warnings() as warned:
            trainer = fit(made, data, 64, rule=["skip_above(10)", "norm(0.1)"])
        assert len(warned) == steps - 5 == trainer.callback_metrics["gradclip/skipped"]
        results.append([made.state_dict(), trainer.optimizers[0].state_dict()["state"]])
        assert trainer.scaler.get_scale() == 64
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(
    "rule",
    [
        "zclip(warmup_steps=3, max_norm=auto)",
        "{name: zclip, warmup_steps: 3, max_norm: auto}",
        "[skip_above(1e9), {name: zclip, warmup_steps: 3, max_norm: auto}]",
    ],
)
def test_rules_as_text_in_a_yaml_file(rule, tmp_path, monkeypatch):
    config = f"""
trainer:
  gradient_clip_val: 2.0
  callbacks:
    - class_path: gradclip.integrations.lightning.GradClip
      init_args:
        rule: zclip(warmup_steps=3, max_norm=auto)
        layers: 2
        check_replicas: 100
        strict: false
        log: {tmp_path / "log"}
"""
    (tmp_path / "config.yaml").write_text(re.sub("(?<=rule: ).*", rule, config))
    monkeypatch.setattr("sys.argv", ["train.py", "fit", f"--config={tmp_path / 'config.yaml'}"])
    cli = LightningCLI(Module, trainer_defaults=QUIET, save_config_callback=None)
    check(cli.model, tmp_path / "log", reference(papers.zclip(3, 2)))
    assert "gradclip/layer_norm/net.first" in cli.trainer.callback_metrics


def test_resuming_with_another_rule_needs_strict_false(tmp_path):
    def resume(**keywords):
        callback = GradClip(**keywords)
        trainer = lightning.Trainer(**{**QUIET, "max_epochs": 2}, callbacks=callback)
        with our_warnings() as warned:
            trainer.fit(Module(), loader(batches(bad=False)), ckpt_path=tmp_path / "last.ckpt")
        return callback.report.step, len(warned)

    fit(Module(), rule="zclip(warmup_steps=3)").save_checkpoint(tmp_path / "last.ckpt")
    assert resume(rule="zclip(warmup_steps=3, z_threshold=2)") == (12, 0)
    with pytest.raises(ValueError, match="strict=False"):
        resume(rule="autoclip")
    assert resume(rule="autoclip", strict=False) == (12, 1)
