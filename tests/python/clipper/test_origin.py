"""`trace=` says where a NaN began, in one process."""

import json
import math

import pytest
import torch
from torch import nn

import gradclip
from exact import DEVICE
from faults import Model, inputs, place_of
from gradclip import Clipper, Norm

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore:gradclip (skipped|found)")]


def run_step(model, clipper, phase, forward=None, scaler=None):
    """Layer 1 fails in the second of three micro-batches."""
    optimizer = torch.optim.SGD(model.parameters(), 0)
    model.zero_grad()
    for index in range(3):
        is_bad = index == 1
        model.layers[1].fail(phase if is_bad else None)
        clipper.note(index=index)
        x = inputs(index, DEVICE) * (math.nan if is_bad and phase == "input" else 1)
        target = math.nan if is_bad and phase == "loss" else 0.0
        loss = ((forward or model)(x) - target).square().mean()
        if scaler is not None:
            clipper.note(loss=loss)
            loss = scaler.scale(loss)
        loss.backward()
    return clipper.step(optimizer, scaler=scaler)


@pytest.mark.parametrize(
    "kind", ["plain", "scaled", "checkpoint", "reentrant", "compiled", "compiled blocks"]
)
def test_each_phase_is_found_at_its_first_occurrence(kind):
    model = Model({"checkpoint": False, "reentrant": True}.get(kind)).to(DEVICE)
    clipper, forward = Clipper(model, Norm(1), trace=True), None
    if kind == "compiled":
        forward = torch.compile(model, backend="aot_eager", fullgraph=True)
    if kind == "compiled blocks":
        for layer in model.layers:
            layer.compile(backend="aot_eager", fullgraph=True)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=64) if kind == "scaled" else None
    modules = {"forward": "layers.1", "backward": "layers.1", "input": "", "loss": None}
    for phase, module in modules.items():
        report = run_step(model, clipper, phase, forward, scaler)
        assert place_of(report.origin) == (module, phase, 0, 1)
        assert report.origin == report.as_dict()["origin"] and report.origin.fields["index"] == 1
    assert run_step(model, clipper, None, forward, scaler).origin is None


def test_the_warning_and_the_log_have_the_origin(tmp_path):
    model = Model().to(DEVICE)
    clipper = Clipper(model, trace=True, log=tmp_path / "log")
    with pytest.warns(UserWarning, match=r"forward pass of 'layers.1' \(rank 0, micro-batch 1\)"):
        report = run_step(model, clipper, "forward")
        clipper.flush()
    assert json.loads((tmp_path / "log").read_text())["origin"] == report.origin


def test_a_corrupt_weight_is_named_and_no_data(tmp_path):
    model = Model().to(DEVICE)
    clipper = Clipper(model, trace=True, save_inputs=tmp_path)
    model.layers[1].down.weight.data[0, 0] = math.inf
    report = run_step(model, clipper, None)
    assert place_of(report.origin) == ("layers.1", "weights", 0, None)
    assert report.origin.parameter == "layers.1.down.weight"
    assert report.culprits == [] and not list(tmp_path.iterdir())


def test_a_frozen_layer_can_be_the_origin():
    model = Model().to(DEVICE).requires_grad_(False)
    model.layers[2].up.requires_grad_()
    report = run_step(model, Clipper(model, trace=True), "forward")
    assert place_of(report.origin) == ("layers.1", "forward", 0, 1)


def test_under_a_loss_scale_only_a_forward_nan_is_announced_and_saved(tmp_path):
    model = Model().to(DEVICE)
    clipper = Clipper(model, trace=True, save_inputs=tmp_path)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=64)
    run_step(model, clipper, "backward", scaler=scaler)
    clipper.flush()
    assert not list(tmp_path.iterdir())
    with pytest.warns(UserWarning, match="step 2.*the loss scale is not its cause"):
        assert run_step(model, clipper, "forward", scaler=scaler).skip_reason == "overflow"
        clipper.flush()
    assert torch.equal(torch.load(tmp_path / "step2-rank0-micro_batch1.pt"), inputs(1))


def test_a_nan_that_the_loss_scale_makes_in_the_loss_is_an_ordinary_overflow(recwarn):
    model = Model().to(DEVICE)
    clipper = Clipper(model, trace=True)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**30)
    output = model(inputs(0, DEVICE)).half()
    scaler.scale(output.log_softmax(0).float().mean()).backward()
    report = clipper.step(torch.optim.SGD(model.parameters()), scaler=scaler)
    clipper.flush()
    assert place_of(report.origin) == (None, "backward", 0, 0)
    assert not [each for each in recwarn if "gradclip" in str(each.message)]


def test_of_two_models_the_one_that_was_given_the_nan_is_named():
    first, second = nn.Linear(4, 4).to(DEVICE), nn.Linear(4, 1).to(DEVICE)
    clipper = Clipper([first, second], trace=True)
    second(first(inputs(0, DEVICE) * math.nan)).sum().backward()
    assert place_of(clipper.clip().origin) == ("0", "input", 0, 0)


def test_a_nan_loss_with_finite_gradients():
    model = Model().to(DEVICE)
    clipper = Clipper(model, trace=True)
    for index in range(3):
        loss = model(inputs(index, DEVICE)).mean() + (math.nan if index == 2 else 0)
        clipper.note(index=index, loss=loss)
        loss.backward()
    with pytest.warns(UserWarning, match="began in the loss.*the step was taken"):
        report = clipper.clip()
        clipper.flush()
    assert not report.skipped and place_of(report.origin) == (None, "loss", 0, 2)
    assert report.origin.fields == {"index": 2, "loss": None}


