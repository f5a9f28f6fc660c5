"""A log is read correctly, or the report lists what it found and asks for --key."""

import io
import json
import sqlite3
import sys
from contextlib import closing

import pytest

from gradclip._cli import main
from step_logs import line, noisy, spike_steps

NORMS = {step: round(norm, 3) for step, norm in enumerate(noisy([3] * 30), 1)} | {18: 45.0}


@pytest.fixture
def log(tmp_path):
    def write(lines, name="log"):
        (tmp_path / name).write_text("".join(f"{text}\n" for text in lines))
        return tmp_path / name

    return write


def rows(template):
    return [
        template.format(i=i, n=n, epoch=(i - 1) // 6 + 1, j=(i - 1) % 6 + 1)
        for i, n in NORMS.items()
    ]


def check(found, spike=18):
    assert (found["steps"], spike_steps(found), found["rollbacks"]) == (30, [spike], [])
    return found


@pytest.mark.parametrize(
    "name",
    ["grad/norm_beta", "grad_norm/fc.weight", "embed/grad_norm", "param/norm", "w_grad_norm"],
)
def test_a_norm_that_may_be_partial_needs_a_key(log, report, summary, name):
    path = log(json.dumps({"step": i, name: n, "acc": 1}) for i, n in NORMS.items())
    assert f"'step', '{name}', 'acc'; pick one with --key" in report(path)
    check(summary(path, "--key", name))


@pytest.mark.parametrize("column", ["run", "run_name", "run_id", "Experiment"])
def test_two_runs_in_one_file(log, report, summary, column):
    entries = [{"step": i, "grad_norm": n, column: "long"} for i, n in NORMS.items()]
    entries += [{"step": 100 + i, "grad_norm": 90, column: "short"} for i in range(3)]
    as_csv = [",".join(entries[0]), *(",".join(map(str, each.values())) for each in entries)]
    for path in (log(map(json.dumps, entries), "a.jsonl"), log(as_csv, "a.csv")):
        assert "'long - grad_norm', 'short - grad_norm'; pick one" in report(path)
        check(summary(path, "--key", "long"))


def test_a_better_name_does_not_win_with_few_norms(log, report):
    path = log([*rows("step {i} norm {n}"), *(f"step {i} grad_norm 3.{i}" for i in (10, 20, 30))])
    assert "several columns fit: 'grad_norm', 'norm'" in report(path)


def test_summaries_of_epochs_are_no_steps(log, summary):
    lines = rows("step {i} gnorm {n}")
    lines += [f"epoch {i} train_gnorm 3.{i}" for i in range(10)]
    assert check(summary(log(lines)))["key"] == "gnorm"


@pytest.mark.parametrize(
    "lines", [rows("step {j} grad_norm {n}"), ["step,grad_norm", *rows("{j},{n}")]]
)
def test_steps_that_would_drop_most_norms(log, report, summary, lines):
    assert "the 30 values of 'grad_norm' have only 6 different step" in report(log(lines))
    found = check(summary(log(lines), "--key", "grad_norm"))
    assert "counted from 1" in found["notes"][0]


def test_a_norm_for_each_of_several_ranks(log, report, summary):
    path = log(rows("step {i} gnorm {n}\nstep {i} gnorm 1.{i}\nstep {i} gnorm 0.{i}"))
    assert "--key 'gnorm' to read the largest norm of each step" in report(path)
    check(summary(path, "--key", "gnorm"))


def test_an_epoch_that_is_named_only_after_its_steps(log, summary):
    lines = rows("[{epoch}/5][{j}/6] grad_norm {n}")
    for epoch in range(5, 0, -1):
        lines.insert(6 * epoch, f"epoch {epoch} took 9 s")
    check(summary(log(lines)))


@pytest.mark.parametrize(
    "lines",
    [
        ["skipped 0 broken files", "limit 1 worker", *rows("step {i} gnorm {n}")],
        rows("step {i} gnorm {n} skipped {epoch} clipped 0.{j}"),
    ],
)
def test_other_numbers_are_not_taken_for_flags(log, summary, lines):
    found = check(summary(log(lines)))
    assert found["skipped"] is found["clipped"] is None


def test_steps_in_thousands(log, summary):
    assert check(summary(log(rows("step:{i}K grdn:{n}"))), 18_000)["logged_every"] == 1000
    assert "no step numbers" in check(summary(log(rows("step:{epoch}K grdn:{n}"))))["notes"][0]


def test_ranges_of_batches(log, summary):
    path = log(rows("{epoch}epoch:train:{j}-{j}0batch: grad_norm={n}"))
    assert check(summary(path), 180)["steps_covered"] == 300


def test_a_name_between_bars(log, summary):
    check(summary(log(rows("it {i} |w|=9.5 ||g||={n}")), "--key", "g"))


def test_lines_that_differ_only_in_a_names_digits(log, report, summary):
    path = log(rows("step {i} net1/gnorm 1.000\nstep {i} net2/gnorm {n:.3f}"))
    assert "'net1/gnorm', 'net2/gnorm'" in report(path)
    check(summary(path, "--key", "net2"))


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"grad_norm": [*NORMS.values()], "val_loss": [1, 2], "seed": 0},
        {"step": [*NORMS], "train": {"grad_norm": [*NORMS.values()]}},
        {"grad_norm": dict(sorted(NORMS.items(), key=str)), "loss": {"2": 1.0}},
    ],
)
def test_a_document_with_each_metrics_history(log, summary, document, indent):
    check(summary(log([json.dumps(document, indent=indent)], "history.json")))


def test_mlflows_database(tmp_path, report, summary):
    path = tmp_path / "mlflow #1?.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE runs (run_uuid, name, lifecycle_stage)")
        assert "cannot be read as MLflow's: no such table: metrics" in report(path)
        database.execute("CREATE TABLE metrics (key, value, timestamp, run_uuid, step, is_nan)")
        database.execute(
            "INSERT INTO runs VALUES ('a1', 'owl', 'active'), ('b2', 'elk', 'deleted')"
        )
        metrics = [(n, i, run, i, i == 5) for i, n in NORMS.items() for run in ("a1", "b2")]
        database.executemany("INSERT INTO metrics VALUES ('grad_norm', ?, ?, ?, ?, ?)", metrics)
        assert check(summary(tmp_path))["nonfinite"] == 1
        database.execute("UPDATE runs SET lifecycle_stage = 'active'")
    assert "'owl - grad_norm', 'elk - grad_norm'" in report(path)
    check(summary(path, "--key", "elk"))


def test_an_ascii_terminal(log, monkeypatch):
    path = log(line(i, n, fields={"source": "café"}) for i, n in NORMS.items())
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["report", str(path)]) == 0
    assert b"source=caf\\xe9" in sys.stdout.buffer.getvalue()
