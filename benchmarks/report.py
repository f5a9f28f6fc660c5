"""Times `gradclip report` and `gradclip compare` on long logs: python -m benchmarks.report

Each command runs in a process of its own, and is charged its user and system CPU time. The logs
are written to a temporary folder, and take about 1 GB for a million steps.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

LAYERS = ("embedding", "blocks.0", "blocks.1", "blocks.2", "blocks.3", "head")
WIDE_LAYERS, WIDE_STEPS = 2000, 1000
UNROUNDED_STEPS = 30_000


def step_log_line(step: int, norm: float) -> str:
    """Returns a line of gradclip's log with six layers, as a Clipper with `layers=` writes it."""
    norms = [repr(norm * (index + 1) / 91**0.5) for index in range(len(LAYERS))]
    layers = [f'"{name}":{value}' for name, value in zip(LAYERS, norms, strict=True)]
    largest = [f'"{name}.weight":{value}' for name, value in zip(LAYERS, norms, strict=True)]
    return (
        f'{{"version":1,"step":{step},"grad_norm":{norm},"limit":10.0,"factor":1.0,"clipped":false,'
        f'"skipped":false,"nonfinite":[],"largest":{{{",".join(largest[:0:-1])}}},'
        f'"layers":{{{",".join(layers)}}},"grew":{{{",".join(layers[:3])}}},'
        f'"fields":{{"loss":{norms[0]},"batch":{step}}}}}\n'
    )


def printed_line(step: int, norm: float) -> str:
    """Returns a line like torchtitan's, with a prefix, a time and colors."""
    return (
        f"[rank0]:2026-01-02 10:{step // 60 % 60:02}:{step % 60:02},123 - INFO - \x1b[31mstep: "
        f"{step:2}  \x1b[32mloss: {2 + norm:7.4f}  \x1b[33mgrad_norm: {norm:7.4f}  \x1b[36mtps: "
        f"{7000 + step % 999:,}  lr: {1 / (1000 + step):.3e}\x1b[39m\n"
    )


def csv_line(step: int, norm: float) -> str:
    """Returns a row with the step, the loss and the norm."""
    return f"{step},{2 + norm},{norm}\n"


def json_line(step: int, norm: float) -> str:
    """Returns a line of JSON, as a training loop may write it."""
    return f'{{"step":{step},"loss":{2 + norm},"grad_norm":{norm},"lr":0.0001}}\n'


def wide_csv_line(step: int, norm: float) -> str:
    """Returns a row with the step, the norm and the norms of many layers."""
    return f"{step},{norm}" + f",{norm / WIDE_LAYERS**0.5:.6f}" * WIDE_LAYERS + "\n"


def unrounded_line(step: int, norm: float) -> str:
    """Returns a printed line whose numbers' lengths differ from those in nearly all other lines."""
    generator = random.Random(step)
    metrics = "".join(
        f" | {name} {round(generator.uniform(0, 200), generator.randrange(1, 9))}"
        for name in ("lr", "tps", "mfu", "memory", "accuracy", "perplexity")
    )
    return f"step {step} | loss {2 + norm} | grad_norm {norm}{metrics}\n"


def write(path: Path, steps: int, line: Callable[[int, float], str], header: str = "") -> Path:
    """Writes a log with noisy norms, and a spike in every 10,000 steps."""
    generator = random.Random(0)
    with path.open("w") as file:
        file.write(header)
        for step in range(1, steps + 1):
            level = 8 if step % 10_000 == 5000 else 1
            file.write(line(step, level * generator.lognormvariate(0, 0.1)))
    return path


def measure(name: str, *arguments: str | Path) -> None:
    """Runs the command, and prints its CPU time and its peak memory."""
    command = [sys.executable, "-m", "gradclip", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{' '.join(command)} failed")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000
    print(f"{name:36} {seconds:6.1f} s {megabytes:6.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder:
        printed = write(Path(folder, "train.out"), steps, printed_line)
        measure("report, printed text", "report", printed)
        table = write(Path(folder, "metrics.csv"), steps, csv_line, "step,loss,grad_norm\n")
        measure("report, CSV", "report", table)
        rows = write(Path(folder, "metrics.jsonl"), steps, json_line)
        measure("report, JSON Lines", "report", rows)
        unrounded = write(Path(folder, "unrounded.out"), UNROUNDED_STEPS, unrounded_line)
        measure(f"report, {UNROUNDED_STEPS:,} unrounded lines", "report", unrounded)
        layers = "".join(f",grad_norm/layer.{index}" for index in range(WIDE_LAYERS))
        header = f"step,grad_norm{layers}\n"
        wide = write(Path(folder, "layers.csv"), WIDE_STEPS, wide_csv_line, header)
        measure(f"report, CSV of {WIDE_STEPS:,} x {WIDE_LAYERS:,} layers", "report", wide)
        log = write(Path(folder, "steps.jsonl"), steps, step_log_line)
        measure(f"report, gradclip's log ({log.stat().st_size / 1e6:.0f} MB)", "report", log)
        # Runs that agree are the worst case, since every layer of every step must be compared.
        measure("compare, gradclip's logs", "compare", log, log)


if __name__ == "__main__":
    main()
