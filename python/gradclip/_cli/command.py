"""The `gradclip` command. Each subcommand does its own imports, since torch takes seconds."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *unused: object, **more: object) -> None:
        from importlib import metadata

        print(f"gradclip {metadata.version('gradclip')}")
        parser.exit()


def _info(arguments: argparse.Namespace) -> None:
    from gradclip._cli.info import print_info

    print_info()


def _report(arguments: argparse.Namespace) -> int:
    from gradclip._cli.report.command import report

    return report(arguments)


def _compare(arguments: argparse.Namespace) -> int:
    from gradclip._cli.report.command import compare

    return compare(arguments)


def _bench(arguments: argparse.Namespace) -> None:
    from functools import partial

    from gradclip._cli.bench import Part, gpu, local, run

    part: Part = local.run
    if arguments.part == "gpu":
        part = partial(gpu.run, trial=arguments.trial)
    elif arguments.trial:
        raise ValueError("--trial goes only with `gradclip bench gpu`")
    run({arguments.part: part}, arguments.rounds, arguments.json)


def _add_shared_options(command: argparse.ArgumentParser) -> None:
    option = command.add_argument
    option("--from", dest="first", type=int, metavar="STEP", help="the first step to count")
    option("--to", dest="last", type=int, metavar="STEP", help="the last step to count")
    option("--json", action="store_true", help="print the result as JSON")
    option("--plot", type=Path, metavar="FILE", help="draw the result")


def _add_report_options(report: argparse.ArgumentParser) -> None:
    option = report.add_argument
    option(
        "log",
        type=Path,
        metavar="LOG",
        help="gradclip's log, what a trainer printed, trainer_state.json, CSV, JSON Lines, "
        "TensorBoard events, MLflow's metrics or database, or a run or checkpoint folder",
    )
    option("--key", metavar="NAME", help="the norm's column or the Clipper's name, if several fit")
    option("--limit", type=float, metavar="X", help="give the share of steps whose norm is above X")
    option("--rule", help="replay a rule, such as 'zclip' or 'SkipSpikes() + Norm(1)'")
    _add_shared_options(report)


def _add_compare_options(compare: argparse.ArgumentParser) -> None:
    option = compare.add_argument
    option("a", type=Path, metavar="A", help="a log or a folder, as for `gradclip report`")
    option("b", type=Path, metavar="B", help="the log or folder to compare with A")
    option(
        "--key",
        action="append",
        metavar="NAME",
        help="the norm's column; give it twice for A, then B",
    )
    option(
        "--tolerance",
        type=float,
        metavar="X",
        help="the relative difference that still counts as equal; the default suits the precision "
        "of sketched gradients, and is otherwise 0.01",
    )
    _add_shared_options(compare)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's, and returns its exit status."""
    parser = argparse.ArgumentParser(prog="gradclip", description="Exact gradient clipping.")
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")
    parser.set_defaults(error_status=1)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="print what a bug report needs").set_defaults(run=_info)

    report = commands.add_parser("report", help="find the spikes in a run's log, and their causes")
    _add_report_options(report)
    report.set_defaults(run=_report)

    compare = commands.add_parser(
        "compare",
        help="find the first step at which two runs' gradients differ",
        epilog="The exit status is 0 if the runs agree, 1 if they differ, and 2 if the logs "
        "cannot be read, lined up or compared.",
    )
    _add_compare_options(compare)
    compare.set_defaults(run=_compare, error_status=2)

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
        return arguments.run(arguments) or 0
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 141
    except (OSError, ValueError) as error:
        print(f"gradclip: {error}", file=sys.stderr)
        return int(arguments.error_status)
    except KeyboardInterrupt:
        return 130
