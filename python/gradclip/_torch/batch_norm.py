"""Restores BatchNorm's running statistics after a batch that has made them non-finite.

The forward pass updates the statistics, so skipping the optimizer's step would leave them NaN for
the rest of the run.
"""

import contextlib
import itertools
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from gradclip._torch.parameters import are_modules

_REMEMBERED_PLANS = 4


class _Snapshot(NamedTuple):
    """One layer's statistics before training, or as they were last loaded."""

    serial: int  # No other snapshot has this number.
    mean: Tensor
    variance: Tensor
    batches: Tensor


_snapshots: "weakref.WeakKeyDictionary[nn.Module, _Snapshot | None]" = weakref.WeakKeyDictionary()
_serials = itertools.count()


def remember_statistics(items: Sequence[object]) -> None:
    """Takes a snapshot of each normalisation layer now, and again whenever it loads a state.

    A bad first batch is then undone to those values. Call it before the first forward pass. Items
    that are not modules are ignored.
    """
    for root in items:
        if not isinstance(root, nn.Module):
            continue
        for layer in root.modules():
            if isinstance(layer, _NormBase) and layer not in _snapshots:
                _take_snapshot(layer)
                layer.register_load_state_dict_post_hook(_SnapshotAfterLoading())


def _take_snapshot(layer: nn.Module) -> None:
    buffers = _buffers_of(layer)
    _snapshots[layer] = None
    if buffers is not None:
        mean, variance, count = (each.clone() for each in buffers)
        _snapshots[layer] = _Snapshot(next(_serials), mean, variance, count)


class _SnapshotAfterLoading:
    def __call__(self, layer: nn.Module, _: object) -> None:
        _take_snapshot(layer)

    def __reduce__(self) -> tuple[object, ...]:
        """A pickled model must load without gradclip, so it gets a hook that does nothing."""
        return getattr, (contextlib.nullcontext(), "__exit__")


def _buffers_of(layer: nn.Module) -> tuple[Tensor, Tensor, Tensor] | None:
    """Returns a layer's mean, variance and count, or None if it has no ordinary statistics."""
    mean = layer._buffers.get("running_mean")
    variance = layer._buffers.get("running_var")
    count = layer._buffers.get("num_batches_tracked")
    if type(mean) is not Tensor or mean.is_meta or variance is None or count is None:
        return None
    # A backward pass that is still to come may have saved the buffers. Writing through `.data`
    # keeps autograd from taking them for modified.
    return mean.data, variance.data, count.data


class _Buffers(NamedTuple):
    """The buffers of the layers that share a device and a dtype."""

    layers: list[nn.Module]
    means: list[Tensor]
    variances: list[Tensor]
    counters: list[Tensor]


class _Saved(NamedTuple):
    """The last finite values of some layers' buffers, concatenated."""

    statistics: Tensor  # All the means, and then all the variances.
    counts: Tensor
    layer_of: Tensor  # The index of the layer that each element of `statistics` belongs to.


class RunningStatistics:
    """Keeps a copy of the last finite statistics of each of a model's normalisation layers."""

    def __init__(self) -> None:
        self.layers: list[_NormBase] = []
        self.latest_plan: object = None
        self._plans: list[object] = []
        self._saved: dict[tuple[object, ...], _Saved] = {}

    def look_for_layers(self, items: list[nn.Module] | list[Tensor], plan: object) -> None:
        """Walks the model, unless `plan` is a recent one. A change of modules changes the plan."""
        self.latest_plan = plan
        if any(plan is known for known in self._plans):
            return
        self._plans = [plan, *self._plans[: _REMEMBERED_PLANS - 1]]
        self.layers = []
        if are_modules(items):
            modules = (each for root in items for each in root.modules())
            self.layers = [module for module in modules if isinstance(module, _NormBase)]

    @torch.no_grad()
    def save(self, *, restore_nonfinite: bool) -> None:
        """Copies each layer's statistics if they are finite. The host waits for nothing.

        With `restore_nonfinite`, the other layers get their last finite statistics back.
        """
        earlier, self._saved = self._saved, {}
        for buffers in self._buffers_by_kind():
            tensors = buffers.means + buffers.variances
            statistics, counts = torch.cat(tensors), torch.stack(buffers.counters)
            sizes = [len(each) for each in tensors]
            key = (statistics.device, statistics.dtype, *map(_identity, buffers.layers), *sizes)
            saved = self._saved[key] = earlier.get(key) or _first_values(buffers)

            sums = torch.stack(torch._foreach_norm(tensors, 1))
            layer_is_finite = sums.isfinite().view(2, -1).all(0)
            element_is_kept = layer_is_finite.index_select(0, saved.layer_of)
            # The copies are updated in place, so that a captured graph's replays update them too.
            saved.statistics.copy_(torch.where(element_is_kept, statistics, saved.statistics))
            saved.counts.copy_(torch.where(layer_is_finite, counts, saved.counts))
            if restore_nonfinite:
                torch._foreach_copy_(tensors, list(saved.statistics.split(sizes)))
                torch._foreach_copy_(buffers.counters, list(saved.counts.unbind()))

    def _buffers_by_kind(self) -> list[_Buffers]:
        by_kind: dict[object, _Buffers] = defaultdict(lambda: _Buffers([], [], [], []))
        for layer in self.layers:
            if (own := _buffers_of(layer)) is None:
                continue
            mean, variance, count = own
            buffers = by_kind[mean.device, mean.dtype]
            buffers.layers.append(layer)
            buffers.means.append(mean)
            buffers.variances.append(variance)
            buffers.counters.append(count)
        return list(by_kind.values())


def _identity(layer: nn.Module) -> tuple[int, int | None]:
    """Returns a value that changes when the layer is replaced, or loads a state."""
    snapshot = _snapshots.get(layer)
    return id(layer), None if snapshot is None else snapshot.serial


def _first_values(buffers: _Buffers) -> _Saved:
    """Returns the layers' snapshots. Where one is missing or not finite, a new layer's values."""
    means, variances, counts = [], [], []
    for layer, mean, count in zip(buffers.layers, buffers.means, buffers.counters, strict=True):
        snapshot = _snapshots.get(layer)
        if snapshot is None or snapshot.mean.shape != mean.shape:
            snapshot = _Snapshot(0, torch.zeros_like(mean), torch.ones_like(mean), count * 0)
        means.append(snapshot.mean.to(mean))
        variances.append(snapshot.variance.to(mean))
        counts.append(snapshot.batches.to(count))
    finite_means = torch.cat(means).nan_to_num(0, 0, 0)
    finite_variances = torch.cat(variances).nan_to_num(1, 1, 1)
    layer_of = [index for index, mean in enumerate(means) for _ in range(len(mean))]
    return _Saved(
        torch.cat([finite_means, finite_variances]),
        torch.stack(counts),
        torch.tensor(layer_of * 2, device=finite_means.device),
    )
