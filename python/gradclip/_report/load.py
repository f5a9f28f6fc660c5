"""Tells a file's format, finds the log in a folder, and reads it."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from gradclip._report.formats import console, events, json_rows, lines, spreadsheet, step_log
from gradclip._report.formats.table import NoNormError
from gradclip._report.run import Run

FORMATS = (
    "gradclip's log, trainer_state.json, CSV, JSON Lines, TensorBoard events, the text logs of "
    "Megatron-LM and torchtitan, or a folder that holds one of those"
)
_Reader = Callable[[Path, str | None], Run]
_DEPTH = 4  # As in run/lightning_logs/version_0/metrics.csv, seen from above the run.


def load(path: Path, key: str | None) -> Run:
    """Raises ValueError, naming the file, if it is damaged or holds no norm, or several."""
    try:
        run = _read_folder(path, key) if path.is_dir() else _read(path, key)
    except NoNormError as error:
        raise ValueError(f"{error}\ngradclip report reads {FORMATS}.") from None
    run.norms[np.isinf(run.norms)] = np.nan
    run.drop_abandoned_steps()
    return run


def _head(path: Path, size: int = 2**20) -> str:
    with lines.open_text(path) as file:
        return file.read(size)


def _json_format(first: str) -> tuple[str, _Reader] | None:
    try:
        value = json.loads(first)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict) and not isinstance(value.get("log_history"), list):
        return "JSON Lines", json_rows.read_lines
    if re.match(r'[{\[]\s*$|\[\s*\{\s*"|\{.*"log_history"\s*:\s*\[', first):
        return "trainer state", json_rows.read_document
    return ("JSON Lines", json_rows.read_lines) if re.match(r'\{\s*"', first) else None


def _format(path: Path, key: str | None) -> tuple[str, _Reader]:
    if path.is_dir() or path.match(events.PATTERN):
        return "TensorBoard events", events.read
    if step_log.is_step_log(path):
        return "gradclip log", step_log.read
    text = _head(path)
    if "\0" in text[:16]:
        raise NoNormError(
            "it is not UTF-8 text; unpack an archive, and save a workbook or UTF-16 text as UTF-8"
        )
    if found := _json_format(text.lstrip().partition("\n")[0].strip()):
        return found
    head = text.split("\n", 1000)[:1000]
    if not any(map(console.row_of, head)) and (header := spreadsheet.find_header(head, key)):
        named = path.suffix.lower() in (".csv", ".tsv")
        if named or (header.has_norm and header.width > 1) or header.line == 1 < header.width:
            return "CSV", lambda path, key: spreadsheet.read(path, key, header)
    return "text log", console.read


def _read(path: Path, key: str | None) -> Run:
    try:
        name, reader = _format(path, key)
        run = reader(path, key)
    except NoNormError as error:
        raise NoNormError(f"{path}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except RecursionError:
        raise ValueError(f"{path}: its JSON is nested too deeply") from None
    run.format, run.source = name, path
    return run


def _files(folder: Path, depth: int = _DEPTH) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.is_file():
            yield path
        elif depth > 1 and path.is_dir() and not path.name.startswith("."):
            yield from _files(path, depth - 1)


def _kinds(files: list[Path], key: str | None) -> Iterator[list[Path]]:
    """What may be logs, one kind at a time, the most telling kind first."""

    def ending(*suffixes: str, mentions: str = "") -> list[Path]:
        found = (path for path in files if path.suffix.lower() in suffixes)
        return [path for path in found if re.search(mentions, _head(path, 2**16), re.I)]

    norm = re.escape(key) if key else r"(grad\S{0,9} ?|total_|\bg?)norm(?![a-z])"  # Not data sets.
    own = ending(".jsonl", ".json", ".log", ".txt", "")
    own = [path for path in own if step_log.is_step_log(path, within=2**16)]
    yield own
    yield [path for path in files if path.name == "trainer_state.json"]
    yield ending(".csv", ".tsv", mentions=norm)
    yield [path for path in ending(".jsonl", ".ndjson", mentions=norm) if path not in own]
    yield sorted({path.parent for path in files if path.match(events.PATTERN)})
    yield [path for path in ending(".log", ".out", ".err", ".txt") if path not in own]


def _read_folder(folder: Path, key: str | None) -> Run:
    """Of paths that differ only in numbers, as checkpoints and versions do, the last is read."""

    def family(path: Path) -> str:
        return re.sub(r"checkpoint-\d+/|\d+", "", path.relative_to(folder).as_posix())

    def age(path: Path) -> tuple[int, list[int]]:
        return -len(path.parts), [int(digits) for digits in re.findall(r"\d+", str(path))]

    refusal = ""
    for paths in _kinds(sorted(_files(folder)), key):
        runs: dict[str, Run] = {}
        for path in sorted(paths, key=age, reverse=True):
            if run := runs.get(family(path)):
                if path.name != "trainer_state.json" and len(run.notes) < 5:
                    run.notes.append(f"{path} is not read")
                continue
            try:
                runs[family(path)] = _read(path, key)
            except NoNormError as error:
                refusal = refusal or f"; {error}"
        if len(runs) > 1:
            found = ", ".join(sorted(str(run.source) for run in runs.values()))
            raise ValueError(f"{folder} holds several logs; name one of {found}")
        if runs:
            return runs.popitem()[1]
    raise NoNormError(f"{folder} holds no log with a gradient norm{refusal}")
