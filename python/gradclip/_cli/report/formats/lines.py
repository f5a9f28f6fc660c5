"""Reads a text file in blocks of whole lines, and shows a progress bar on a terminal."""

import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec

_LONGEST_LINE = 2**28
_BLOCK_SIZE = 2**16


class Block(NamedTuple):
    """Some consecutive lines of a file."""

    position: int  # Seeking to this position reads the block again.
    first_line: int
    line_ends: int
    text: str

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yields each line's number and text. Only the file's last line may lack a line end."""
        return enumerate(io.StringIO(self.text), start=self.first_line)


def open_text(path: Path) -> TextIO:
    """Opens a file as UTF-8, whatever the locale is."""
    return path.open(encoding="utf-8-sig", errors="replace")


def head(path: Path, size: int = 2**20) -> str:
    """Returns the first `size` characters of a file."""
    with open_text(path) as file:
        return file.read(size)


@contextmanager
def progress(path: Path) -> Iterator[Callable[[int], object]]:
    """Provides a function that advances the progress bar by a number of bytes."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(total=path.stat().st_size, unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update


def read_block(file: TextIO, first_line: int, size: int = _BLOCK_SIZE) -> Block:
    """Reads `size` characters and the rest of the last line. Raises ValueError for a huge line."""
    position = file.tell()
    text = file.read(size) + file.readline(_LONGEST_LINE)
    if len(text) - text.rfind("\n", 0, -1) > _LONGEST_LINE:
        number = first_line + text.count("\n", 0, -1)
        raise ValueError(f"line {number} is longer than the limit of 256 MiB")
    return Block(position, first_line, text.count("\n"), text)


def blocks(path: Path, size: int = _BLOCK_SIZE) -> Iterator[Block]:
    """Yields the whole file in blocks of about `size` characters."""
    with open_text(path) as file, progress(path) as advance:
        first_line = 1
        while (block := read_block(file, first_line, size)).text:
            yield block
            first_line += block.line_ends
            advance(len(block.text))


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the number and the text of each line."""
    for block in blocks(path):
        yield from block.lines()


def decode_json(text: str) -> Any:
    """Returns what `json.loads` returns, and raises its errors. It is faster for strict JSON."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):  # Python's loggers write NaN and Infinity.
        return json.loads(text)


def json_line(number: int, line: str) -> object:
    """Returns a line's JSON value, or None if the line is empty or a crash has cut it off.

    Raises:
        ValueError: If any other line is not valid JSON.
    """
    if line.isspace():
        return None
    try:
        return decode_json(line.strip())
    except (json.JSONDecodeError, RecursionError):
        if not line.endswith("\n") and line.lstrip().startswith(("{", "\0")):
            return None
        raise ValueError(f"line {number} is not valid JSON") from None
    except ValueError:
        raise ValueError(f"line {number} has a number with too many digits") from None
