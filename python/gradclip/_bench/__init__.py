"""Benchmarks, one module a part. docs/benchmarks.md describes the method."""

import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import torch

from gradclip import _native


def run(parts: Sequence[str], rounds: int, save: Path | None) -> None:
    machine = (
        f"{_native.instruction_set()}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    )
    print(machine)
    results = {part: import_module(f"gradclip._bench.{part}").run(rounds) for part in parts}
    if save is not None:
        save.write_text(json.dumps({"machine": machine, **results}, indent=1), encoding="utf-8")
