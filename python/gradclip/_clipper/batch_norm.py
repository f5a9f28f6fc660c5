"""Puts back BatchNorm's running statistics after a batch that has made them non-finite.

The forward pass updates them, so skipping the optimizer's step would leave them NaN for good.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _NormBase

from gradclip._find.parameters import are_modules


class RunningStatistics:
    def __init__(self) -> None:
        self.layers: list[Any] = []
        self._plans: list[object] = []  # The latest few, for which the layers have been sought.
        # The last finite statistics and the batch counts, of the layers with these ids.
        self._saved: dict[tuple[int, ...], tuple[Tensor, Tensor]] = {}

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
            key = tuple(map(id, layers))
            if key not in self._saved or self._saved[key][0].shape != statistics.shape:
                as_new = torch.ones_like(statistics)
                as_new[: len(as_new) // 2].zero_()
                self._saved[key] = as_new, torch.zeros_like(counts)
            saved, saved_counts = self._saved[key]
            saved, saved_counts = saved.to(statistics), saved_counts.to(counts)
            is_sound = statistics.isfinite().all()
            # In place, so that a captured graph's replays keep them too.
            saved.copy_(torch.where(is_sound, statistics, saved))
            saved_counts.copy_(torch.where(is_sound, counts, saved_counts))
            self._saved[key] = saved, saved_counts
            if may_be_broken:
                torch._foreach_copy_(buffers, list(saved.split([len(each) for each in buffers])))
                torch._foreach_copy_(counters, list(saved_counts.unbind()))
