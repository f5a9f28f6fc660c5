"""`trace=` in one process."""

import copy
import gc
import json
import math
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradclip
from exact import DEVICE, exact_norm
from gradclip import Clipper, Norm

pytestmark = [pytest.mark.any_device, pytest.mark.filterwarnings("ignore:gradclip skipped")]

BAD_STEP, BAD_BATCH, MICRO_BATCHES = 4, 2, 4


class Net(nn.Module):
    """Its first and last layers share a weight. Without `head`, all it trains is checkpointed."""

    def __init__(self, reentrant=None, head=True):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.ModuleList(nn.Linear(8, 8) for _ in range(2))
        self.embed, self.head = nn.Linear(8, 8), nn.Linear(8, 8)
        self.head.weight = self.embed.weight
        self.embed.requires_grad_(head)
        self.head.requires_grad_(head)
        self.reentrant = reentrant
        self.to(DEVICE)

    def forward(self, x, weight=1.0):
        x = self.embed(x).requires_grad_()
        for block in self.blocks:
            plain = self.reentrant is None
            x = block(x) if plain else checkpoint(block, x, use_reentrant=self.reentrant)
        return weight * self.head(x).square().mean()


def batch(step, index):
    return torch.randn(32, 8, generator=torch.Generator().manual_seed(9 * step + index)).to(DEVICE)


def own_norm(model, *inputs):
    twin = copy.deepcopy(model)
    twin.reentrant = None
    twin.zero_grad()
    twin(*inputs).backward()
    return exact_norm([p.grad.cpu() for p in twin.parameters() if p.grad is not None])


def train(model, weights, forward=None, scaled=False, **options):
    """`weights(step, index)` multiplies a micro-batch's loss. Returns the reports as dicts."""
    run = model if forward is None else forward
    clipper, reports = Clipper(model, Norm(1), **options), []
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=64, growth_interval=2, enabled=scaled)
    for step in range(BAD_STEP + 2):
        for index in range(MICRO_BATCHES):
            clipper.note(samples=torch.tensor([step, index], device=DEVICE), source="web")
            scaler.scale(run(batch(step, index), weights(step, index))).backward()
        reports.append(clipper.step(optimizer, scaler=scaler).as_dict())
        optimizer.zero_grad()
    return reports


def one_bad(weight):
    return lambda *place: weight if place == (BAD_STEP, BAD_BATCH) else 1.0


@pytest.mark.parametrize(
    "kind", ["plain", "scaled", "checkpoint", "reentrant", "only reentrant", "compiled"]
)
def test_it_names_the_micro_batch_and_changes_no_weight(kind):
    reentrant = {"checkpoint": False, "reentrant": True, "only reentrant": True}.get(kind)
    model, untraced = (Net(reentrant, head=kind != "only reentrant") for _ in range(2))
    expected = own_norm(model, batch(BAD_STEP, BAD_BATCH), 50)
    forward = torch.compile(model, backend="aot_eager") if kind == "compiled" else None
    reports = train(model, one_bad(50.0), forward, kind == "scaled", trace=True)
    (culprit,) = reports.pop(BAD_STEP)["culprits"]
    assert culprit == {
        "rank": 0,
        "micro_batch": BAD_BATCH,
        "norm": pytest.approx(expected, 0.02),
        "ratio": pytest.approx(50, 0.4),
        "fields": {"samples": [BAD_STEP, BAD_BATCH], "source": "web"},
    }
    assert all(report["culprits"] == [] for report in reports)
    assert "culprits" not in train(untraced, one_bad(50.0), scaled=kind == "scaled")[0]
    tolerance = 1e-6 if kind == "compiled" else 0
    torch.testing.assert_close(model.state_dict(), untraced.state_dict(), rtol=0, atol=tolerance)


def test_a_part_that_is_not_finite():
    report = train(Net(), one_bad(math.nan), trace=True)[BAD_STEP]
    (culprit,) = report["culprits"]
    assert (culprit["micro_batch"], culprit["norm"], culprit["ratio"]) == (BAD_BATCH, None, None)
    assert report["skipped"] and json.dumps(report, allow_nan=False)


