"""The caller's fields for a step's log line."""

import json
import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gradclip._portable import widest_dtype


def split_fields(fields: Mapping[str, Any]) -> tuple[str, dict[str, Tensor]]:
    """Those that the host knows, as JSON; and those on a device, which travel with the report."""
    known, on_device = {}, {}
    for name, value in fields.items():
        if not isinstance(name, str):
            raise TypeError(f"a field's name must be text, but one is {name!r}")
        if isinstance(value, Tensor):
            if value.numel() != 1:
                raise ValueError(f"the field {name!r} must be one number, not a larger tensor")
            value = getattr(value, "_local_tensor", value).detach()
            if not value.is_cpu:
                on_device[name] = value.reshape(1).to(widest_dtype(value.device), copy=True)
                continue
        if hasattr(value, "item"):  # NumPy's numbers too.
            value = value.item()
        if not isinstance(value, int | float | str | None):
            raise TypeError(
                f"the field {name!r} is a {type(value).__name__}; it must be a number, text, a "
                "bool, None or a tensor of one element"
            )
        known[name] = None if isinstance(value, float) and not math.isfinite(value) else value
    return json.dumps(known, ensure_ascii=False).encode(errors="replace").decode(), on_device
