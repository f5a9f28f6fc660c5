"""For `trace=` under Transformers: each batch brings the numbers of its rows in the data set."""

from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from gradclip import Attachment

_KEY = "gradclip_rows"


class _Numbered:
    """A data set whose items come with their numbers."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> tuple[int, Any]:
        return row, self.dataset[row]

    def __getitems__(self, rows: list[int]) -> list[tuple[int, Any]]:
        fetch = getattr(self.dataset, "__getitems__", None)
        items = fetch(rows) if fetch else [self.dataset[row] for row in rows]
        return list(zip(rows, items, strict=True))

    def __getattr__(self, name: str) -> Any:
        if name == "dataset":  # While it is unpickled in a worker.
            raise AttributeError(name)
        return getattr(self.dataset, name)


class _Collator:
    def __init__(self, collate: Callable[[list[Any]], Any]) -> None:
        self._collate = collate

    def __call__(self, numbered: list[tuple[int, Any]]) -> Any:
        batch = self._collate([item for _, item in numbered])
        if isinstance(batch, MutableMapping):
            batch[_KEY] = torch.tensor([row for row, _ in numbered])
        return batch


def note_batches(attachment: Attachment, trainer: Any, note: Callable[..., None]) -> None:
    """The numbers travel inside each batch, so that workers, shuffling and resuming cannot part
    them from it. They are taken out before the model sees it."""
    handler = trainer.callback_handler
    undo: list[Callable[[], None]] = []

    def put_back() -> None:
        while undo:
            undo.pop()()

    def on_train_end(original: Any, *args: Any) -> Any:
        put_back()
        return original(*args)

    def number_rows() -> None:
        """The Trainer makes this loader anew for each run."""
        loader = getattr(handler.train_dataloader, "base_dataloader", handler.train_dataloader)
        if not isinstance(loader, DataLoader) or loader.batch_sampler is None:
            return
        if not isinstance(loader.dataset, IterableDataset | _Numbered):
            before = {"dataset": loader.dataset, "collate_fn": loader.collate_fn}
            undo.append(lambda: vars(loader).update(before))
            vars(loader).update(
                dataset=_Numbered(loader.dataset), collate_fn=_Collator(loader.collate_fn)
            )

    def on_train_begin(original: Any, *args: Any) -> Any:
        number_rows()
        return original(*args)

    def training_step(original: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        has_rows = isinstance(inputs, MutableMapping) and _KEY in inputs
        fields = {"rows": inputs.pop(_KEY)} if has_rows else {}
        note(inputs, **fields)
        return original(model, inputs, *args, **kwargs)

    if trainer.is_in_train:
        number_rows()
    attachment.on_detach(put_back)
    attachment.wrap(handler, "on_train_begin", on_train_begin)
    attachment.wrap(handler, "on_train_end", on_train_end)
    attachment.wrap(trainer, "training_step", training_step)
