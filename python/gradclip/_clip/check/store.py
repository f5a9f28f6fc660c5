"""Passes messages between ranks through the default group's store, without waiting for a writer."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

import torch.distributed as dist

_ABSENT = b"absent"


def process_start_time() -> float:
    """Returns the wall-clock time at which this process began, or the present if it is unknown."""
    try:
        # The fields after the program's name begin with the third. The 22nd is the start time.
        ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    except (OSError, AttributeError):
        age = 0
    return time.time() - age


class Store:
    """A key-value store that all ranks share. Values are anything that JSON can hold.

    An elastic job keeps its store when it restarts, and its nodes need not agree on how many
    restarts there have been. So each value carries the time at which it was written, and values
    from before `start_time` count as absent.

    Attributes:
        works: It turns False for good when the store fails, as it does once its host has exited.
            All keys then count as absent.
    """

    def __init__(self, start_time: float) -> None:
        self._start_time = start_time
        self._store = dist.distributed_c10d._get_default_store()
        self.works = self._store is not None and dist.get_backend() != "fake"

    def write(self, key: str, value: object) -> None:
        self._call("set", key, _encode(value))

    def append(self, key: str, value: object) -> None:
        """Adds one more value under the key, for `read_all`."""
        self._call("append", key, _encode(value))

    def read(self, key: str) -> Any:
        """Returns the key's value, or None if it has none."""
        return next(iter(self.read_all(key)), None)

    def read_all(self, key: str) -> list[Any]:
        # `get` would wait for an absent key. This changes nothing, and returns at once.
        return self._decode(self._call("compare_set", key, _ABSENT, _ABSENT))

    def write_if_absent(self, key: str, value: object) -> Any:
        """Returns the key's value afterwards, which is `value` if this rank was the first."""
        text = self._call("compare_set", key, b"", _encode(value))
        if text and not self._decode(text):  # It is left over from before a restart.
            text = self._call("compare_set", key, text, _encode(value))
        return next(iter(self._decode(text)), value)

    def delete(self, key: str) -> None:
        self._call("delete_key", key)

    def _call(self, method: str, key: str, *arguments: bytes) -> Any:
        if self.works:
            with contextlib.suppress(RuntimeError):
                return getattr(self._store, method)(f"gradclip/check/{key}", *arguments)
        self.works = False
        return None

    def _decode(self, text: bytes | None) -> list[Any]:
        if not text or text == _ABSENT:
            return []
        entries = map(json.loads, text.splitlines())
        return [value for written_at, value in entries if written_at >= self._start_time]


def _encode(value: object) -> bytes:
    return json.dumps([time.time(), value]).encode() + b"\n"
