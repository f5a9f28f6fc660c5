"""What happened in one step."""

import functools
import json
import math
from typing import Any

import torch
from torch import Tensor

from gradclip import _native
from gradclip._clip.origin import Origin
from gradclip._pickles import public
from gradclip._torch.tensors import add_dtensor_methods, norm_tensor

_PICKLE_VERSION = 1


@public
class Report:
    """What happened in one step: the norm, the decision, and where a bad step came from.

    Each key of `as_dict` is also an attribute. Reading a report never communicates, so one rank
    alone may do it. On a GPU, reading anything but `step`, `norm`, `loss` and `ready` waits until
    the GPU has measured the step.

    Attributes:
        step: The step's number. It counts from 1, skipped steps included.
        loss: What the closure returned, or None if there was no closure.
        ready: False if the decision to skip was left to a fused optimizer on a GPU, or to XLA.
            Reading `skipped` then blocks until the device has got that far. The value depends on
            how the step was taken, and not on the device's progress.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> model(torch.ones(3)).backward()
        >>> report = gradclip.Clipper(model, gradclip.Norm(1.0), per_parameter=True).clip()
        >>> report.step, report.grad_norm, report.limit, report.clipped, report.skipped
        (1, 2.0, 1.0, True, False)
        >>> report.norms["bias"]
        1.0
    """

    def __init__(
        self, native: _native.Report, norm: Tensor | None, device: torch.device, *, float64: bool
    ) -> None:
        self.step: int = native.step
        self.loss: Any = None
        self.ready = True
        self._source: _native.Report | _UnpickledReport = native
        self._norm = norm
        self._device = device
        self._float64 = float64

    @property
    def norm(self) -> Tensor:
        """The global norm before clipping, without the loss scale, as a tensor. It never blocks."""
        if self._norm is None:
            self._norm = norm_tensor(self._source.norm, self._device, float64=self._float64)
        elif self._norm.dim():
            self._norm = self._norm.reshape(()).to(self._device)
        add_dtensor_methods(self._norm)
        return self._norm

    @property
    def grad_norm(self) -> float | None:
        """The global norm before clipping, as a float. It is None if the norm is not finite."""
        return _finite_or_none(self._source.norm)

    @property
    def skipped(self) -> bool:
        """Whether the step is skipped. The optimizer must then not be stepped."""
        return bool(self._source.skip_reason)

    @property
    def skip_reason(self) -> str | None:
        """Why the step is skipped, or None if it is not.

        It is ``"nonfinite"`` for a NaN or an infinity, and ``"overflow"`` for the same under a loss
        scale. It is a rule's name if that rule asked for the skip. It is ``"refused"`` for an error
        that a GPU found too late to raise at once. Under `clip_in_backward`, it is
        ``"interrupted"`` if the backward pass has raised.
        """
        return self._source.skip_reason or None

    @property
    def clipped(self) -> bool:
        """Whether any group's rule changed its gradients."""
        return self._source.clipped

    @property
    def limit(self) -> float | None:
        """The smallest limit that the main group's rules set, or None if they set no limit.

        The main group has all parameters that are in none of the Clipper's ``groups``.
        """
        return _finite_or_none(self._source.limit)

    @property
    def factor(self) -> float | None:
        """The factor by which the main group's gradients were multiplied.

        Under a rule that has a factor for each tensor or row, this is the smallest factor.
        """
        return _finite_or_none(self._source.factor)

    @property
    def applied_norm(self) -> float | None:
        """Under `clip_in_backward`, the norm of the gradients that the optimizer received."""
        value: float | None = self.as_dict().get("applied_norm")
        return value

    @property
    def already_stepped(self) -> int | None:
        """In a step that `clip_in_backward` skips, how many gradients the optimizer already had.

        Those gradients were finite and clipped. The optimizer received zeros for all the others,
        or nothing if the backward pass has raised.
        """
        value: int | None = self.as_dict().get("already_stepped")
        return value

    @property
    def nonfinite(self) -> list[str]:
        """The names of the parameters whose gradients hold a NaN or an infinity, in model order."""
        return self._source.nonfinite

    # `groups`, `norms` and `layers` are cached, or each lookup of a name would parse the report.

    @functools.cached_property
    def groups(self) -> dict[str, dict[str, Any]]:
        """The ``grad_norm``, ``limit``, ``factor`` and ``clipped`` of each group that has a rule.

        It is empty if the main group is the only such group.
        """
        value: dict[str, dict[str, Any]] = self.as_dict().get("groups", {})
        return value

    @functools.cached_property
    def norms(self) -> dict[str, float | None]:
        """With ``per_parameter=True``, the norm of each parameter of this pipeline stage."""
        value: dict[str, float | None] = self.as_dict().get("norms", {})
        return value

    @property
    def largest(self) -> dict[str, float | None]:
        """With ``per_parameter=True``, the five largest gradient norms by name, over all stages."""
        value: dict[str, float | None] = self.as_dict().get("largest", {})
        return value

    @functools.cached_property
    def layers(self) -> dict[str, float | None]:
        """With ``layers=``, each layer's norm, over all pipeline stages."""
        value: dict[str, float | None] = self.as_dict().get("layers", {})
        return value

    @property
    def grew(self) -> dict[str, float | None]:
        """In a skipped step, up to five layers whose norms grew most.

        Each value is the present norm divided by that layer's own recent norm. Without ``layers=``,
        the keys are parameters.
        """
        value: dict[str, float | None] = self.as_dict().get("grew", {})
        return value

    @property
    def fields(self) -> dict[str, Any]:
        """The values that were passed as ``fields=``, as plain Python values."""
        value: dict[str, Any] = self.as_dict().get("fields", {})
        return value

    @property
    def replica_mismatches(self) -> list[dict[str, Any]]:
        """With ``check_replicas=``, the parameters whose replicas have different gradients.

        Each entry has the parameter's ``name``, and the ``ranks`` that differ.
        """
        value: list[dict[str, Any]] = self.as_dict().get("replica_mismatches", [])
        return value

    @property
    def culprits(self) -> list[dict[str, Any]]:
        """With ``trace=``, the micro-batches that caused a spike or a NaN, the worst first.

        Each entry has the ``rank``, the ``micro_batch``, its ``norm``, the ``ratio`` of that norm
        to the usual one, and the ``fields`` that were noted for it.
        """
        value: list[dict[str, Any]] = self.as_dict().get("culprits", [])
        return value

    @property
    def culprits_unknown(self) -> str | None:
        """With ``trace=``, why culprits cannot be measured in this run, or None if they can."""
        value: str | None = self.as_dict().get("culprits_unknown")
        return value

    @property
    def origin(self) -> Origin | None:
        """With ``trace=``, where this step's NaN or infinity began.

        It is None if the gradients and the loss are finite, or if the place was not measured.
        """
        value = self.as_dict().get("origin")
        return None if value is None else Origin(value)

    @property
    def traced_ranks(self) -> int | None:
        """In a step that has culprits, the number of data-parallel replicas that were traced."""
        value: int | None = self.as_dict().get("traced_ranks")
        return value

    @property
    def only_batch(self) -> dict[str, Any] | None:
        """With ``trace=``, the noted fields of a step's only micro-batch, if its norm has risen."""
        value: dict[str, Any] | None = self.as_dict().get("only_batch")
        return value

    @property
    def noise_scale(self) -> float | None:
        """With ``trace=``, a running estimate of the gradient noise scale, in micro-batches."""
        value: float | None = self.as_dict().get("noise_scale")
        return value

    def as_dict(self) -> dict[str, Any]:
        """Returns the report as plain values, which always pass ``json.dumps(allow_nan=False)``.

        A number that is not finite is None. Keys that do not apply to this step are left out.

        Example:
            >>> gradclip.Clipper(torch.nn.Linear(3, 1)).clip().as_dict()["skipped"]
            False
        """
        values: dict[str, Any] = json.loads(self._source.json())
        return values

    def metrics(self) -> dict[str, float]:
        """Returns the report's finite numbers as a flat dict of floats, for a logger.

        Example:
            >>> model = torch.nn.Sequential(torch.nn.Linear(3, 1))
            >>> model(torch.ones(3)).backward()
            >>> metrics = gradclip.Clipper(model, layers=1).clip().metrics()
            >>> metrics["grad_norm"], metrics["layer_norm/0"]
            (2.0, 2.0)
        """
        values = self.as_dict()
        flat = {key: values[key] for key in ("grad_norm", "limit", "factor", "clipped", "skipped")}
        flat["applied_norm"] = values.get("applied_norm")
        flat["noise_scale"] = values.get("noise_scale")
        for name, group in values.get("groups", {}).items():
            flat.update({f"{key}/{name}": value for key, value in group.items()})
        flat.update({f"layer_norm/{name}": norm for name, norm in values.get("layers", {}).items()})
        return {key: float(value) for key, value in flat.items() if value is not None}

    def __getstate__(self) -> dict[str, Any]:
        text = self._source.json()
        return {"version": _PICKLE_VERSION, "json": text, "norm": self.norm, "loss": self.loss}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        self._source = _UnpickledReport(pickled["json"])
        self._norm = pickled["norm"]
        self.step = self._source.step
        self.loss = pickled["loss"]
        self.ready = True

    def __repr__(self) -> str:
        values = self.as_dict()
        values.pop("norms", None)  # There is one for each parameter.
        return f"Report({values})"


class _UnpickledReport:
    """Takes the place of the engine's report in a Report that was copied or unpickled."""

    def __init__(self, text: str) -> None:
        self._text = text
        values = json.loads(text)
        self.step: int = values["step"]
        self.clipped: bool = values["clipped"]
        self.nonfinite: list[str] = values["nonfinite"]
        self.skip_reason: str = values.get("skip_reason", "")
        self.norm = _nan_if_none(values["grad_norm"])
        self.limit = _nan_if_none(values["limit"])
        self.factor = _nan_if_none(values["factor"])

    def json(self) -> str:
        return self._text


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _nan_if_none(value: float | None) -> float:
    return math.nan if value is None else value
