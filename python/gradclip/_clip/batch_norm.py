"""Puts back BatchNorm's running statistics after a batch that has made them non-finite.

The forward pass updates them, so skipping the optimizer's step would leave them NaN for good.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase

from gradclip._torch.parameters import are_modules


class _Saved(NamedTuple):
    """The last finite values of several layers, joined."""

    statistics: Tensor
    counts: Tensor
    layer_of: Tensor  # For each element of `statistics`.


class RunningStatistics:
    def __init__(self) -> None:
        self.layers: list[Any] = []
        self._plans: list[object] = []  # The latest few, for which the layers have been sought.
        self._saved: dict[tuple[object, ...], _Saved] = {}

    def look_for_layers(self, items: list[Any], plan: object) -> None:
        """A model whose modules have changed has another plan."""
        if any(plan is known for known in self._plans):
            return
        self._plans = [plan, *self._plans[:3]]
        modules = [each for root in items for each in root.modules()] if are_modules(items) else []
        self.layers = [module for module in modules if isinstance(module, _NormBase)]

    @torch.no_grad()
    def save_or_put_back(self, may_be_broken: bool) -> None:
        """The host waits for nothing."""
        by_kind = defaultdict(list)
        for layer in self.layers:
            mean = layer._buffers.get("running_mean")
            if type(mean) is Tensor and not mean.is_meta and layer.num_batches_tracked is not None:
                by_kind[mean.device, mean.dtype].append(layer)
        for layers in by_kind.values():
            # Through `.data`, since a backward pass that is still to come may have saved them.
            buffers = [layer.running_mean.data for layer in layers]
            buffers += [layer.running_var.data for layer in layers]
            counters = [layer.num_batches_tracked.data for layer in layers]
            statistics, counts = torch.cat(buffers), torch.stack(counters)
            sizes = [len(each) for each in buffers]
            key = (statistics.device, statistics.dtype, *map(id, layers), *sizes)
            if key not in self._saved:
                self._saved[key] = _as_new(statistics, counts, sizes)
            saved = self._saved[key]
            sums = torch.stack(torch._foreach_norm(buffers, 1))
            is_sound = sums.isfinite().view(2, -1).all(0)  # For each layer.
            # In place, so that a captured graph's replays keep them too.
            mask = is_sound.index_select(0, saved.layer_of)
            saved.statistics.copy_(torch.where(mask, statistics, saved.statistics))
            saved.counts.copy_(torch.where(is_sound, counts, saved.counts))
            if may_be_broken:
                torch._foreach_copy_(buffers, list(saved.statistics.split(sizes)))
                torch._foreach_copy_(counters, list(saved.counts.unbind()))


def _as_new(statistics: Tensor, counts: Tensor, sizes: list[int]) -> _Saved:
    """All means are 0, and all variances 1."""
    values = torch.ones_like(statistics)
    values[: len(values) // 2].zero_()
    layer_of = [i % len(counts) for i, size in enumerate(sizes) for _ in range(size)]
    return _Saved(values, torch.zeros_like(counts), torch.tensor(layer_of, device=values.device))
