"""Reads a text file in blocks of whole lines, with a progress bar on a terminal."""

import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

_LONGEST_LINE = 2**28
_BLOCK = 2**16


class Block(NamedTuple):
    position: int  # For `seek`.
    first_line: int
    line_ends: int
    text: str

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each with its number and its line end. Only the file's last line may lack one."""
        return enumerate(io.StringIO(self.text), start=self.first_line)


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def head(path: Path, size: int = 2**20) -> str:
    with open_text(path) as file:
        return file.read(size)


@contextmanager
def progress(path: Path) -> Iterator[Callable[[int], object]]:
    """Gives a function to call with each number of bytes read."""
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from tqdm import tqdm

    with tqdm(total=path.stat().st_size, unit="B", unit_scale=True, leave=False) as bar:
        yield bar.update


def read_block(file: TextIO, first_line: int) -> Block:
    position = file.tell()
    text = file.read(_BLOCK) + file.readline(_LONGEST_LINE)
    if len(text) - text.rfind("\n", 0, -1) > _LONGEST_LINE:
        number = first_line + text.count("\n", 0, -1)
        raise ValueError(f"line {number} is longer than the limit of 256 MiB")
    return Block(position, first_line, text.count("\n"), text)


def blocks(path: Path) -> Iterator[Block]:
    with open_text(path) as file, progress(path) as advance:
        first_line = 1
        while (block := read_block(file, first_line)).text:
            yield block
            first_line += block.line_ends
            advance(len(block.text))


def lines(path: Path) -> Iterator[tuple[int, str]]:
    return (line for block in blocks(path) for line in block.lines())


def json_line(number: int, line: str) -> Any:
    """One line's value; None if it is empty, or is the last and was cut off by a crash."""
    try:
        return None if line.isspace() else json.loads(line.strip())
    except (json.JSONDecodeError, RecursionError):
        if not line.endswith("\n") and line.lstrip().startswith(("{", "\0")):
            return None
        raise ValueError(f"line {number} is not valid JSON") from None
    except ValueError:
        raise ValueError(f"line {number} has a number with too many digits") from None