def test_a_step_in_which_all_parts_rose_blames_no_data():
    reports = train(Net(), lambda step, _: 50.0 if step == BAD_STEP else 1.0, trace=True)
    assert not any(report["culprits"] for report in reports)


def test_a_step_of_one_batch_says_which_that_was():
    model = Net()
    clipper = Clipper(model, trace=True)
    for step in range(12):
        model.zero_grad()
        clipper.note(row=step)
        model(batch(step, 0), 50 if step == 11 else 1).backward()
        report = clipper.clip().as_dict()
        assert report["culprits"] == []
        assert report.get("only_batch") == ({"row": 11} if step == 11 else None)


def test_clip_and_then_step_is_traced_once(tmp_path):
    model = Net()
    clipper = Clipper(model, Norm(1), trace=True, log=tmp_path / "log")
    for weight in (1, 99, 1):
        model(batch(0, 0), weight).backward()
    first = clipper.clip().as_dict()["culprits"]
    model.head.bias.grad.mul_(2)
    assert clipper.step(torch.optim.SGD(model.parameters(), 0)).as_dict()["culprits"] == first
    clipper.flush()
    assert json.loads((tmp_path / "log").read_text())["culprits"] == first
    assert [each["micro_batch"] for each in first] == [1]


def test_saved_inputs_run_again_and_are_capped(tmp_path):
    model = Net()
    options = {"save_inputs": tmp_path, "max_saved_inputs": 2}
    reports = train(
        model,
        lambda step, index: 50.0 if step >= 3 and index == 1 else 1.0,
        trace=lambda inputs: {"rows": len(inputs[0][0])},
        **options,
    )
    assert reports[3]["culprits"][0]["fields"]["rows"] == 32 and reports[5]["culprits"]
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == ["step4-rank0-micro_batch1.pt", "step5-rank0-micro_batch1.pt"]
    (x, weight), _ = torch.load(tmp_path / names[0])
    norm = own_norm(model, x.to(DEVICE), weight)
    assert norm == pytest.approx(reports[3]["culprits"][0]["norm"], 0.02)


@pytest.mark.parametrize("noise", [0.5, 2.0])
def test_the_noise_scale_of_known_gradients(noise):
    torch.manual_seed(0)
    weight = nn.Parameter(torch.zeros(500, device=DEVICE))
    clipper = Clipper(weight, Norm(1), trace=True)
    for _ in range(20):
        weight.grad = None
        for _ in range(4):
            weight.backward((1 + noise * torch.randn(500)).to(DEVICE) / 4)
        report = clipper.clip()
    assert report.metrics()["noise_scale"] == pytest.approx(noise**2, 0.1)


def test_no_gradient_is_copied_and_no_hook_is_left():
    model, seen = Net(), []
    model.blocks[0].bias.register_hook(lambda grad: seen.append(grad.data_ptr()))
    clipper = Clipper(model, trace=lambda _: {})
    pickle.dumps((model.embed, clipper))
    model(batch(0, 0)).backward()
    assert seen == [model.blocks[0].bias.grad.data_ptr()]
    del clipper
    gc.collect()
    assert not model._forward_pre_hooks and not model.head.bias._backward_hooks
    optimizer = torch.optim.SGD(model.parameters())
    handle = gradclip.attach(optimizer, rule=Norm(1), trace=True)
    assert model.head.bias._backward_hooks
    handle.detach()
    assert not model.head.bias._backward_hooks


def test_refusals(tmp_path):
    model = Net()
    with pytest.raises(ValueError, match="needs trace=True"):
        Clipper(model, save_inputs=tmp_path)
    with pytest.raises(TypeError, match="trace= takes"):
        Clipper(model, trace="yes")
    with pytest.raises(TypeError, match="field 'samples' is a set"):
        Clipper(model, trace=True).note(samples={1})


def test_auto_layers():
    def layers(model):
        return list(Clipper(model, layers="auto").clip().as_dict()["layers"])

    assert layers(Net()) == ["blocks.0", "blocks.1", "embed", "head"]
    model = nn.ModuleDict({"base": nn.Sequential(nn.Linear(1, 1), Net(head=False))})
    model.base[1].blocks[0].requires_grad_(False)
    assert layers(model) == ["base.0", "base.1.blocks.1"]


