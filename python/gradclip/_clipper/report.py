"""What happened in one step."""

import heapq
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradclip._backends.base import Scalar, widest_dtype
from gradclip._clipper.parts import roots

LARGEST = 5


class GroupFacts(NamedTuple):
    name: str
    norm: Scalar
    limit: float
    factor: Scalar
    clipped: bool | Tensor


class Parts(NamedTuple):
    values: Tensor
    order: float
    names: list[str]
    ruled: list[bool]  # Not exempt.
    whole: bool  # Each covers all ranks' pieces of its parameter.


class Facts(NamedTuple):
    norm: Tensor
    skip: bool | Tensor
    scale: Scalar
    groups: list[GroupFacts]
    parts: Parts | None
    empty: bool  # This rank had no gradient at all.

    def numbers(self) -> list[Scalar]:
        each = (number for g in self.groups for number in (g.norm, g.factor, g.clipped))
        return [
            self.norm,
            self.skip,
            self.scale,
            *each,
            *([self.parts.values] if self.parts else []),
        ]


class _Download:
    """Numbers on their way to the host. From CUDA they start at once, so that reading them later
    waits for their own step alone, and not for the work queued since."""

    def __init__(self, numbers: list[Scalar]) -> None:
        self._numbers = numbers
        self._event: Any = None
        self._joined = None
        away = [n.reshape(-1) for n in numbers if isinstance(n, Tensor) and not n.is_cpu]
        self.device = away[0].device if away else None
        if self.device is not None:
            self._joined = torch.cat([n.to(self.device, widest_dtype(self.device)) for n in away])
            if self.device.type == "cuda":
                self._joined = self._joined.to("cpu", non_blocking=True)
                self._event = torch.cuda.current_stream(self.device).record_event()

    def __iter__(self) -> Iterator[Any]:
        if self._event is not None:
            self._event.synchronize()
        joined = iter(() if self._joined is None else self._joined.tolist())
        for number in self._numbers:
            if not isinstance(number, Tensor):
                yield number
            elif number.is_cpu:
                yield number.tolist()
            else:
                yield [next(joined) for _ in range(len(number))] if number.dim() else next(joined)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


class Report:
    """One step's outcome. Reading it never communicates, though it may wait for the device.

    Attributes:
        step: Counts from 1, skipped steps included.
        norm: The norm before clipping, without the loss scale, as a tensor. It never waits.
        loss: What the closure returned, if there was one.
    """

    def __init__(self, step: int, facts: Facts, per_parameter: bool) -> None:
        self.step = step
        self.norm = facts.norm
        self.loss: Any = None
        self._facts = facts
        self._per_parameter = per_parameter
        self._download = _Download(facts.numbers())

    @cached_property
    def _numbers(self) -> list[Any]:
        return list(self._download)

    @property
    def skipped(self) -> bool:
        """Whether a gradient element is NaN or infinite, so that no step may be taken."""
        return bool(self._numbers[1])

    @property
    def grad_norm(self) -> float | None:
        return _finite(self._numbers[0])

    @property
    def clipped(self) -> bool:
        return any(group["clipped"] for group in self._groups().values())

    @property
    def limit(self) -> float | None:
        return _finite(self._facts.groups[0].limit)

    @property
    def factor(self) -> float | None:
        return _finite(self._numbers[4])

    @property
    def nonfinite(self) -> list[str]:
        """The names of the parameters with a NaN or an infinity."""
        return list(self._as_dict(False, False)["nonfinite"])

    def _groups(self) -> dict[str, dict[str, Any]]:
        groups = {}
        for i, group in enumerate(self._facts.groups, start=1):
            norm, factor, clipped = self._numbers[3 * i : 3 * i + 3]
            groups[group.name] = {
                "grad_norm": _finite(norm),
                "limit": _finite(group.limit),
                "factor": _finite(factor),
                "clipped": bool(clipped) and not self.skipped,
            }
        return groups

    def _as_dict(self, largest: bool, norms: bool) -> dict[str, Any]:
        groups = self._groups()
        result: dict[str, Any] = {"step": self.step, **next(iter(groups.values()))}
        result.update(grad_norm=self.grad_norm, clipped=self.clipped, skipped=self.skipped)
        result["nonfinite"] = []
        if len(groups) > 1:
            result["groups"] = groups
        parts = self._facts.parts
        if parts is None or not (largest or self.skipped):
            return result
        values = roots(self._numbers[-1], parts.order, 1 / self._numbers[2])
        each = dict(zip(parts.names, map(_finite, values), strict=True))
        result["nonfinite"] = [name for name, norm in each.items() if norm is None]
        if largest and parts.whole:
            rows = zip(parts.names, values, parts.ruled, strict=True)
            ruled = {name: norm for name, norm, counts in rows if counts and 0 < norm < math.inf}
            result["largest"] = dict(heapq.nlargest(LARGEST, ruled.items(), key=lambda x: x[1]))
        if norms:
            result["norms"] = each
        return result

    def as_dict(self) -> dict[str, Any]:
        """Plain Python values that always pass ``json.dumps(allow_nan=False)``.

        docs/clipper.md lists the keys.
        """
        return self._as_dict(self._per_parameter, self._per_parameter)

    def metrics(self) -> dict[str, float]:
        """The flat, finite floats, for loggers. A value that is not finite is left out."""
        values = self._as_dict(False, False)
        flat = {key: values[key] for key in ("grad_norm", "limit", "factor", "clipped", "skipped")}
        for name, group in values.get("groups", {}).items():
            flat.update({f"{key}/{name}": value for key, value in group.items()})
        return {key: float(value) for key, value in flat.items() if value is not None}

    def __repr__(self) -> str:
        return f"Report({self._as_dict(self._per_parameter, False)})"
