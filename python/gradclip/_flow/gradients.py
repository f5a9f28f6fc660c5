"""This rank's gradients, checked and ready: which of them to read, and the writes to all."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gradclip._backends.base import Scalar
from gradclip._backends.tensors import Tensors
from gradclip._flow.find import Found, dtensor_type
from gradclip._flow.layout import Share
from gradclip._flow.partial import ELSEWHERE, spread_sum, sum_partials


def local_tensors(tensors: list[Any]) -> list[Tensor | None]:
    """DTensors' own dispatch is slow, so all work is done on what they wrap."""
    dtensor = dtensor_type()
    inner = (t._local_tensor if isinstance(t, dtensor) else t for t in tensors)
    return [t.wait() if type(t).__name__ == "AsyncCollectiveTensor" else t for t in inner]


class Gradients:
    """Construction never raises for a bad gradient, but sets `refusal`: this rank must still join
    the collectives that the others are about to enter. It writes nothing."""

    def __init__(
        self,
        found: Found,
        shares: list[Share] | None,
        *,
        writable: bool,
        clamped: bool = False,
        refusal: Exception | None = None,
    ) -> None:
        self.found = found
        self.shares = shares
        self.refusal = refusal or found.refusal
        self._local = found.grads if found.plain else local_tensors(found.grads)
        try:
            self.tensors = Tensors(self._local, writable)
            if clamped:
                self.tensors.check_clampable()
        except (TypeError, RuntimeError) as error:
            self.refusal = self.refusal or error
        if self.refusal is not None:
            self.tensors = Tensors([None] * len(self._local))

    @cached_property
    def sums(self) -> dict[int, Tensor]:
        """The Partial gradients, summed. Reading this communicates."""
        shares = self.shares or []
        pairs = enumerate(zip(shares, self._local, strict=False))
        terms = {i: t for i, (share, t) in pairs if share.placement.partial and t is not None}
        if not terms:
            return {}
        sums, refused = sum_partials(terms, shares, self.found.parameters, self.refusal is not None)
        if refused:
            self.refusal = self.refusal or RuntimeError(ELSEWHERE)
            return {}
        return sums

    @property
    def values(self) -> list[Tensor | None]:
        """What each gradient is worth here: the local tensor, or the sum if it is Partial."""
        sums, dense = self.sums, self.tensors.dense
        return [sums.get(i, tensor) for i, tensor in enumerate(dense)] if sums else dense

    def select(self, chosen: list[bool]) -> Tensors:
        return Tensors([t if keep else None for t, keep in zip(self.values, chosen, strict=True)])

    @cached_property
    def counted(self) -> Tensors:
        """What this rank adds to the total."""
        if self.shares is None:
            return self.tensors
        chosen = [share.counted for share in self.shares]
        return self.tensors if not self.sums and all(chosen) else self.select(chosen)

    def sources(self, order: float) -> list[Tensors]:
        """At a negative order, the zeros that a sparse gradient leaves out decide the norm."""
        gaps = self.tensors.gaps if order < 0 else ()
        if any(self.shares is None or self.shares[i].counted for i in gaps):
            return [self.counted, Tensors([torch.zeros(1, device=self.found.device)])]
        return [self.counted]

    def scale(self, *factors: Scalar) -> None:
        changing = [factor for factor in factors if isinstance(factor, Tensor) or factor != 1]
        for factor in changing:
            self.tensors.scale(factor)
        if changing:
            self.written()

    def clamp(self, limit: float) -> None:
        sums = self.sums
        if self.refusal is not None:
            raise self.refusal
        if limit == math.inf:
            return
        if sums and self.shares is not None:
            Tensors(self.values, writable=True).clamp(limit)
            for i, term in enumerate(self._local):
                if i in sums and term is not None:
                    spread_sum(term, sums[i], self.shares[i])
        else:
            self.tensors.clamp(limit)
        self.written()

    def written(self) -> None:
        """Ends a write: autograd learns of it, and sums taken before it are stale."""
        self.tensors.commit()
        torch.autograd.graph.increment_version([g for g in self.found.grads if g is not None])
        self.forget_sums()

    def forget_sums(self) -> None:
        vars(self).pop("sums", None)
        vars(self).pop("counted", None)
