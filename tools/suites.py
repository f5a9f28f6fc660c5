"""Which Python tests run in which environment. Each suite is a nox session of the same name.

tests/python/test_suites.py checks that every test file is in the `tests` of some suite.
"""

from dataclasses import dataclass
from pathlib import Path

from environments import OLD_DEEPSPEEDS, ROOT


@dataclass(frozen=True)
class Suite:
    """One run of pytest. Files are given as glob patterns, relative to tests/.

    Attributes:
        summary: What `nox --list` says about the session.
        tests: The files whose tests all run here.
        without: Files that `tests` matches, but that belong to another suite.
        repeats: Files of other suites, from which some tests run again here.
        keywords: pytest's `-k` expression, which chooses among the tests of `repeats`.
        any_device: Whether only the tests with that marker run.
        environment: A key of `environments.ENVIRONMENTS`, or None for `.venv`.
        simulated_gpu: Whether the tests run under tests/gpu_sim/run.
        cuda_kernels: False makes CUDA tensors take the path that uses only torch's operators.
        quick: Whether `make test` runs the suite.
        options: More options for pytest.
        requires: The session that builds what the suite needs.
    """

    summary: str
    tests: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    repeats: tuple[str, ...] = ()
    keywords: str = ""
    any_device: bool = False
    environment: str | None = None
    simulated_gpu: bool = False
    cuda_kernels: bool = True
    quick: bool = False
    options: tuple[str, ...] = ()
    requires: str = "build"

    def own_files(self) -> list[Path]:
        """Returns the files whose tests all run in this suite."""
        others = matching_files(self.without)
        return [path for path in matching_files(self.tests) if path not in others]

    def files(self) -> list[Path]:
        """Returns all files that pytest is given."""
        return self.own_files() + matching_files(self.repeats)

    def selection(self) -> str:
        """Returns the `-k` expression for the whole run, which leaves out none of its own files."""
        if not self.keywords:
            return ""
        return " or ".join([*(path.name for path in self.own_files()), f"({self.keywords})"])


def matching_files(patterns: tuple[str, ...]) -> list[Path]:
    """Returns the files that the patterns match, relative to the repository's root.

    Raises:
        FileNotFoundError: If a pattern matches nothing, as after a file has been renamed.
    """
    files = []
    for pattern in patterns:
        matches = sorted((ROOT / "tests").glob(pattern))
        if not matches:
            raise FileNotFoundError(f"tools/suites.py names tests/{pattern}, which does not exist")
        files += [path.relative_to(ROOT) for path in matches]
    return files


def _frameworks(*folders: str) -> tuple[str, ...]:
    return tuple(f"frameworks/{folder}/test_*.py" for folder in folders)


_IN_VENV = _frameworks(
    "accelerate", "common", "deepspeed", "lightning", "optimizers", "transformers"
)
_ON_RANKS = ("python/ranks/test_*.py", "python/release/test_*.py")
_MEGATRON = "frameworks/megatron/test_megatron.py"
_MEGATRON_NEWEST = "frameworks/megatron/test_megatron_newest.py"
_TORCHTITAN = "frameworks/torchtitan/test_torchtitan.py"
_VERL_ENGINES = "frameworks/verl/test_verl_engines.py"
_XLA_FRAMEWORKS = "frameworks/xla/test_xla_frameworks.py"
# Leaves out the tests with gigabytes of values.
_NOT_HUGE = "not billion and not the_31"
# The pytest plugin of .venv's huggingface_hub does not exist in the older version that verl needs.
_NO_HUB_PLUGIN = ("-p", "no:huggingface_hub")

