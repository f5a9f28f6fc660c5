"""Lightning, Fabric, Accelerate and Transformers on XLA's CPU device, in torch_xla's environment.

XLA's all-reduce hangs on that device. So the averaging over replicas halves the gradients here, and
each loss is doubled: the run is right only if they are averaged once, before they are measured.
"""

import math

import pytest
from test_xla import xla

import gradclip
from fitting import QUIET, loader
from ranks import on_ranks
from training import (
    BAD_STEP,
    BATCH,
    LIMIT,
    SKIPS_THE_SPIKE,
    SPIKE,
    STEPS,
    Net,
    assert_matches,
    batches,
    reference,
    samples,
    sgd,
)

# The framework's algorithm, and the rule.
WAYS = [("norm", None), ("value", None), ("norm", SKIPS_THE_SPIKE)]
each_way = pytest.mark.parametrize(("algorithm", "rule"), WAYS)
on_xla = on_ranks(1, pool="xla frameworks")


class Doubled(Net):
    def forward(self, x, labels):
        return {"loss": 2 * super().forward(x, labels)["loss"]}


def start():
    xla()
    from lightning.fabric.accelerators import XLAAccelerator
    from torch_xla.core import xla_model

    def halve_listed(kind, inputs, *args, **kwargs):
        """Accelerate averages the gradients as a list. All else is reduced tensor by tensor."""
        return [each.mul_(0.5) for each in inputs] if isinstance(inputs, list) else inputs

    def halve(optimizer):
        halve_listed("sum", xla_model._fetch_gradients(optimizer))

    xla_model.reduce_gradients = halve
    xla_model.all_reduce = halve_listed
    XLAAccelerator.auto_device_count = staticmethod(lambda: 1)  # It counts only TPUs.
    XLAAccelerator.is_available = staticmethod(lambda: True)


class Steps:
    """Keeps each step's report, and sees that the later steps neither compile nor wait."""

    def __init__(self, handle):
        self.handle, self.reports, self.stalls = handle, [], set()

    def end(self):
        from torch_xla.debug import metrics

        self.reports.append(self.handle.report)
        if len(self.reports) == STEPS - 2:
            metrics.clear_all()
        self.stalls = {"CompileTime", "TransferFromDeviceTime"} & set(metrics.metric_names())

    def check(self, model, algorithm, rule, clips_apart=True):
        """The host waits for a rule that skips, and to check a separate clip by value."""
        weights = dict(model.named_parameters())
        expected = reference(algorithm, skip_above=math.inf if rule is None else SPIKE)
        assert_matches([report.grad_norm for report in self.reports], weights, expected)
        if rule is None and not (clips_apart and algorithm == "value"):
            assert not self.stalls


@pytest.mark.parametrize("manual", [False, True])
@each_way
@on_xla
def test_lightnings_trainer(algorithm, rule, manual):
    start()
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.automatic_optimization = Doubled(), not manual

        def training_step(self, batch):
            loss = self.net(**batch)["loss"]
            if manual:
                optimizer = self.optimizers()
                self.manual_backward(loss)
                self.clip_gradients(optimizer, LIMIT, algorithm)
                optimizer.step()
                optimizer.zero_grad()
            return loss

        def on_train_batch_end(self, *args):
            if len(steps.reports) < STEPS - 1:
                steps.end()
            else:  # The last batch is logged.
                steps.reports.append(steps.handle.report)

        def configure_optimizers(self):
            return sgd(self.parameters())

    options = {**QUIET, "accelerator": "tpu", "log_every_n_steps": 100}
    if not manual:
        options.update(gradient_clip_val=LIMIT, gradient_clip_algorithm=algorithm)
    trainer, module = lightning.Trainer(**options), Module()
    assert type(trainer.precision_plugin).__name__ == "XLAPrecision"
    steps = Steps(gradclip.attach(trainer, rule=rule))
    trainer.fit(module, loader(batches()))
    steps.check(module.net, algorithm, rule, clips_apart=manual)


@pytest.mark.parametrize(("algorithm", "rule"), [*WAYS, (None, f"norm({LIMIT})")])
@on_xla
def test_fabric(algorithm, rule):
    start()
    import lightning

    fabric = lightning.Fabric(accelerator="tpu", devices=1)
    steps = Steps(gradclip.attach(fabric, rule=rule))
    model = fabric.setup_module(Doubled())
    optimizer = fabric.setup_optimizers(sgd(model.parameters()))
    for batch in batches():
        fabric.backward(model(**fabric.to_device(batch))["loss"])
        if algorithm is not None:
            keyword = {"norm": "max_norm", "value": "clip_val"}[algorithm]
            fabric.clip_gradients(model, optimizer, **{keyword: LIMIT})
        optimizer.step()
        optimizer.zero_grad()
        steps.end()
    steps.check(model, algorithm or "norm", algorithm and rule)


@on_xla
def test_fabrics_per_rank_fsdp_is_refused():
    start()
    import lightning

    with pytest.raises(RuntimeError, match="XLAFSDPStrategy"):
        gradclip.attach(lightning.Fabric(accelerator="tpu", devices=1, strategy="xla_fsdp"))


@pytest.mark.parametrize(("algorithm", "rule"), [*WAYS, (None, f"norm({LIMIT})")])
@on_xla
def test_accelerate(algorithm, rule):
    start()
    from accelerate import Accelerator

    accelerator, model = Accelerator(), Doubled()
    assert accelerator.distributed_type == "XLA"
    steps, skips = Steps(gradclip.attach(accelerator, rule=rule)), []
    model, optimizer = accelerator.prepare(model, sgd(model.parameters()))
    for batch in batches(device=accelerator.device):
        accelerator.backward(model(**batch)["loss"])
        if algorithm is not None:
            getattr(accelerator, f"clip_grad_{algorithm}_")(model.parameters(), LIMIT)
        optimizer.step()
        optimizer.zero_grad()
        skips.append(optimizer.step_was_skipped)
        steps.end()
    steps.check(model, algorithm or "norm", algorithm and rule)
    assert [bool(each) for each in skips[:-1]] == [i == BAD_STEP for i in range(STEPS - 1)]


@on_xla
def test_transformers(tmp_path):
    start()
    from transformers import TrainingArguments

    from hf_trainers import InOrder

    arguments = TrainingArguments(
        str(tmp_path),
        per_device_train_batch_size=BATCH,
        max_steps=STEPS,
        max_grad_norm=LIMIT,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        remove_unused_columns=False,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = InOrder(Doubled(), arguments, train_dataset=samples())
    gradclip.attach(trainer)
    trainer.train()
    weights = dict(trainer.model.named_parameters())
    assert all(weight.is_xla for weight in weights.values())
    norms = [entry["grad_norm"] for entry in trainer.state.log_history[:-1]]
    assert_matches(norms, weights, reference())
