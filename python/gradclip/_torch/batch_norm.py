"""Restores BatchNorm's running statistics after a batch that has made them non-finite.

The forward pass updates the statistics, so skipping the optimizer's step would leave them NaN for
the rest of the run.
"""

import functools
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors
from torch.nn.modules.batchnorm import _NormBase

from gradclip import _native
from gradclip._torch.hooks import IdleWhenPickled
from gradclip._torch.parameters import are_modules

_REMEMBERED_PLANS = 4


class _Statistics(NamedTuple):
    mean: Tensor
    variance: Tensor
    batches: Tensor


# The last finite statistics of each layer. All Clippers share them.
_saved: "weakref.WeakKeyDictionary[nn.Module, _native.SavedStatistics]" = (
    weakref.WeakKeyDictionary()
)


def remember_statistics(items: Sequence[object]) -> None:
    """Saves each normalization layer's statistics now, and again whenever it loads a state.

    A bad first batch is then undone to those values. Call it before the first forward pass. Items
    that are not modules are ignored.
    """
    for layer in _layers_in(items):
        if _saved_for(layer).tensors is None:
            _take_snapshot(layer)


class RunningStatistics:
    """Keeps the last finite statistics of each of a model's normalization layers."""

    def __init__(self) -> None:
        self.layers: list[nn.Module] = []
        self.latest_plan: object = None
        self._plans: list[object] = []
        self._saved: list[_native.SavedStatistics] = []  # One for each of `layers`.

    def look_for_layers(self, items: list[nn.Module] | list[Tensor], plan: object) -> None:
        """Walks the model, unless `plan` is a recent one. A change of modules changes the plan."""
        self.latest_plan = plan
        if any(plan is known for known in self._plans):
            return
        self._plans = [plan, *self._plans[: _REMEMBERED_PLANS - 1]]
        self.layers = _layers_in(items) if are_modules(items) else []
        self._saved = [_saved_for(layer) for layer in self.layers]

    def save(self, *, restore_nonfinite: bool) -> None:
        """Saves each layer's statistics if they are finite. The host waits for nothing.

        With `restore_nonfinite`, the other layers get their last finite statistics back.
        """
        # C++ leaves out the layers that are new or have moved, and those that it cannot read.
        left = _native.save_statistics(self.layers, self._saved, restore_nonfinite)
        by_kind: dict[object, list[tuple[_Statistics, _Statistics]]] = defaultdict(list)
        for position in left:
            if current := _statistics_of(self.layers[position]):
                saved = _fit(self._saved[position], current)
                by_kind[current.mean.device, current.mean.dtype].append((current, saved))
        for pairs in by_kind.values():
            _save_with_operators(pairs, restore_nonfinite=restore_nonfinite)


def _layers_in(items: Sequence[object]) -> list[nn.Module]:
    """Returns each normalization layer once. Items that are not modules are ignored."""
    modules = (each for root in items if isinstance(root, nn.Module) for each in root.modules())
    return list(dict.fromkeys(module for module in modules if isinstance(module, _NormBase)))


def _statistics_of(layer: nn.Module) -> _Statistics | None:
    """Returns a layer's own statistics, or None if it has no ordinary statistics."""
    mean = layer._buffers.get("running_mean")
    variance = layer._buffers.get("running_var")
    batches = layer._buffers.get("num_batches_tracked")
    if type(mean) is not Tensor or mean.is_meta or variance is None or batches is None:
        return None
    # A backward pass that is still to come may have saved the buffers. Writing through `.data`
    # keeps autograd from taking them for modified.
    return _Statistics(mean.data, variance.data, batches.data)


def _saved_for(layer: nn.Module) -> _native.SavedStatistics:
    if layer not in _saved:
        _saved[layer] = _native.SavedStatistics()
        layer.register_load_state_dict_post_hook(_SnapshotAfterLoading())
    return _saved[layer]


class _SnapshotAfterLoading(IdleWhenPickled):
    def __call__(self, layer: nn.Module, _: object) -> None:
        _take_snapshot(layer)


def _take_snapshot(layer: nn.Module) -> None:
    if current := _statistics_of(layer):
        # The copy is in place, because a captured graph keeps the saved tensors' addresses.
        _copy_finite(current, into=_fit(_saved_for(layer), current))


def _fit(saved: _native.SavedStatistics, current: _Statistics) -> _Statistics:
    """Returns the saved tensors, after giving them the shapes, devices and dtypes of `current`."""
    tensors = saved.tensors
    if tensors is not None and _kinds(tensors) == _kinds(current):
        return _Statistics(*tensors)
    with torch.inference_mode(False):  # Later steps could not write to inference tensors.
        fitted = _Statistics(*map(torch.zeros_like, current))
        fitted.variance.fill_(1)
        if tensors is not None and _shapes(tensors) == _shapes(current):
            _copy_finite(tensors, into=fitted)
    saved.replace(fitted)
    return fitted


def _shapes(tensors: Sequence[Tensor]) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors]


def _kinds(tensors: Sequence[Tensor]) -> list[object]:
    return [(tensor.shape, tensor.device, tensor.dtype) for tensor in tensors]


def _copy_finite(tensors: Sequence[Tensor], *, into: _Statistics) -> None:
    """Copies statistics. An element that is not finite in its new dtype gets its initial value."""
    for target, source in zip(into, tensors, strict=True):
        target.copy_(source)
    into.mean.nan_to_num_(0, 0, 0)
    into.variance.nan_to_num_(1, 1, 1)


def _save_with_operators(
    pairs: list[tuple[_Statistics, _Statistics]], *, restore_nonfinite: bool
) -> None:
    """Saves the finite layers' statistics, and may restore the others', with torch's operators.

    Each pair has one layer's own statistics and its saved ones. All have one device and dtype.
    """
    own_values = [tensor for own, _ in pairs for tensor in (own.mean, own.variance)]
    saved_values = [tensor for _, saved in pairs for tensor in (saved.mean, saved.variance)]
    own_batches = [own.batches for own, _ in pairs]
    saved_batches = [saved.batches for _, saved in pairs]
    sizes = tuple(own.mean.numel() + own.variance.numel() for own, _ in pairs)

    # Only a non-finite element times 0 is NaN, and a sum of such products cannot overflow.
    zeros_or_nans = _flatten_dense_tensors(own_values) * 0
    layer_is_finite = torch.stack(torch._foreach_norm(zeros_or_nans.split(sizes), 1)) == 0
    value_is_kept = layer_is_finite.index_select(0, _layer_of_values(sizes, zeros_or_nans.device))

    def update(own: list[Tensor], saved: list[Tensor], is_kept: Tensor) -> None:
        flat = torch.where(is_kept, _flatten_dense_tensors(own), _flatten_dense_tensors(saved))
        latest = _unflatten_dense_tensors(flat, own)
        torch._foreach_copy_(saved, latest)
        if restore_nonfinite:
            torch._foreach_copy_(own, latest)

    update(own_values, saved_values, value_is_kept)
    update(own_batches, saved_batches, layer_is_finite)


@functools.cache  # Nothing may be evicted, because a captured graph keeps the result's address.
def _layer_of_values(sizes: tuple[int, ...], device: torch.device) -> Tensor:
    """Returns the index of each value's layer, given the number of values in each layer."""
    layers = [layer for layer, size in enumerate(sizes) for _ in range(size)]
    return torch.tensor(layers, dtype=torch.int64, device=device)
