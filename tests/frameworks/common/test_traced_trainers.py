"""`trace=` is one keyword in each trainer."""

import json
import math

import lightning
import pytest
import torch
from accelerate import Accelerator
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import accelerated
import gradclip
import zero
from faults import place_of
from fitting import QUIET
from gradclip.integrations.lightning import GradClip
from gradclip.integrations.transformers import GradClipCallback
from ranks import on_ranks

BAD_ROW = 43


def rows():
    torch.manual_seed(0)
    return [{"x": 1 + 0.1 * torch.randn(4) + 99 * (row == BAD_ROW)} for row in range(64)]


class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(4, 1)

    def forward(self, x):
        return {"loss": super().forward(x).mean()}

    def optimizer(self):
        return torch.optim.SGD(self.parameters(), 1e-3)


def the_culprit(log):
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    (culprit,) = (each for line in lines for each in line["culprits"])
    assert "noise_scale" in lines[-1] and isinstance(culprit["fields"]["loss"], float)
    return culprit


def options(folder):
    return {"log": str(folder / "log"), "save_inputs": str(folder / "inputs")}


def saved_inputs(folder):
    (path,) = (folder / "inputs").iterdir()
    return torch.load(path)


@pytest.mark.parametrize("by_callback", [False, True])
def test_transformers(by_callback, tmp_path):
    accelerated.reset("single")
    arguments = TrainingArguments(
        tmp_path,
        num_train_epochs=1,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=4,
        save_strategy="no",
        use_cpu=True,
    )
    trainer = Trainer(Net(), arguments, train_dataset=rows())
    keywords = {"trace": lambda batch: {"largest": batch["x"].max()}, **options(tmp_path)}
    if by_callback:
        trainer.add_callback(GradClipCallback(**keywords))
    else:
        gradclip.attach(trainer, **keywords)
    trainer.train()
    fields = the_culprit(tmp_path / "log")["fields"]
    assert BAD_ROW in fields["rows"] and fields["largest"] > 99
    expected = torch.stack([rows()[row]["x"] for row in fields["rows"]])
    torch.testing.assert_close(saved_inputs(tmp_path), {"x": expected})


