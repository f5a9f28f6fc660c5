"""Objects that earlier releases pickled open whole, and behave as those made today."""

import os
from pathlib import Path

import pytest
import stored_objects as objects
import torch

STORED = Path(__file__).parent / "stored"

pytestmark = pytest.mark.filterwarnings("ignore", "error:.*afresh")


@pytest.fixture(params=["799ec57", "d06bdf5"])
def stored_and_new(request):
    """Returns a function that gives one release's stored object, and the same object made today."""

    def load_and_make(make):
        path = STORED / request.param / "objects" / f"{make.__name__}.pt"
        if os.environ.get("GRADCLIP_STORE_SAMPLES") and not path.exists():
            torch.save(make(), path)
        return torch.load(path, weights_only=False), make()

    return load_and_make


@pytest.mark.parametrize("make", [objects.rules, objects.small_values])
def test_values_keep_their_types_and_settings(make, stored_and_new):
    stored, new = stored_and_new(make)
    assert [type(each) for each in stored] == [type(each) for each in new]
    assert stored == new


def test_reports_keep_their_numbers(stored_and_new):
    for stored, new in zip(*stored_and_new(objects.reports), strict=True):
        assert stored.as_dict().items() <= new.as_dict().items()
        assert (stored.step, stored.skipped, stored.factor) == (new.step, new.skipped, new.factor)
        torch.testing.assert_close(stored.norm, new.norm, equal_nan=True)


def test_a_traced_model_and_its_clipper_go_on(stored_and_new):
    stored, new = stored_and_new(objects.traced_run)
    for size in (2, 3):
        reports = [objects.take_step(*run, size) for run in (stored, new)]
        assert len({(each.step, each.grad_norm, each.factor) for each in reports}) == 1
        assert reports[0].as_dict()["layers"] == reports[1].as_dict()["layers"]
    assert stored[1].state_dict() == new[1].state_dict()


def test_a_clipper_of_some_parameters_keeps_their_state(stored_and_new):
    (_, stored), (_, new) = stored_and_new(objects.subset_run)
    assert stored.state_dict() == new.state_dict()
    assert set(stored.state_dict()["parameters"]) == {"body.weight", "body.bias"}


def test_a_lightning_callback_keeps_its_settings(stored_and_new):
    import lightning
    from stored_runs import Net, sgd

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return self.net(3)["loss"]

        def configure_optimizers(self):
            return sgd(self)

    stored, _ = stored_and_new(objects.lightning_callback)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, gradient_clip_val=0.25, callbacks=[stored], **quiet
    )
    trainer.fit(Module(), [torch.ones(1)])
    assert stored.report.limit == 0.25
    assert list(stored.report.as_dict()["layers"]) == ["net"]


def test_a_transformers_callback_keeps_its_settings(tmp_path, stored_and_new):
    import transformers
    from stored_runs import Net

    class Model(Net):
        def forward(self, size):
            return super().forward(size.mean())

    stored, _ = stored_and_new(objects.transformers_callback)
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=1, use_cpu=True, report_to=[], save_strategy="no", disable_tqdm=True
    )
    data = [{"size": torch.tensor(3.0)}]
    transformers.Trainer(Model(), arguments, train_dataset=data, callbacks=[stored]).train()
    assert stored.report.limit == 0.5
    assert "head.weight" in stored.report.as_dict()["norms"]
