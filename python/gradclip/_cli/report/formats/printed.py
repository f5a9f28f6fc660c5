"""Reads what a trainer printed.

Parsing a line is slow, but nearly all lines of a log differ only in their digits. So the lines are
grouped by their shape, which is their text with every digit set to 0. Each shape is parsed once,
and the numbers of a whole group are then cut out at the same places.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from gradclip._cli.report.formats import lines, names, printed_line
from gradclip._cli.report.formats.printed_line import Layout
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Run

_BLOCK_SIZE = 2**20  # Larger blocks make larger groups.
_MOST_CACHED_CHARACTERS = 2**21  # This bounds the lines whose layouts are kept.
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_UNITS = {"K": 1e3, "M": 1e6, "G": 1e9, "B": 1e9}
_MEGATRON_SKIPS = "number of skipped iterations"


class _Group(NamedTuple):
    """The lines of one block that share a layout."""

    rows: list[int]
    cells: dict[str, list[str]]  # The text of each number in each row, by the number's name.


def read(path: Path, key: str | None) -> Run:
    """Reads the named numbers in a text file. Each line is a row of the table."""
    reader = _Reader(Table(key, is_free_text=True))
    for block in lines.blocks(path, _BLOCK_SIZE):
        reader.add_block(block)
    return run_from(reader.table)


class _Reader:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._layouts: dict[object, Layout] = {}
        self._cached_characters = 0
        self._norms_in_last_bar: dict[str, str] = {}

    def add_block(self, block: lines.Block) -> None:
        texts = printed_line.cleaned(block.text.removesuffix("\n"))
        first_row = len(self.table.row_numbers)
        self.table.row_numbers.extend(range(block.first_line, block.first_line + len(texts)))
        # Lines with unrounded numbers make many small groups, whose cells are converted together.
        columns: dict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
        for group in self._groups(texts, first_row):
            for name, cells in group.cells.items():
                all_rows, all_cells = columns[name]
                all_rows += group.rows
                all_cells += cells
        for name, (all_rows, all_cells) in columns.items():
            self.table.add_cells(name, all_rows, all_cells)

    def _groups(self, texts: list[str], first_row: int) -> Iterator[_Group]:
        """Yields the groups of lines that have numbers. Progress bars come last."""
        bars = []
        for layout, indices in self._lines_by_layout(texts):
            cells = self._cut_cells(layout, [texts[index] for index in indices])
            group = _Group([first_row + index for index in indices], cells)
            if layout.is_progress_bar and any(map(names.norm_fit, cells)):
                bars.append(group)
            else:
                yield group
        self._blank_redrawn_bars(bars)
        yield from bars

    def _lines_by_layout(self, texts: list[str]) -> Iterator[tuple[Layout, list[int]]]:
        """Yields each layout with the indices of the lines that have it."""
        shapes = "\n".join(texts).encode().translate(_DIGITS_TO_ZERO).split(b"\n")
        by_shape = defaultdict(list)
        for index, shape in enumerate(shapes):
            by_shape[shape].append(index)
        for shape, indices in by_shape.items():
            layout = self._layouts.get(shape) or self._parse(shape, texts[indices[0]])
            if not layout.names_with_digits:
                yield layout, indices
                continue
            cut_names = itemgetter(*layout.names_with_digits)
            by_names = defaultdict(list)
            for index in indices:
                by_names[cut_names(texts[index])].append(index)
            for found_names, alike in by_names.items():
                known = self._layouts.get((shape, found_names))
                yield known or self._parse(shape, texts[alike[0]]), alike

    def _parse(self, shape: bytes, line: str) -> Layout:
        """Finds a line's layout, and keeps it for other lines of that shape and those names."""
        self._cached_characters += len(line)
        if self._cached_characters > _MOST_CACHED_CHARACTERS:
            self._layouts.clear()
            self._cached_characters = len(line)
        layout = self._layouts[shape] = printed_line.layout_of(line)
        if layout.names_with_digits:
            self._layouts[shape, itemgetter(*layout.names_with_digits)(line)] = layout
        return layout

    def _cut_cells(self, layout: Layout, texts: list[str]) -> dict[str, list[str]]:
        """Cuts the numbers that the report needs out of lines that share a layout."""
        cells = {}
        for name, place in layout.numbers.items():
            column = self.table.declare(name)
            if column is None:
                continue
            cells[name] = [text[place] for text in texts]
            example = cells[name][0]
            has_unit = example[-1].upper() in _UNITS
            if has_unit or "," in example:
                cells[name] = [_in_plain_digits(cell) for cell in cells[name]]
            if has_unit and names.is_step(name):
                column.is_rounded = True

        if _MEGATRON_SKIPS in layout.numbers:
            # Megatron prints no norm for a step that overflowed, and some of its forks print 0.
            norms = cells.setdefault("grad norm", [""] * len(texts))
            for index, text in enumerate(texts):
                if text[layout.numbers[_MEGATRON_SKIPS]] != "0" and not norms[index].strip("0."):
                    norms[index] = "nan"
        if "loss" in cells and cells["loss"][0].startswith("-"):
            # torchtitan prints a loss of -1 on every pipeline stage but the last.
            cells["loss"] = ["" if loss.rstrip("0") == "-1." else loss for loss in cells["loss"]]

        if cells or layout.is_progress_bar:
            for name, place in layout.counter.items():
                cells[name] = [text[place] for text in texts]
        return cells

    def _blank_redrawn_bars(self, groups: list[_Group]) -> None:
        """Empties the cells of each progress bar that shows the same norms as the bar before it."""
        bars = []
        for group in groups:
            bars += [(row, index, group.cells) for index, row in enumerate(group.rows)]
        for _, index, cells in sorted(bars, key=itemgetter(0)):
            norms = {name: cells[name][index] for name in cells if names.norm_fit(name)}
            if norms == self._norms_in_last_bar:
                for column in cells.values():
                    column[index] = ""
            self._norms_in_last_bar = norms


def _in_plain_digits(cell: str) -> str:
    """Rewrites "1,200" and "1.2K" as 1200. A decimal comma stays, and the table will refuse it."""
    unit = _UNITS.get(cell[-1].upper())
    digits = cell if unit is None else cell[:-1]
    if _THOUSANDS.fullmatch(digits):
        digits = digits.replace(",", "")
    if "," in digits:
        return cell
    if unit is None:
        return digits
    return f"{float(digits) * unit:.15g}"
