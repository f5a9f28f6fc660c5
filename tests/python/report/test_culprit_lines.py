"""What the report says about the culprits in a traced run's log."""

from step_logs import line


def test_culprits_fields_and_a_suspect_rank(tmp_path, report, summary):
    culprit = {"rank": 2, "micro_batch": 1, "norm": 30, "ratio": 150, "fields": {"rows": [4, 5]}}
    traced = {"traced_ranks": 8, "fields_rank": 0, "fields": {"batch": 7}}
    damaged = [{"rank": "x"}, 3]
    lines = [line(step, 1.0, culprits=[], **traced) for step in range(1, 61)]
    for step in range(10, 60, 10):
        norm = 30.0 if step == 30 else 1.0
        lines[step - 1] = line(step, norm, culprits=[culprit, *damaged], **traced)
    (tmp_path / "log").write_text("".join(lines))
    text = report(tmp_path / "log")
    assert (
        "  step 30: 30, 30x its neighbours\n"
        "    culprit: rank 2, micro-batch 1: 30, 150x the usual; rows=[4, 5]\n"
        "    on rank 0: batch=7\n"
    ) in text
    assert "other steps with culprits:\n  step 10: 1\n    culprit: rank 2" in text
    suspect = summary(tmp_path / "log")["suspect_rank"]
    assert suspect == {"rank": 2, "steps": 5, "of_steps": 5, "ranks": 8}


def test_a_step_with_a_nan_loss_that_was_taken(tmp_path, report):
    origin = {"phase": "loss", "rank": 0, "micro_batch": 0, "fields": {"loss": None}}
    (tmp_path / "log").write_text(line(1, 1.0) + line(2, 0.0, origin=origin) + line(3, 1.0))
    text = report(tmp_path / "log")
    assert "other skipped" not in text
    assert (
        "had finite gradients and were taken:\n  step 2: gradient norm 0\n"
        "    origin: the loss, rank 0, micro-batch 0; loss=non-finite\n"
    ) in text