def test_each_clipper_traces_only_its_own_parameters():
    model = Net()
    clipper = Clipper(model, trace=True)
    for weight in (1, 99):
        model.zero_grad()
        model.head(batch(0, 0)).sum().mul(weight).backward()
        for its_weight in (1, 1, weight):
            model.blocks[0](batch(0, 0)).sum().mul(its_weight).backward()
        report = clipper.prepare(parameters=list(model.blocks.parameters())).apply().as_dict()
    assert [each["micro_batch"] for each in report["culprits"]] == [2]


def test_a_step_that_raises_leaves_no_pass_behind():
    model = Net()
    clipper = Clipper(model, trace=True, error_if_nonfinite=True)
    model(batch(0, 0), math.nan).backward()
    with pytest.raises(RuntimeError, match="non-finite"):
        clipper.clip()
    model.zero_grad()
    model(batch(0, 0)).backward()
    assert clipper.clip().as_dict()["culprits"] == []


def test_passes_that_never_reach_the_step_are_no_parts():
    model = Net()
    clipper = Clipper(model, trace=True)
    model(batch(0, 0), math.nan).backward()
    model.zero_grad()
    for index, weight in enumerate((1, 1, 50)):
        clipper.note(index=index)
        torch.autograd.grad(model(batch(0, index), 1e4), list(model.parameters()))
        model(batch(0, index), weight).backward()
    (culprit,) = clipper.clip().as_dict()["culprits"]
    assert (culprit["micro_batch"], culprit["fields"]) == (2, {"index": 2})


def test_a_whole_graph_compiles(tmp_path):
    model = nn.Linear(8, 1).to(DEVICE)
    clipper = Clipper(model, trace=True, save_inputs=tmp_path)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for size in (1, 1, 99):
        clipper.note(x := size * torch.ones(8, device=DEVICE))
        compiled(x).backward()
    clipper.clip()
    clipper.flush()  # On a GPU the file may be written some steps later.
    assert torch.load(tmp_path / "step1-rank0-micro_batch2.pt").tolist() == [99] * 8


def blamed(report):
    return [(each["micro_batch"], each["fields"]) for each in report.culprits]


@pytest.mark.parametrize("is_noted", [True, False])
def test_a_main_and_a_small_second_loss_are_one_micro_batch(is_noted):
    model = Net()
    clipper = Clipper(model, trace=True)
    for step in range(6):
        model.zero_grad()
        for index in range(3):
            if is_noted:
                clipper.note(index=index)
                clipper.note(source="web")
            loss = model(batch(step, index), 99 if (step, index) == (5, 2) else 1)
            clipper.note(loss=loss)
            loss.backward(retain_graph=True)
            (1e-3 * loss).backward()
        report = clipper.clip()
        assert [index for index, _ in blamed(report)] == ([2] if step == 5 else [])
    assert [*report.culprits[0]["fields"]] == (
        ["index", "source", "loss"] if is_noted else ["loss"]
    )


def test_a_chunked_loss_is_one_micro_batch():
    model = Net()
    clipper = Clipper(model, trace=True)
    for index, weight in enumerate((1, 99, 1)):
        clipper.note(index=index)
        hidden = model.blocks[0](batch(0, index))
        detached = hidden.detach().requires_grad_()
        for chunk in detached.chunk(8):
            (weight * model.head(chunk).square().mean()).backward()
        hidden.backward(detached.grad)
    assert blamed(clipper.clip()) == [(1, {"index": 1})]


def test_a_long_document_is_not_blamed_for_its_length():
    weight = nn.Parameter(torch.zeros(50, device=DEVICE))
    clipper = Clipper(weight, trace=True)
    torch.manual_seed(0)
    for step in range(12):
        weight.grad = None
        for index in range(4):
            tokens = 400 if index == step % 6 else 10
            clipper.note(tokens=torch.tensor(tokens, device=DEVICE))
            size = 30 if (step, index) == (9, 0) else 1
            weight.backward(size * (1 + torch.randn(tokens, 50)).sum(0).to(DEVICE))
        assert blamed(clipper.clip()) == ([(0, {"tokens": 10})] if step == 9 else [])


