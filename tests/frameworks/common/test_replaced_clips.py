"""A clip that a subclass or a patch has put in the framework's place is never dropped unasked."""

import functools

import lightning
import pytest
import torch
from accelerate import Accelerator
from lightning.fabric.strategies import SingleDeviceStrategy
from lightning.pytorch.plugins import Precision

import accelerated
import gradclip
from fitting import QUIET, loader
from gradclip.integrations.lightning import GradClip
from gradclip.integrations.transformers import GradClipCallback
from hf_trainers import InOrder, results, trainer_for
from lightning_modules import Plain
from training import LIMIT, Net, assert_matches, batches, reference, samples, sgd

pytestmark = pytest.mark.filterwarnings("ignore:gradclip skipped")


def never_called(*args, **kwargs):
    pytest.fail("the replacement has run")


def refused(name):
    return pytest.raises(RuntimeError, match=rf"{name} has been replaced .*replace_clip=True")


def assert_unmoved(model):
    torch.testing.assert_close(model.state_dict(), Net().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["_clip_grad_norm", "_get_grad_norm"])
def test_a_subclass_of_transformers_trainer(name, tmp_path):
    own = type("Own", (InOrder,), {name: never_called})
    trainer = own(Net(), trainer_for("single", tmp_path).args, train_dataset=samples())
    before = set(vars(trainer))
    with refused(f"Own.{name}"):
        gradclip.attach(trainer)
    assert set(vars(trainer)) == before
    trainer.add_callback(GradClipCallback(replace_clip=True))
    trainer.train()
    assert_matches(*results(trainer, "single"), reference())


@pytest.mark.parametrize("name", ["clip_grad_norm_", "clip_grad_value_"])
@pytest.mark.parametrize("disguise", ["none", "wraps", "partial"])
@pytest.mark.parametrize("on", ["class", "object"])
def test_a_patch_on_the_accelerator(on, disguise, name, tmp_path, monkeypatch):
    trainer = trainer_for("single", tmp_path)
    patches = {
        "none": never_called,
        "wraps": functools.wraps(getattr(Accelerator, name))(lambda *args: never_called()),
        "partial": functools.partial(never_called),
    }
    owner = Accelerator if on == "class" else trainer.accelerator
    monkeypatch.setattr(owner, name, patches[disguise])
    for target in (trainer, trainer.accelerator):
        with refused(f"Accelerator.{name}"):
            gradclip.attach(target)


@pytest.mark.parametrize("replace_clip", [False, True])
def test_a_patch_that_comes_after_attach(replace_clip, tmp_path, monkeypatch):
    trainer = trainer_for("single", tmp_path)
    gradclip.attach(trainer, replace_clip=replace_clip)
    monkeypatch.setattr(Accelerator, "clip_grad_norm_", never_called)
    if replace_clip:
        trainer.train()
        assert_matches(*results(trainer, "single"), reference())
    else:
        with refused("Accelerator.clip_grad_norm_"):
            trainer.train()
        assert_unmoved(trainer.model)


def torchs_clip(parameters, limit):
    return torch.nn.utils.clip_grad_norm_(parameters, limit)


@pytest.mark.parametrize("replace_clip", [False, True])
@pytest.mark.parametrize("on", ["accelerator", "trainer"])
def test_a_patch_on_the_object_that_comes_after_attach(on, replace_clip, tmp_path):
    trainer = trainer_for("single", tmp_path)
    gradclip.attach(trainer, replace_clip=replace_clip)
    if on == "accelerator":
        trainer.accelerator.clip_grad_norm_ = torchs_clip
    else:
        trainer._clip_grad_norm = lambda model: torchs_clip(model.parameters(), LIMIT)
    with refused("clip_grad_norm_?"):
        trainer.train()
    assert_unmoved(trainer.model)


@pytest.mark.parametrize("passes_on", [False, True])
def test_patches_on_an_accelerator_in_the_users_loop(passes_on):
    accelerated.reset("single")
    accelerator, net = Accelerator(cpu=True), Net()
    handle = gradclip.attach(accelerator)
    model, optimizer = accelerator.prepare(net, sgd(net.parameters()))
    for name in ("clip_grad_norm_", "clip_grad_value_"):
        clip = getattr(accelerator, name) if passes_on else torchs_clip
        setattr(accelerator, name, lambda *args, clip=clip: clip(*args))
    accelerator.backward(model(**batches()[0])["loss"])
    accelerator.clip_grad_norm_(model.parameters(), LIMIT)
    if passes_on:
        optimizer.step()
        assert handle.report.grad_norm == pytest.approx(reference()[0][0])
    else:
        with refused("Accelerator.clip_grad_norm_"):
            optimizer.step()
        assert_unmoved(net)


def test_a_patch_on_an_attached_fabric():
    fabric, net = lightning.Fabric(accelerator="cpu"), Net()
    gradclip.attach(fabric)
    model, optimizer = fabric.setup(net, sgd(net.parameters()))
    fabric.clip_gradients = lambda model, _, max_norm: torchs_clip(model.parameters(), max_norm)
    fabric.backward(model(**batches()[0])["loss"])
    fabric.clip_gradients(model, optimizer, max_norm=LIMIT)
    with refused("Fabric.clip_gradients"):
        optimizer.step()
    assert_unmoved(net)


def test_a_wrapper_around_gradclips_own_clip_is_called(tmp_path):
    trainer, norms = trainer_for("single", tmp_path), []
    gradclip.attach(trainer)
    clip = trainer.accelerator.clip_grad_norm_

    def recording(*args):
        norms.append(clip(*args))
        return norms[-1]

    trainer.accelerator.clip_grad_norm_ = recording
    trainer.train()
    assert [norm.item() for norm in norms[:2]] == pytest.approx(reference()[0][:2])


@pytest.mark.parametrize("name", ["clip_gradients", "clip_grad_by_norm", "clip_grad_by_value"])
def test_a_precision_plugin_of_lightning(name):
    def trainer(*callbacks):
        plugin = type("Own", (Precision,), {name: never_called})()
        return lightning.Trainer(
            plugins=plugin, gradient_clip_val=LIMIT, callbacks=list(callbacks), **QUIET
        )

    module = Plain()
    with refused(f"Own.{name}"):
        gradclip.attach(trainer())
    with refused(f"Own.{name}"):
        trainer(GradClip()).fit(module, loader(batches()))
    trainer(GradClip(replace_clip=True)).fit(module, loader(batches()))
    torch.testing.assert_close(module.net.state_dict(), reference()[1])


def test_a_strategy_of_fabric():
    strategy = type("Own", (SingleDeviceStrategy,), {"clip_gradients_norm": never_called})
    with refused("Own.clip_gradients_norm"):
        gradclip.attach(lightning.Fabric(strategy=strategy("cpu"), accelerator="cpu"))
