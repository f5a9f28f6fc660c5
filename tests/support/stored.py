"""Resumes runs from the files that an earlier release stored.

A run is a function `run(folder, steps)`. It loads from `folder` if `steps` begin late, and saves
there if they end early. It logs to `steps.jsonl` in that folder, and returns its model's named
parameters and its Clipper or handle.

A sample is three files. `NAME.zip` is the folder after the steps `BEFORE`. `NAME.jsonl` is the log
of a run that took all steps without a break, and `NAME.json` has each rank's weights and state at
the end of that run. With GRADCLIP_STORE_SAMPLES=1, a test first stores the sample if it has none.
A sample is never made again.
"""

import json
import math
import os
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

# The save comes right after a skip, and the next steps depend on what the rules have learned.
SIZES = [1, 1.25, 1.5, 1.125, math.nan, 40, 2, 1.25]
ALL, BEFORE, AFTER = range(8), range(5), range(5, 8)
RULE = "skipspikes(window=4) + zclip(warmup_steps=2, max_norm=inf) + adagc(warmup_steps=2)"
LOG = "steps.jsonl"


def _plain(value):
    if isinstance(value, torch.Tensor):
        return getattr(value, "_local_tensor", value).tolist()
    raise TypeError(f"{value!r} is no plain value")


def run_and_record(run, folder, steps):
    """On each rank. Paths are relative, so that no checkpoint records where it was made."""
    with chdir(folder):
        weights, clipper = run(Path(), steps)
    result = {"weights": dict(weights), "state": clipper.state_dict()}
    rank = dist.get_rank() if dist.is_initialized() else 0
    (folder.parent / f"{folder.name}.{rank}").write_text(json.dumps(result, default=_plain))


def _results(folder):
    paths = sorted(folder.parent.glob(f"{folder.name}.*"))
    return [json.loads(path.read_text()) for path in paths]


def logged_steps(path):
    """Without `grew`, which is relative to recent norms that no state holds."""
    steps = [json.loads(line) for line in path.read_text().splitlines()]
    return [{key: value for key, value in step.items() if key != "grew"} for step in steps]


def assert_covers(actual, expected, where=""):
    """Later releases may add keys. Norms and gradients are float32, so this demands their bits."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{where}/{key} is missing"
            if key == "nonfinite" and isinstance(value, list):
                assert sorted(actual[key]) == sorted(value), where
            elif key == "loss" and type(value) is float:  # torch's sum, in the processor's order.
                assert actual[key] == pytest.approx(value, rel=1e-4), where
            else:
                assert_covers(actual[key], value, f"{where}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), where
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_covers(*pair, f"{where}/{index}")
    elif type(expected) is float:
        assert actual == pytest.approx(expected, rel=1e-12), where
    else:
        assert actual == expected, where


def _store(launch, sample, scratch):
    for name, steps in (("before", BEFORE), ("whole", ALL)):
        (scratch / name).mkdir()
        launch(folder=scratch / name, steps=steps)
    shutil.make_archive(sample, "zip", scratch / "before")
    shutil.copy(scratch / "whole" / LOG, sample.with_suffix(".jsonl"))
    sample.with_suffix(".json").write_text(json.dumps(_results(scratch / "whole")) + "\n")


def assert_resumes(launch, sample, scratch):
    """`launch(folder=, steps=)` calls `run_and_record` on each rank."""
    archive, folder = sample.with_suffix(".zip"), scratch / "resumed"
    if os.environ.get("GRADCLIP_STORE_SAMPLES") and not archive.exists():
        _store(launch, sample, scratch)
    shutil.unpack_archive(archive, folder)
    stored_log = (folder / LOG).read_bytes()
    launch(folder=folder, steps=AFTER)
    assert (folder / LOG).read_bytes().startswith(stored_log)
    assert_covers(logged_steps(folder / LOG), logged_steps(sample.with_suffix(".jsonl")))
    assert_covers(_results(folder), json.loads(sample.with_suffix(".json").read_text()))
