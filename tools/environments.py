"""The Python environments of the nox sessions, which are created on first use.

`.venv` holds requirements/test.txt and the one build of gradclip. Only the Makefile changes it.
Every other environment lies in build/environments, and is complete before a session uses it.
Most are layers: they hold only the packages that differ from their base, and import the rest from
there. So torch is installed, and compiled to bytecode, once for each of its versions.
"""

import fcntl
import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
FOLDER = ROOT / "build" / "environments"
REQUIREMENTS = ROOT / "requirements"
EXCLUDES = f"--excludes={REQUIREMENTS / 'excluded.txt'}"
# Other requirements files include these, or are resolved against them.
COMMON_FILES = ("demo.txt", "excluded.txt", "pytest.txt", "test.txt")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps parallel sessions from writing to `folder` at the same time."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def uv(*arguments: str | Path) -> str:
    """Runs uv, and returns what it prints."""
    return subprocess.check_output([VENV / "bin" / "uv", *arguments], text=True, cwd=ROOT)


def site_packages(prefix: Path) -> Path:
    """Returns the folder of a virtual environment's packages."""
    return Path(sysconfig.get_path("purelib", scheme="venv", vars={"base": str(prefix)}))


def prefix_of(name: str | None) -> Path:
    """Returns an environment's folder, and creates the environment if it is missing or outdated.

    Args:
        name: A key of `ENVIRONMENTS`, or None for `.venv`.
    """
    if name is None:
        return VENV
    environment, prefix = ENVIRONMENTS[name], FOLDER / name
    base = prefix_of(environment.base)
    record, wanted = prefix / "created_from.txt", environment.description(prefix)
    with locked(prefix):
        if not record.exists() or record.read_text() != wanted:
            print(f"Creating {prefix.relative_to(ROOT)}", flush=True)
            uv("venv", "--quiet", "--clear", f"--python={VENV / 'bin' / 'python'}", prefix)
            environment.install(prefix, base)
            record.write_text(wanted)
    return prefix


@dataclass(frozen=True)
class Environment:
    """The packages of one environment.

    Attributes:
        requirements: A file in requirements/, or one package such as "deepspeed==0.15.0".
        base: The environment that supplies all other packages, or None for `.venv`.
        standalone: Whether the environment has no base.
        gradclip: Whether a standalone environment gets links to `.venv`'s build of gradclip.
        dependencies: Whether a layer also gets the dependencies that its base lacks.
        options: More options for `uv pip install`.
        remove: A file to delete from the installed packages.
    """

    requirements: str
    base: str | None = None
    standalone: bool = False
    gradclip: bool = False
    dependencies: bool = False
    options: tuple[str, ...] = ()
    remove: str | None = None

    def description(self, prefix: Path) -> str:
        """Returns all that the environment's contents depend on."""
        paths = [REQUIREMENTS / name for name in (self.requirements, *COMMON_FILES)]
        texts = [path.read_text() for path in paths if path.exists()]
        if self.gradclip:
            texts += map(str, metadata.files("gradclip") or [])
        return "\n".join([repr(self), str(prefix), *texts])

    def install(self, prefix: Path, base: Path) -> None:
        """Fills the empty environment at `prefix`."""
        install = ["pip", "install", "--quiet", f"--python={prefix}", *self.options]
        file = REQUIREMENTS / self.requirements
        if self.standalone:
            uv(*install, EXCLUDES, "-r", file)
            if self.gradclip:
                _link_gradclip(prefix)
            return
        if self.dependencies:
            uv(*install, "--no-deps", *_missing_packages(file, base, prefix / "resolved.txt"))
        elif file.suffix == ".txt":
            uv(*install, "--no-deps", "-r", file)
        else:
            uv(*install, "--no-deps", self.requirements)
        if self.remove:
            (site_packages(prefix) / self.remove).unlink()
        add_base = f"import site; site.addsitedir({str(site_packages(base))!r})\n"
        (site_packages(prefix) / "base.pth").write_text(add_base)


def _missing_packages(requirements: Path, base: Path, resolved: Path) -> list[str]:
    """Resolves a requirements file, and returns the pinned packages that `base` does not have."""
    installed = uv("pip", "freeze", "--exclude-editable", f"--python={base}")
    resolved.write_text(installed)  # uv prefers the versions that its output file already has.
    options = ["--quiet", "--no-header", "--no-annotate", EXCLUDES, f"--python={base}"]
    uv("pip", "compile", *options, f"--output-file={resolved}", requirements)
    return sorted(set(resolved.read_text().splitlines()) - set(installed.splitlines()))


def _link_gradclip(prefix: Path) -> None:
    """Links the files of `.venv`'s gradclip into `prefix`. One build serves every torch."""
    for file in metadata.files("gradclip") or []:
        if file.parts[0] != "..":  # That one is the `gradclip` command, which names .venv's Python.
            link = site_packages(prefix) / file
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(site_packages(VENV) / file)


def pin(package: str, file: str) -> str:
    """Returns the line of requirements/`file` that pins the package."""
    lines = (REQUIREMENTS / file).read_text().splitlines()
    return next(line for line in lines if line.startswith(f"{package}=="))


OLD_DEEPSPEEDS = ("deepspeed-0.15.0", "deepspeed-0.18.0", "deepspeed-0.19.9")

ENVIRONMENTS = {
    "docs": Environment("docs.txt", standalone=True),
    "axolotl": Environment("axolotl.txt"),
    "trainers": Environment("trainers.txt", dependencies=True),
    "megatron-oldest": Environment("megatron-oldest.txt", base="trainers"),
    "megatron-newest": Environment(
        "megatron-newest.txt", base="trainers", options=("--python-version=3.12",)
    ),
    "torchtitan-newest": Environment("torchtitan-newest.txt", base="trainers"),
    "recipes": Environment("recipes.txt", base="trainers"),
    "verl": Environment("verl.txt", base="trainers"),
    "torchrec": Environment("torchrec.txt", standalone=True, gradclip=True),
    # TorchRec's optimizers on .venv's torch. Its __init__ imports FBGEMM, which needs another.
    "torchrec-optimizers": Environment(
        pin("torchrec", "torchrec.txt"), remove="torchrec/__init__.py"
    ),
    "xla": Environment("xla.txt", standalone=True, gradclip=True),
    **{name: Environment(name.replace("-", "=="), base="xla") for name in OLD_DEEPSPEEDS},
}
