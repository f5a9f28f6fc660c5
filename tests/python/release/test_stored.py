"""What earlier releases stored opens whole, and a run resumed from it gives their numbers.

The samples in stored/ are from commit 8905399, and those in stored/799ec57/ from that commit.
"""

import json
import os
from functools import partial
from pathlib import Path

import pytest
import stored_framework_runs as frameworks
import stored_runs as runs

from gradclip._cli import main
from ranks import on_ranks
from stored import assert_covers, assert_resumes, run_and_record

STORED = Path(__file__).parent / "stored"
ALONE = {
    **{name: partial(runs.clipper_in_json, **options) for name, options in runs.CLIPPERS.items()},
    "own_rule_in_a_file": partial(runs.own_rule, storage=runs.FILE),
    "own_rule_in_dcp": partial(runs.own_rule, storage=runs.DCP),
    "optimizer_in_a_file": partial(runs.attached_optimizer, storage=runs.FILE),
    "optimizer_in_dcp": partial(runs.attached_optimizer, storage=runs.DCP),
    "list_of_optimizers": runs.list_of_optimizers,
    "pickled_clipper": runs.pickled_clipper,
    "pickled_optimizer": runs.pickled_optimizer,
    "lightning": partial(frameworks.lightning_trainer, as_callback=False),
    "lightning_callback": partial(frameworks.lightning_trainer, as_callback=True),
    "fabric": frameworks.lightning_fabric,
    "accelerate": frameworks.accelerate,
    "transformers": frameworks.transformers,
}
ON_TWO_RANKS = {
    "stages_in_files": partial(runs.stages, storage=runs.FILE),
    "stages_in_dcp": partial(runs.stages, storage=runs.DCP),
    "replicas": runs.replicas_that_differ,
    "fsdp2": runs.fsdp2,
    "fairscale": frameworks.fairscale,
}

pytestmark = pytest.mark.filterwarnings("ignore", "error:.*afresh")


@on_ranks(2)
def on_two_ranks(name, folder, steps):
    run_and_record(ON_TWO_RANKS[name], folder, steps)


@on_ranks(2, pool="deepspeed")
def under_deepspeed(folder, steps):
    run_and_record(frameworks.deepspeed, folder, steps)


@pytest.mark.parametrize("name", ALONE)
def test_one_process_resumes(name, tmp_path):
    assert_resumes(partial(run_and_record, ALONE[name]), STORED / name, tmp_path)


@pytest.mark.parametrize(
    "name", [*runs.CLIPPERS, "optimizer_in_dcp", "pickled_clipper", "pickled_optimizer"]
)
def test_one_process_resumes_from_799ec57(name, tmp_path):
    assert_resumes(partial(run_and_record, ALONE[name]), STORED / "799ec57" / name, tmp_path)


@pytest.mark.parametrize("name", ON_TWO_RANKS)
def test_two_ranks_resume(name, tmp_path):
    assert_resumes(partial(on_two_ranks, name=name), STORED / name, tmp_path)


def test_deepspeed_resumes(tmp_path):
    assert_resumes(under_deepspeed, STORED / "deepspeed", tmp_path)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("groups", "all"),
        ("stages_in_dcp", None),
        ("replicas", None),
        ("fabric", "optimizer_1"),
        ("accelerate", None),
        ("transformers", None),
    ],
)
def test_a_log_gives_the_same_report(name, key, capsys, monkeypatch):
    monkeypatch.chdir(STORED)
    assert main(["report", f"{name}.jsonl", "--json", *(["--key", key] if key else [])]) == 0
    summary, sample = capsys.readouterr().out, Path(f"{name}.report.json")
    if os.environ.get("GRADCLIP_STORE_SAMPLES") and not sample.exists():
        sample.write_text(json.dumps(json.loads(summary)) + "\n")
    assert_covers(json.loads(summary), json.loads(sample.read_text()))
