"""What happened in one step."""

import json
import math
from typing import Any

import torch
from torch import Tensor

from gradclip import _native
from gradclip._clip.calls import norm_tensor


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


class Report:
    """One step's outcome. Reading it never communicates, though it may wait for the device.

    Attributes:
        step: Counts from 1, skipped steps included.
        loss: What the closure returned, if there was one.
        ready: False if a device was left to skip the step, unknown to the host. Reading whether it
            has then makes the host wait. It does not depend on how far the device has got.
    """

    def __init__(
        self, native: _native.Report, norm: Tensor | None, float64: bool, device: torch.device
    ) -> None:
        self.step: int = native.step
        self.loss: Any = None
        self.ready = True
        self._native, self._norm, self._float64, self._device = native, norm, float64, device

    @property
    def norm(self) -> Tensor:
        """The norm before clipping, without the loss scale, as a tensor. It never waits."""
        if self._norm is None:
            self._norm = norm_tensor(self._native.norm, self._float64, self._device)
        elif self._norm.dim():
            self._norm = self._norm.reshape(()).to(self._device)
        return self._norm

    @property
    def grad_norm(self) -> float | None:
        """The same as a float, or None if it is not finite."""
        return _finite(self._native.norm)

    @property
    def skipped(self) -> bool:
        """Whether no step may be taken."""
        return bool(self._native.skip_reason)

    @property
    def skip_reason(self) -> str | None:
        """None; "nonfinite"; "overflow", which is the same under a loss scale; the name of the rule
        that asked; or "refused", for an error that a GPU found too late to raise it at once."""
        return self._native.skip_reason or None

    @property
    def clipped(self) -> bool:
        """Whether any group's rule changed its gradients."""
        return self._native.clipped

    @property
    def limit(self) -> float | None:
        """The least limit of the main group's rules, or None if they set none."""
        return _finite(self._native.limit)

    @property
    def factor(self) -> float | None:
        """The main group's factor. For per-tensor and per-row rules, the least one."""
        return _finite(self._native.factor)

    @property
    def nonfinite(self) -> list[str]:
        """The names of the parameters with a NaN or an infinity."""
        return self._native.nonfinite

    def as_dict(self) -> dict[str, Any]:
        """Plain Python values that always pass ``json.dumps(allow_nan=False)``.

        docs/clipper.md lists the keys.
        """
        values: dict[str, Any] = json.loads(self._native.json())
        return values

    def metrics(self) -> dict[str, float]:
        """The flat, finite floats, for loggers. A value that is not finite is left out."""
        values = self.as_dict()
        flat = {key: values[key] for key in ("grad_norm", "limit", "factor", "clipped", "skipped")}
        flat["noise_scale"] = values.get("noise_scale")
        for name, group in values.get("groups", {}).items():
            flat.update({f"{key}/{name}": value for key, value in group.items()})
        flat.update({f"layer_norm/{name}": norm for name, norm in values.get("layers", {}).items()})
        return {key: float(value) for key, value in flat.items() if value is not None}

    def __reduce__(self) -> tuple[Any, ...]:
        return _copied, (self._native.json(), self.norm, self.loss)

    def __repr__(self) -> str:
        return f"Report({ {k: v for k, v in self.as_dict().items() if k != 'norms'} })"


class _Copy:
    """Stands in for the engine's report in a copied or pickled one."""

    def __init__(self, text: str) -> None:
        values = json.loads(text)
        self.json = lambda: text
        self.step, self.clipped = values["step"], values["clipped"]
        self.nonfinite, self.skip_reason = values["nonfinite"], values.get("skip_reason", "")
        numbers = (values[key] for key in ("grad_norm", "limit", "factor"))
        self.norm, self.limit, self.factor = (math.nan if x is None else x for x in numbers)


def _copied(text: str, norm: Tensor, loss: Any) -> Report:
    native: Any = _Copy(text)
    report = Report(native, norm, False, norm.device)
    report.loss = loss
    return report
