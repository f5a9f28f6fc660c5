"""Marks by which a later call can tell what has happened to gradients and weights meanwhile."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from gradclip import _native

_SAMPLED_ELEMENTS = 256


class GradientMark:
    """Tells whether gradients have been replaced, moved, or written in a way that autograd sees.
    It keeps none alive."""

    __slots__ = ("_fingerprint", "_storage")

    def __init__(self, grads: list[Any]) -> None:
        self._fingerprint = _native.fingerprint(grads)
        # The next backward pass's gradients may get the addresses of those that were freed. The
        # tensor itself may have no weak reference, or `Module.to` could not swap it.
        first = next((local for local in map(_plain_local, grads) if local is not None), None)
        self._storage = None if first is None else weakref.ref(first.untyped_storage())

    def is_freed(self) -> bool:
        return self._storage is not None and self._storage() is None

    def fits(self, grads: list[Any]) -> bool:
        return not self.is_freed() and self._fingerprint == _native.fingerprint(grads)


class WeightMark:
    """Tells whether an optimizer has stepped the weights, by three of them. Fused optimizers, and
    those that write through `.data`, do so unseen by autograd; so a few elements are kept too."""

    __slots__ = ("_count", "_fingerprint", "_places", "_sample")

    def __init__(self, parameters: list[Tensor], grads: list[Any]) -> None:
        trained = [i for i in range(len(parameters)) if grads[i] is not None]
        middle = len(trained) // 2
        self._places = sorted({*trained[:1], *trained[middle : middle + 1], *trained[-1:]})
        self._count = len(parameters)
        watched = [parameters[i] for i in self._places]
        self._fingerprint, self._sample = _native.fingerprint(watched), _sample(watched)

    def has_moved(self, parameters: list[Tensor]) -> bool:
        """It may wait for the device."""
        if len(parameters) != self._count:
            return True
        watched = [parameters[i] for i in self._places]
        if self._fingerprint != _native.fingerprint(watched):
            return True
        before = self._sample
        if before is None or (before.is_cuda and torch.cuda.is_current_stream_capturing()):
            return False
        now = _sample(watched)
        return now is None or not torch.equal(now, before)


class BackwardMark:
    """Tells whether any backward pass has begun since. Autograd numbers them, and shows the number
    only inside one; so this runs a tiny one of its own."""

    __slots__ = ("_count",)
    _own_passes = 0

    def __init__(self) -> None:
        numbers = []
        with torch.inference_mode(False):
            leaf = torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=True)
            leaf.register_hook(lambda _: numbers.append(torch._C._current_graph_task_id()))
            leaf.backward()
        BackwardMark._own_passes += 1
        self._count: int = numbers[0] - BackwardMark._own_passes

    def has_run(self) -> bool:
        return BackwardMark()._count != self._count


def _plain_local(tensor: Any) -> Tensor | None:
    local = getattr(tensor, "_local_tensor", tensor)
    if type(local) not in (Tensor, nn.Parameter) or local.layout is not torch.strided:
        return None
    return local if local.is_cpu or local.is_cuda else None


def _sample(parameters: list[Tensor]) -> Tensor | None:
    """Elements from all over each: the first rows of an embedding may never move."""
    pieces: list[Tensor] = []
    for weight in map(_plain_local, parameters):
        if weight is None or not weight.is_contiguous() or not weight.untyped_storage().nbytes():
            continue
        if not pieces or weight.device == pieces[0].device:
            stride = weight.numel() // _SAMPLED_ELEMENTS | 1
            pieces.append(weight.detach().view(-1)[::stride])
    return torch.cat(pieces) if pieces else None
