"""The examples run."""

import os
import runpy
import signal
import subprocess
import sys

import pytest
from accelerate.state import AcceleratorState

from scripts import ROOT, output_of


@pytest.mark.parametrize("name", ["lightning", "fabric", "transformers", "accelerate"])
def test_frameworks_in_one_process(name, capsys):
    AcceleratorState._reset_state(reset_partial_state=True)
    runpy.run_path(ROOT / "examples" / "frameworks" / f"with_{name}.py")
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


def test_spikes(tmp_path):
    assert output_of("spikes.py", tmp_path / "losses.png", "--steps=20").count("final loss") == 3
    assert (tmp_path / "losses.png").stat().st_size > 1000
