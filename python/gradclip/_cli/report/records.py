"""Takes values of a known type out of a step's record. A value of another type counts as absent."""

import sys

from gradclip._cli.report.run import Record


def mapping(record: Record, key: str) -> Record:
    """Returns the JSON object under `key`, or an empty one."""
    value = record.get(key)
    return value if isinstance(value, dict) else {}


def items(record: Record, key: str) -> list[object]:
    """Returns the list under `key`, or an empty one."""
    value = record.get(key)
    return value if isinstance(value, list) else []


def text(record: Record, key: str) -> str:
    """Returns the string under `key`, or an empty one."""
    value = record.get(key)
    return value if isinstance(value, str) else ""


def number(record: Record, key: str) -> float | None:
    """Returns the number under `key` if it is finite and not negative, and otherwise None."""
    value = record.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if 0 <= value < sys.float_info.max else None


def count(record: Record, key: str) -> int | None:
    """Returns the count or the index under `key`, or None. Other tools may write 3 as 3.0."""
    value = number(record, key)
    if value is None or value >= 2**53:
        return None
    return int(value)


def norms(record: Record, key: str) -> dict[str, float]:
    """Returns the finite norms, or ratios of norms, in the JSON object under `key`."""
    # This repeats the test in `number`, since a call for each layer of each step would be slow.
    largest = sys.float_info.max
    return {
        name: float(value)
        for name, value in mapping(record, key).items()
        if (type(value) is float or type(value) is int) and 0 <= value < largest
    }
