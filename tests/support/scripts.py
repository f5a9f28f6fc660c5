"""Runs the examples as a user would."""

import os
import subprocess
import sys
from pathlib import Path

from ranks import free_port

ROOT = Path(__file__).parents[2]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


def output_of(example, *arguments, ranks=0, **environment):
    launch = [sys.executable]
    if ranks:
        launch = [*TORCHRUN, f"--nproc-per-node={ranks}", f"--master-port={free_port()}"]
    command = [*launch, ROOT / "examples" / example, *arguments]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=280, env={**os.environ, **environment}
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
