"""The logs of other tools. Each holds the same run: 40 steps, a spike at 25 and a NaN at 33."""

import json
import math

import pytest

from gradclip._cli.report.formats import json_rows, table
from step_logs import spike_steps, write_log

NORMS = {i: {25: 1250.5, 33: math.nan}.get(i, 0.5) for i in range(1, 41)}


def rows(template, nan="nan"):
    return "".join(template.format(i=i, n=n if n == n else nan) + "\n" for i, n in NORMS.items())


WANDB = '"train/global_step","a - _step","a - train/grad_norm","a - train/grad_norm__MAX"\n'
WANDB += rows('"{i}","{i}0","{n}","9"', "NaN")
MEGATRON = "  clip_grad ........ 1.0\n  log_grad_norm .... False\n" + rows(
    "3: [2026-01-02 10:00:00] iteration {i:8}/     100 | consumed samples:  {i}0 | lm loss: "
    "2.5E+00 | sop loss: 0.3 | loss scale: 1.0 | "
    "grad norm: {n} | number of skipped iterations:   0 |\n"
    " validation loss at iteration {i} | lm loss value: 4.2E-01 | "
).replace("grad norm: nan | number of skipped iterations:   0", "number of skipped iterations: 1")
TITAN = "[rank{r}]:[titan] 2026-01-02 10:00:00,123 - root - INFO - \x1b[31mstep: {{i:2}}  \x1b[32m"
TITAN += "loss: {loss:7.4f}  \x1b[38;2;180;60;0mgrad_norm: {{n:7}}  \x1b[36mtps: 7,282\x1b[39m"
PLAIN = "step,loss,grad_norm\n" + rows("{i},2.5,{n}")
GERMAN = PLAIN.replace(",", ";").replace(".", ",").replace("1250", "1.250").replace("\n", ";;\r\n")
LOGS = {
    "plain.csv": PLAIN,
    "wandb.csv": WANDB,
    "german.csv": "\ufeffsep=;\r\nGradient norm, run 7;;\r\n;;\r\n" + GERMAN,
    "tabs.txt": "Step\tGrad Norm\n" + rows("{i}.0\t{n}").replace("1250", "1,250"),
    "twice.csv": PLAIN.replace("\n20,", "\nstep,loss,grad_norm\n20,"),
    "nested.jsonl": '{"config": {"max_grad_norm": 1}}\n'
    + rows('{{"iter": {i}, "optim": {{"total grad norm": {n}}}, "loss": 2.5}}', "NaN"),
    "flagged.jsonl": rows('{{"step": {i}, "gradclip/grad_norm": {n}}}', 'null, "skipped": 1'),
    "deepspeed.json": "[" + rows('{{"step": {i}, "grad_norm": {n}}},', -1)[:-2] + "]",
    "megatron.out": MEGATRON,
    "titan.log": rows(TITAN.format(r=0, loss=2.5) + "\n" + TITAN.format(r=1, loss=-1)),
}


def check(found):
    assert (found["steps"], spike_steps(found), found["suggested_limit"]) == (40, [25], 0.5)
    assert (found["spikes"][0]["grad_norm"], found["spikes"][0]["ratio"]) == (1250.5, 2501)
    assert [event["step"] for event in found["lost_steps"]] == [33]
    assert found["rollbacks"] == []
    return found["spikes"][0]


@pytest.mark.parametrize("name", LOGS)
def test_a_format_as_a_file_and_in_a_folder(tmp_path, summary, name):
    (tmp_path / name).write_bytes(LOGS[name].encode())
    fields = check(summary(tmp_path / name))["fields"]
    assert fields.get("loss", fields.get("lm loss")) == (2.5 if "loss" in LOGS[name] else None)
    check(summary(tmp_path))


def test_lightnings_own_loggers(tmp_path, summary):
    from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

    for logger in (CSVLogger(tmp_path / "csv"), TensorBoardLogger(tmp_path / "events")):
        for step, norm in NORMS.items():
            layers = {"grad_2.0_norm/a.weight": 0.25, "grad_2.0_norm/b.weight": norm / 2}
            logger.log_metrics({"grad_2.0_norm_total": norm, **layers}, step)
            logger.log_metrics({"train_loss_step": 2.5, "val_loss": 7.0}, step)
        logger.finalize("success")
        spike = check(summary(logger.save_dir))
        assert (spike["layers"], spike["fields"]) == ({"b.weight": 2501}, {"train_loss_step": 2.5})


