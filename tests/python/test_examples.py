"""The examples run."""

import json
import os
import runpy
import signal
import subprocess
import sys

import pytest
from accelerate.state import AcceleratorState

from gradclip._cli import main
from scripts import ROOT, output_of


@pytest.mark.parametrize("name", ["lightning", "fabric", "transformers", "accelerate"])
def test_frameworks_in_one_process(name, capsys):
    AcceleratorState._reset_state(reset_partial_state=True)
    runpy.run_path(str(ROOT / "examples" / "frameworks" / f"with_{name}.py"))
    assert "'clipped': True" in capsys.readouterr().out


def test_fairscale():
    assert output_of("frameworks/with_fairscale.py", ranks=2).count("'clipped': True") == 2


def test_the_demo_is_exact():
    output = output_of("demo.py", "--steps=3")
    assert "corrupted batch  clipped" in output and "gradclip 3 of 3 steps" in output


def test_ctrl_c_stops_the_demo_and_its_ranks():
    command = [sys.executable, ROOT / "examples/demo.py", "--steps=9999"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    ) as demo:
        next(line for line in demo.stdout if line.startswith("   1 "))
        os.killpg(demo.pid, signal.SIGINT)
        rest = demo.communicate(timeout=30)[0]  # Returns only once every rank has closed the pipe.
    assert (demo.returncode, "Stopped." in rest, "Traceback" in rest) == (130, True, False)


def test_spikes(tmp_path, capsys):
    log, picture = tmp_path / "steps.jsonl", tmp_path / "spikes.png"
    output = output_of("spikes.py", picture, "--log", log, OMP_NUM_THREADS="1")
    assert "corrupted batches: 1120 1190 1191 1192 1350\n" in output and "spikes: 5," in output
    assert picture.stat().st_size > 1000
    assert main(["report", str(log), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    spikes = sorted((s["step"], s["fields"]["batch"], s["skip_reason"]) for s in summary["spikes"])
    assert spikes == [(step, 1000 + step, "SkipSpikes") for step in (120, 190, 191, 192, 350)]
    assert all(spike["layers"] for spike in summary["spikes"])
    assert 10 < summary["warm_up_until"] < 100
    assert [shift["step"] for shift in summary["shifts"]] == [pytest.approx(260, abs=5)]
    assert summary["skipped"] < 30  # The lasting rise is soon accepted.
