"""`gradclip compare`."""

import json
import math

import pytest
import torch
from torch import nn

import gradclip
from step_logs import noisy, write_log

NORMS = noisy([1] * 60, 0.3)


def train(log, loss_factor=1, fault=lambda model, step: None):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters(), 1e-2, eps=1e-12)
    clipper = gradclip.Clipper(model, layers=1, log=log)
    for step in range(1, 21):
        (loss_factor * (model(torch.randn(16, 4)) - 3).square().mean()).backward()
        fault(model, step)
        clipper.step(optimizer)
        optimizer.zero_grad()
    clipper.flush()
    return log


def result_of(compare, *arguments):
    status, text = compare(*arguments, "--json")
    result = json.loads(text, parse_constant=pytest.fail)
    assert status == (0 if result["agree"] else 1)
    return result


def test_equal_runs_agree(tmp_path, compare):
    status, text = compare(train(tmp_path / "a"), train(tmp_path / "b"))
    assert status == 0 and "(norms and layers)\nthe runs agree within 1%" in text


def test_it_says_that_it_has_compared_only_norms(tmp_path, compare):
    a, b = train(tmp_path / "a"), train(tmp_path / "b", loss_factor=-1)
    assert "only norms were compared" in compare(a, b, "--to", 1)[1]
    assert result_of(compare, a, b, "--to", 1)["directions_compared"] is False


def constant_gradients(log, sizes, frozen=(), **options):
    model = nn.ModuleDict({name: nn.Linear(1, 1, bias=False) for name in sizes})
    for name in frozen:
        model[name].requires_grad_(False)
    clipper = gradclip.Clipper(model, log=log, **options)
    for step in range(1, 4):
        for name in sizes.keys() - frozen:
            model[name].weight.grad = torch.full((1, 1), float(sizes[name] * step))
        clipper.clip()
    clipper.flush()
    return log


@pytest.mark.parametrize(
    ("count", "size", "options", "name"),
    [
        (3, 0.01, {"layers": 1}, "odd"),
        (3, 0.01, {"layers": ["l*", "odd*"]}, "odd*"),
        (3, 0.01, {}, "odd.weight"),
        (200, 1.5, {}, "odd.weight"),
    ],
)
def test_a_layer_frozen_in_one_run_is_named(tmp_path, compare, count, size, options, name):
    sizes = {"odd": size, **{f"l{i}": 1 + i / 1000 for i in range(count)}}
    a = constant_gradients(tmp_path / "a", sizes, **options)
    b = constant_gradients(tmp_path / "b", sizes, frozen={"odd"}, **options)
    for result in (result_of(compare, a, b), result_of(compare, b, a)):
        assert (result["parted_steps"], result["parting"]["step"]) == (0, 1)
        assert list(result["parting"]["layers"]) == [name]
    assert f"  {name}: {size} in A, " in compare(a, b)[1]


@pytest.mark.parametrize("options", [{"layers": 1}, {}])
@pytest.mark.parametrize("other", [{"renamed": 5}, {"q": 3, "k": 4}])
def test_a_renamed_or_split_layer_is_not_missing(tmp_path, compare, options, other):
    rest = {f"l{i}": 3.1 + i / 10 for i in range(8)}
    a = constant_gradients(tmp_path / "a", {"qk": 5, **rest}, **options)
    b = constant_gradients(tmp_path / "b", {**other, **rest}, **options)
    assert compare(a, b)[0] == compare(b, a)[0] == 0


@pytest.mark.parametrize("size", [5e-4, 0.1])
def test_parameters_that_swap_at_the_end_of_the_largest_agree(tmp_path, compare, size):
    large = dict.fromkeys("abcd", 0.5)
    a = constant_gradients(tmp_path / "a", {**large, "e": size, "f": size * 0.999})
    b = constant_gradients(tmp_path / "b", {**large, "e": size * 0.999, "f": size})
    assert compare(a, b)[0] == 0


def test_a_layer_that_one_csv_lacks(tmp_path, compare):
    (tmp_path / "a").write_text("step,grad_norm,grad_norm/x,grad_norm/y\n0,2.0001,2,0.02\n")
    (tmp_path / "b").write_text("step,grad_norm,grad_norm/x\n0,1.99999,2\n")
    assert "  y: 0.02 in A, no gradient in B" in compare(tmp_path / "a", tmp_path / "b")[1]


