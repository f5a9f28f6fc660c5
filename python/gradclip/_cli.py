"""The `gradclip` command."""

import argparse
import platform
import sys
from collections.abc import Sequence
from importlib import metadata, util
from pathlib import Path

import torch

from gradclip._history.read import read
from gradclip._history.summary import Summary
from gradclip._info import __version__, build_info

_FRAMEWORKS = {"accelerate", "deepspeed", "fairscale", "lightning", "optimum-habana", "peft"}
_FRAMEWORKS |= {"pytorch-lightning", "torch-xla", "torchrec", "transformers"}
_PARTS = ("local", "step", "distributed", "frameworks", "scaling", "gpu")


def _info(arguments: argparse.Namespace) -> None:
    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    facts = {
        **build_info(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
        **{name: installed[name] for name in sorted(_FRAMEWORKS & installed.keys())},
    }
    for name, value in facts.items():
        print(f"{name}: {(', '.join(value) or 'none') if isinstance(value, list) else value}")


def _report(arguments: argparse.Namespace) -> None:
    log, picture = arguments.log, arguments.plot
    if picture and util.find_spec("matplotlib") is None:
        raise ValueError("--plot needs matplotlib: pip install 'gradclip[plot]'")
    if picture and picture.exists() and picture.samefile(log):
        raise ValueError("--plot names the log itself")
    summary = Summary()
    try:
        read(log, summary.add)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{log}: {error}") from None
    if not summary.steps:
        raise ValueError(f"{log} holds no step with a gradient norm")
    print("\n".join(summary.lines()))
    if picture:
        from gradclip._history.plot import plot

        plot(summary.spans, log.name, picture)


def _bench(arguments: argparse.Namespace) -> None:
    from gradclip._bench import run

    unknown = set(arguments.parts) - set(_PARTS)
    if unknown or arguments.rounds < 1:
        raise ValueError(f"bench takes 1 or more rounds, and any of the parts {', '.join(_PARTS)}")
    run(arguments.parts or ["local"], arguments.rounds, arguments.json)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gradclip", description="Exact gradient clipping.")
    parser.add_argument("--version", action="version", version=f"gradclip {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="print what a bug report needs").set_defaults(run=_info)

    report = commands.add_parser("report", help="sum up a step log or a trainer_state.json")
    report.add_argument("log", type=Path, metavar="LOG")
    report.add_argument("--plot", type=Path, metavar="FILE", help="draw norm and limit over time")
    report.set_defaults(run=_report)

    bench = commands.add_parser("bench", help="time gradclip, its peers and the memory floor")
    bench.add_argument("parts", nargs="*", help=f"any of {', '.join(_PARTS)} (default: local)")
    bench.add_argument("--rounds", type=int, default=9, help="timed calls of each contender")
    bench.add_argument("--json", type=Path, metavar="FILE", help="also save all times")
    bench.set_defaults(run=_bench)

    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (OSError, ValueError) as error:
        print(f"gradclip: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
