"""Reads a run from a file, a folder or a pipe."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gradclip._cli.report.folders import read_folder
from gradclip._cli.report.formats.detect import format_of
from gradclip._cli.report.formats.table import NoNormError
from gradclip._cli.report.run import Run

_FORMATS = (
    "gradclip's log, trainer_state.json, CSV, JSON Lines, TensorBoard events, MLflow's metrics, "
    "printed lines such as 'step: 7 grad_norm: 0.5', or a folder that holds one of those"
)


def _load(path: Path, key: str | None) -> Run:
    try:
        run = read_folder(path, key) if path.is_dir() else format_of(path, key).read(path, key)
    except NoNormError as error:
        raise ValueError(f"{error}\ngradclip report reads {_FORMATS}.") from None
    except MemoryError:
        raise ValueError(f"{path} is too large for the memory that is free") from None
    run.norms[np.isinf(run.norms)] = np.nan
    return run


@contextmanager
def loaded(path: Path, key: str | None) -> Iterator[Run]:
    """Raises ValueError, naming the file, if it is damaged or holds no norm, or several.

    A log is read more than once, so what comes through a pipe is kept in a temporary file.
    """
    if not path.is_fifo():
        yield _load(path, key)
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        with path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        run = _load(copy, key)
        run.source = path
        yield run
