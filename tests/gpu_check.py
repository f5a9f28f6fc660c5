"""Builds gradclip for this machine's GPU, tests it, and then times it. It needs no network.

tests/gpu_check.md lists what must be installed.

The tests run side by side. The timings come last, with the GPU to themselves. A job that fails or
runs out of time does not stop the others, unless it is the build.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import torch

ROOT = Path(__file__).resolve().parent.parent
SITE = ROOT / "build/gpu/site"
PARTS = ("build", "kernels", "sanitizer", "ranks", "adapters", "portable", "timings")

# Where the tests are. Nothing else in this file names a test's path.
GPU_TESTS = "tests/python/test_gpu.py"
TEST_FOLDERS = {
    "kernels": ["tests/python"],  # Without the files that "ranks" takes.
    "ranks": ["tests/python/ranks"],
    "adapters": ["tests/frameworks"],
    "portable": ["tests/python/local", "tests/python/clipper"],
}
NOT_HUGE = "not billion and not the_31"

PYTEST = [sys.executable, "-m", "pytest", "-v", "--tb=short", "--continue-on-collection-errors"]
PYTEST_RAN = (0, 1, 5)  # The exit statuses for "all passed", "some failed" and "none collected".
GRACE_SECONDS = 10  # For pytest to print its failures once it is interrupted.
SHARE_FOR_TESTS = 0.65  # Of the time that is left after the build, if timings follow.
SHOWN_LINES = 25  # Of each failure. The log has the rest.
SHOWN_FAILURES = 5  # Of each job. The others are only named.
IMPORT_ERROR = re.compile(r"(?:Import|ModuleNotFound|PackageNotFound)Error:\s+(?:E\s+)*(.*)")

SELF_TEST = """
import sys
from gradclip._backend import info
paths = info.device_paths()
for device, path in paths.items():
    print(f"{device}: {path}")
sys.exit(any("portable" in path for path in paths.values()))
"""


class Job(NamedTuple):
    name: str
    command: list[str]
    obstacle: str = ""  # Why this machine cannot run the job.
    shows_output: bool = False  # Whether its output is printed even if it passes.


class PytestResults(NamedTuple):
    passed: int
    failures: dict[str, str]  # Each failed test's name and traceback.
    skips: Counter[str]  # How many tests were skipped for each reason.


def missing_package(traceback: str) -> str | None:
    """Returns the package whose absence caused a failure, or None if there is another cause.

    A machine with a GPU may have no network, so this check skips such tests. It reads the text,
    since an error on another rank arrives as text.
    """
    for message in IMPORT_ERROR.findall(traceback):
        if module := re.match(r"No module named '(\w+)'", message):
            if module[1] != "gradclip" and find_spec(module[1]) is None:
                return module[1]
            continue
        # Frameworks report an optional package in their own words, as Lightning does jsonargparse.
        for package in sorted(required_packages().intersection(re.findall(r"[\w-]+", message))):
            try:
                metadata.version(package)
            except metadata.PackageNotFoundError:
                return package
    return None


def required_packages() -> set[str]:
    """Returns the names in the project's requirements files."""
    texts = (path.read_text() for path in (ROOT / "requirements").glob("*.txt"))
    return {name for text in texts for name in re.findall(r"^\w[\w-]*", text, re.MULTILINE)}


def read_results(report: Path) -> PytestResults:
    """Reads pytest's JUnit report."""
    passed = 0
    failures = {}
    skips: Counter[str] = Counter()
    for case in ElementTree.parse(report).iter("testcase"):
        faults = [child for child in case if child.tag in ("failure", "error")]
        traceback = "\n".join(fault.text or "" for fault in faults)
        skipped = case.find("skipped")
        if package := missing_package(traceback):
            skips[f"{package} is not installed"] += 1
        elif faults:
            failures[f"{case.get('classname')}::{case.get('name')}"] = traceback
        elif skipped is not None:
            skips[skipped.get("message", "")] += 1
        else:
            passed += 1
    return PytestResults(passed, failures, skips)


def last_lines(text: str) -> str:
    return "\n".join(text.splitlines()[-SHOWN_LINES:])


