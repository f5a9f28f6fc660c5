"""Accelerate, in a loop of one's own."""

import pytest
import torch
from accelerate import Accelerator, DeepSpeedPlugin

import accelerated
import gradclip
import zero
from exact import DEVICE
from ranks import on_ranks
from training import (
    BAD_STEP,
    LIMIT,
    SKIPS_THE_SPIKE,
    SPIKE,
    Net,
    adaptive,
    assert_matches,
    batches,
    collated,
    reference,
    samples,
    sgd,
)

pytestmark = pytest.mark.any_device


def prepared(kind, attach_first=True, steps=1, **options):
    accelerated.reset(kind)
    if kind.startswith("zero"):
        config = zero.config(int(kind[-1]), gradient_clipping=LIMIT)
        accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(config))
    else:
        accelerator = Accelerator(cpu=DEVICE == "cpu", gradient_accumulation_steps=steps)
    accelerated.use_fsdp(accelerator, kind)
    handle, net = attach_first and gradclip.attach(accelerator, **options), Net()
    model, optimizer = accelerator.prepare(net, sgd(net.parameters()))
    return accelerator, handle or gradclip.attach(accelerator, **options), model, optimizer


def train(accelerator, handle, model, optimizer, clip="norm", data=None):
    norms = []
    for batch in data or batches(accelerator.process_index, accelerator.num_processes):
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            if clip:  # In another order than the model's.
                getattr(accelerator, f"clip_grad_{clip}_")(list(model.parameters())[::-1], LIMIT)
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            assert accelerator.optimizer_step_was_skipped == handle.report.skipped
            norms.append(handle.report.grad_norm)
    return norms


@pytest.mark.parametrize("kind", ["ddp", "fsdp1", "fsdp2"])
@pytest.mark.parametrize("clip", ["norm", "value"])
@on_ranks(2, pool="deepspeed")
def test_layouts(kind, clip):
    run = prepared(kind, attach_first=clip == "norm")
    assert_matches(train(*run, clip), accelerated.weights(run[2], kind), reference(clip))


@pytest.mark.parametrize("kind", ["ddp", "fsdp1", "fsdp2", "zero2"])
@on_ranks(2, pool="deepspeed")
def test_a_rule_skips_on_every_rank(kind):
    run = prepared(kind, rule=SKIPS_THE_SPIKE)
    assert_matches(train(*run), accelerated.weights(run[2], kind), reference(skip_above=SPIKE))


@on_ranks(2, pool="deepspeed")
def test_deepspeed():
    run = prepared("zero2")
    assert_matches(train(*run), accelerated.weights(run[2], "zero2"), reference())
    with pytest.raises(ValueError, match="give attach a rule"):
        run[0].clip_grad_norm_(run[2].parameters(), 5)


@on_ranks(2, pool="deepspeed")
def test_a_subset_under_fsdp1_has_its_global_norm():
    accelerator, _, model, _ = prepared("fsdp1")
    accelerator.backward(model(**batches(accelerator.process_index, 2)[0])["loss"])
    plain = Net()
    plain(**batches()[0])["loss"].backward()
    norm = accelerator.clip_grad_norm_(model.first.parameters(), 1)
    torch.testing.assert_close(norm, torch.nn.utils.clip_grad_norm_(plain.first.parameters(), 1))


def test_accumulation_and_a_scaler():
    run = prepared("single", steps=2)
    run[0].scaler = scaler = torch.amp.GradScaler(DEVICE, init_scale=64)
    optimizer = run[0].prepare_optimizer(sgd(run[2].parameters()))
    norms = train(*run[:3], optimizer, data=collated(samples(), 2))
    assert_matches(norms, accelerated.weights(run[2], "single"), reference())
    assert scaler.get_scale() == 32 and norms[BAD_STEP] is None


def test_state_travels_in_checkpoints(tmp_path):
    rule, paper = adaptive()
    first = prepared("single", rule=rule)
    norms = train(*first, clip=None, data=batches()[:5])
    first[0].save_state(tmp_path)
    second = prepared("single", rule=rule)
    second[0].load_state(tmp_path)
    norms += train(*second, clip=None, data=batches()[5:])
    assert_matches(norms, accelerated.weights(second[2], "single"), reference(paper))
    (tmp_path / "gradclip.json").unlink()
    with pytest.warns(UserWarning, match="afresh"):
        second[0].load_state(tmp_path)


@pytest.mark.parametrize("kind", ["ddp", "fsdp1", "fsdp2"])
@on_ranks(2, pool="deepspeed")
def test_a_clip_while_ranks_accumulate_changes_nothing(kind):
    run = prepared(kind, steps=2)
    data = collated(samples()[run[0].process_index :: 2], 1)
    assert_matches(train(*run, data=data), accelerated.weights(run[2], kind), reference())


@pytest.mark.parametrize("kind", ["ddp", "fsdp2"])
@on_ranks(2, pool="deepspeed")
def test_layers_that_are_clipped_apart_report_the_norm_before_clipping(kind):
    accelerator, handle, model, optimizer = prepared(kind)
    net, plain = accelerator.unwrap_model(model), Net()
    accelerator.backward(model(**batches(accelerator.process_index, 2)[0])["loss"])
    plain(**batches()[0])["loss"].backward()
    reports, expected = [], []
    for name in ("first", "second"):
        accelerator.clip_grad_norm_(getattr(net, name).parameters(), LIMIT)
        reports.append(handle.report)
        expected.append(torch.nn.utils.clip_grad_norm_(getattr(plain, name).parameters(), LIMIT))
    optimizer.step()
    sgd(plain.parameters()).step()
    norms = [each.grad_norm for each in reports]
    assert handle.report.grad_norm == norms[-1]
    assert handle.recent()["largest_norm"] == max(norms)
    weights = {name: weight.detach().cpu() for name, weight in plain.named_parameters()}
    assert_matches(norms, accelerated.weights(model, kind), ([x.item() for x in expected], weights))
