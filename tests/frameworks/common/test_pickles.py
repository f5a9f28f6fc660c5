"""Pickles of attached objects name only public objects, and hold the rule's state."""

import copy
import io
import pickle

import lightning
import pytest
from accelerate import Accelerator

import accelerated
import gradclip
from fitting import QUIET, loader
from gradclip.integrations.lightning import GradClip
from gradclip.integrations.transformers import GradClipCallback
from hf_trainers import trainer_for
from lightning_modules import Plain
from training import STEPS, Net, batches, sgd

pytestmark = pytest.mark.filterwarnings("ignore")
RULE = "zclip(warmup_steps=2)"


class PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("gradclip"):
            assert "._" not in f"{module}.{name}"
        return super().find_class(module, name)


def through_a_pickle(obj, protocol):
    return PublicNamesOnly(io.BytesIO(pickle.dumps(obj, protocol))).load()


either_protocol = pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])


@either_protocol
def test_an_attached_optimizer(protocol):
    model = Net()
    optimizer = sgd(model.parameters())
    gradclip.attach(optimizer, rule=RULE, model=model)
    for batch in batches(bad=False)[:3]:
        model(**batch)["loss"].backward()
        optimizer.step()
    state = through_a_pickle(optimizer, protocol).state_dict()["gradclip"]
    assert state == optimizer.state_dict()["gradclip"] and state["clippers"]["0"]["steps"] == 3


@either_protocol
def test_the_callback_for_lightning_and_an_attached_trainer(protocol):
    callback = GradClip(RULE)
    lightning.Trainer(**QUIET, callbacks=[callback]).fit(Plain(), loader(batches(bad=False)))
    other = through_a_pickle(callback, protocol)
    assert other.state_dict() == callback.state_dict() and other.report.step == STEPS

    trainer = lightning.Trainer(**QUIET)
    gradclip.attach(trainer, rule=RULE)
    assert isinstance(through_a_pickle(trainer, protocol).callbacks[0], GradClip)


def test_the_callback_for_transformers_goes_on_from_its_state(tmp_path):
    callback = GradClipCallback(RULE)
    for run in (1, 2):
        trainer = trainer_for("single", tmp_path, save_strategy="no")
        trainer.add_callback(callback)
        trainer.train()
        callback = through_a_pickle(callback, 2)
        assert callback.report.step == run * STEPS


def test_a_copy_of_a_prepared_raw_optimizer_is_plain():
    accelerated.reset("single")
    accelerator, optimizer = Accelerator(cpu=True), sgd(Net("cpu").parameters())
    gradclip.attach(accelerator)
    accelerator.prepare(optimizer)
    assert b"gradclip" not in pickle.dumps(optimizer)
    assert "step" not in vars(copy.deepcopy(optimizer))


def test_a_pickle_from_a_newer_release_is_refused():
    pickled = {**gradclip.Attachment().__getstate__(), "version": 2}
    with pytest.raises(ValueError, match="Upgrade gradclip"):
        gradclip.Attachment.__new__(gradclip.Attachment).__setstate__(pickled)
