"""Reads the scalars in TensorBoard's event files, through TensorBoard's own reader."""

from importlib.util import find_spec
from pathlib import Path

from gradclip._cli.report.formats import lines
from gradclip._cli.report.formats.table import Table
from gradclip._cli.report.formats.table_run import run_from
from gradclip._cli.report.run import Run

PATTERN = "*tfevents*"
_FRAME = 16  # Each event comes with its length and two checksums.


def read(path: Path, key: str | None) -> Run:
    """`path` is an event file, or a folder of them: a run starts a new one each time it resumes."""
    if find_spec("tensorboard") is None:
        raise ValueError("event files need tensorboard: pip install 'gradclip[tensorboard]'")
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    table, number = Table(key, "event"), 0
    for file in sorted(filter(Path.is_file, path.glob(PATTERN))) if path.is_dir() else [path]:
        unread = file.stat().st_size
        with lines.progress(file) as advance:
            for record in RawEventFileLoader(str(file.absolute())).Load():
                event, row, number = Event.FromString(record), {}, number + 1
                for value in event.summary.value:
                    if value.HasField("simple_value"):
                        row[value.tag] = value.simple_value
                    elif value.metadata.plugin_data.plugin_name == "scalars":
                        row[value.tag] = make_ndarray(value.tensor).item()
                if row:
                    table.add(number, {**row, "step": float(event.step)})
                unread -= len(record) + _FRAME
                advance(len(record) + _FRAME)
        if unread > 0:  # The reader stops at damage in silence.
            table.notes.append(f"the last {unread:,} bytes of {file.name} are cut off or damaged")
    return run_from(table)
