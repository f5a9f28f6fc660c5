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
        read = read_folder if path.is_dir() else format_of(path, key).read
        run = read(path, key)
    except NoNormError as error:
        raise ValueError(f"{error}\ngradclip report reads {_FORMATS}.") from None
    except MemoryError:
        raise ValueError(f"{path} is too large for the memory that is free") from None
    run.norms[np.isinf(run.norms)] = np.nan
    return run


@contextmanager
def loaded(path: Path, key: str | None) -> Iterator[Run]:
    """Provides the run in a log. `key` is the value of --key.

    A log is read more than once, so what comes through a pipe is kept in a temporary file.

    Raises:
        ValueError: If the log is damaged, or if its norm or its steps are missing or in doubt.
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
