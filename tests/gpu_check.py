"""Builds gradclip for this machine's GPU, then times and tests it. It needs no network.

tests/gpu_check.md lists what must be installed.

The timings come first, with the card to themselves. The tests then run side by side. A part that
fails or runs out of time does not stop the others, unless it is the build.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

ROOT = Path(__file__).resolve().parent.parent
SITE = ROOT / "build/gpu/site"
PARTS = ("build", "timings", "kernels", "sanitizer", "ranks", "adapters", "portable")
PYTEST = [sys.executable, "-m", "pytest", "-v", "-ra", "--tb=short", "-p", "installed_only"]
NO_TESTS_COLLECTED = 5  # pytest's exit status when it has skipped a whole file.
GRACE_SECONDS = 10  # For pytest to print its failures once it is interrupted.

GPU_TESTS = "tests/python/test_gpu.py"
NOT_HUGE = "not billion and not the_31"
NOT_INSTALLED = re.compile(r"^SKIPPED .* (\w+) is not installed$")  # From installed_only.py.


class Job(NamedTuple):
    name: str
    command: list[str]
    obstacle: str = ""  # Why this machine cannot run it.


class Runner:
    """Runs jobs until a deadline. Each line is saved at once, in case the machine goes away."""

    def __init__(self, results, seconds):
        results.mkdir(parents=True, exist_ok=True)
        self._log = (results / "log.txt").open("w", buffering=1)
        self._summary = (results / "summary.txt").open("w", buffering=1)
        self._lock = threading.Lock()
        self.deadline = time.monotonic() + seconds - GRACE_SECONDS
        self.all_passed = True
        self.not_installed = set()

    def run(self, job, share=1.0):
        """The job may take this share of the time that is left."""
        start = time.monotonic()
        if job.obstacle:
            outcome = f"not run: {job.obstacle}"
        elif start >= self.deadline:
            outcome = "FAILED: no time was left"
        else:
            outcome = self._execute(job, start + share * (self.deadline - start))
        if outcome.startswith("FAILED"):
            self.all_passed = False
        self.say(f"{job.name}: {outcome} ({time.monotonic() - start:.0f} s)")

    def say(self, line):
        with self._lock:
            print(line, flush=True)
            print(line, file=self._summary)

    def _execute(self, job, deadline):
        process = subprocess.Popen(
            job.command,
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        output = []
        reader = threading.Thread(target=self._copy, args=(job.name, process.stdout, output))
        reader.start()
        try:
            while process.poll() is None and time.monotonic() < min(deadline, self.deadline):
                time.sleep(0.1)
        finally:
            late = process.poll() is None
            stop(process)
        reader.join(GRACE_SECONDS)
        lacking = {found[1] for found in map(NOT_INSTALLED.match, output) if found}
        self.not_installed.update(lacking)
        if late:
            remarks = ["FAILED: out of time"]
        elif process.returncode == 0:
            remarks = ["passed"]
        elif process.returncode == NO_TESTS_COLLECTED:
            remarks = ["not run"]
        else:
            remarks = [f"FAILED with status {process.returncode}"]
        # The last heading of pytest, or of the sanitizer, sums up.
        remarks += [line.strip("= ") for line in output if line.startswith("=")][-1:]
        if lacking:
            remarks.append(f"left out what needs {', '.join(sorted(lacking))}")
        return "; ".join(remarks)

    def _copy(self, name, lines, output):
        for line in lines:
            output.append(line.rstrip())
            with self._lock:
                print(f"{name}: {output[-1]}", file=self._log)


def stop(process):
    """Ends the process, and the ranks that it has started."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def build_job(device):
    major, minor = torch.cuda.get_device_capability() if device == "cuda" else (8, 0)
    command = ["env", f"CUDAARCHS={major}{minor}", sys.executable, "-m", "pip", "install", "."]
    command += ["--no-index", "--no-build-isolation", "--no-deps", f"--target={SITE}"]
    return Job(
        "build", [*command, "-Cbuild-dir=build/gpu/cmake", "-Ccmake.define.GRADCLIP_CUDA=ON"]
    )


def timings_job(results, trial):
    command = [sys.executable, "-m", "gradclip", "bench", "gpu", "--rounds=5"]
    command.append(f"--json={results / 'timings.json'}")
    if trial:
        command.append("--trial")
    return Job("timings", command)


