"""Lets these tests use the compilers and interpreters that tools/conda.py installs."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tools"))
