"""Checks the numbers that callers pass, and converts them to plain floats and integers."""

import math
from typing import SupportsFloat

# Text is accepted too, because YAML reads a number such as 1e-6 as a string.
Number = SupportsFloat | str

# In these settings of a rule, None means that there is no limit.
LIMIT_SETTINGS = ("max_norm", "limit", "warmup_norm")

_LONGEST_SHOWN = 60


def shown(value: object) -> str:
    """Returns a short description of a value, for an error message.

    A container is described by its type alone. With YAML's aliases, a few lines can describe a
    container whose repr would never end.
    """
    if isinstance(value, str):
        if len(value) > _LONGEST_SHOWN:
            return f"{value[:_LONGEST_SHOWN]!r}..."
        return repr(value)
    if isinstance(value, float | type | None) or (isinstance(value, int) and abs(value) < 2**64):
        return repr(value)
    return f"an object of type {type(value).__name__}"


def checked_number(value: Number, name: str) -> float:
    """Returns the value as a float. `name` is the argument's name, for the error."""
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float.") from None
    except ValueError:
        raise ValueError(f"{name} must be a number, but it is {shown(value)}.") from None
    except TypeError:
        raise TypeError(f"{name} must be a number, but it is {shown(value)}.") from None


def checked_count(value: Number, name: str) -> int:
    number = checked_number(value, name)
    if not (number.is_integer() and abs(number) <= 2**53):
        raise ValueError(f"{name} must be a whole number up to 2**53, but it is {number:g}.")
    return int(number)


def checked_limit(value: Number, name: str) -> float:
    limit = checked_number(value, name)
    if not limit >= 0:
        raise ValueError(f"{name} must be zero or more, and not NaN, but it is {limit}.")
    return limit


def checked_eps(value: Number) -> float:
    eps = checked_number(value, "eps")
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite, and zero or more, but it is {eps}.")
    return eps


def checked_order(value: Number) -> float:
    order = checked_number(value, "norm_type")
    if math.isnan(order):
        raise ValueError("norm_type must be a number, 'inf' or '-inf', but it is NaN.")
    return order
