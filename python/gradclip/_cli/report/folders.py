"""Finds the logs in a folder by their content."""

import re
from collections.abc import Iterator
from pathlib import Path

from gradclip._cli.report.formats import detect, events, lines, mlflow, names
from gradclip._cli.report.formats.table import NoNormError, listed
from gradclip._cli.report.run import Run

_DEPTH = 6  # As in mlruns/0/RUN/metrics/train/grad_norm.
_NORM = r"(?<!max_)grad[\w./ -]{0,12}norm|\bgnorm|total_norm|\bnorm[:= ] *\d+\.\d|[,;\t]norm\b"
_SOURCES = (".py", ".ipynb", ".sh", ".md", ".html", ".yaml", ".yml", ".toml", ".patch")
_HEAD = 2**20


def _files(folder: Path, depth: int = _DEPTH) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif depth > 1 and path.is_dir() and not path.name.startswith("."):
            yield from _files(path, depth - 1)


def _may_hold_a_norm(path: Path, key: str | None) -> bool:
    if mlflow.is_database(path):
        return True
    if path.suffix.lower() in _SOURCES or "\0" in lines.head(path, 16):
        return False
    head = lines.head(path, _HEAD)
    starts_late = len(head) == _HEAD and path.suffix.lower() in (".log", ".out", ".err", ".txt")
    words = f"{re.escape(key)}|{_NORM}" if key else _NORM
    return starts_late or names.norm_fit(path.stem) > 0 or bool(re.search(words, head, re.I))


def _candidates(folder: Path, key: str | None) -> dict[Path, detect.Format]:
    found = {}
    for path in _files(folder):
        if path.match(events.PATTERN):
            found[path.parent] = detect.EVENTS
        elif _may_hold_a_norm(path, key) or (key and key.lower() in path.as_posix().lower()):
            try:
                kind = detect.format_of(path, key)
            except ValueError:  # It is no log.
                continue
            metrics = mlflow.folder_of(path)
            is_in_run = metrics.name == "metrics" and metrics.is_relative_to(folder)
            found[metrics if kind is detect.MLFLOW_FILES and is_in_run else path] = kind
    return found


def read_folder(folder: Path, key: str | None) -> Run:
    """Reads the most telling format. Of paths that differ only in numbers, as checkpoints and
    versions do, the last is read."""

    def family(path: Path) -> str:
        return re.sub(r"checkpoint-\d+/|\d+", "", path.relative_to(folder).as_posix())

    def age(path: Path) -> tuple[int, list[int]]:
        return -len(path.parts), [int(digits) for digits in re.findall(r"\d+", str(path))]

    unread, refusal = _candidates(folder, key), ""
    lone: list[Path] = []
    for kind in detect.FORMATS:
        runs: dict[str, Run] = {}
        for path in sorted((path for path in unread if unread[path] is kind), key=age)[::-1]:
            if family(path) in runs:
                if kind is detect.DOCUMENT:  # An earlier checkpoint's steps are in the later one.
                    del unread[path]
                continue
            del unread[path]
            try:
                run = kind.read(path, key)
            except NoNormError as error:
                refusal = refusal or f"; {error}"
                continue
            # One number of that name may be a setting, or a word in a vocabulary.
            may_be_settings = kind in (detect.TEXT, detect.DOCUMENT, detect.JSON_LINES)
            if len(run.steps) > 1 or not may_be_settings or path.stem == "trainer_state":
                runs[family(path)] = run
            else:
                lone.append(path)
        if len(runs) > 1:
            found = ", ".join(sorted(str(run.source) for run in runs.values()))
            raise ValueError(f"{folder} holds several logs; name one of {found}")
        if runs:
            (run,) = runs.values()
            if others := listed(str(path.relative_to(folder)) for path in [*unread, *lone]):
                run.notes.append(f"not read, though they may hold norms too: {others}")
            return run
    if lone:
        refusal = f"; {lone[0]} has only one, and is read if you name it"
    raise NoNormError(f"{folder} holds no log with a gradient norm{refusal}")
