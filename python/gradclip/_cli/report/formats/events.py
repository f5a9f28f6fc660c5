"""Reads the scalars in TensorBoard's event files, through TensorBoard's own reader."""

from collections.abc import Iterator
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from gradclip._cli.report.formats import lines
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Record, Run

PATTERN = "*tfevents*"
_FRAME_BYTES = 16  # Each event is stored with its length and two checksums.


def read(path: Path, key: str | None) -> Run:
    """Reads an event file, or a folder of them. A run starts a new file each time it resumes."""
    if find_spec("tensorboard") is None:
        raise ValueError("event files need tensorboard: pip install 'gradclip[tensorboard]'")
    files = [path]
    if path.is_dir():
        files = sorted(filter(Path.is_file, path.glob(PATTERN)))
    table = Table(key, "event")
    events = chain.from_iterable(_events_in(file, table.notes) for file in files)
    table.add_rows((number, row) for number, row in enumerate(events, start=1) if row)
    return run_from(table)


def _events_in(file: Path, notes: list[str]) -> Iterator[Record]:
    """Yields each event's scalars and step. An event without scalars gives an empty row."""
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    unread = file.stat().st_size
    with lines.progress(file) as advance:
        for record in RawEventFileLoader(str(file.absolute())).Load():
            event = Event.FromString(record)
            row: Record = {}
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    row[value.tag] = value.simple_value
                elif value.metadata.plugin_data.plugin_name == "scalars":
                    row[value.tag] = make_ndarray(value.tensor).item()
            if row:
                row["step"] = float(event.step)
            yield row
            unread -= len(record) + _FRAME_BYTES
            advance(len(record) + _FRAME_BYTES)
    if unread > 0:  # TensorBoard's reader stops at damage without saying so.
        notes.append(f"the last {unread:,} bytes of {file.name} are cut off or damaged")
