"""The example of tracing: TRL on two ranks, with a pretrained model."""

import json
import subprocess
import sys

from scripts import output_of


def test_the_report_names_exactly_the_poisoned_micro_batches(tmp_path):
    log = tmp_path / "steps.jsonl"
    output_of("poisoned_rows.py", log, ranks=2)
    command = [sys.executable, "-m", "gradclip", "report", "--json", log]
    steps = json.loads(subprocess.check_output(command))["blamed_steps"]
    blamed = [set(each["fields"]["rows"]) for step in steps for each in step["culprits"]]
    assert sorted(min(rows & {125, 130, 144}, default=-1) for rows in blamed) == [125, 130, 144]
