"""`sketch=N` in one process."""

import copy
import json
import math
import random

import pytest
import torch
from torch import nn

import gradclip
from exact import DEVICE
from gradclip._clip.sketch import projection
from gradclip._clip.sketch.places import Place
from sketches import assert_sketches_of, logged, write_gradients


def sketch_of(tensor, place=None):
    place = place or Place(tensor.shape, tuple(map(range, tensor.shape)))
    return projection.sketches_of([tensor], place)[0]


def backward(model, scale=1.0, seed=0):
    inputs = torch.randn(8, 16, generator=torch.Generator().manual_seed(seed)).to(DEVICE)
    (scale * model(inputs).float().square().sum()).backward()
    return {name: (each.grad / scale).cpu() for name, each in model.named_parameters()}


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4)).to(DEVICE)


def test_the_projection_is_that_of_stored_logs():
    def signs(index, seed):
        words = []
        for word in (2 * index + seed, 2 * index + seed + 1):
            for multiplier in (0x5BD1E995, 0x27D4EB2F, 0x165667B1):
                word = (word ^ word >> 15) * multiplier % 2**32
            words.append(word ^ word >> 16)
        return [1.0 if word >> bit & 1 else -1.0 for word in words for bit in range(32)]

    grad = torch.randn(5, 2, 3, dtype=torch.float64)
    rows = torch.tensor([signs(i, 0x2545F491) for i in range(5)]).double()
    columns = torch.tensor([signs(j, 0x6C078965) for j in range(6)]).double()
    expected = torch.einsum("ik,ij,jk->k", rows, grad.view(5, 6), columns) / 8
    torch.testing.assert_close(sketch_of(grad), expected)


def test_blocks_runs_and_tiles_add_up_to_the_whole(monkeypatch):
    generator = random.Random(0)
    for _ in range(25):
        shape = tuple(generator.randint(1, 6) for _ in range(generator.randint(1, 4)))
        grad = torch.randn(shape, dtype=generator.choice([torch.float32, torch.complex64]))
        whole, total = sketch_of(grad), 0
        dim = generator.randrange(len(shape))
        order = generator.sample(range(shape[dim]), shape[dim])
        with monkeypatch.context() as patch:
            patch.setattr(projection, "_LONGEST_SIDE", 7)
            patch.setattr(projection, "_MOST_ELEMENTS", 21)
            for own in (order[::2], order[1::2]):
                indices = tuple(own if d == dim else range(size) for d, size in enumerate(shape))
                flat = grad.index_select(dim, torch.tensor(own, dtype=torch.int64)).flatten()
                cut = generator.randint(0, len(flat))
                total += sketch_of(flat[:cut], Place(shape, indices, 0))
                total += sketch_of(flat[cut:], Place(shape, indices, cut))
        torch.testing.assert_close(total, whole)


@pytest.mark.parametrize(
    ("make", "least", "most"),
    [
        (lambda: torch.randn(40, 50), 0.7, 1.3),
        (lambda: torch.randn(300), 0.7, 1.3),
        (lambda: torch.outer(torch.randn(40), torch.randn(50)), 0.55, 1.6),
        (lambda: torch.ones(random.randint(1, 90), random.randint(1, 90)), 0.55, 1.6),
    ],
)
def test_a_sketch_is_about_as_long_as_its_gradient(make, least, most):
    torch.manual_seed(0)
    random.seed(0)
    ratios = [sketch_of(grad := make()).norm() / grad.norm() for _ in range(100)]
    assert least < min(ratios) and max(ratios) < most


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize(("shape", "run"), [((), None), ((7, 5), None), ((7, 5), (3, 26))])
def test_gradients_have_the_same_sketches_together_as_alone(shape, run, dtype, monkeypatch):
    monkeypatch.setattr(projection, "_MOST_ELEMENTS", 1000)  # That makes several batches.
    place = Place(shape, tuple(map(range, shape)), run and run[0])
    grads = list(torch.randn(17, *(run[1:] if run else shape), dtype=dtype))
    alone = torch.stack([sketch_of(grad, place) for grad in grads])
    torch.testing.assert_close(projection.sketches_of(grads, place), alone)


def test_a_sparse_gradient_has_the_sketch_of_the_dense_one():
    grad = torch.randn(9, 4) * (torch.rand(9, 1) < 0.5)
    torch.testing.assert_close(sketch_of(grad.to_sparse(1)), sketch_of(grad))


