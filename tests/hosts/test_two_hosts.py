"""The multi-node example across two network namespaces. Making them takes root."""

import os
import re
import subprocess

import pytest

from scripts import ROOT, TORCHRUN


@pytest.fixture
def hosts():
    """Two network namespaces, joined by a cable."""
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
