"""Checks on the numbers that callers pass."""

import math
from typing import Any


def checked_limit(value: Any, name: str) -> float:
    limit = float(value)
    if not limit >= 0:
        raise ValueError(f"{name} must be zero or more, and not NaN, but it is {limit}")
    return limit


def checked_eps(value: Any) -> float:
    eps = float(value)
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite, and zero or more, but it is {eps}")
    return eps


def checked_order(value: Any) -> float:
    order = float(value)
    if order != order:
        raise ValueError("norm_type is NaN; it must be a number, 'inf' or '-inf'")
    return order
