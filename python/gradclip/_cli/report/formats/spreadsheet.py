"""Reads CSV, as loggers write it and as spreadsheets save it again."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple

from gradclip._cli.report.formats import lines, names
from gradclip._cli.report.formats.table import BadNumberError, Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Record, Run

_HEADER_WITHIN = 30  # The header is among this many rows, since a title may stand above it.
_SAMPLE_ROWS = 2000  # This many rows decide which decimal mark the file uses.
_THOUSANDS_SPACES = re.compile(r"(?<=\d)[ '’\xa0\u202f](?=\d{3}(?!\d))")
_NUMBER_BY_MARK = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d?\d?([{other}]\d{{3}})+)([{mark}]\d*)?(e[-+]?\d+)?", re.I)
    for mark, other in (".,", ",.")
}


class Header(NamedTuple):
    """A row that may hold the columns' names."""

    has_norm: bool
    width: int
    line: int
    delimiter: str


def find_header(path: Path, key: str | None) -> Header | None:
    """Returns the widest row of words with numbers just below it, preferring a row with a norm."""
    first_lines = [line[: 2**17] for line in lines.head(path).split("\n", 1000)[:1000]]
    found = []
    for delimiter in ",;\t|":
        rows = []
        with suppress(ValueError):  # The file may not be CSV at all.
            for row in islice(_rows(first_lines, delimiter), _HEADER_WITHIN):
                rows.append(row)
        has_number = [any(map(_possible_marks, cells)) for _, cells in rows]
        for index, (line, cells) in enumerate(rows):
            is_above_numbers = any(has_number[index + 1 : index + 3])
            if not has_number[index] and (is_above_numbers or len(rows) == 1):
                has_norm = any(_may_name_the_norm(cell, key) for cell in cells)
                found.append(Header(has_norm, sum(map(bool, cells)), line, delimiter))
    return max(found, key=lambda header: (header.has_norm, header.width), default=None)


def read(path: Path, key: str | None) -> Run:
    """Reads a file for which `find_header` finds a header.

    A column named "value" holds the metric that another column names, as in MLflow's download, or
    the metric that the file is named after, as in TensorBoard's download.
    """
    header = find_header(path, key)
    assert header is not None

    def rows() -> Iterator[tuple[int, list[str]]]:
        text = chain.from_iterable(io.StringIO(block.text) for block in lines.blocks(path))
        return dropwhile(lambda row: row[0] < header.line, _rows(text, header.delimiter))

    _, header_cells = next(rows())
    columns = list(header_cells)
    value_column = _index_of(columns, ("value",))
    metric_column = _index_of(columns, ("metric", "key", "tag"))
    run_column = _index_of(columns, names.RUN)
    if value_column is not None and metric_column is None and names.norm_fit(path.stem):
        columns[value_column] = path.stem.rpartition("-tag-")[2]

    table = Table(key)
    used = {}
    name_counts = Counter(columns)
    for index, name in enumerate(columns):
        if name and (table.declare(name) or index == value_column):
            if name_counts[name] > 1 and names.norm_fit(name):
                raise ValueError(f"several columns are named {name!r}")
            used[index] = name
    sample = (
        cells[index]
        for _, cells in islice(rows(), _SAMPLE_ROWS)
        for index in used
        if index < len(cells)
    )
    shown_mark = _shown_mark(sample)
    table.parse = _number_parser(shown_mark, header.delimiter)
    table.has_decimal_commas = shown_mark == ","

    def named_rows() -> Iterator[tuple[int, Record]]:
        width = len(columns)
        for number, cells in rows():
            if len(cells) > width and any(cells[width:]):
                raise ValueError(
                    f"line {number} has more cells than the header on line {header.line}"
                )
            is_comment = cells[0].startswith("#") and not any(cells[1:])
            if cells == header_cells or is_comment:  # Concatenated files repeat the header.
                continue
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            row: Record = {name: cells[index] for index, name in used.items() if cells[index]}
            if value_column is not None and metric_column is not None:
                row[cells[metric_column]] = row.pop(columns[value_column], "")
            if run_column is not None:
                row = names.in_run(cells[run_column], row)
            yield number, row

    table.add_rows(named_rows())
    return run_from(table)


def _may_name_the_norm(cell: str, key: str | None) -> bool:
    return bool(names.norm_fit(cell)) or cell.lower() in ((key or "value").lower(), "value")


def _index_of(columns: list[str], words: tuple[str, ...]) -> int | None:
    """Returns the index of the first column whose whole name is one of `words`, or None."""
    for index, name in enumerate(columns):
        if re.sub(r"[ _]", "", name.lower()) in words:
            return index
    return None


def _rows(text: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields the line number and the cells of each row that is not empty."""
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not valid CSV: {error}") from None


def _possible_marks(cell: str) -> set[str]:
    """Returns the decimal marks with which the cell can be read as a number."""
    if not re.search(r"\d", cell):
        return set()
    return {mark for mark, number in _NUMBER_BY_MARK.items() if number.fullmatch(cell.strip())}


def _shown_mark(sample: Iterable[str]) -> str | None:
    """Returns the decimal mark that some cells show, or None. A point outweighs any commas.

    The cells "0,5" and "1,234.5" show which mark a file uses. The cell "1,234" does not.
    """
    shown = None
    for cell in sample:
        if "." in cell or "," in cell:
            marks = _possible_marks(cell)
            if marks == {"."}:
                return "."
            if marks == {","}:
                shown = ","
    return shown


def _number_parser(shown_mark: str | None, delimiter: str) -> Callable[[str], float]:
    """Returns a function that reads numbers with the decimal mark that the file has shown."""
    mark, separator = ".", ","
    if shown_mark == ",":
        mark, separator = ",", "."
    # Spreadsheets that write semicolons usually write decimal commas too.
    is_unsure = shown_mark is None or (mark == "." and delimiter == ";")

    def parse(text: str) -> float:
        if separator in text:
            if is_unsure and len(_possible_marks(text)) == 2:
                raise BadNumberError(
                    "its comma may mark decimals or thousands; save it with decimal points"
                )
            if not _NUMBER_BY_MARK[mark].fullmatch(text):
                raise BadNumberError(f"it is no number with the file's decimal mark, {mark!r}")
        return float(_THOUSANDS_SPACES.sub("", text).replace(separator, "").replace(mark, "."))

    return parse
