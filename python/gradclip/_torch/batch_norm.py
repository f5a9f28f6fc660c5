"""Restores BatchNorm's running statistics after a batch that has made them non-finite.

The forward pass updates the statistics, so skipping the optimizer's step would leave them NaN for
the rest of the run.
"""

from collections import defaultdict
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from gradclip._torch.parameters import are_modules

_REMEMBERED_PLANS = 4


class _Buffers(NamedTuple):
    """The buffers of the layers that share a device and a dtype."""

    layer_ids: list[int]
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
        self._plans: list[object] = []
        self._saved: dict[tuple[object, ...], _Saved] = {}

    def look_for_layers(self, items: list[nn.Module] | list[Tensor], plan: object) -> None:
        """Walks the model, unless `plan` is a recent one. A change of modules changes the plan."""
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
        for buffers in self._buffers_by_kind():
            tensors = buffers.means + buffers.variances
            statistics, counts = torch.cat(tensors), torch.stack(buffers.counters)
            sizes = [len(each) for each in tensors]
            key = (statistics.device, statistics.dtype, *buffers.layer_ids, *sizes)
            if key not in self._saved:
                self._saved[key] = _initial_values(statistics, counts, sizes)
            saved = self._saved[key]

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
            mean = layer._buffers.get("running_mean")
            variance = layer._buffers.get("running_var")
            counter = layer._buffers.get("num_batches_tracked")
            if type(mean) is not Tensor or mean.is_meta or variance is None or counter is None:
                continue
            buffers = by_kind[mean.device, mean.dtype]
            buffers.layer_ids.append(id(layer))
            # A backward pass that is still to come may have saved the buffers. Writing through
            # `.data` keeps autograd from taking them for modified.
            buffers.means.append(mean.data)
            buffers.variances.append(variance.data)
            buffers.counters.append(counter.data)
        return list(by_kind.values())


def _initial_values(statistics: Tensor, counts: Tensor, sizes: list[int]) -> _Saved:
    """Returns the statistics of new layers: all means are 0, and all variances are 1."""
    values = torch.ones_like(statistics)
    values[: len(values) // 2].zero_()
    layer_of = [i % len(counts) for i, size in enumerate(sizes) for _ in range(size)]
    return _Saved(values, torch.zeros_like(counts), torch.tensor(layer_of, device=values.device))
