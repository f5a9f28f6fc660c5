"""Counts what an attachment's Clippers have done since a logger last asked."""

from typing import Any

from gradclip._clipper.clipper import Clipper

_COUNTS = ("steps", "skipped", "clipped")


class Tally:
    def __init__(self) -> None:
        self._counted: dict[str, dict[str, float]] = {}  # Each Clipper's totals, when last read.
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._largest = 0.0

    def start_from(self, key: str, clipper: Clipper) -> None:
        """The steps that a new or restored Clipper already has are not recent."""
        self._counted[key] = clipper.totals()

    def count(self, key: str, clipper: Clipper) -> None:
        before, now = self._counted[key], clipper.totals()
        self._counted[key] = now
        for name in _COUNTS:
            self._counts[name] += int(now[name] - before[name])
        self._largest = max(self._largest, now["largest_norm"] or 0.0)

    def take(self) -> dict[str, Any]:
        counts, largest = self._counts, self._largest
        self._counts, self._largest = dict.fromkeys(_COUNTS, 0), 0.0
        has_norm = largest > 0 or counts["steps"] > counts["skipped"]
        return {**counts, "largest_norm": largest if has_norm else None}
