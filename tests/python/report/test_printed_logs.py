"""What trainers print, and what trackers store. Each holds 40 steps, with a spike at 25."""

import pytest

from step_logs import noisy, spike_steps

NORMS = {step: round(norm, 5) for step, norm in enumerate(noisy([2] * 40), 1)} | {25: 20.0}


def rows(template):
    values = [
        dict(i=i, k=i + 1, n=n, e=(i - 1) // 10 + 1, j=(i - 1) % 10 + 1, other=30 + i % 3)  # noqa: C408
        for i, n in NORMS.items()
    ]
    return "".join(template.format(**each) + "\n" for each in values)


PRINTED = {
    "colons": "2026-01-05 10:00:00,123 INFO step: {i} time: 10 ms grad_norm: {n} loss: 1.5",
    "equals": "[rank0] global_step={i}, loss=1.5, grad_norm={n:e}, max_grad_norm=1.0",
    "spaces": "step {i:4}/40 | loss 1.5 (+nanz)| norm {n} (+nanz)| 9 tok/s | params norm 9",
    "words": "mode: fit step: {i} status: ok{e} grad_norm: {n} clipped=True loss=1.5",
    "norm twice": "INFO: step {i} | grad norm: {n} | grad norm: {n}",
    "llm.c": "s:{i} trl:1.5 lr:0.0006 norm:{n}",
    "numpy": "(pid=7) step:{i} - actor/loss:np.float64(1.5) - actor/grad_norm:np.float32({n})",
    "tensor": "Iter {i}: loss=tensor(1.5), grad_norm=tensor([{n}], device='cuda:0')",
    "dict below a bar": " 2%|#  | {i}/40 [00:01<00:01, 1it/s]\r{{'loss': 1.5, 'grad_norm': '{n}'}}",
    "dict below a stale bar": " 2%|#  | {e}/40 [00:01]\n{{'loss': 1.5, 'grad_norm': {n}}}",
    "dict of two ranks": "{{'loss': 1.5, 'grad_norm': {n}}}\n{{'loss': 1.5, 'grad_norm': {n}}}",
    "json": '[12:00][train][INFO] - {{"loss": "1.5", "num_updates": "{i}", "gnorm": "{n}"}}',
    "nested json": 'DLLL {{"step": {i}, "data": {{"loss": 1.5, "grad_norm": {n}}}, "lr": 1}}',
    "several lines": "INFO [step={i}/40,epoch=1]\n    optim/total grad norm={n}\n    CE loss=1.5",
    "counter": "01/05 10:00:00 - INFO - Iter(train) [{i:3}/40]  grad_norm: {n}  loss: 1.5",
    "epochs": "2026/01/05 Epoch(train) [{e}][{j:3}/10]  lr: 1e-03  grad_norm: {n}  loss: 1.5",
    "named epochs": "epoch {e} step {j} loss 1.5 grad_norm {n}",
    "bar": "Steps: 5%| | {i}/40 [00:01, grad_norm={n}]\rSteps: 6%| | {k}/40 [00:01, grad_norm={n}]",
    "dict above a bar": "5%| | {e}/40 [00:01]\r \r{{'grad_norm': {n}}}\n5%| | {i}/40 [00:01]\n"
    "9%| | 8/8 [00:01]",
    "step below": "{{'grad_norm': {n},\n 'step': {i}}}",
    "table": "-----\n| grad_norm | {n} |\n| step | {i} |",
    "remark": "step：{i} grad norm (before clipping)：{n} grad norm (after clipping)：1.0",
    "thousands": "step: {i} grad_norm: {n}e-3K",
    "epochs by their end": "Train: [{e}/300][{j}/10] loss 1.5 (1.6) grad_norm {n} (2.1)",
    "epoch above": "Epoch {e}/4\nstep {j} grad_norm {n}",
    "before clipping": "step={i} grad_norm=1.0 grad_norm_pre_clip={n} loss=1.5",
    "after clipping": "step={i} clipped_grad_norm=1.0 grad_norm={n} loss=1.5",
    "raw": '{{"step": {i}.0, "learning/grad_norm": 1.0, "learning/raw_grad_norm": {n}}}',
    "step of total": '{{"grad_norm": {n}, "global_step/max_steps": "{i}/40"}}',
    "thousands in the total": "step {i:>6}/10,000 | loss 1.5 | gnorm {n} | 3,240 tok/s | eta 4m",
    "words before each name": "Train: [{e}/4][{j}/10]\tTrain loss 1.5 (2)\tTrain grad_norm {n} (2)",
    "spread": "Epoch {e:3d} Step {j:4d} | Loss: 1.5 | Grad Norm: {n}±0.31",
    "global step": "\nGlobal step {i} grad_norm {n} loss_step: 1.5 step_time 0.4",
    "another count of a total": "[{i}/40] loss 1.5 | gnorm {n} | mem 3{i}/800",
    "batch of a total": "[{e}/4] batch {j}/10 gnorm {n}",
    "time per step": "iter {i} time/step {j} grad_norm {n}",
    "tokens per step": '{{"iter": {i}, "tokens/step": {k}00, "grad_norm": {n}}}',
    "rows twice": '{{"grad_norm": {n}, "step": {i}}}\n{{"grad_norm": {n}, "step": {i}}}',
}
SETTINGS = "# first try\nsteps: 40\nclip_grad_norm: 1.0\n\n"
SAVED = {
    "as it is": str,
    "CRLF": lambda text: text.replace("\n", "\r\n\r\n"),
    "upper case": str.upper,
    "titled": lambda text: "\ufeff" + SETTINGS + text,
}


def check(found):
    assert (found["steps"], spike_steps(found), found["rollbacks"]) == (40, [25], [])
    assert found["spikes"][0]["grad_norm"] == 20
    assert found["median_norm"] == sorted(NORMS.values())[19]
    return found


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("shape", PRINTED)
def test_a_shape_as_people_save_it(tmp_path, summary, shape, saved):
    (tmp_path / "output").write_bytes(SAVED[saved](rows(PRINTED[shape])).encode())
    fields = check(summary(tmp_path / "output"))["spikes"][0]["fields"]
    assert 1.5 in fields.values() or "1.5" not in PRINTED[shape]
    (tmp_path / "train.py").write_text("grad_norm = 0.0\ngrad_norm = 1.0\n")
    (tmp_path / "vocab.json").write_text('{"step": 7, "gradnorm": 8}')
    (tmp_path / "weights.bin").write_bytes(b"\0grad_norm")
    check(summary(tmp_path))


@pytest.mark.parametrize(
    ("template", "key"),
    [
        ("step:{i} - critic/grad_norm:{other} - actor/grad_norm:{n}", "actor"),
        ("{{'step': {i}, 'critic': {{'gnorm': {other}}}, 'actor': {{'gnorm': {n}}}}}", "ACTOR"),
        ("step={i} critic/raw_grad_norm={other} actor_grad_norm={n}", "actor"),
        ("[critic] step: {i} grad_norm: {other}\n[actor] step: {i} grad_norm: {n}", "actor"),
        ("step {i} | G | grad_norm {other} | D | grad_norm {n}", "(2)"),
    ],
)
def test_two_norms_are_listed(tmp_path, report, summary, template, key):
    (tmp_path / "log").write_text(rows(template))
    assert "several columns fit" in report(tmp_path / "log")
    assert "it also has" in check(summary(tmp_path / "log", "--key", key))["notes"][0]


def test_a_norm_from_after_clipping_is_called_so(tmp_path, report):
    (tmp_path / "log").write_text(rows("step={i} grad_norm_after_clip={n}"))
    assert "this norm is from after clipping" in report(tmp_path / "log")


def test_ranks_that_lag_are_one_run_and_a_resume_is_a_rollback(tmp_path, summary):
    lines = rows("step: {i} grad_norm: {n}").splitlines(keepends=True)
    (tmp_path / "log").write_text("".join("".join(lines[i : i + 5]) * 4 for i in range(0, 40, 5)))
    check(summary(tmp_path / "log"))
    (tmp_path / "log").write_text("".join(lines[:15] + lines[10:]))
    assert summary(tmp_path / "log")["rollbacks"] == [{"after_step": 15, "resumed_at": 11}]


@pytest.mark.parametrize(
    ("place", "stray"),
    [(40, [20]), (30, [1, 2, 3, 4]), (30, [28]), (10, [10])],
    ids=["summary", "evaluation", "late", "epoch's mean"],
)
def test_a_line_about_an_earlier_step_is_no_rollback(tmp_path, summary, place, stray):
    lines = rows("step: {i} grad_norm: {n}").splitlines(keepends=True)
    lines[place:place] = [f"step: {step} grad_norm: 0.5\n" for step in stray]
    (tmp_path / "log").write_text("".join(lines))
    assert f"from line {place + 1} on" in check(summary(tmp_path / "log"))["notes"][0]


def test_a_table_in_another_order_or_of_two_runs(tmp_path, summary, report):
    lines = rows("a,{i},{n}").splitlines(keepends=True)
    (tmp_path / "log").write_text("run,step,grad_norm\n" + "".join(lines[::-1]))
    check(summary(tmp_path / "log"))
    (tmp_path / "log").write_text("run,step,grad_norm\n" + "".join(lines) + rows("bb,{i},{other}"))
    assert "'a - grad_norm', 'bb - grad_norm'" in report(tmp_path / "log")


def test_ranks_that_differ_are_noted(tmp_path, summary):
    (tmp_path / "log").write_text(rows("step: {i} grad_norm: {n}\nstep: {i} grad_norm: 1.{i}"))
    assert "several different norms" in check(summary(tmp_path / "log"))["notes"][0]


def test_a_setting_of_the_norms_name_is_left_out(tmp_path, summary):
    (tmp_path / "log").write_text("grad_norm: 500\n" + rows("step: {i} grad_norm: {n}"))
    assert "left out: 1, from line 1" in check(summary(tmp_path / "log"))["notes"][0]
    (tmp_path / "log").write_text("grad_norm: 500\n" + rows("step: {i} norm: {n}"))
    check(summary(tmp_path / "log"))


@pytest.mark.parametrize(
    "start", ['"a quote\n' + "and text\n" * 20_000, '{"lr": 1}\n' * 2], ids=len
)
def test_text_that_starts_like_another_format(tmp_path, summary, start):
    (tmp_path / "log").write_text(start + rows("step: {i} grad_norm: {n}"))
    check(summary(tmp_path / "log"))


def test_mlflows_files(tmp_path, summary, report):
    metrics = tmp_path / "mlruns/0/abc/metrics/train"
    metrics.mkdir(parents=True)
    (metrics / "grad_norm").write_text(rows("1700000000000 {n} {i}"))
    (metrics / "loss").write_text(rows("1700000000000 1.5 {i} data 0a1b"))
    assert check(summary(tmp_path))["spikes"][0]["fields"] == {"train/loss": 1.5}
    assert check(summary(metrics / "grad_norm"))["key"] == "train/grad_norm"
    assert "columns are 'train/loss'" in report(metrics / "loss")
    (metrics / "grad_norm").write_text(rows("1700000000000 {n} 0"))
    check(summary(metrics))
    (metrics / "grad_norm").write_text(rows("1700000000000 {n} {i}") + "oops\n")
    assert "line 41 of 'train/grad_norm'" in report(tmp_path)


def test_downloads_whose_column_is_called_value(tmp_path, summary, report):
    text = "Wall time,Step,Value\n" + rows("1700000000.5,{i},{n}")
    (tmp_path / "run-a-tag-train_grad_norm.csv").write_text(text)
    (tmp_path / "run-a-tag-train_loss.csv").write_text(text)
    check(summary(tmp_path))
    assert "'Value'; --key picks one" in report(tmp_path / "run-a-tag-train_loss.csv")
    check(summary(tmp_path / "run-a-tag-train_loss.csv", "--key", "value"))
    long = "Run,metric,step,value\n" + rows("a,grad_norm,{i},{n}\na,loss,{i},1.5")
    (tmp_path / "metrics.csv").write_text(long)
    assert check(summary(tmp_path / "metrics.csv"))["spikes"][0]["fields"] == {"loss": 1.5}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (rows("step {i} loss {n} acc=0.5"), "its named numbers are 'step', 'loss', 'acc'; --key"),
        ("Nothing here.\n", "it has no named number"),
        (rows("step {i} grad_norm 0,5"), "line 1 has a bad 'grad_norm': '0,5'"),
    ],
    ids=range(3),
)
def test_a_refusal_says_what_it_saw(tmp_path, report, text, words):
    (tmp_path / "log").write_text(text)
    assert words in report(tmp_path / "log")
