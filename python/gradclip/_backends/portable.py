"""The passes in torch operations alone: any device or subclass, no host sync, no overflow."""

import math

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor

from gradclip._backends.base import Question, Reading, Scalar, as_tensor, widest_dtype
from gradclip._backends.portable_checks import check_readable, distinct_for_writing
from gradclip._backends.portable_message import encode

_FLOAT64 = (torch.float64, torch.complex128)


class Portable:
    def __init__(
        self, tensors: dict[int, Tensor], length: int, device: torch.device, writable: bool
    ) -> None:
        for tensor in tensors.values():
            check_readable(tensor)
        self.device = device
        self.has_float64 = any(t.dtype in _FLOAT64 for t in tensors.values())
        self.has_complex = any(t.is_complex() for t in tensors.values())
        self._reads = {i: t for i, t in tensors.items() if t.numel() > 0}
        self._writes = distinct_for_writing(self._reads.values()) if writable else []
        self._length = length
        self._wide = widest_dtype(device)

    def measure(self, question: Question, exact: bool, parts: bool) -> Reading:
        order = question.order
        if not self._reads:
            zeros = torch.zeros(self._length, dtype=self._wide, device=self.device)
            return Reading(encode(None, question, self.device), zeros if parts else None)
        tops, peaks, ratios = self._each(order)
        peak = peaks.max() if order >= 0 else peaks.min()
        ratio = ratios[0] if math.isinf(order) else (ratios * relative(peaks, peak, order)).sum()
        if order not in (0, 1, 2) and not math.isinf(order):
            ratio = ratio * relative(peak, as_tensor(question.peak, self.device), order)
        message = encode((tops, peak, ratio), question, self.device)
        return Reading(message, self._parts(tops, peaks, ratios, order) if parts else None)

    def _each(self, order: float) -> tuple[Tensor, Tensor, Tensor]:
        """Three values for each tensor. Its sum of |x|^order is peak^order * ratio, and its top is
        finite exactly if its elements are."""
        tensors = list(self._reads.values())
        roomy = self._wide == torch.float64 and not (self.has_float64 or self.has_complex)
        if roomy and order in (1, 2, math.inf) and all(type(t) is Tensor for t in tensors):
            norms = torch.stack(torch._foreach_norm(tensors, order, dtype=torch.float64))
            return norms, norms, torch.ones_like(norms)
        tops, peaks, ratios = zip(*(self._one(t, order) for t in tensors), strict=True)
        return torch.stack(tops), torch.stack(peaks), torch.stack(ratios)

    def _one(self, tensor: Tensor, order: float) -> list[Tensor]:
        if tensor.is_complex():
            wide = tensor.to(self._wide.to_complex())
            # abs() alone would hide a NaN beside an infinity.
            magnitudes = torch.where(wide.isnan(), math.nan, wide.abs())
        else:
            magnitudes = tensor.to(self._wide).abs()
        top = magnitudes.max()  # Not amax(), which on XLA reduces over no dimension.
        if self._wide == torch.float32:
            top = torch.where(magnitudes.isnan().any(), math.nan, top)  # XLA's max() loses NaN.
        peak = magnitudes.min() if order < 0 else top
        ratio = torch.ones_like(top)
        if order == 0:
            peak, ratio = ratio, (magnitudes != 0).sum().to(self._wide)
        elif not math.isinf(order):
            ratio = relative(magnitudes, peak, order).sum()
        return [unwrapped(value) for value in (top, peak, ratio)]

    def _parts(self, tops: Tensor, peaks: Tensor, ratios: Tensor, order: float) -> Tensor:
        ceiling = torch.finfo(self._wide).max / 2**20  # Leaves room to add up ranks.
        values = peaks if math.isinf(order) else peaks**order * ratios
        mine = torch.where(tops.isfinite(), values.clamp(max=ceiling), tops)
        if len(self._reads) == self._length:
            return mine
        # Stacked, because a tensor of indices would have to be copied to the device.
        found = dict(zip(self._reads, mine.unbind(), strict=True))
        zero = mine.new_zeros(())
        return torch.stack([found.get(i, zero) for i in range(self._length)])

    def scale(self, factor: Scalar) -> None:
        wide = as_tensor(factor, self.device)
        narrow = rounded_to_float32(wide)
        for tensor in self._writes:
            multiply(tensor, wide if tensor.dtype in _FLOAT64 else narrow)

    def clamp(self, limit: float) -> None:
        for tensor in self._writes:
            held = min(limit, torch.finfo(tensor.dtype).max)
            tensor.clamp_(-held, held)


def relative(values: Tensor, peak: Tensor, order: float) -> Tensor:
    """(values / peak)^order, where 0 / 0 and inf / inf count as 1."""
    quotient = values / peak if order >= 0 else peak / values
    return torch.where(values == peak, 1.0, quotient) ** abs(order)


def rounded_to_float32(factor: Tensor) -> Tensor:
    """The factor as the kernels apply it: a float32, unless it is too small to be one."""
    tiny = torch.finfo(torch.float32).tiny
    return torch.where(factor >= tiny, factor.float().to(factor.dtype), factor)


def multiply(target: Tensor, factor: Tensor) -> None:
    """A 0-dim factor would be cast to the target's dtype first, where it may underflow."""
    target.mul_(factor.reshape(1) if target.dim() > factor.dim() == 0 else factor)


def unwrapped(value: Tensor) -> Tensor:
    """A subclass's 0-dim result as a plain tensor."""
    if type(value) is Tensor or isinstance(value, FakeTensor):
        return value
    if value.device.type == "cpu":
        return torch.tensor(value.item(), dtype=value.dtype, device=value.device)
    plain = torch.empty((), dtype=value.dtype, device=value.device)
    plain.copy_(value)
    return plain
