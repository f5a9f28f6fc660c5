"""Checks on the numbers that callers pass."""

import math
from typing import Any

_LONGEST_SHOWN = 60


def shown(value: Any) -> str:
    """For an error message. A container goes by its type: with YAML's aliases, a few lines can
    describe one whose repr would never end."""
    if isinstance(value, str):
        return repr(value[:_LONGEST_SHOWN]) + ("..." if len(value) > _LONGEST_SHOWN else "")
    if isinstance(value, float | type | None) or (isinstance(value, int) and abs(value) < 2**64):
        return repr(value)
    return f"an object of type {type(value).__name__}"


def checked_number(value: Any, name: str) -> float:
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None
    except ValueError:
        raise ValueError(f"{name} must be a number, but it is {shown(value)}") from None


def checked_count(value: Any, name: str) -> int:
    number = checked_number(value, name)
    if not (number.is_integer() and abs(number) <= 2**53):
        raise ValueError(f"{name} must be a whole number up to 2**53, but it is {number:g}")
    return int(number)


def checked_limit(value: Any, name: str) -> float:
    limit = checked_number(value, name)
    if not limit >= 0:
        raise ValueError(f"{name} must be zero or more, and not NaN, but it is {limit}")
    return limit


def checked_eps(value: Any) -> float:
    eps = checked_number(value, "eps")
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite, and zero or more, but it is {eps}")
    return eps


def checked_order(value: Any) -> float:
    order = checked_number(value, "norm_type")
    if order != order:
        raise ValueError("norm_type is NaN; it must be a number, 'inf' or '-inf'")
    return order