def sanitizer_jobs(device):
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    program = shutil.which("compute-sanitizer", path=folders)
    obstacle = ""
    if device != "cuda" or program is None:
        obstacle = "it needs a GPU and compute-sanitizer"
    # Without torch's cache, an allocation ends where its tensor does.
    sanitizer = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", program, "--error-exitcode", "1"]
    sanitizer += ["--report-api-errors", "no", "--kernel-name", "kns=gradclip"]
    tests = [*PYTEST, GPU_TESTS, "-k", "bits_of_the_cpu"]
    tools = ("memcheck", "racecheck", "synccheck")
    return [Job(tool, [*sanitizer, "--tool", tool, *tests], obstacle) for tool in tools]


def marked_files(*folders):
    """The files are not imported to find the marker, since their frameworks may be missing."""
    paths = sorted(path for folder in folders for path in (ROOT / folder).rglob("test_*.py"))
    return [path.relative_to(ROOT) for path in paths if "mark.any_device" in path.read_text()]


def file_jobs(paths, trial, portable=False, obstacle=""):
    """Each file has its own process, since a fault on the card fails all later calls of one."""
    jobs = []
    for path in paths:
        name, command = path.as_posix().removeprefix("tests/"), [*PYTEST, "-m", "any_device", path]
        filters = [NOT_HUGE] if trial else []
        if portable:
            name, command = f"{name}, portable", ["env", "GRADCLIP_CUDA_KERNELS=0", *command]
            filters.append("not test_ties")  # That path promises no last bit.
        if "heavy" in path.parts and "deepspeed" in path.name:
            command.append("--noconftest")  # As in `make test-heavy`.
        jobs.append(Job(name, [*command, "-k", " and ".join(filters)], obstacle))
    return jobs


def jobs_by_part(device, trial):
    """The parts that can run side by side, the most wanted first."""
    adapters = marked_files("tests/python/frameworks", "tests/heavy")
    ranks = marked_files("tests/python/ranks")
    others = [path for path in marked_files("tests/python") if path not in adapters + ranks]
    on_both_paths = marked_files("tests/python/local", "tests/python/clipper")
    no_card = "" if device == "cuda" else "it needs a GPU"
    return {
        "kernels": file_jobs(others, trial),
        "sanitizer": sanitizer_jobs(device),
        "ranks": file_jobs(ranks, trial, obstacle=no_card),
        "adapters": file_jobs(adapters, trial),
        "portable": file_jobs(on_both_paths, trial, portable=True, obstacle=no_card),
    }


def parse_arguments():
    formatter = argparse.ArgumentDefaultsHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    option = parser.add_argument
    option("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; none means all")
    option("--results", type=Path, default=ROOT / "build/gpu/results", help="a folder for them")
    option("--minutes", type=float, default=9, help="stop what still runs after this long")
    option("--jobs", type=int, default=max(1, os.cpu_count() // 2), help="test processes at once")
    option("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tries this script")
    option("--trial", action="store_true", help="only tiny tensors, as for the stand-in GPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; the parts are {', '.join(PARTS)}")
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device; --device cpu tries this script without one")
    return arguments


def main():
    arguments = parse_arguments()
    parts, device, results = arguments.parts or PARTS, arguments.device, arguments.results.resolve()
    paths = [str(SITE), str(ROOT / "tests/support"), os.environ.get("PYTHONPATH")]
    os.environ.update(PYTHONPATH=os.pathsep.join(filter(None, paths)), PYTHONUNBUFFERED="1")
    os.environ.update(GRADCLIP_TEST_DEVICE=device, GRADCLIP_CUDA_KERNELS="1")
    if device == "cpu":
        os.environ.update(CUDA_VISIBLE_DEVICES="")

    runner = Runner(results, 60 * arguments.minutes)
    trial = arguments.trial or device == "cpu"
    print(f"The results go to {results}", flush=True)
    if "build" in parts:
        shutil.rmtree(SITE, ignore_errors=True)
        runner.run(build_job(device))
        if not runner.all_passed:
            return 1
    if "timings" in parts:
        (results / "timings.json").unlink(missing_ok=True)
        runner.run(timings_job(results, trial), share=0.4)

    os.environ.update(OMP_NUM_THREADS="2")  # Else each job would take every core.
    by_part = jobs_by_part(device, trial)
    jobs = [job for part in by_part if part in parts for job in by_part[part]]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        try:
            list(pool.map(runner.run, jobs))
        except KeyboardInterrupt:
            runner.deadline = 0
            return 130
    if runner.not_installed:
        runner.say(f"Not installed, and so left out: {', '.join(sorted(runner.not_installed))}")
    return 0 if runner.all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
