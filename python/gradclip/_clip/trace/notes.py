"""The fields with which a caller describes a micro-batch."""

import json
import math
from collections.abc import Mapping

from torch import Tensor

from gradclip._clip.fields import plain_value
from gradclip._torch.tensors import local_tensor


def copy_fields(fields: Mapping[str, object]) -> dict[str, object]:
    """Checks and copies fields, since the caller may reuse its buffers. No tensor is read."""
    if not isinstance(fields, Mapping) or not all(isinstance(name, str) for name in fields):
        raise TypeError("A micro-batch's fields must be a dict whose keys are text.")
    return {name: _copy_value(name, value) for name, value in fields.items()}


def _copy_value(name: str, value: object) -> object:
    if isinstance(value, Tensor):
        return local_tensor(value).detach().clone()
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers have this method.
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [_copy_value(name, each) for each in value]
    return plain_value(name, value)


def fields_as_json(fields: Mapping[str, object]) -> str:
    """Returns copied fields as a JSON object. It waits for those that are on a device."""
    plain = {name: _plain(value) for name, value in fields.items()}
    return json.dumps(plain, separators=(",", ":"), default=str)


def _plain(value: object) -> object:
    if isinstance(value, Tensor):
        return _plain(value.tolist())
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
