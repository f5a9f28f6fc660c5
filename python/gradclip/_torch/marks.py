"""Marks by which a later call can tell what has happened to gradients and weights meanwhile."""

import functools
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.autograd import Variable

from gradclip import _native
from gradclip._torch.hooks import outside_dispatch_modes
from gradclip._torch.tensors import is_capturing, local_tensor

_SAMPLED_ELEMENTS = 256


class GradientMark:
    """Tells whether gradients have been replaced, moved, or written in a way that autograd sees.

    It keeps no gradient alive.
    """

    __slots__ = ("_fingerprint", "_storage")

    def __init__(self, grads: list[Tensor | None]) -> None:
        self._fingerprint = _native.fingerprint(grads)
        # The next backward pass's gradients may get the addresses of gradients that were freed, so
        # the first gradient's storage is watched too. A weak reference to the tensor itself would
        # keep `Module.to` from swapping it.
        self._storage = None
        for grad in grads:
            local = _plain_local_tensor(grad)
            if local is not None:
                self._storage = weakref.ref(local.untyped_storage())
                break

    def is_freed(self) -> bool:
        """Returns whether the marked gradients have been freed."""
        return self._storage is not None and self._storage() is None

    def fits(self, grads: list[Tensor | None]) -> bool:
        """Returns whether these are the marked gradients, unchanged."""
        return not self.is_freed() and self._fingerprint == _native.fingerprint(grads)


class WeightMark:
    """Tells whether an optimizer has stepped, by watching three of the given parameters.

    Autograd does not see the writes of fused optimizers, or writes through `.data`. So a few
    elements of the three parameters are kept as well.
    """

    __slots__ = ("_count", "_fingerprint", "_on_gpu", "_on_host", "_places")

    def __init__(self, parameters: list[Tensor], trained: Sequence[int]) -> None:
        """`trained` holds the indices of the parameters that a step would move."""
        self._places = []
        if trained:
            self._places = sorted({trained[0], trained[len(trained) // 2], trained[-1]})
        self._count = len(parameters)
        watched = [parameters[i] for i in self._places]
        self._fingerprint = _native.fingerprint(watched)
        self._on_host = _sample_on_host(watched)
        self._on_gpu = _sample_on_gpu(watched)

    def has_moved(self, parameters: list[Tensor]) -> bool:
        """Returns whether the weights have changed. The host may have to wait for the device."""
        if len(parameters) != self._count:
            return True
        watched = [parameters[i] for i in self._places]
        if self._fingerprint != _native.fingerprint(watched):
            return True
        if self._on_host != _sample_on_host(watched):
            return True
        if self._on_gpu is None or is_capturing():
            return False
        sample = _sample_on_gpu(watched)
        return sample is None or not torch.equal(sample, self._on_gpu)


class BackwardMark:
    """Tells whether any backward pass has begun since the mark was made.

    Autograd numbers its passes, but shows the number only inside a pass. So a mark runs a tiny
    pass of its own, and discounts the passes that marks have run.
    """

    __slots__ = ("_count",)
    _own_passes = 0

    def __init__(self) -> None:
        leaf, numbers = _numbered_leaf()
        # The engine is called directly, since `Tensor.backward` takes several times as long.
        Variable._execution_engine.run_backward(
            (leaf,), (leaf,), False, False, (leaf,), allow_unreachable=True, accumulate_grad=False
        )
        BackwardMark._own_passes += 1
        self._count: int = numbers.pop() - BackwardMark._own_passes

    def has_run(self) -> bool:
        """Returns whether a backward pass has begun since."""
        return BackwardMark()._count != self._count


@functools.cache
def _numbered_leaf() -> tuple[Tensor, list[int]]:
    """Returns a tensor, and a list to which each backward pass of that tensor adds its number."""
    numbers: list[int] = []
    with torch.inference_mode(False), outside_dispatch_modes():
        leaf = torch.zeros((), dtype=torch.float32, device="cpu", requires_grad=True)
    leaf.register_hook(lambda _: numbers.append(torch._C._current_graph_task_id()))
    return leaf, numbers


def _plain_local_tensor(tensor: Tensor | None) -> Tensor | None:
    """Returns the local tensor if it is an ordinary dense tensor on a CPU or a GPU, else None."""
    if tensor is None:
        return None
    local = local_tensor(tensor)
    is_dense = type(local) in (Tensor, nn.Parameter) and local.layout is torch.strided
    if is_dense and (local.is_cpu or local.is_cuda):
        return local
    return None


def _sample_on_host(parameters: Sequence[Tensor]) -> list[bytes]:
    """Copies elements from all over each parameter, since an embedding's first rows may never move.

    A parameter that is not dense and on the CPU gives no bytes.
    """
    return [_native.sample_on_host(local_tensor(each), _SAMPLED_ELEMENTS) for each in parameters]


def _sample_on_gpu(parameters: Sequence[Tensor]) -> Tensor | None:
    """Copies elements from all over each parameter that is on one GPU, without waiting for it."""
    if not torch.cuda.is_initialized():
        return None
    samples: list[Tensor] = []
    for weight in map(_plain_local_tensor, parameters):
        if weight is None or not weight.is_cuda:
            continue
        if not weight.is_contiguous() or not weight.untyped_storage().nbytes():
            continue
        if not samples or weight.device == samples[0].device:
            odd_stride = weight.numel() // _SAMPLED_ELEMENTS | 1
            samples.append(weight.detach().view(-1)[::odd_stride])
    if not samples:
        return None
    return torch.cat(samples)
