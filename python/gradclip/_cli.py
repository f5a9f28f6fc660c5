"""The `gradclip` command. Each subcommand imports what it needs: torch alone takes seconds."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_FRAMEWORKS = {"accelerate", "deepspeed", "fairscale", "lightning", "optimum-habana", "peft"}
_FRAMEWORKS |= {"pytorch-lightning", "torch-xla", "torchrec", "transformers"}
_FRAMEWORKS |= {"apex", "axolotl", "megatron-core", "torchtitan"}


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: Any, **more: Any) -> None:
        from importlib import metadata

        print(f"gradclip {metadata.version('gradclip')}")
        parser.exit()


def _info(arguments: argparse.Namespace) -> None:
    import platform
    from importlib import metadata

    import torch

    from gradclip._info import build_info, device_paths

    installed = {d.name.lower().replace("_", "-"): d.version for d in metadata.distributions()}
    facts = {
        **build_info(),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
        **{f"path on {device}": path for device, path in device_paths().items()},
        **{name: installed[name] for name in sorted(_FRAMEWORKS & installed.keys())},
    }
    for name, value in facts.items():
        print(f"{name}: {(', '.join(value) or 'none') if isinstance(value, list) else value}")


def _report(arguments: argparse.Namespace) -> None:
    from gradclip._report.command import report

    try:
        report(arguments)
    except MemoryError:
        raise ValueError(f"{arguments.log} is too large for the memory that is free") from None


def _bench(arguments: argparse.Namespace) -> None:
    from functools import partial

    from gradclip._bench import Part, gpu, local, run

    part: Part = local.run
    if arguments.part == "gpu":
        part = partial(gpu.run, trial=arguments.trial)
    elif arguments.trial:
        raise ValueError("--trial goes only with `gradclip bench gpu`")
    run({arguments.part: part}, arguments.rounds, arguments.json)


def _add_report_options(report: argparse.ArgumentParser) -> None:
    option = report.add_argument
    option(
        "log",
        type=Path,
        metavar="LOG",
        help="gradclip's log, trainer_state.json, CSV, JSON Lines, TensorBoard events, a text log "
        "of Megatron-LM or torchtitan, or a run or checkpoint folder",
    )
    option("--key", metavar="NAME", help="the norm's column or the Clipper's name, if several fit")
    option("--from", dest="first", type=int, metavar="STEP", help="the first step to count")
    option("--to", dest="last", type=int, metavar="STEP", help="the last step to count")
    option("--limit", type=float, metavar="X", help="give the share of steps whose norm is above X")
    option("--rule", help="replay a rule, such as 'zclip' or 'SkipSpikes() + Norm(1)'")
    option("--json", action="store_true", help="print the summary as JSON")
    option("--plot", type=Path, metavar="FILE", help="draw the norm, the loss and the layers")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="gradclip", description="Exact gradient clipping.")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="print what a bug report needs").set_defaults(run=_info)

    report = commands.add_parser("report", help="find the spikes in a run's log, and their causes")
    _add_report_options(report)
    report.set_defaults(run=_report)

    bench = commands.add_parser("bench", help="time gradclip, its peers and the memory floor")
    bench.add_argument(
        "part", nargs="?", choices=("local", "gpu"), default="local", help="local is the CPU"
    )
    bench.add_argument("--rounds", type=int, default=9, help="timed calls of each contender")
    bench.add_argument("--json", type=Path, metavar="FILE", help="also save all times")
    bench.add_argument("--trial", action="store_true", help="try gpu's cases on tiny tensors")
    bench.set_defaults(run=_bench)

    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 141
    except (OSError, ValueError) as error:
        print(f"gradclip: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
