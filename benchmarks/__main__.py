"""Runs benchmarks from the repository's root: python -m benchmarks PART..."""

import argparse
from pathlib import Path

from benchmarks import (
    diagnostics,
    distributed,
    frameworks,
    models,
    nan_causes,
    scaling,
    step,
    tracing,
    trainers,
    untuned_gradients,
)
from gradclip._cli.bench import local, run

PARTS = {
    "trainers": trainers.run,
    "local": local.run,
    "untuned_gradients": untuned_gradients.run,
    "scaling": scaling.run,
    "step": step.run,
    "models": models.run,
    "tracing": tracing.run,
    "diagnostics": diagnostics.run,
    "nan_causes": nan_causes.run,
    "distributed": distributed.run,
    "frameworks": frameworks.run,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("parts", nargs="+", choices=PARTS)
parser.add_argument("--rounds", type=int, default=9, help="timed calls of each contender")
parser.add_argument("--json", type=Path, metavar="FILE", help="also save all times")
arguments = parser.parse_args()
run({name: PARTS[name] for name in arguments.parts}, arguments.rounds, arguments.json)