def describe(results: PytestResults) -> tuple[str, list[str]]:
    """Returns a pytest job's outcome, and the details that are printed below it."""
    outcome = "passed"
    if results.failures:
        outcome = "FAILED"
    elif results.passed == 0:
        outcome = "not run"
    outcome += f": {results.passed} passed, {len(results.failures)} failed"
    outcome += f", {results.skips.total()} skipped"
    details = [f"skipped {count}: {reason}" for reason, count in results.skips.items()]
    for number, (name, traceback) in enumerate(results.failures.items()):
        details.append(f"failed: {name}")
        if number < SHOWN_FAILURES:
            details.append(textwrap.indent(last_lines(traceback), "    "))
    return outcome, details


class Runner:
    """Runs jobs until a deadline. Each line is saved at once, in case the machine goes away."""

    def __init__(self, results, seconds):
        results.mkdir(parents=True, exist_ok=True)
        self._log = (results / "log.txt").open("w", buffering=1)
        self._summary = (results / "summary.txt").open("w", buffering=1)
        self._lock = threading.Lock()
        self.deadline = time.monotonic() + seconds - GRACE_SECONDS
        self.failed = []
        self.not_run = []

    def run(self, job, deadline=float("inf")):
        """Runs the job, until its own deadline at most, and returns whether it passed."""
        start = time.monotonic()
        details = []
        if job.obstacle:
            outcome = f"not run: {job.obstacle}"
        elif start >= min(deadline, self.deadline):
            outcome = "FAILED: no time was left"
        else:
            outcome, details = self._execute(job, deadline)
        if outcome.startswith("FAILED"):
            self.failed.append(job.name)
        if outcome.startswith("not run"):
            self.not_run.append(job.name)
        heading = f"{job.name}: {outcome} ({time.monotonic() - start:.0f} s)"
        self.say("\n".join([heading, *(textwrap.indent(text, "    ") for text in details if text)]))
        return outcome.startswith("passed")

    def say(self, text):
        with self._lock:
            print(text, flush=True)
            print(text, file=self._summary)

    def _execute(self, job, deadline):
        """Returns the job's outcome, and the details that are printed below it."""
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.xml")
            command = job.command
            if "pytest" in command:
                command = [*command, f"--junitxml={report}"]
            status, output = self._run_process(job.name, command, deadline)
            if status in PYTEST_RAN and report.exists():
                return describe(read_results(report))
        if not job.shows_output:
            output = "" if status == 0 else last_lines(output)
        if status is None:
            return "FAILED: out of time", [output]
        if status != 0:
            return f"FAILED with status {status}", [output]
        return "passed", [output]

    def _run_process(self, name, command, deadline):
        """Returns the exit status, which is None if the time ran out, and the output."""
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        output = []
        reader = threading.Thread(target=self._copy, args=(name, process.stdout, output))
        reader.start()
        try:
            while process.poll() is None and time.monotonic() < min(deadline, self.deadline):
                time.sleep(0.1)
        finally:
            status = process.poll()
            stop(process)
        reader.join(GRACE_SECONDS)
        return status, "\n".join(output)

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


def self_test_job(device):
    obstacle = "" if device == "cuda" else "it needs a GPU"
    return Job("self-test", [sys.executable, "-c", SELF_TEST], obstacle, shows_output=True)


def timings_job(results, trial, obstacle):
    command = [sys.executable, "-m", "gradclip", "bench", "gpu", "--rounds=5"]
    command.append(f"--json={results / 'timings.json'}")
    if trial:
        command.append("--trial")
    return Job("timings", command, obstacle, shows_output=True)


def sanitizer_jobs(device):
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
    program = shutil.which("compute-sanitizer", path=folders)
    obstacle = ""
    if device != "cuda" or program is None:
        obstacle = "it needs a GPU and compute-sanitizer"
    # Without torch's cache, an allocation ends where its tensor does.
    sanitizer = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", program, "--error-exitcode", "99"]
    sanitizer += ["--report-api-errors", "no", "--kernel-name", "kns=gradclip"]
    tests = [*PYTEST, GPU_TESTS, "-k", "bits_of_the_cpu"]
    tools = ("memcheck", "racecheck", "synccheck")
    return [Job(tool, [*sanitizer, "--tool", tool, *tests], obstacle) for tool in tools]