@pytest.mark.any_device
@pytest.mark.parametrize("calls", ["step", "clip and step", "unscale and step", "attach"])
def test_sketches_are_unclipped_and_unscaled(model, tmp_path, calls):
    log, optimizer = tmp_path / "log", torch.optim.SGD(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler(torch.device(DEVICE).type, 1024.0, enabled=calls != "attach")
    scaler.scale(torch.ones((), device=DEVICE))
    if calls == "attach":
        clipper = gradclip.attach(optimizer, rule="norm(0.01)", model=model, log=log, sketch=2)
    else:
        clipper = gradclip.Clipper(model, gradclip.Norm(0.01), log=log, sketch=2)
    random_state, grads = torch.get_rng_state(), []
    for step in range(4):
        grads.append(backward(model, scaler.get_scale(), step))
        if calls == "clip and step":
            clipper.clip(optimizer, scaler=scaler)
        elif calls == "unscale and step":
            scaler.unscale_(optimizer)
        if calls == "attach":
            optimizer.step()
        else:
            assert clipper.step(optimizer, scaler=scaler).clipped
        optimizer.zero_grad()
    if calls != "attach":
        clipper.flush()
    assert torch.equal(torch.get_rng_state(), random_state)
    found = logged(log)
    assert found[2:] == [None, None]
    for step in range(2):
        assert_sketches_of(found[step], grads[step], tmp_path)


def test_one_of_two_optimizers_has_been_unscaled(model, tmp_path):
    optimizers = [torch.optim.SGD(layer.parameters()) for layer in model[::2]]
    scaler = torch.amp.GradScaler(torch.device(DEVICE).type, 1024.0)
    scaler.scale(torch.ones((), device=DEVICE))
    clipper = gradclip.Clipper(model, log=tmp_path / "log", sketch=1)
    grads = backward(model, 1024)
    scaler.unscale_(optimizers[0])
    clipper.step(optimizers, scaler=scaler)
    assert_sketches_of(logged(tmp_path / "log")[0], grads, tmp_path)


def test_a_step_that_is_measured_again_has_the_later_gradients(model, tmp_path):
    clipper = gradclip.Clipper(model, log=tmp_path / "log", sketch=1)
    backward(model)
    pending = clipper.prepare()
    grads = backward(model, seed=1)
    pending.refresh().apply()
    assert_sketches_of(logged(tmp_path / "log")[0], grads, tmp_path)


@pytest.mark.filterwarnings("ignore:gradclip skipped")
def test_a_nonfinite_step_does_not_use_up_a_sketch(tmp_path):
    weight = torch.zeros(3, requires_grad=True)
    clipper = gradclip.Clipper({"w": weight}, log=tmp_path / "log", sketch=1)
    for value in (math.inf, 1.0, 1.0):
        weight.grad = torch.full((3,), value)
        clipper.clip()
    assert [each is not None for each in logged(tmp_path / "log")] == [False, True, False]
    assert clipper._sketcher is None


@pytest.mark.parametrize(
    ("weights", "autocast", "micro_batches", "expected"),
    [
        (torch.float32, None, 1, "float32"),
        (torch.float32, None, 32, "float32"),
        (torch.float32, torch.bfloat16, 1, "mixed"),
        (torch.float32, torch.bfloat16, 32, "mixed"),
        (torch.float32, torch.float16, 4, "mixed"),
        (torch.bfloat16, torch.bfloat16, 1, "bfloat16"),
        (torch.float16, torch.float16, 1, "float16"),
    ],
)
def test_the_precision(model, tmp_path, weights, autocast, micro_batches, expected):
    model.to(weights)
    for seed in range(micro_batches):
        with torch.autocast(torch.device(DEVICE).type, autocast, enabled=autocast is not None):
            backward(model, seed=seed)
    gradclip.Clipper(model, log=tmp_path / "log", sketch=1).clip()
    assert json.loads((tmp_path / "log").read_text())["sketches"]["precision"] == expected


def test_a_frozen_parameter_is_listed_without_values(tmp_path):
    (found,) = logged(write_gradients(tmp_path / "log", {"a": torch.ones(2), "b": None}))
    assert (len(found["a"]), found["b"]) == (64, [])


def test_bad_settings_are_refused(model, tmp_path):
    for sketch, error in ((0, ValueError), (True, TypeError), (1.5, TypeError), ("3", TypeError)):
        with pytest.raises(error, match="sketch"):
            gradclip.Clipper(model, log=tmp_path / "log", sketch=sketch)
    with pytest.raises(ValueError, match="needs log="):
        gradclip.Clipper(model, sketch=1)
    with pytest.raises(ValueError, match="needs log="):
        gradclip.attach(torch.optim.SGD(model.parameters()), sketch=1)


def test_a_copy_of_a_clipper_writes_no_sketch(model, tmp_path):
    twin = copy.deepcopy(gradclip.Clipper(model, log=tmp_path / "log", sketch=1))
    backward(twin.model[0])
    assert twin.clip().grad_norm > 0 and logged(tmp_path / "log") == []