def test_lightning(tmp_path):
    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.net(**batch)

        def configure_optimizers(self):
            return self.net.optimizer()

    module = Module()
    module.net = Net()
    callbacks = [GradClip(trace=True, **options(tmp_path))]
    trainer = lightning.Trainer(**QUIET, callbacks=callbacks, accumulate_grad_batches=4)
    trainer.fit(module, DataLoader(rows(), 2))
    culprit = the_culprit(tmp_path / "log")
    assert (culprit["micro_batch"], culprit["fields"]["batch_idx"]) == (1, BAD_ROW // 2)
    assert saved_inputs(tmp_path)["x"].max() > 99


def test_a_lightning_gan_gives_the_trace_function_only_its_batches(tmp_path):
    class Gan(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False
            self.generator, self.critic = torch.nn.Linear(2, 4), torch.nn.Linear(4, 1)

        def forward(self, noise):
            return self.generator(noise)

        def training_step(self, batch):
            for optimizer, sign in zip(self.optimizers(), (1, -1), strict=True):
                optimizer.zero_grad()
                fake = self.critic(self(torch.randn(2, 2))).mean()
                self.manual_backward(sign * (self.critic(batch["x"]).mean() - fake))
                optimizer.step()

        def configure_optimizers(self):
            nets = self.generator, self.critic
            return [torch.optim.SGD(net.parameters(), 1e-3) for net in nets]

    def describe(batch):
        given.append(batch)
        return {"largest": batch["x"].max()}

    given, data = [], rows()[:8]
    data[5]["x"] = torch.full((4,), math.nan)
    callback = GradClip("norm(1)", trace=describe, log=str(tmp_path / "log"))
    with pytest.warns(UserWarning, match="gradclip skipped"):
        lightning.Trainer(**QUIET, callbacks=[callback]).fit(Gan(), DataLoader(data, 2))
    assert given and all(isinstance(batch, dict) for batch in given)
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    blamed = [each["fields"] for line in lines for each in line.get("culprits", ())]
    assert [(each["batch_idx"], "largest" in each) for each in blamed] == [(2, True)]


@pytest.mark.parametrize("kind", ["accelerate", "fabric"])
def test_a_loop_of_ones_own(kind, tmp_path):
    accelerated.reset("single")
    launcher = (
        Accelerator(cpu=True) if kind == "accelerate" else lightning.Fabric(accelerator="cpu")
    )
    handle = gradclip.attach(launcher, rule="norm(1)", trace=True, **options(tmp_path))
    net = Net()
    prepare = launcher.prepare if kind == "accelerate" else launcher.setup
    model, optimizer = prepare(net, net.optimizer())
    for index, batch in enumerate(DataLoader(rows(), 2)):
        handle.note(index=index)
        launcher.backward(model(**batch)["loss"])
        if index % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
    assert the_culprit(tmp_path / "log")["fields"]["index"] == BAD_ROW // 2
    assert saved_inputs(tmp_path)["x"].max() > 99


@pytest.mark.parametrize("stage", [2, 3])
@on_ranks(2, pool="deepspeed")
def test_deepspeed(stage):
    import deepspeed

    zero.use_gloo_alone()
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 4,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 100},
        "zero_allow_untested_optimizer": True,
    }
    net = Net()
    engine = deepspeed.initialize(model=net, optimizer=net.optimizer(), config=config)[0]
    handle, culprits = gradclip.attach(engine, trace=True), []
    for index, row in enumerate(rows()[engine.global_rank :: 2]):
        engine.backward(engine(row["x"])["loss"])
        engine.step()
        culprits += handle.report.as_dict()["culprits"] if index % 4 == 3 else []
    assert [(each["rank"], each["micro_batch"], [*each["fields"]]) for each in culprits] == [
        (1, 1, ["loss"])
    ]
    for index in range(4):
        size = math.nan if (engine.global_rank, index) == (1, 2) else 1.0
        engine.backward(engine(torch.full((4,), size))["loss"])
        engine.step()
    assert place_of(handle.report.origin) == ("", "input", 1, 2)


def test_auto_layers_under_peft():
    model = GPT2LMHeadModel(GPT2Config(n_layer=3, n_embd=8, n_head=1, vocab_size=9))
    lora = LoraConfig(target_modules=["c_attn"], layers_to_transform=[1, 2], fan_in_fan_out=True)
    clipper = gradclip.Clipper(get_peft_model(model, lora), layers="auto")
    layers = clipper.clip().as_dict()["layers"]
    assert list(layers) == [f"base_model.model.transformer.h.{i}" for i in (1, 2)]


def test_a_depth_under_peft_with_named_parameters():
    model = GPT2LMHeadModel(GPT2Config(n_layer=3, n_embd=8, n_head=1, vocab_size=9))
    model = get_peft_model(model, LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True))
    layers = gradclip.Clipper(model.named_parameters(), layers=3).clip().as_dict()["layers"]
    assert {f"base_model.model.transformer.h.{i}" for i in range(3)} <= set(layers)


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("holder", ["", "net."])
def test_a_depth_counts_no_level_of_peft(depth, holder):
    def layers(model):
        if holder:
            model = torch.nn.ModuleDict({"net": model})
        clipper = gradclip.Clipper(model, layers=depth + holder.count("."))
        return list(clipper.clip().as_dict()["layers"])

    model = GPT2LMHeadModel(GPT2Config(n_layer=3, n_embd=8, n_head=1, vocab_size=9))
    plain = layers(model)
    wrapped = layers(
        get_peft_model(model, LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True))
    )
    assert [name.replace("base_model.model.", "") for name in wrapped] == plain
    assert (f"{holder}transformer.h.2" in plain) == (depth == 3)
