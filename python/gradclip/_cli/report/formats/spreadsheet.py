"""Reads CSV, as loggers write it and as spreadsheets save it again."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gradclip._cli.report.formats import lines, names
from gradclip._cli.report.formats.table import BadNumberError, Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Run

_HEADER_WITHIN = 30  # Lines; a title may stand above it.
_SAMPLE = 2000  # The lines that decide the decimal mark.
_SPACES = re.compile(r"(?<=\d)[ '’\xa0\u202f](?=\d{3}(?!\d))")
_NUMBER = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d?\d?([{other}]\d{{3}})+)([{mark}]\d*)?(e[-+]?\d+)?", re.I)
    for mark, other in (".,", ",.")
}


class Header(NamedTuple):
    has_norm: bool
    width: int
    line: int
    delimiter: str


def _marks(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number."""
    digits = re.search(r"\d", cell)
    return {mark for mark, number in _NUMBER.items() if digits and number.fullmatch(cell.strip())}


def _rows(text: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with its line number."""
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not valid CSV: {error}") from None


def find_header(path: Path, key: str | None) -> Header | None:
    """The widest row of words that has numbers just below it; best of all, one with a norm."""
    head = lines.head(path).split("\n", 1000)[:1000]
    found = []
    for delimiter in ",;\t|":
        rows = []
        with suppress(ValueError):  # It may well be no CSV.
            for row in islice(_rows((line[: 2**17] for line in head), delimiter), _HEADER_WITHIN):
                rows.append(row)
        numeric = [any(map(_marks, cells)) for _, cells in rows]
        for i, (line, cells) in enumerate(rows):
            if not numeric[i] and (any(numeric[i + 1 : i + 3]) or len(rows) == 1):
                has_norm = any(
                    names.norm_fit(cell) or cell.lower() in (str(key).lower(), "value")
                    for cell in cells
                )
                found.append(Header(has_norm, sum(map(bool, cells)), line, delimiter))
    return max(found, key=lambda header: (header.has_norm, header.width), default=None)


def _number_parser(sample: Iterable[str], delimiter: str) -> Callable[[str], float]:
    """A file has one decimal mark. "0,5" and "1,234.5" show which it is; "1,234" does not."""
    shown = {min(marks) for cell in sample if len(marks := _marks(cell)) == 1}
    mark, other = ",." if shown == {","} else ".,"
    unsure = not shown or (mark, delimiter) == (".", ";")  # Semicolons go with decimal commas.

    def parse(text: str) -> float:
        if other in text:
            if unsure and len(_marks(text)) == 2:
                cause = "its comma may mark decimals or thousands; save it with decimal points"
                raise BadNumberError(cause)
            if not _NUMBER[mark].fullmatch(text):
                raise BadNumberError(f"it is no number with the file's decimal mark, {mark!r}")
        return float(_SPACES.sub("", text).replace(other, "").replace(mark, "."))

    return parse


def _place_of(columns: list[str], *words: str) -> int | None:
    return next((i for i, name in enumerate(columns) if name.lower() in words), None)


def read(path: Path, key: str | None) -> Run:
    """A column named "value" holds the metric that another column names, as in MLflow's download,
    or that the file is named after, as in TensorBoard's."""
    header = find_header(path, key)
    assert header is not None

    def rows() -> Iterator[tuple[int, list[str]]]:
        text = (line for _, line in lines.lines(path))
        return (row for row in _rows(text, header.delimiter) if row[0] >= header.line)

    table, first_row = Table(key), next(rows())[1]
    columns = list(first_row)
    value, metric = _place_of(columns, "value"), _place_of(columns, "metric", "key", "tag")
    run = _place_of(columns, "run", "run_name")
    if value is not None and metric is None and names.norm_fit(path.stem):
        columns[value] = path.stem
    used = [
        (i, name) for i, name in enumerate(columns) if name and (table.declare(name) or i == value)
    ]
    for _, name in used:
        if columns.count(name) > 1 and names.norm_fit(name):
            raise ValueError(f"several columns are named {name!r}")
    sample = (cells[i] for _, cells in islice(rows(), _SAMPLE) for i, _ in used if i < len(cells))
    table.parse = _number_parser(sample, header.delimiter)
    for number, cells in rows():
        if any(cells[len(columns) :]):
            raise ValueError(f"line {number} has more cells than the header on line {header.line}")
        comment = cells[0].startswith("#") and not any(cells[1:])
        if cells == first_row or comment:  # Joined files repeat the header.
            continue
        row = {name: cells[i] for i, name in used if i < len(cells)}
        if value is not None and metric is not None and max(value, metric) < len(cells):
            row[cells[metric]] = row.pop(columns[value])
        if run is not None and run < len(cells):  # Named as W&B would, so that --key picks one.
            row = {n if names.is_step(n) else f"{cells[run]} - {n}": v for n, v in row.items()}
        table.add(number, row)
    return run_from(table)
