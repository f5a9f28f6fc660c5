"""`trace=` under the Trainer: it leaves the data alone, and says which rows a batch had."""

import json

import pytest
import torch
from torch.utils.data import DataLoader, Dataset
from transformers import Trainer, TrainerCallback, TrainingArguments

import accelerated
import gradclip

ROWS, BAD_ROW = 32, 21


class Samples(Dataset):
    """It has a setting, and draws random numbers, as an augmenting dataset does."""

    scale = 1.0

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        x = (1 + 0.1 * torch.randn(4)) * self.scale + 999 * (row == BAD_ROW)
        return {"x": x, "source": f"file{row}"}


class Net(torch.nn.Linear):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(4, 1)

    def forward(self, x):
        return {"loss": super().forward(x).mean()}


class Meddler(TrainerCallback):
    def on_step_end(self, args, state, control, model, train_dataloader, **kwargs):
        assert type(train_dataloader.dataset) is Samples
        train_dataloader.dataset.scale = 1 + state.global_step / 10
        with torch.no_grad():
            model.bias += 1e-3 * model(**next(iter(train_dataloader)))["loss"]


class OwnLoader(Trainer):
    def get_train_dataloader(self):
        return DataLoader([{"x": each["x"]} for each in self.train_dataset], 2, shuffle=True)


def make_trainer(folder, dataset, model=None, kind=Trainer, callbacks=None, **settings):
    accelerated.reset("single")
    settings = {"save_strategy": "no", "per_device_train_batch_size": 2, **settings}
    arguments = TrainingArguments(
        folder,
        num_train_epochs=2,
        gradient_accumulation_steps=4,
        max_grad_norm=0,
        use_cpu=True,
        report_to=[],
        **settings,
    )
    return kind(model or Net(), arguments, train_dataset=dataset, callbacks=callbacks)


def blamed(trainer, folder, trace=True, checkpoint=None):
    """Trains, and returns the fields of all culprits."""
    log = folder / "log"
    handle = gradclip.attach(trainer, trace=trace, log=log)
    trainer.train(checkpoint)
    handle.detach()
    lines = map(json.loads, log.read_text().splitlines())
    return [each["fields"] for line in lines for each in line["culprits"]]


def test_a_callback_that_uses_the_loader_gets_the_stock_run(tmp_path):
    stock = make_trainer(tmp_path, Samples(), callbacks=[Meddler()])
    stock.train()
    traced = make_trainer(tmp_path, Samples(), callbacks=[Meddler()])
    culprits = blamed(traced, tmp_path, lambda batch: {"source": batch["source"]})
    torch.testing.assert_close(traced.model.state_dict(), stock.model.state_dict(), rtol=0, atol=0)
    assert len(culprits) == 2
    for fields in culprits:
        assert BAD_ROW in fields["rows"]
        assert fields["source"] == [f"file{row}" for row in fields["rows"]]


@pytest.mark.parametrize("persistent", [False, True])
def test_rows_and_dropped_columns_with_workers(persistent, tmp_path):
    samples = [Samples()[row] for row in range(ROWS)]
    workers = {"dataloader_num_workers": 1, "dataloader_persistent_workers": persistent}
    trainer = make_trainer(tmp_path, samples, **workers)
    culprits = blamed(trainer, tmp_path, lambda batch: {"source": batch["source"]})
    assert [f"file{BAD_ROW}" in fields["source"] for fields in culprits] == [True, True]


def test_rows_after_resuming_within_an_epoch(tmp_path):
    make_trainer(tmp_path, Samples(), save_strategy="steps", save_steps=1).train()
    samples, seen = [{"x": torch.full((4,), float(row))} for row in range(ROWS)], []
    for row, sample in enumerate(samples):
        sample["row"] = row

    def describe(batch):
        seen.append((batch["row"], batch["x"][:, 0].tolist()))
        return {}

    # With a worker, the column can be found only through the rows.
    trainer = make_trainer(tmp_path, samples, dataloader_num_workers=1)
    with pytest.warns(UserWarning, match="starts afresh"):
        blamed(trainer, tmp_path, describe, str(tmp_path / "checkpoint-1"))
    assert len(seen) == 7 * 4 and all(rows == values for rows, values in seen)


def test_rows_from_a_loader_that_accelerate_has_not_prepared(tmp_path):
    samples = [Samples()[row] for row in range(ROWS)]
    culprits = blamed(make_trainer(tmp_path, samples, kind=OwnLoader), tmp_path)
    assert [BAD_ROW in fields["rows"] for fields in culprits] == [True, True]


def test_a_column_that_cannot_be_looked_up_names_the_cure(tmp_path):
    with pytest.raises(KeyError, match="remove_unused_columns=False"):
        blamed(make_trainer(tmp_path, Samples()), tmp_path, lambda batch: {"a": batch["author"]})


class TokenSum(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, x, labels, num_items_in_batch=None, **kwargs):
        losses = super().forward(x[..., None])[..., 0] * (labels != -100)
        return {"loss": losses.sum() / num_items_in_batch}


def test_a_long_document_is_not_blamed_for_its_length(tmp_path):
    samples = []
    for row in range(ROWS):
        length = 60 if row % 8 == 0 else 2
        labels = torch.where(torch.arange(60) < length, 1, -100)
        x = torch.full((60,), 999.0 if row == BAD_ROW else 1 + row / ROWS)
        samples.append({"x": x, "labels": labels})
    trainer = make_trainer(tmp_path, samples, TokenSum(), per_device_train_batch_size=1)
    culprits = blamed(trainer, tmp_path)
    assert [(each["rows"], each["tokens"]) for each in culprits] == [([BAD_ROW], 2)] * 2