@pytest.mark.parametrize("new_style", [False, True])
def test_events_of_a_run_that_resumed_and_was_cut_off(tmp_path, summary, new_style):
    from torch.utils.tensorboard import SummaryWriter

    for norms in ({i: 99 if i == 12 else 0.5 for i in range(1, 16)}, dict([*NORMS.items()][10:])):
        with SummaryWriter(tmp_path, filename_suffix=str(len(norms))) as writer:
            for step, norm in norms.items():
                writer.add_scalar("grad-norm", norm, step, new_style=new_style)
                writer.add_scalar("grad-norm vs samples", norm, step * 8, new_style=new_style)
            writer.add_text("config", "grad_norm")
    first, last = sorted(tmp_path.iterdir(), key=lambda path: path.name[-2:])
    first.rename(tmp_path / "events.out.tfevents.1000.host")
    last.write_bytes(last.read_bytes()[:-5])
    found = summary(tmp_path)
    assert found["rollbacks"] == [{"after_step": 15, "resumed_at": 11}]
    assert "cut off or damaged" in found["notes"][0]
    check({**found, "rollbacks": []})


def trainer_state(path, norms, every=1, indent=2):
    history = [{"step": i * every, "grad_norm": n, "loss": 2.5} for i, n in enumerate(norms, 1)]
    history.append({"step": len(norms) * every, "eval_loss": 1, "train_loss": 3})
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"global_step": 4, "log_history": history}, indent=indent))
    return path


@pytest.mark.parametrize("indent", [2, None])
def test_a_trainer_state(tmp_path, report, indent):
    norms = [1, 1, 9.0, math.nan, None, 1]
    text = report(trainer_state(tmp_path / "state", norms, indent=indent))
    assert "steps: 6\n" in text and "non-finite: 2 (33.3%)" in text
    assert "step 3: 9, 9x its neighbours\n    loss=2.5\n" in text


def test_samples_are_called_samples(tmp_path, report):
    text = report(trainer_state(tmp_path / "state", [1] * 5, every=500))
    assert "steps: 5 samples of 2,500 steps, one every 500" in text


def test_a_folder_gives_its_latest_and_most_telling_log(tmp_path, summary, report):
    assert "holds no log" in report(tmp_path) and "MLflow" in report(tmp_path)
    (tmp_path / "data.jsonl").write_text("normal text, not JSON\n")
    for count in (9, 10):
        trainer_state(tmp_path / f"checkpoint-{count}" / "trainer_state.json", [1] * count)
    assert (summary(tmp_path)["steps"], summary(tmp_path / "checkpoint-9")["steps"]) == (10, 9)
    trainer_state(tmp_path / "trainer_state.json", [1] * 11)
    assert summary(tmp_path)["steps"] == 11
    write_log(tmp_path / "a.jsonl", [1] * 12)
    assert summary(tmp_path)["steps"] == 12
    assert "not read" in summary(tmp_path)["notes"][0] and "trainer_state" in report(tmp_path)
    write_log(tmp_path / "b.jsonl", [1] * 13)
    assert "holds several logs; name one of" in report(tmp_path)