# The longest come first, so that parallel sessions end at about the same time.
SUITES = {
    "frameworks": Suite(
        "Accelerate, DeepSpeed, Lightning, Transformers and plain optimizers.",
        tests=_IN_VENV,
        quick=True,
    ),
    "python": Suite(
        "The functions, the Clipper, the command line, the examples and the docs' snippets.",
        tests=("python/**/test_*.py",),
        without=_ON_RANKS,
        quick=True,
    ),
    "ranks": Suite(
        "Sharded and replicated gradients on real processes, and what releases have stored.",
        tests=_ON_RANKS,
        quick=True,
    ),
    "megatron": Suite(
        "Megatron-Core on four ranks.",
        tests=_frameworks("megatron"),
        without=(_MEGATRON_NEWEST,),
        environment="trainers",
    ),
    "packages": Suite(
        "The wheels and a source install in clean environments, and CMake's refusals.",
        tests=("packaging/test_*.py",),
        requires="wheels",
    ),
    "gpu-sim-python": Suite(
        "The tests of tests/python that are marked any_device, on the simulated GPU.",
        repeats=("python/**/test_*.py",),
        keywords=_NOT_HUGE,
        any_device=True,
        simulated_gpu=True,
    ),
    "gpu-sim-frameworks": Suite(
        "The frameworks' tests that are marked any_device, on the simulated GPU.",
        repeats=(*_IN_VENV, "frameworks/torchrec/test_torchrec_optimizer.py"),
        any_device=True,
        environment="torchrec-optimizers",
        simulated_gpu=True,
    ),
    "torchtitan": Suite(
        "torchtitan on four ranks.", tests=_frameworks("torchtitan"), environment="trainers"
    ),
    "gpu-sim-trainers": Suite(
        "Megatron-Core and torchtitan on the simulated GPU.",
        repeats=(_MEGATRON, _TORCHTITAN),
        any_device=True,
        environment="trainers",
        simulated_gpu=True,
    ),
    "deepspeed-slow": Suite(
        "DeepSpeed's compiled optimizers, experts, pipeline stages and tensor shards.",
        tests=_frameworks("deepspeed/slow"),
    ),
    "gpu-sim-kernels": Suite(
        "The tests that run only on the simulated GPU.",
        tests=("gpu_sim/test_*.py", *_frameworks("*/simulated_gpu")),
        simulated_gpu=True,
    ),
    "torchrec": Suite(
        "TorchRec, and the last Transformers 4.",
        tests=_frameworks("torchrec"),
        repeats=("frameworks/transformers/test_transformers*.py",),
        environment="torchrec",
    ),
    "xla": Suite(
        "torch_xla and optimum-habana, and the basics on the oldest supported torch.",
        tests=_frameworks("xla", "habana"),
        without=(_XLA_FRAMEWORKS,),
        repeats=(
            "frameworks/common/test_resuming.py",
            "python/local/test_cases.py",
            "python/local/test_errors.py",
            "python/clipper/test_step.py",
            "python/ranks/test_layouts.py",
        ),
        keywords=_NOT_HUGE,
        environment="xla",
    ),
    "recipes": Suite(
        "The recipes of the docs, and the example that traces TRL.",
        tests=_frameworks("recipes"),
        environment="recipes",
    ),
    "gpu-sim-verl": Suite(
        "verl's engines, which need a GPU.",
        tests=(_VERL_ENGINES,),
        environment="verl",
        simulated_gpu=True,
        options=_NO_HUB_PLUGIN,
    ),
    "megatron-newest": Suite(
        "What the newest Megatron-Core has added.",
        tests=(_MEGATRON_NEWEST,),
        repeats=(_MEGATRON,),
        keywords="refusals",
        environment="megatron-newest",
    ),
    "gpu-sim-megatron-newest": Suite(
        "The newest Megatron-Core on the simulated GPU.",
        repeats=(_MEGATRON_NEWEST,),
        any_device=True,
        environment="megatron-newest",
        simulated_gpu=True,
    ),
    "megatron-oldest": Suite(
        "The oldest supported Megatron-Core.",
        repeats=(_MEGATRON,),
        keywords="(layout and tp+pp) or (pass_between and chained) or refusals",
        environment="megatron-oldest",
    ),
    "torchtitan-newest": Suite(
        "The newest supported torchtitan.",
        repeats=(_TORCHTITAN,),
        keywords="(rough and pp+ep) or pass_between or balance or command_line or refusals",
        environment="torchtitan-newest",
    ),
    "xla-frameworks": Suite(
        "Lightning, Fabric, Accelerate and Transformers on XLA.",
        tests=(_XLA_FRAMEWORKS,),
        environment="xla",
    ),
    "gpu-sim-portable": Suite(
        "CUDA tensors without gradclip's kernels, on the simulated GPU.",
        repeats=(
            "python/local/test_*.py",
            "python/clipper/test_step.py",
            "python/clipper/test_rules.py",
        ),
        keywords=f"{_NOT_HUGE} and not test_ties",  # That path does not promise the last bit.
        any_device=True,
        simulated_gpu=True,
        cuda_kernels=False,
    ),
    "verl": Suite(
        "verl's plugin.",
        tests=_frameworks("verl"),
        without=(_VERL_ENGINES,),
        environment="verl",
        options=_NO_HUB_PLUGIN,
    ),
    **{
        name: Suite(
            "An older DeepSpeed.", tests=_frameworks("deepspeed/old_versions"), environment=name
        )
        for name in OLD_DEEPSPEEDS
    },
    "axolotl": Suite("axolotl's plugin.", tests=_frameworks("axolotl"), environment="axolotl"),
    "hosts": Suite("Two hosts, as network namespaces. It needs root.", tests=("hosts/test_*.py",)),
}
