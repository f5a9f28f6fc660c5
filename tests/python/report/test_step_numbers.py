"""Both commands go by the trainer's step numbers.

The files in samples/ were written by Lightning 2.6 and Transformers 5.27, training a linear model
with gradclip attached. The "attached_late" runs resumed at step 50 from a checkpoint made without
gradclip. The "only_model" run stopped at step 8, and resumed at step 6 with save_only_model=True.
"""

from pathlib import Path

import pytest

from step_logs import line, noisy, write_log

SAMPLES = Path(__file__).parent / "samples"
NORMS = noisy([1] * 60, 0.3)


def write_csv(path, norms_by_step):
    rows = "".join(f"{step},{norm}\n" for step, norm in norms_by_step)
    path.write_text("step,grad_norm\n" + rows)
    return path


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("lightning_every_5.csv", "4, from 4 to 19"),
        ("lightning_attached_late.csv", "12, from 50 to 61"),
        ("transformers_every_5.stdout", "8, from 5 to 40"),
        ("transformers_every_5.terminal", "8, from 5 to 40"),
        ("transformers_attached_late.terminal", "12, from 51 to 62"),
        ("transformers_only_model.json", "14, from 1 to 14"),
    ],
)
def test_a_run_agrees_with_its_trainers_own_log(compare, name, steps):
    logs = [(SAMPLES / name).with_suffix(".jsonl"), SAMPLES / name]
    for a, b in (logs, logs[::-1]):
        status, text = compare(a, b, "--tolerance", 1e-5)
        assert status == 0 and f"steps compared: {steps}" in text


def test_the_report_of_a_run_that_resumed_without_the_clippers_state(summary):
    late = summary(SAMPLES / "transformers_attached_late.jsonl")
    assert (late["first_step"], late["last_step"]) == (51, 62)
    resumed = summary(SAMPLES / "transformers_only_model.jsonl")
    assert (resumed["steps"], resumed["rollbacks"]) == (14, [{"after_step": 8, "resumed_at": 7}])


@pytest.mark.parametrize(
    "trainer_steps", [[7] * 6, [1, 2, 3, 1, 2, 3], [None, None, 8, 9, 10, 11], list("abcdef")]
)
def test_trainer_steps_that_do_not_tell_steps_apart(tmp_path, summary, trainer_steps):
    lines = [line(i, 1.0, fields={"trainer_step": s}) for i, s in enumerate(trainer_steps, 1)]
    (tmp_path / "log").write_text("".join(lines))
    found = summary(tmp_path / "log")
    assert (found["steps"], found["last_step"], found["rollbacks"]) == (6, 6, [])


def test_a_sample_from_0_is_lined_up_with_a_log_from_1(tmp_path, compare):
    a = write_log(tmp_path / "a", NORMS)
    sample = [*enumerate(NORMS)][9::10]
    assert compare(a, write_csv(tmp_path / "b", sample))[0] == 0
    status, text = compare(a, write_csv(tmp_path / "b", [(i, 2 * norm) for i, norm in sample]))
    assert status == 1 and "part at step 10" in text and "B is 2 times A" in text


def test_unrelated_norms_part_at_the_first_step(tmp_path, compare):
    other = write_csv(tmp_path / "b", enumerate(noisy([1] * 60, 0.3, seed=1), 1))
    status, text = compare(write_log(tmp_path / "a", NORMS), other)
    assert status == 1 and "part at step 1:" in text


@pytest.mark.parametrize("step_of", [lambda i: i + 20, lambda i: 2 * i, lambda i: 16 * i])
def test_the_same_norms_under_other_numbers_cannot_be_lined_up(tmp_path, compare, step_of):
    a = write_log(tmp_path / "a", NORMS)
    b = write_csv(tmp_path / "b", [(step_of(i), norm) for i, norm in enumerate(NORMS, 1)])
    for status, text in (compare(a, b), compare(b, a)):
        assert status == 2 and "cannot be lined up" in text


def test_a_log_without_steps_must_confirm_its_order(tmp_path, compare):
    resumed = SAMPLES / "transformers_only_model.stdout"
    status, text = compare(resumed.with_suffix(".jsonl"), resumed)
    assert status == 2 and "has no step numbers" in text
    (tmp_path / "b").write_text("".join(f"grad_norm: {4 * norm}\n" for norm in NORMS))
    assert "B is 4 times A" in compare(write_log(tmp_path / "a", NORMS), tmp_path / "b")[1]
