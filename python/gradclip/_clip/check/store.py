"""Messages between ranks through the default group's store, which never waits for a writer."""

import contextlib
import json
import os
from typing import Any

import torch.distributed as dist


class Store:
    """Once the store fails, as when its host has finished, it is left alone and has no values."""

    def __init__(self) -> None:
        # An elastic job may keep its store, with the keys of an earlier attempt.
        self._prefix = f"gradclip/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/"
        self._store = dist.distributed_c10d._get_default_store()
        self.works = self._store is not None and dist.get_backend() != "fake"

    def _call(self, method: str, *arguments: Any) -> Any:
        if self.works:
            with contextlib.suppress(RuntimeError):
                return getattr(self._store, method)(*arguments)
        self.works = False
        return None

    def write(self, key: str, value: Any) -> None:
        self._call("set", self._prefix + key, json.dumps(value))

    def read(self, key: str) -> Any:
        """None if nobody has written it. Such a key must never be deleted."""
        if not self._call("check", [self._prefix + key]):
            return None
        return json.loads(self._call("get", self._prefix + key) or "null")

    def first_written(self, key: str, value: Any) -> Any:
        """Writes the value unless the key has one, and returns the one that it has now."""
        text = self._call("compare_set", self._prefix + key, "", json.dumps(value))
        return json.loads(text) if text else value

    def delete(self, key: str) -> None:
        self._call("delete_key", self._prefix + key)