def test_a_pass_that_was_zeroed_in_place_is_not_blamed():
    model = Net()
    clipper = Clipper(model, trace=True)
    model(batch(0, 0), 1e3).backward()
    model.zero_grad(set_to_none=False)
    for weight in (1, 1, 99):
        model(batch(0, 1), weight).backward()
    assert blamed(clipper.clip()) == [(2, {})]


def test_two_calls_in_one_pass_keep_the_fields_and_inputs_of_both(tmp_path):
    model = nn.Linear(8, 1).to(DEVICE)
    clipper = Clipper(model, trace=lambda x: {"first": x[0]}, save_inputs=tmp_path)
    ones = torch.ones(8, device=DEVICE)
    for size in (1, 99, 1):
        (model(size * ones) + model(2 * ones)).backward()
    assert blamed(clipper.clip()) == [(1, {"first": [99, 2]})]
    assert [x[0] for x in torch.load(tmp_path / "step1-rank0-micro_batch1.pt")] == [99, 2]


def test_a_trace_function_is_given_only_the_noted_batches():
    model = nn.Linear(8, 1).to(DEVICE)
    clipper = Clipper(model, trace=lambda noted: {"source": noted["source"]})
    clipper.note({"source": "web"})
    for _ in range(2):  # As a GAN's critic takes two steps on one batch.
        model(batch(0, 0)).sum().backward()
        assert clipper.clip().culprits == []


def test_inputs_that_wait_for_a_step_take_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("gradclip._clip.trace.recorder._MOST_COPIED_BYTES", 0)
    model = nn.Linear(8, 1).to(DEVICE)
    clipper = Clipper(model, trace=True, save_inputs=tmp_path)
    for index in range(40):
        (model(batch(0, 0)).sum() * (99 if index in (3, 38) else 1)).backward()
    with pytest.warns(UserWarning, match="it has dropped them"):
        assert len(clipper.clip().culprits) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["step1-rank0-micro_batch38.pt"]


def test_a_thousand_ranks_send_only_their_culprits():
    """Each rank's judge is the real one. Only the sum over the ranks is made here."""
    generator = torch.Generator().manual_seed(0)
    judges = [gradclip._native.CulpritJudge() for _ in range(1000)]
    suspect_steps = 0
    for step in range(30):
        norms = (0.2 * torch.randn(1000, 4, generator=generator)).exp()
        norms[777, 2] *= 30 if step == 29 else 1
        for judge, own in zip(judges, norms.tolist(), strict=True):
            judge.start_step([gradclip._native.MicroBatchSize(norm, 1) for norm in own])
        suspect_steps += step >= 9 and any(judge.has_suspect() for judge in judges)
    assert 1 <= suspect_steps <= 3
    histogram = sum(torch.tensor(judge.histogram()) for judge in judges[::10]).tolist()
    sent = [one for i, judge in enumerate(judges) for one in judge.culprits(i, histogram, False)]
    assert [(each.rank, each.micro_batch) for each in sent] == [(777, 2)]


@pytest.mark.parametrize("every", [1, 10])
def test_a_small_second_loss_with_its_own_forward_pass_gets_no_data_blamed(every):
    model = Net()
    clipper = Clipper(model, trace=True)
    for step in range(12):
        model.zero_grad()
        model(batch(step, 0), 99 if step in (2, 10) and every == 1 else 1).backward()
        if step % every == 0:
            model(batch(step, 1), 1e-3).backward()
        assert blamed(clipper.clip()) == ([(0, {})] if step in (2, 10) and every == 1 else [])


def test_a_short_document_is_not_blamed_under_a_mean_loss():
    weight = nn.Parameter(torch.zeros(500, device=DEVICE))
    clipper = Clipper(weight, trace=True)
    torch.manual_seed(0)
    for step in range(5):
        weight.grad = None
        for tokens in (200, 200, 4 if step >= 3 else 200, 200):
            clipper.note(tokens=tokens)
            size = 5 if (step, tokens) == (4, 4) else 1
            weight.backward(size * torch.randn(tokens, 500).mean(0).to(DEVICE))
        assert blamed(clipper.clip()) == ([(2, {"tokens": 4})] if step == 4 else [])