def marked_files(part):
    """Finds a part's files without importing them, since their frameworks may be missing."""
    folders = TEST_FOLDERS[part]
    paths = sorted(path for folder in folders for path in (ROOT / folder).rglob("test_*.py"))
    return [path.relative_to(ROOT) for path in paths if "mark.any_device" in path.read_text()]


def file_jobs(paths, trial, portable=False, obstacle=""):
    """Each file has its own process, since a fault on the GPU fails a process's later calls."""
    jobs = []
    for path in paths:
        name, command = path.as_posix().removeprefix("tests/"), [*PYTEST, "-m", "any_device", path]
        filters = [NOT_HUGE] if trial else []
        if portable:
            name, command = f"{name}, portable", ["env", "GRADCLIP_CUDA_KERNELS=0", *command]
            filters.append("not test_ties")  # That path promises no last bit.
        jobs.append(Job(name, [*command, "-k", " and ".join(filters)], obstacle))
    return jobs


def jobs_by_part(device, trial):
    """Returns the parts that can run side by side, the most important first."""
    adapters = marked_files("adapters")
    ranks = marked_files("ranks")
    others = [path for path in marked_files("kernels") if path not in ranks]
    on_both_paths = marked_files("portable")
    no_gpu = "" if device == "cuda" else "it needs a GPU"
    return {
        "kernels": file_jobs(others, trial),
        "sanitizer": sanitizer_jobs(device),
        "ranks": file_jobs(ranks, trial, obstacle=no_gpu),
        "adapters": file_jobs(adapters, trial),
        "portable": file_jobs(on_both_paths, trial, portable=True, obstacle=no_gpu),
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


def run_side_by_side(runner, jobs, processes, deadline):
    # Without the limit, each job would take every core.
    jobs = [job._replace(command=["env", "OMP_NUM_THREADS=2", *job.command]) for job in jobs]
    with ThreadPoolExecutor(processes) as pool:
        try:
            list(pool.map(lambda job: runner.run(job, deadline), jobs))
        except KeyboardInterrupt:
            runner.deadline = 0  # Stops the jobs that still run.
            raise


def run_parts(runner, parts, arguments):
    """Runs the build, the self-test, the tests and the timings, in that order."""
    device, results = arguments.device, arguments.results.resolve()
    trial = arguments.trial or device == "cpu"
    if "timings" in parts:
        (results / "timings.json").unlink(missing_ok=True)
    if "build" in parts:
        shutil.rmtree(SITE, ignore_errors=True)
        if not runner.run(build_job(device)):
            return
    runner.run(self_test_job(device))
    obstacle = ""
    if runner.failed:
        obstacle = "the self-test failed, so the kernels would not be what is timed"

    deadline = runner.deadline
    if "timings" in parts and not obstacle:
        deadline -= (1 - SHARE_FOR_TESTS) * (deadline - time.monotonic())
    by_part = jobs_by_part(device, trial)
    jobs = [job for part in by_part if part in parts for job in by_part[part]]
    run_side_by_side(runner, jobs, arguments.jobs, deadline)
    if "timings" in parts:
        runner.run(timings_job(results, trial, obstacle))


def main():
    arguments = parse_arguments()
    parts, device, results = arguments.parts or PARTS, arguments.device, arguments.results.resolve()
    paths = [str(SITE), str(ROOT / "tests/support"), os.environ.get("PYTHONPATH")]
    os.environ.update(PYTHONPATH=os.pathsep.join(filter(None, paths)), PYTHONUNBUFFERED="1")
    os.environ.update(GRADCLIP_TEST_DEVICE=device, GRADCLIP_CUDA_KERNELS="1")
    if device == "cpu":
        os.environ.update(CUDA_VISIBLE_DEVICES="")

    print(f"The results go to {results}", flush=True)
    runner = Runner(results, 60 * arguments.minutes)
    try:
        run_parts(runner, parts, arguments)
    except KeyboardInterrupt:
        return 130
    if runner.not_run:
        runner.say(f"These jobs did not run, or skipped every test: {', '.join(runner.not_run)}")
    if runner.failed:
        runner.say(f"These jobs FAILED: {', '.join(runner.failed)}. log.txt has all their output.")
        return 1
    runner.say("No job failed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
