"""Finds out whether this rank has communicated, from counts that torch keeps anyway.

Every process group counts its collectives, and Gloo counts sends and receives with them. NCCL does
not, but torch's flight recorder lists them, unless `TORCH_FR_BUFFER_SIZE` is 0.
"""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from gradclip._torch.parameters import process_groups


def count_collectives(spanning: Sequence[int] = ()) -> int:
    """Returns how many collectives this rank has begun, in groups that have all these ranks."""
    count = 0
    for group in process_groups():
        if group.size() < max(len(spanning), 2):
            continue
        if not spanning or set(spanning) <= set(dist.get_process_group_ranks(group)):
            with contextlib.suppress(RuntimeError):  # Some backends do not count.
                count += group._get_sequence_number_for_group()  # type: ignore[attr-defined]
    return count


class TrafficMark:
    """A moment in the run, against which later communication can be detected."""

    def __init__(self) -> None:
        self._time_ns = time.time_ns()
        self._collectives = count_collectives()
        self._nccl_operations = _latest_nccl_operations()

    def has_communicated_since(self) -> bool:
        """Returns whether this rank has begun any operation with another rank since the mark."""
        if count_collectives() != self._collectives:
            return True
        if _latest_nccl_operations() == self._nccl_operations:
            return False
        # The new operations may be collectives in a group of one rank. Listing them is slower.
        return any(
            entry["is_p2p"] and entry["time_created_ns"] >= self._time_ns
            for record in _nccl_flight_records(with_entries=True)
            for entry in record.get("entries", ())
        )


def _latest_nccl_operations() -> list[object]:
    """Returns the sequence number of each NCCL group's latest operation."""
    return [
        status["last_enqueued_collective"]
        for record in _nccl_flight_records(with_entries=False)
        for status in (record.get("pg_status") or {}).values()
    ]


def _nccl_flight_records(*, with_entries: bool) -> Iterator[dict[str, Any]]:
    c10d: Any = torch._C._distributed_c10d
    # These calls are missing from builds without NCCL, and the second from older versions of torch.
    with contextlib.suppress(AttributeError):
        yield json.loads(c10d._dump_nccl_trace_json(with_entries, False))
    with contextlib.suppress(AttributeError, TypeError):
        yield json.loads(c10d._dump_fr_trace_json(with_entries, False, backend="nccl2"))
