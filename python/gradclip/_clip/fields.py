"""The caller's fields for a step's log line."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gradclip._backend.portable import widest_dtype


def encoded_fields(fields: Mapping[str, Any]) -> list[tuple[str, str | Tensor]]:
    """Each value as JSON; or as a tensor, if it is on a device and travels with the report."""
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields= takes a dict, but got a {type(fields).__name__}")
    encoded = []
    for name, value in fields.items():
        if not isinstance(name, str):
            raise TypeError(f"a field's name must be text, but one is {name!r}")
        encoded.append((_valid_text(name), _encoded(name, value)))
    return encoded


def _encoded(name: str, value: Any) -> str | Tensor:
    if isinstance(value, Tensor):
        if value.numel() != 1:
            raise ValueError(f"the field {name!r} must be one number, not a larger tensor")
        tensor: Tensor = getattr(value, "_local_tensor", value).detach()
        if not tensor.is_cpu:
            return tensor.reshape(1).to(widest_dtype(tensor.device), copy=True)
        value = tensor
    return json.dumps(plain_value(name, value))


def plain_value(name: str, value: Any) -> int | float | str | None:
    """One number or text, as JSON can hold it."""
    if hasattr(value, "item"):  # NumPy's numbers too.
        value = value.item()
    if not isinstance(value, int | float | str | None):
        raise TypeError(
            f"the field {name!r} is a {type(value).__name__}; it must be a number, text, a "
            "bool, None or a tensor of one element"
        )
    if isinstance(value, str):
        return _valid_text(value)
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        raise ValueError(f"the field {name!r} is too large a number; pass it as text")
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _valid_text(text: str) -> str:
    return text.encode(errors="replace").decode()
