"""`gradclip bench`. docs/benchmarks.md describes the method."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from gradclip import _native

Part = Callable[[int], Iterable[dict[str, Any]]]
"""Takes the number of rounds, prints a table, and gives its rows."""


def run(parts: Mapping[str, Part], rounds: int, save: Path | None) -> None:
    """Saves after each row, so that a run that is cut short keeps what it has measured."""
    if rounds < 1:
        raise ValueError(f"--rounds must be 1 or more, but it is {rounds}")
    machine = (
        f"{_native.instruction_set()}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    )
    print(machine)
    results: dict[str, Any] = {"machine": machine}
    for name, part in parts.items():
        results[name] = []
        for row in part(rounds):
            results[name].append(row)
            if save is not None:
                save.write_text(json.dumps(results, indent=1), encoding="utf-8")
