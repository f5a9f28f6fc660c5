"""A list of local tensors, shared out among the back ends."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from gradclip import _native
from gradclip._backends import cuda
from gradclip._backends.base import Backend, Scalar
from gradclip._backends.host import Host
from gradclip._backends.portable import Portable

_COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


class Tensors:
    """Raises on construction if any tensor cannot be read, or written where that is asked."""

    def __init__(self, tensors: list[Tensor | None], writable: bool = False) -> None:
        self.dense = tensors
        """The same list, with sparse tensors replaced by their values."""
        self.gaps: set[int] = set()
        """The sparse tensors that leave some zeros out."""
        self.backends: list[Backend] = []
        self._coalesced: list[tuple[Tensor, Tensor]] = []

        views = _native.Views(tensors, writable)
        rest = views.rest
        if rest and self._make_dense(rest):
            views = _native.Views(self.dense, writable)
            rest = views.rest
        if views.count:
            self.backends.append(Host(views, len(tensors)))
        if rest:
            self._share_out(set(rest), views.cuda_devices, writable)

    def _make_dense(self, indices: list[int]) -> bool:
        replaced = {}
        for i in indices:
            tensor = self.dense[i]
            assert tensor is not None
            if tensor.layout is torch.strided:
                if tensor._is_zerotensor():  # Immutable, and no clip would change it.
                    replaced[i] = torch.zeros(
                        tensor.shape, dtype=tensor.dtype, device=tensor.device
                    )
                continue
            if tensor.is_sparse:
                # Entries of one index add up before they are squared or clamped.
                whole = tensor.coalesce()
                if not tensor.is_coalesced():
                    self._coalesced.append((tensor, whole))
                replaced[i] = whole._values()
            elif tensor.layout in _COMPRESSED:
                replaced[i] = tensor.detach().values()
            if i in replaced and replaced[i].numel() < tensor.numel():
                self.gaps.add(i)
        if replaced:
            self.dense = [replaced.get(i, tensor) for i, tensor in enumerate(self.dense)]
        return bool(replaced)

    def _share_out(self, rest: set[int], cuda_devices: set[int], writable: bool) -> None:
        for device in (torch.device("cuda", index) for index in sorted(cuda_devices)):
            if cuda.serves(device):
                kernels = cuda.Cuda(self.dense, device, writable)
                if kernels.views.count:
                    self.backends.append(kernels)
                    rest.intersection_update(kernels.views.rest)
        by_device: dict[torch.device, dict[int, Tensor]] = defaultdict(dict)
        for i in sorted(rest):
            tensor = self.dense[i]
            assert tensor is not None
            by_device[tensor.device][i] = tensor
        for device, tensors in by_device.items():
            self.backends.append(Portable(tensors, len(self.dense), device, writable))

    def scale(self, factor: Scalar) -> None:
        for backend in self.backends:
            backend.scale(factor)

    def check_clampable(self) -> None:
        if any(backend.has_complex for backend in self.backends):
            raise RuntimeError(
                "complex gradients have no order, so they cannot be clipped by value"
            )

    def clamp(self, limit: float) -> None:
        if limit != math.inf:
            for backend in self.backends:
                backend.clamp(limit)

    def commit(self) -> None:
        """After a write, brings the sparse tensors in line with their values."""
        for tensor, whole in self._coalesced:
            tensor.copy_(whole)
