"""What describes a micro-batch: the caller's fields, and its inputs."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from gradclip._clip.fields import plain_value


def kept_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Copies, since the caller may use its buffers again. A tensor stays on its device."""
    if not isinstance(fields, Mapping) or not all(isinstance(name, str) for name in fields):
        raise TypeError("a micro-batch's fields must be a dict with text for names")
    return {name: _kept(name, value) for name, value in fields.items()}


def _kept(name: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        return getattr(value, "_local_tensor", value).detach().clone()
    if hasattr(value, "tolist"):  # NumPy's.
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return [_kept(name, each) for each in value]
    return plain_value(name, value)


def as_json(value: Any) -> Any:
    """Of kept fields. It waits for the device."""
    if isinstance(value, Tensor):
        return as_json(value.tolist())
    if isinstance(value, dict):
        return {name: as_json(each) for name, each in value.items()}
    if isinstance(value, list):
        return [as_json(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def kept_inputs(inputs: Any) -> Any:
    """A tokenizer's mapping becomes a dict, which loads without that library."""
    plain = dict(inputs) if isinstance(inputs, Mapping) else inputs
    return tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), plain)


def save_inputs(inputs: Any, path: Path) -> None:
    """Whole or not at all, and never over an earlier file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            torch.save(tree_map_only(Tensor, Tensor.cpu, inputs), file)
        tries = (path.with_stem(f"{path.stem}-{n}") if n > 1 else path for n in range(1, 2**31))
        draft.rename(next(each for each in tries if not each.exists()))
    finally:
        draft.unlink(missing_ok=True)
