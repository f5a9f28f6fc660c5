"""For `trace=` under Transformers: notes each micro-batch, with its rows and its count of tokens.

The user's dataset, loader and batches stay as they are. The rows are read from the sampler, and
only from the pass over it that feeds the Trainer's own loop.
"""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any, NamedTuple

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from gradclip import Attachment
from gradclip.integrations._objects import is_a

_IGNORED_LABEL = -100


class _Source(NamedTuple):
    """Where a batch came from. What could not be seen is None."""

    rows: Sequence[int] | None = None
    samples: Sequence[object] | None = None  # As they were before the collator dropped columns.


def note_batches(attachment: Attachment, trainer: Any, note: Callable[..., None]) -> None:
    """Makes the Trainer call `note` before each micro-batch."""
    hooks = _BatchHooks(trainer, note, has_trace_function=callable(attachment.options["trace"]))
    if hasattr(trainer, "get_batch_samples"):
        attachment.wrap(trainer, "get_batch_samples", hooks.get_batch_samples)
    attachment.wrap(trainer, "training_step", hooks.training_step)


class _BatchHooks:
    """The Trainer fetches all micro-batches of a step, and then trains on them one by one."""

    def __init__(
        self, trainer: Any, note: Callable[..., None], *, has_trace_function: bool
    ) -> None:
        self._trainer = trainer
        self._note = note
        self._has_trace_function = has_trace_function
        self._epoch = _Epoch()
        self._fetched: list[tuple[object, _Source]] = []
        self._loss_sums_tokens = False
        self._columns: dict[str, Any] = {}  # Single columns of `_table`.
        self._table: object = None

    def get_batch_samples(
        self, original: Callable[..., Any], iterator: Iterator[object], *args: Any, **kwargs: Any
    ) -> Any:
        self._fetched = []
        result = original(self._fetch(iterator), *args, **kwargs)
        self._loss_sums_tokens = result[1] is not None  # It is the step's count of tokens.
        return result

    def _fetch(self, iterator: Iterator[object]) -> Iterator[object]:
        while True:
            try:
                with self._watch_if_new(iterator):
                    batch = next(iterator)
            except StopIteration:
                return
            self._fetched.append((batch, self._epoch.next_source()))
            yield batch

    @contextmanager
    def _watch_if_new(self, iterator: Iterator[object]) -> Iterator[None]:
        if inspect.isgenerator(iterator):  # Accelerate's loaders return a generator.
            if inspect.getgeneratorstate(iterator) == inspect.GEN_CREATED:
                # After a resume, this is not the loader that the Trainer shows to its callbacks.
                loader = inspect.getgeneratorlocals(iterator).get("self")
                self._epoch = _Epoch()
                with self._epoch.watch_start_of(loader):
                    yield
                return
        elif getattr(iterator, "_num_yielded", 0) == 0:
            self._epoch = _Epoch()
            self._epoch.watch_plain_iterator(iterator)
        yield

    def training_step(
        self, original: Callable[..., object], model: object, inputs: Any, *args: Any, **kwargs: Any
    ) -> object:
        source = self._take_source(inputs)
        fields: dict[str, object] = {}
        if source.rows is not None:
            is_packed = getattr(self._trainer.args, "packing", False)  # This is a setting of TRL.
            fields["packed_rows" if is_packed else "rows"] = source.rows
        batch = inputs
        if isinstance(inputs, Mapping):
            labels = inputs.get("shift_labels", inputs.get("labels"))
            if self._loss_sums_tokens and isinstance(labels, Tensor):
                fields["tokens"] = (labels != _IGNORED_LABEL).sum()
            if self._has_trace_function:
                batch = _BatchWithColumns(inputs, lambda name: self._dropped_column(name, source))
        self._note(batch, **fields)
        return original(model, inputs, *args, **kwargs)

    def _take_source(self, inputs: object) -> _Source:
        for index, (batch, source) in enumerate(self._fetched):
            if batch is inputs:
                del self._fetched[index]
                return source
        return _Source()

    def _dropped_column(self, name: str, source: _Source) -> list[object]:
        """Returns a column for one batch. It runs none of the user's code, which may have state."""
        dataset, rows, samples = self._trainer.train_dataset, source.rows, source.samples
        if samples is None and rows is not None and isinstance(dataset, list | tuple):
            samples = [dataset[row] for row in rows]
        if samples and all(isinstance(each, Mapping) and name in each for each in samples):
            return [each[name] for each in samples if isinstance(each, Mapping)]
        is_table = is_a(dataset, "datasets", "Dataset")
        if rows is not None and is_table and name in dataset.column_names:
            if dataset is not self._table:
                self._table, self._columns = dataset, {}
            if name not in self._columns:
                self._columns[name] = dataset.with_format(None).select_columns([name])
            return list(self._columns[name][rows][name])
        raise KeyError(
            f"The trace= function asks for {name!r}, which is not in the batch, and which gradclip "
            "cannot look up in the training set. If the Trainer has dropped that column, set "
            "remove_unused_columns=False, and keep the column in your collator."
        )