def test_a_sum_where_a_mean_was_meant(tmp_path, compare):
    a, b = train(tmp_path / "a"), train(tmp_path / "b", loss_factor=8)
    result = result_of(compare, a, b, "--plot", tmp_path / "plot.svg")
    assert result["factor"] == {"value": 8, "steps": 20, "of_steps": 20}
    assert (result["parting"]["step"], [*result["parting"]["layers"]]) == (1, ["0", "2", "4"])
    assert "B / A" in (tmp_path / "plot.svg").read_text()
    assert "B is 0.125 times A" in compare(b, a)[1] and "A sums over 8" in compare(b, a)[1]
    assert result_of(compare, a, b, "--to", 1)["factor"]["value"] == 8


def test_a_small_layer_parts_while_the_norm_agrees(tmp_path, compare):
    def fault(model, step):
        for parameter in model[0].parameters():
            parameter.grad *= 1.05 if step >= 7 else 1

    result = result_of(
        compare, train(tmp_path / "a"), train(tmp_path / "b", fault=fault), "--to", 7
    )
    assert (result["parted_steps"], result["factor"]) == (0, None)
    assert (result["parting"]["step"], [*result["parting"]["layers"]]) == (7, ["0"])


@pytest.mark.parametrize(
    ("change", "step", "words"),
    [
        (lambda step, norm: norm * math.sqrt(2), 1, "B counts each gradient 2 times"),
        (lambda step, norm: norm * (4 if step >= 30 else 1), 30, "B is 4 times A, in the first 31"),
        (lambda step, norm: norm * 1.0004**step, 26, "constant factor: none"),
        (lambda step, norm: math.nan if step == 9 else norm, 9, "non-finite in B"),
        (lambda step, norm: 0 if step == 9 else norm, 9, "0 in B"),
    ],
)
def test_where_and_how_they_part(tmp_path, compare, change, step, words):
    a = write_log(tmp_path / "a", NORMS)
    b = write_log(tmp_path / "b", [change(*each) for each in enumerate(NORMS, 1)])
    assert result_of(compare, a, b)["parting"]["step"] == step
    assert result_of(compare, b, a, "--plot", tmp_path / "plot.png")["parting"]["step"] == step
    assert words in compare(a, b)[1]


def test_another_framework_rounds_and_counts_from_zero(tmp_path, compare):
    norms = [norm / 50 for norm in NORMS]
    a = write_log(tmp_path / "a", norms)
    printed = (f"step {i} a/gnorm {n:.3f} b/gnorm 7\n" for i, n in enumerate(norms[:50]))
    (tmp_path / "b").write_text("".join(printed))
    status, text = compare(a, tmp_path / "b", "--key", "grad_norm", "--key", "a/")
    assert status == 0 and "B's step 0 is taken for A's step 1" in text
    assert "only A has are left out: 10" in text and "norms only" in text


def test_a_log_that_lacks_the_first_step_is_not_shifted(tmp_path, compare):
    lines = [f"step {i} gnorm {n:.1f}\n" for i, n in enumerate(NORMS)]
    (tmp_path / "a").write_text("".join(lines))
    (tmp_path / "b").write_text("".join(lines[1:]))
    assert compare(tmp_path / "a", tmp_path / "b")[0] == 0
    assert compare(tmp_path / "a", write_log(tmp_path / "c", NORMS))[0] == 0


def test_the_tolerance(tmp_path, compare):
    a, b = write_log(tmp_path / "a", NORMS), write_log(tmp_path / "b", [n * 1.001 for n in NORMS])
    assert [compare(a, b, "--tolerance", each)[0] for each in (0.01, 1e-4, -1)] == [0, 1, 2]


def test_nothing_to_compare_is_an_error(tmp_path, compare):
    a = write_log(tmp_path / "a", NORMS)
    (tmp_path / "late").write_text("step 100 gnorm 1\n")
    for other, words in (
        (tmp_path / "late", "share no step"),
        (tmp_path / "absent", "No such file"),
    ):
        status, text = compare(a, other)
        assert status == 2 and words in text
    zero = write_log(tmp_path / "zero", [0] * 60)
    assert (compare(zero, zero)[0], compare(a, zero)[0]) == (2, 1)
    assert "names the log itself" in compare(a, a, "--plot", a)[1]
