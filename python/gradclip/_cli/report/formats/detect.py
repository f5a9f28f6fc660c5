"""The formats, and how a file's content tells which it has."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gradclip._cli.report.formats import (
    events,
    json_rows,
    lines,
    mlflow,
    printed,
    spreadsheet,
    step_log,
)
from gradclip._cli.report.formats.table import NoNormError
from gradclip._cli.report.run import Run


class Format(NamedTuple):
    name: str
    reader: Callable[[Path, str | None], Run]

    def read(self, path: Path, key: str | None) -> Run:
        """Its errors name the file."""
        try:
            run = self.reader(path, key)
        except NoNormError as error:
            raise NoNormError(f"{path}: {error}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        except RecursionError:
            raise ValueError(f"{path}: its JSON is nested too deeply") from None
        run.format, run.source = self.name, path
        return run


STEP_LOG = Format("gradclip log", step_log.read)
DOCUMENT = Format("trainer state", json_rows.read_document)
CSV = Format("CSV", spreadsheet.read)
JSON_LINES = Format("JSON Lines", json_rows.read_lines)
EVENTS = Format("TensorBoard events", events.read)
MLFLOW = Format("MLflow metrics", mlflow.read)
TEXT = Format("text log", printed.read)
FORMATS = (STEP_LOG, DOCUMENT, CSV, JSON_LINES, EVENTS, MLFLOW, TEXT)  # The most telling first.

_DOCUMENT = re.compile(r'\[\s*\{\s*"|\{(\s*\n[\s\S]*?|.*)"log_history"\s*:\s*\[')


def format_of(path: Path, key: str | None) -> Format:
    if path.match(events.PATTERN):
        return EVENTS
    if step_log.is_step_log(path):
        return STEP_LOG
    text = lines.head(path).lstrip()
    if "\0" in text[:16]:
        raise NoNormError(
            f"{path}: it is not UTF-8 text; unpack an archive, and save a workbook or UTF-16 text "
            "as UTF-8"
        )
    head = [line for line in text.split("\n", 1000)[:1000] if line.strip()]
    if _DOCUMENT.match(text) or (path.suffix.lower() == ".json" and re.match(r"\{\s*\n", text)):
        return DOCUMENT
    is_object = [bool(re.match(r'\s*\{\s*"', line)) for line in head]
    if head and is_object[0] and sum(is_object) > 0.9 * len(head) - 1:
        return JSON_LINES
    if mlflow.LINE.match(text):
        return MLFLOW
    if header := spreadsheet.find_header(path, key):
        if path.suffix.lower() in (".csv", ".tsv"):
            return CSV
        is_table = header.width > 1 and (header.has_norm or header.line == 1)
        if is_table and not any(map(printed.has_norm, head[header.line - 1 :] or head)):
            return CSV
    return TEXT
