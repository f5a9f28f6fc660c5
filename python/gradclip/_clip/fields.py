"""Checks the values that a caller adds to a step's report and log line."""

import math
import sys
from collections.abc import Mapping
from typing import TypeAlias

from torch import Tensor

from gradclip._backend.portable import widest_dtype
from gradclip._torch.tensors import local_tensor

PlainValue: TypeAlias = int | float | str | None
FieldValue: TypeAlias = PlainValue | Tensor


def checked_fields(fields: Mapping[str, object]) -> list[tuple[str, FieldValue]]:
    """Returns each name with a plain value, or with a tensor if the value is on a device.

    Such a tensor travels to the host with the report, so the host does not wait for it here.
    """
    if not isinstance(fields, Mapping):
        raise TypeError(f"fields= takes a dict, but got a {type(fields).__name__}.")
    checked = []
    for name, value in fields.items():
        if not isinstance(name, str):
            raise TypeError(f"A field's name must be text, but one name is {name!r}.")
        checked.append((_valid_text(name), _checked_value(name, value)))
    return checked


def _checked_value(name: str, value: object) -> FieldValue:
    if not isinstance(value, Tensor):
        return plain_value(name, value)
    if value.numel() != 1:
        raise ValueError(f"The field {name!r} must be one number, not a larger tensor.")
    tensor = local_tensor(value)
    if tensor.is_cpu:
        return plain_value(name, tensor)
    return tensor.detach().reshape(1).to(widest_dtype(tensor.device), copy=True)


def plain_value(name: str, value: object) -> PlainValue:
    """Returns one number or text as JSON can hold it. A number that is not finite becomes None."""
    if hasattr(value, "item"):  # Tensors and NumPy's numbers have this method.
        value = value.item()
    if isinstance(value, str):
        return _valid_text(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if not isinstance(value, int | None):
        raise TypeError(
            f"The field {name!r} is a {type(value).__name__}. It must be a number, text, a bool, "
            "None or a tensor of one element."
        )
    if value is not None and abs(value) > sys.float_info.max:
        raise ValueError(f"The field {name!r} is too large a number. Pass it as text.")
    return value


def _valid_text(text: str) -> str:
    """Replaces lone surrogates, which UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()
