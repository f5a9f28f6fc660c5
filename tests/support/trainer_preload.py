"""Importing this makes the fork server import Megatron and torchtitan once, for all ranks."""

import multiprocessing
import os
from pathlib import Path

import ranks  # noqa: F401  (It sets a list of its own, which this one replaces.)

# The fork server does not inherit pytest's sys.path.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
)
multiprocessing.set_forkserver_preload(["pytest", "trainer_imports"])
