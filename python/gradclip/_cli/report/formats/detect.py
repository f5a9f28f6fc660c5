"""Lists the formats, and tells a file's format from its content."""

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
    printed_line,
    spreadsheet,
    step_log,
)
from gradclip._cli.report.formats.table import NoNormError
from gradclip._cli.report.run import Run


class Format(NamedTuple):
    """A kind of log, and the function that reads it."""

    name: str
    reader: Callable[[Path, str | None], Run]

    def read(self, path: Path, key: str | None) -> Run:
        """Reads a log, and adds the file's name to the message of any error."""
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
MLFLOW_FILES = Format("MLflow metrics", mlflow.read_files)
MLFLOW_DATABASE = Format("MLflow database", mlflow.read_database)
TEXT = Format("text log", printed.read)

# In a folder, an earlier format is preferred, because it usually holds more.
FORMATS = (STEP_LOG, DOCUMENT, CSV, JSON_LINES, EVENTS, MLFLOW_FILES, MLFLOW_DATABASE, TEXT)

_LIST_OR_TRAINER_STATE = re.compile(r'\[\s*\{\s*"|\{(\s*\n[\s\S]*?|.*)"log_history"\s*:\s*\[')
_OBJECT_START = re.compile(r'\s*\{\s*"')


def format_of(path: Path, key: str | None) -> Format:
    """Returns a file's format. Raises NoNormError for a binary file of an unknown kind."""
    if path.match(events.PATTERN):
        return EVENTS
    if mlflow.is_database(path):
        return MLFLOW_DATABASE
    if step_log.is_step_log(path):
        return STEP_LOG
    text = lines.head(path).lstrip()
    if "\0" in text[:16]:
        raise NoNormError(
            f"{path}: it is not UTF-8 text; unpack an archive, and save a workbook or UTF-16 text "
            "as UTF-8"
        )
    first_lines = [line for line in text.split("\n", 1000)[:1000] if line.strip()]
    if _is_document(path, text, first_lines):
        return DOCUMENT
    is_object = [bool(_OBJECT_START.match(line)) for line in first_lines]
    if first_lines and is_object[0] and sum(is_object) > 0.9 * len(first_lines) - 1:
        return JSON_LINES
    if mlflow.LINE.match(text):
        return MLFLOW_FILES
    if _is_spreadsheet(path, key, first_lines):
        return CSV
    return TEXT


def _is_document(path: Path, text: str, first_lines: list[str]) -> bool:
    if _LIST_OR_TRAINER_STATE.match(text):
        return True
    if path.suffix.lower() != ".json" or not text.startswith("{"):
        return False
    return len(first_lines) == 1 or first_lines[0].strip() == "{"


def _is_spreadsheet(path: Path, key: str | None, first_lines: list[str]) -> bool:
    header = spreadsheet.find_header(path, key)
    if header is None:
        return False
    if path.suffix.lower() in (".csv", ".tsv"):
        return True
    if header.width == 1 or not (header.has_norm or header.line == 1):
        return False
    return not any(map(printed_line.has_norm, first_lines[header.line - 1 :] or first_lines))