class _BatchWithColumns(Mapping[str, Any]):
    """What the `trace` function is given: a batch that can also look up the dropped columns."""

    def __init__(self, batch: Mapping[str, Any], look_up: Callable[[str], object]) -> None:
        self._batch = batch
        self._look_up = look_up

    def __getitem__(self, name: str) -> Any:
        if name in self._batch:
            return self._batch[name]
        return self._look_up(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._batch)

    def __len__(self) -> int:
        return len(self._batch)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)  # A tokenizer's batch has its columns as attributes.


class _Epoch:
    """Follows one pass over a loader. The loader reads ahead, so its findings wait in queues."""

    def __init__(self) -> None:
        self._rows: deque[Sequence[int] | None] = deque()
        self._samples: deque[Sequence[object]] = deque()

    def next_source(self) -> _Source:
        rows = self._rows.popleft() if self._rows else None
        samples = self._samples.popleft() if self._samples else None
        return _Source(rows, samples)

    @contextmanager
    def watch_start_of(self, prepared: Any) -> Iterator[None]:
        """Lends a prepared loader a sampler and a collator that record, while it starts a pass.

        torch's iterator keeps those two, so the loader can have its own back at once.
        """
        if not _yields_each_batch_in_order(prepared):
            yield
            return
        loader = prepared.base_dataloader
        own = {"batch_sampler": loader.batch_sampler, "collate_fn": loader.collate_fn}
        if not isinstance(loader.dataset, IterableDataset):
            vars(loader)["batch_sampler"] = _WatchedSampler(loader.batch_sampler, self._record_rows)
        if loader.num_workers == 0:
            loader.collate_fn = self._recording_samples(loader.collate_fn)
        _update_persistent_iterator(loader)
        try:
            yield
        finally:
            vars(loader).update(own)
            _update_persistent_iterator(loader)

    def watch_plain_iterator(self, iterator: Any) -> None:
        """Follows torch's own iterator. Its workers have already been sent their first batches."""
        if type(iterator).__module__ != DataLoader.__module__:
            return
        is_ordered = getattr(iterator, "_in_order", True) and iterator._auto_collation
        if is_ordered and not isinstance(iterator._dataset, IterableDataset):
            self._rows.extend([None] * getattr(iterator, "_send_idx", 0))
            iterator._sampler_iter = self._record_rows(iterator._sampler_iter)

    def _record_rows(self, batches: Iterator[Any]) -> Iterator[Any]:
        try:
            for rows in batches:
                is_list = isinstance(rows, list | tuple)
                are_numbers = is_list and all(isinstance(row, Integral) for row in rows)
                self._rows.append([int(row) for row in rows] if are_numbers else None)
                yield rows
        except GeneratorExit:  # Someone has restarted persistent workers, and so dropped batches.
            self._rows.clear()
            raise

    def _recording_samples(self, collate: Callable[[Any], object]) -> Callable[[Any], object]:
        def record_and_collate(samples: Any) -> object:
            self._samples.append(list(samples) if isinstance(samples, list) else [])
            return collate(samples)

        return record_and_collate


def _yields_each_batch_in_order(prepared: Any) -> bool:
    """Returns whether a loader passes on exactly the batches that its sampler asks for."""
    if type(prepared).__name__ != "DataLoaderShard" or prepared.skip_batches:
        return False
    loader = getattr(prepared, "base_dataloader", None)
    if type(loader) is not DataLoader or loader.batch_sampler is None:
        return False
    return bool(getattr(loader, "in_order", True))


def _update_persistent_iterator(loader: Any) -> None:
    """With persistent workers, one iterator serves all passes, and has kept its first sampler."""
    if loader._iterator is not None:
        loader._iterator._index_sampler = loader.batch_sampler


class _WatchedSampler:
    """A batch sampler whose passes go through `watch`."""

    def __init__(
        self, sampler: Iterable[Any], watch: Callable[[Iterator[Any]], Iterator[Any]]
    ) -> None:
        self._sampler = sampler
        self._watch = watch

    def __iter__(self) -> Iterator[Any]:
        return self._watch(iter(self._sampler))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)  # Accelerate tells the sampler its epoch.