def test_masked_logits_and_a_forward_pass_without_backward_are_passed_over():
    class Masked(Model):
        def forward(self, x):
            logits = super().forward(x)
            return torch.cat([logits, -logits, torch.full_like(logits, -math.inf)], 1)

    model = Masked().to(DEVICE)
    clipper = Clipper(model, trace=True)
    model(inputs(0, DEVICE) * math.nan)
    model.layers[1].fail("backward")
    model(inputs(0, DEVICE)).softmax(1)[:, 0].sum().backward()
    assert place_of(clipper.clip().origin) == ("layers.1", "backward", 0, 0)


def test_gradients_in_main_grad_get_an_origin_and_no_culprit():
    def move_gradient(parameter):
        parameter.main_grad += parameter.grad
        parameter.grad = None

    model = Model().to(DEVICE)
    for parameter in model.parameters():
        parameter.main_grad = torch.zeros_like(parameter)
        parameter.register_post_accumulate_grad_hook(move_gradient)
    clipper = Clipper(model, grad_attr="main_grad", trace=True)
    for phase in ("forward", "backward"):
        report = run_step(model, clipper, phase)
        assert place_of(report.origin) == ("layers.1", phase, 0, 1)
        assert report.origin.fields == {"index": 1}
        assert report.culprits == [] and "main_grad" in report.culprits_unknown


def test_selective_checkpointing_does_not_see_the_probes():
    from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

    def contexts():
        return create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])

    model = Model().to(DEVICE)
    clipper = Clipper(model, trace=True)

    def forward(x):
        return checkpoint(model, x, use_reentrant=False, context_fn=contexts)

    origin = run_step(model, clipper, "forward", forward).origin
    assert place_of(origin) == ("layers.1", "forward", 0, 1)


def test_a_saved_batch_reproduces_its_dropout(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 32), nn.Dropout(), nn.Linear(32, 1)).to(DEVICE)
    clipper = Clipper(model, trace=True, save_inputs=tmp_path)
    outputs = [model(size * inputs(0, DEVICE)) for size in (1, 999, 1)]
    for index, output in enumerate(outputs):
        clipper.note(index=index)
        output.sum().backward()
    assert len(clipper.clip().culprits) == 1
    (path,) = tmp_path.iterdir()
    assert torch.equal(model(gradclip.load_inputs(path, map_location=DEVICE)), outputs[1])
    assert torch.equal(torch.load(path, mmap=True), 999 * inputs(0))


def test_a_file_without_random_state_loads(tmp_path):
    torch.save({"x": inputs(0)}, tmp_path / "old.pt")
    state = torch.get_rng_state()
    assert torch.equal(gradclip.load_inputs(tmp_path / "old.pt")["x"], inputs(0))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("sees_model_call", [True, False])
def test_a_batch_that_is_noted_after_its_forward_pass(tmp_path, sees_model_call):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 32), nn.Dropout(), nn.Linear(32, 1)).to(DEVICE)
    clipper, losses = Clipper(model, trace=True, save_inputs=tmp_path), []
    run = model if sees_model_call else model.forward
    for size in (1, 999, 1):
        run(inputs(1, DEVICE))  # No backward pass comes back to this call.
        x = size * inputs(0, DEVICE)
        losses.append(run(x).sum())
        clipper.note(x, loss=losses[-1])
        losses[-1].backward()
    if not sees_model_call:
        with pytest.warns(UserWarning, match="without its random state"):
            assert len(clipper.clip().culprits) == 1
        return
    assert len(clipper.clip().culprits) == 1
    (path,) = tmp_path.iterdir()
    assert torch.equal(model(gradclip.load_inputs(path, map_location=DEVICE)).sum(), losses[1])


@pytest.mark.parametrize(("phase", "culprits"), [("backward", []), ("forward", [1])])
def test_an_ordinary_overflow_has_no_culprit(phase, culprits):
    model = Model().to(DEVICE)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=64)
    report = run_step(model, Clipper(model, trace=True), phase, scaler=scaler)
    assert [each["micro_batch"] for each in report.culprits] == culprits


class TinyLanguageModel(nn.Module):
    """Its token 0 is never an input or a label."""

    def __init__(self):
        super().__init__()
        self.embed, self.body, self.head = nn.Embedding(5, 4), nn.Linear(4, 4), nn.Linear(4, 5)
        self.to(DEVICE)

    def forward(self, label, *, calls_head=True):
        hidden = self.body(self.embed(torch.ones(3, dtype=torch.long, device=DEVICE)))
        logits = self.head(hidden) if calls_head else hidden @ self.head.weight.T
        return nn.functional.cross_entropy(logits, torch.full((3,), label, device=DEVICE)), logits


def origin_of(model, label, **options):
    clipper = Clipper(model, trace=True)
    model.zero_grad()
    model(label, **options)[0].backward()
    origin = clipper.clip().origin
    return origin.module, origin.phase


def test_a_nan_weight_counts_only_where_it_is_read():
    model = TinyLanguageModel()
    model.embed.weight.data[0] = math.nan
    assert origin_of(model, -100) == (None, "loss")
    with model.body.register_forward_hook(lambda _, __, output: output / 0):
        assert origin_of(model, 1) == ("body", "forward")
    model.head.weight = model.embed.weight
    assert origin_of(model, 1) == ("head", "weights")
    assert origin_of(model, 1, calls_head=False) == ("head", "weights")


def test_masked_logits_count_only_if_the_loss_depends_on_them():
    model = TinyLanguageModel()
    mask = torch.tensor([-math.inf, 0, 0, 0, 0], device=DEVICE)
    model.head.register_forward_hook(lambda _, __, output: output + mask)
    assert origin_of(model, -100) == (None, "loss")
    assert origin_of(model, 0) == ("head", "forward")