def test_key_picks_a_column_with_its_own_runs_loss(tmp_path, summary, report):
    header = "Step,a - grad_norm,a - loss,b - grad_norm,b - loss,mine\n"
    (tmp_path / "log.csv").write_text(header + rows("{i},1,7,{n},2.5,{n}"))
    assert "'a - grad_norm', 'b - grad_norm'; pick one with --key" in report(tmp_path / "log.csv")
    assert check(summary(tmp_path / "log.csv", "--key", "B - Grad"))["fields"] == {"loss": 2.5}
    check(summary(tmp_path / "log.csv", "--key", "mine"))
    assert "--key 'yours'; its columns are 'Step'" in report(tmp_path / "log.csv", "--key", "yours")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("step,loss,acc\n1,2,3\n", "columns are 'step', 'loss', 'acc'; --key picks one\ngradclip"),
        ('{"step": 1, "loss": 2}\n', "columns are 'step', 'loss'"),
        ("Some notes.\n", "reads gradclip's log, trainer_state.json, CSV, JSON Lines, Tensor"),
        ("step,grad_norm\n1,2\n2,high\n", "line 3 has a bad 'grad_norm': 'high'"),
        ("step,grad_norm\n1,2\n2,-3\n", "line 3 has a missing or bad 'grad_norm': -3"),
        ("step,grad_norm\n1,2\n2.5,3\n", "line 3 has a missing or bad 'step': 2.5"),
        ("step,grad_norm\n1,0,5\n", "line 2 has more cells"),
        ("step,grad_norm,grad_norm\n1,2,3\n", "several columns are named"),
        ("step;grad_norm\n1;1,234\n", "may mark decimals or thousands"),
        ("step;grad_norm\n1;0.5\n2;0,5\n", "line 3 has a bad 'grad_norm'"),
        ('{"step": 1, "grad_norm": ' + "9" * 400 + "}\n", "too large"),
        (
            '{"log_history": [{"step": ' + "9" * 400 + ', "grad_norm": 1}]}',
            "entry 1 has a bad 'step'",
        ),
        ('{\n"log_history": [' + "9" * 5000 + "]}", "too many digits"),
        ('{\n"log_history": ' + "[" * 200_000, "nested too deeply"),
        ('{\n"log_history": [\n{"step"', "line 3 is not valid JSON"),
        ("PK\3\4\0\0", "not UTF-8 text"),
    ],
    ids=range(16),
)
def test_a_refusal_names_the_cause(tmp_path, report, text, words):
    (tmp_path / "log").write_text(text)
    assert words in report(tmp_path / "log")


def test_the_columns_of_gradclips_adapters(tmp_path, summary):
    names = [
        "a/grad_norm",
        "a/clipped",
        "b/grad_norm",
        "b/clipped",
        "largest_norm",
        "skipped_steps",
    ]
    header = ",".join(["step", *(f"gradclip/{name}" for name in names)])
    (tmp_path / "log").write_text(header + "\n" + rows("{i},1,0,1,1,{n},2"))
    assert [summary(tmp_path / "log", "--key", key)["clipped"] for key in ("/a/", "/b/")] == [0, 40]
    other, skips, largest = summary(tmp_path / "log", "--key", "/a/")["notes"]
    assert "also has 'gradclip/b/grad_norm'" in other
    assert "adds up to 80" in skips and "--key gradclip/largest_norm" in largest
    check(summary(tmp_path / "log", "--key", "largest"))


def test_a_damaged_loss_is_noted_and_left_out(tmp_path, summary):
    (tmp_path / "log").write_text(PLAIN.replace(",", ";").replace("2.5", "2,375"))
    found = summary(tmp_path / "log")
    assert check(found)["fields"] == {} and "line 2 has a bad 'loss'" in found["notes"][0]


def test_a_document_too_large_for_memory(tmp_path, report, monkeypatch):
    path = trainer_state(tmp_path / "state", [1] * 5000)
    monkeypatch.setattr(json_rows.lines, "decode_json", lambda text: bytearray(2**62))
    assert "too large for the memory" in report(path)
    with path.open("ab") as file:
        file.truncate(2**30)
    assert "limit of 512 MiB" in report(path)


@pytest.mark.parametrize("cells_at_once", [1, 7, 1000])
def test_rows_with_different_names_keep_their_order(cells_at_once, tmp_path, report, monkeypatch):
    monkeypatch.setattr(table, "_CELLS_AT_ONCE", cells_at_once)
    rows = [{"step": step, "grad_norm": 1 + step % 3 / 10} for step in range(1, 61)]
    for row in rows[1::2]:
        row["loss"] = row["step"] / 4
    rows[39]["grad_norm"] = 50
    path = tmp_path / "metrics.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    text = report(path)
    assert "step 40: 50," in text and "loss=10" in text and "rollback" not in text

    rows[3]["grad_norm"] = rows[4]["grad_norm"] = True
    path.write_text("\n".join(map(json.dumps, rows)))
    assert "line 4 has a bad 'grad_norm': True" in report(path)
