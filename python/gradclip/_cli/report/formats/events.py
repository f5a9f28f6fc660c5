"""Reads the scalars in TensorBoard's event files, through TensorBoard's own reader."""

from importlib.util import find_spec
from pathlib import Path

from gradclip._cli.report.formats import lines
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Run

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
    event_count = 0
    for file in files:
        event_count = _read_file(file, table, event_count)
    return run_from(table)


def _read_file(file: Path, table: Table, event_count: int) -> int:
    """Adds a file's events to the table, and returns the number of events in all files so far."""
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    unread = file.stat().st_size
    with lines.progress(file) as advance:
        for record in RawEventFileLoader(str(file.absolute())).Load():
            event_count += 1
            event = Event.FromString(record)
            row = {}
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    row[value.tag] = value.simple_value
                elif value.metadata.plugin_data.plugin_name == "scalars":
                    row[value.tag] = make_ndarray(value.tensor).item()
            if row:
                table.add(event_count, {**row, "step": float(event.step)})
            unread -= len(record) + _FRAME_BYTES
            advance(len(record) + _FRAME_BYTES)
    if unread > 0:  # TensorBoard's reader stops at damage without saying so.
        table.notes.append(f"the last {unread:,} bytes of {file.name} are cut off or damaged")
    return event_count
