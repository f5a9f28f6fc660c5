"""Finds the log in a folder, by the content of the folder's files."""

import re
from collections.abc import Iterator
from pathlib import Path

from gradclip._cli.report.formats import detect, events, lines, mlflow, names
from gradclip._cli.report.formats.table import NoNormError, listed
from gradclip._cli.report.run import Run

_DEPTH = 6  # This reaches mlruns/0/RUN/metrics/train/grad_norm.
_NORM = r"(?<!max_)grad[\w./ -]{0,12}norm|\bgnorm|total_norm|\bnorm[:= ] *\d+\.\d|[,;\t]norm\b"
_NEVER_LOGS = (".py", ".ipynb", ".sh", ".md", ".html", ".yaml", ".yml", ".toml", ".patch")
_USUALLY_LOGS = (".log", ".out", ".err", ".txt")
_SEARCHED_CHARACTERS = 2**20


def read_folder(folder: Path, key: str | None) -> Run:
    """Reads the folder's log, preferring the formats in the order of `detect.FORMATS`.

    Raises:
        NoNormError: If no file holds a gradient norm.
        ValueError: If several unrelated files of the preferred format hold one.
    """
    search = _Search(folder, key)
    for kind in detect.FORMATS:
        runs = search.read_all(kind)
        if len(runs) > 1:
            found = ", ".join(sorted(str(run.source) for run in runs))
            raise ValueError(f"{folder} holds several logs; name one of {found}")
        if runs:
            others = [*search.unread, *search.with_one_norm]
            if others:
                paths = listed(str(path.relative_to(folder)) for path in others)
                runs[0].notes.append(f"not read, though they may hold norms too: {paths}")
            return runs[0]
    message = f"{folder} holds no log with a gradient norm"
    if search.with_one_norm:
        message += f"; {search.with_one_norm[0]} has only one, and is read if you name it"
    elif search.refusals:
        message += f"; {search.refusals[0]}"
    raise NoNormError(message)


class _Search:
    """The files that may be logs, and what has become of each so far."""

    def __init__(self, folder: Path, key: str | None) -> None:
        self._folder = folder
        self._key = key
        self.unread = _candidates(folder, key)
        self.with_one_norm: list[Path] = []
        self.refusals: list[str] = []

    def read_all(self, kind: detect.Format) -> list[Run]:
        """Reads the logs of one format. Of paths that differ only in numbers, it reads the last."""
        runs: dict[str, Run] = {}
        paths = [path for path in self.unread if self.unread[path] is kind]
        for path in sorted(paths, key=_recency, reverse=True):
            family = re.sub(r"checkpoint-\d+/|\d+", "", path.relative_to(self._folder).as_posix())
            if family in runs:
                if kind is detect.DOCUMENT:  # A later checkpoint holds an earlier one's steps too.
                    del self.unread[path]
                continue
            del self.unread[path]
            try:
                run = kind.read(path, self._key)
            except NoNormError as error:
                self.refusals.append(str(error))
                continue
            # A single number with a norm's name may be a setting, or a word in a vocabulary.
            may_be_settings = kind in (detect.TEXT, detect.DOCUMENT, detect.JSON_LINES)
            if len(run.steps) == 1 and may_be_settings and path.stem != "trainer_state":
                self.with_one_norm.append(path)
            else:
                runs[family] = run
        return list(runs.values())


def _recency(path: Path) -> tuple[int, list[int]]:
    """Sorts a path later if it lies nearer the top, or else if its numbers are higher."""
    return -len(path.parts), [int(digits) for digits in re.findall(r"\d+", str(path))]


def _candidates(folder: Path, key: str | None) -> dict[Path, detect.Format]:
    """Returns the format of each file, or folder of files, that may hold a norm."""
    found = {}
    for path in _files(folder, _DEPTH):
        if path.match(events.PATTERN):
            found[path.parent] = detect.EVENTS
            continue
        if not _may_hold_a_norm(path, key):
            continue
        try:
            kind = detect.format_of(path, key)
        except ValueError:  # The file is not a log.
            continue
        metrics = mlflow.folder_of(path)
        is_in_a_run = metrics.name == "metrics" and metrics.is_relative_to(folder)
        if kind is detect.MLFLOW_FILES and is_in_a_run:
            found[metrics] = kind
        else:
            found[path] = kind
    return found


def _files(folder: Path, depth: int) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_file():
            yield path
        elif depth > 1 and path.is_dir() and not path.name.startswith("."):
            yield from _files(path, depth - 1)


def _may_hold_a_norm(path: Path, key: str | None) -> bool:
    if mlflow.is_database(path) or (key and key.lower() in path.as_posix().lower()):
        return True
    if path.suffix.lower() in _NEVER_LOGS or "\0" in lines.head(path, 16):
        return False
    head = lines.head(path, _SEARCHED_CHARACTERS)
    may_begin_later = len(head) == _SEARCHED_CHARACTERS and path.suffix.lower() in _USUALLY_LOGS
    if may_begin_later or names.norm_fit(path.stem):
        return True
    pattern = f"{re.escape(key)}|{_NORM}" if key else _NORM
    return bool(re.search(pattern, head, re.I))
