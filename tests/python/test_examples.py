"""The examples run, across two hosts too."""

import os
import re
import runpy
import signal
import subprocess
import sys

import pytest
from accelerate.state import AcceleratorState

from scripts import ROOT, TORCHRUN, output_of


@pytest.mark.parametrize("name", ["lightning", "fabric", "transformers", "accelerate"])
def test_frameworks_in_one_process(name, capsys):
    AcceleratorState._reset_state(reset_partial_state=True)
    runpy.run_path(ROOT / "examples" / "frameworks" / f"with_{name}.py")
    assert "'clipped': True" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["deepspeed", "fairscale"])
def test_frameworks_on_two_ranks(name):
    # Without ninja on the path, DeepSpeed does not stop to compile its shared-memory operator.
    output = output_of(f"frameworks/with_{name}.py", ranks=2, DS_ACCELERATOR="cpu", PATH="")
    assert output.count("'clipped': True") == 2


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


@pytest.fixture
def hosts():
    """Two network namespaces, joined by a cable."""
    if os.geteuid() != 0:
        pytest.skip("a second host takes a second machine, or root to make a network namespace")
    names = [f"gradclip{os.getpid()}{end}" for end in "ab"]
    steps = [f"netns add {name}" for name in names]
    steps.append(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
    for i, name in enumerate(names):
        steps += [f"-n {name} addr add 10.77.0.{i + 1}/24 dev wire"]
        steps += [f"-n {name} link set {link} up" for link in ("wire", "lo")]
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "del", name], check=False)


def test_two_hosts(hosts):
    options = ["--nnodes=2", "--nproc-per-node=2", "--master-addr=10.77.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "wire", "CUDA_VISIBLE_DEVICES": ""}
    nodes = [
        subprocess.Popen(
            [
                "ip",
                "netns",
                "exec",
                host,
                *TORCHRUN,
                *options,
                f"--node-rank={i}",
                ROOT / "examples/multi_node.py",
            ],
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )
        for i, host in enumerate(hosts)
    ]
    try:
        output = "".join(node.communicate(timeout=200)[0] for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    rows = re.findall(r"step (\d): norm (\S+), gathered (\S+)", output)
    assert len(rows) == 12 and len(set(rows)) == 3
    assert all(norm == gathered for _, norm, gathered in rows)
