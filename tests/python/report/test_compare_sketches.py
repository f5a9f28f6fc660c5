"""`gradclip compare` on logs with sketches."""

import json

import pytest
import torch

from sketches import write_gradients

SHAPES = {"a.weight": (20, 30), "a.bias": (20,), "b.weight": (20, 30), "c.weight": (5, 20)}


def gradients(seed=0, dtype=torch.float32):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.randn(shape, generator=generator).to(dtype) for name, shape in SHAPES.items()
    }


def renamed(grads, rename):
    return {rename(name): grad for name, grad in grads.items()}


def fused(grads):
    grads = dict(grads)
    grads["ab.weight"] = torch.cat([grads.pop("a.weight"), grads.pop("b.weight")])
    return grads


@pytest.fixture
def compared(tmp_path, compare):
    """Compares two runs of one step. Returns the exit status, the JSON and the text."""

    def run(a, b, *options):
        logs = tmp_path / "a", tmp_path / "b"
        for log, grads in zip(logs, (a, b), strict=True):
            log.unlink(missing_ok=True)
            write_gradients(log, grads)
        status, text = compare(*logs, *options)
        if status == 2:
            return status, None, text
        result = json.loads(compare(*logs, *options, "--json")[1], parse_constant=pytest.fail)
        return status, result, text

    return run


def differing(result):
    return {each["name"]: each["kind"] for each in result["parting"]["parameters"]}


def test_equal_gradients_agree(compared):
    status, result, text = compared(gradients(), gradients())
    assert (status, result["directions_compared"], result["sketches"]["parameters"]) == (0, True, 4)
    assert "the runs agree within 0.1%" in text and "only norms" not in text


@pytest.mark.parametrize(
    ("change", "kind", "numbers", "words"),
    [
        (torch.neg, "factor", (2, -1, -1), "B is -1 times A"),
        (lambda grad: grad * 1.005, "factor", (0.005, 1, 1.005), "B is 1.005 times A"),
        (lambda grad: None, "missing", (1, None, 0), "no gradient in B"),
        (torch.zeros_like, "missing", (1, None, 0), "no gradient in B"),
    ],
)
def test_the_parameter_and_the_kind_are_named(compared, change, kind, numbers, words):
    a = gradients()
    status, result, text = compared(a, {**a, "c.weight": change(a["c.weight"])})
    assert (status, result["parting"]["step"], differing(result)) == (1, 1, {"c.weight": kind})
    (found,) = result["parting"]["parameters"]
    keys = ("distance", "cosine", "factor")
    assert tuple(found[key] and round(found[key], 3) for key in keys) == numbers
    assert f"  c.weight: {words}" in text


def test_another_direction_with_the_same_norm(compared):
    a = gradients()
    _, result, text = compared(a, {**a, "a.weight": a["b.weight"], "b.weight": a["a.weight"]})
    assert differing(result) == {"a.weight": "direction", "b.weight": "direction"}
    assert result["parting"]["parameters"][0]["distance"] == pytest.approx(2**0.5, rel=0.3)
    assert result["parted_steps"] == 0 and "another direction" in text


def test_a_parameter_that_one_clipper_was_not_given_has_no_gradient(compared):
    a = gradients()
    b = {name: grad for name, grad in a.items() if name != "a.bias"}
    for runs, words in (((a, b), "no gradient in B"), ((b, a), "no gradient in A")):
        _, result, text = compared(*runs)
        assert differing(result) == {"a.bias": "missing"} and words in text


def test_the_first_step_that_differs(tmp_path, compare):
    steps = [gradients(seed) for seed in range(4)]
    a = write_gradients(tmp_path / "a", *steps)
    steps[2]["a.bias"].neg_()
    b = write_gradients(tmp_path / "b", *steps)
    assert "the runs part at step 3" in compare(a, b)[1]
    assert compare(a, b, "--to", 2)[0] == compare(a, b, "--from", 4)[0] == 0


def test_the_tolerance_suits_the_coarser_precision(compared):
    a, rounded = gradients(), gradients(dtype=torch.bfloat16)
    status, result, _ = compared(a, rounded)
    assert (status, result["sketches"]["precision"]) == (0, "bfloat16")
    assert compared(a, rounded, "--tolerance", 1e-4)[0] == 1
    rounded["b.weight"] += 0.04 * gradients(1)["b.weight"]
    assert differing(compared(a, rounded)[1]) == {"b.weight": "direction"}


def test_a_bias_that_holds_only_rounding_errors_agrees(compared):
    a, b = gradients(), gradients()
    a["a.bias"], b["a.bias"] = 1e-5 * a["a.bias"], -1e-5 * a["a.bias"]
    assert compared(a, b)[0] == 0
    a["c.weight"], b["c.weight"] = 1e-5 * a["c.weight"], -1e-5 * a["c.weight"]
    assert differing(compared(a, b)[1]) == {"c.weight": "factor"}


@pytest.mark.parametrize(
    "rename", [lambda name: f"model.{name}", lambda name: name.replace("b.", "other.")]
)
def test_wrapped_and_renamed_parameters_are_matched(compared, rename):
    a, b = gradients(), gradients()
    assert compared(a, renamed(b, rename))[0] == 0
    b["b.weight"] = gradients(1)["b.weight"]
    _, result, _ = compared(a, renamed(b, rename))
    assert differing(result) == {"b.weight": "direction"}
    assert result["parting"]["parameters"][0]["name_in_b"] == rename("b.weight")


def test_fused_weights_are_said_not_to_be_compared(compared):
    a = {**gradients(), "embedding.weight": torch.ones(50, 30)}
    _, result, text = compared(a, fused(a))
    assert result["sketches"]["uncompared"] == {"a": ["a.weight", "b.weight"], "b": ["ab.weight"]}
    assert "as far as their parameters match" in text and "only B has are not compared: 1" in text


def test_runs_do_not_agree_if_most_of_the_model_has_no_counterpart(compared):
    a, b = gradients(), fused(gradients())
    b["ab.weight"].neg_()
    status, _, text = compared(a, b)
    assert status == 2 and "91% of the gradients' elements could not be compared" in text
    assert "ab.weight" in text
    b["c.weight"].neg_()
    assert differing(compared(a, b)[1]) == {"c.weight": "factor"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("change", "kind"),
    [(torch.neg, "factor"), (lambda grad: 4 * grad, "factor"), (lambda grad: None, "missing")],
)
def test_a_tiny_gradient_behind_a_layer_scale_is_compared(compared, change, kind, dtype):
    a = gradients(dtype=dtype)
    a["b.weight"] *= 1e-7
    status, result, _ = compared(a, {**a, "b.weight": change(a["b.weight"])})
    assert (status, differing(result)) == (1, {"b.weight": kind})


def test_tiny_gradients_that_may_be_rounding_errors_are_named(compared):
    a, b = gradients(), gradients()
    a["a.weight"], b["a.weight"] = 1e-7 * a["a.weight"], 1e-7 * gradients(1)["a.weight"]
    status, result, text = compared(a, b)
    assert (status, result["sketches"]["too_small"]) == (0, ["a.weight"])
    assert "too small to tell from rounding errors: 1, such as a.weight" in text
    a["b.weight"], b["b.weight"] = a["a.weight"], b["a.weight"]
    assert compared(a, b)[0] == 2


def test_a_transposed_weight_is_noted(compared):
    a = gradients()
    status, _, text = compared(a, {**a, "c.weight": a["c.weight"].T.contiguous()})
    assert status == 1 and "another shape in B" in text


def test_a_tolerance_in_percent_is_refused(compared):
    status, _, text = compared(gradients(), gradients(), "--tolerance", 2.5)
    assert status == 2 and "write 0.025" in text


def test_runs_with_nothing_to_compare_do_not_agree(compared, tmp_path, compare):
    a = gradients()
    status, _, text = compared(a, renamed(a, lambda name: name.upper()))
    assert status == 2 and "share no parameter" in text
    zeros = {name: torch.zeros_like(grad) for name, grad in a.items()}
    assert (compared(zeros, zeros)[0], compared(a, zeros)[0]) == (2, 1)
    log = write_gradients(tmp_path / "late", zeros, a)
    assert compare(log, log, "--to", 1)[0] == 2


def test_sketches_in_one_log_only(tmp_path, compare, report):
    a = write_gradients(tmp_path / "a", gradients())
    line = json.loads(a.read_text())
    del line["sketches"]
    (tmp_path / "b").write_text(json.dumps(line) + "\n")
    text = compare(a, tmp_path / "b")[1]
    assert "only A has sketches" in text and "only norms were compared" in text
    assert report(a).splitlines()[1:] == report(tmp_path / "b").splitlines()[1:]


@pytest.mark.parametrize("damage", [{"values": [1]}, {"values": [None] * 64}, {"shape": "wide"}])
def test_damaged_sketches_are_refused(tmp_path, compare, damage):
    a = write_gradients(tmp_path / "a", gradients())
    line = json.loads(a.read_text())
    line["sketches"]["parameters"][0].update(damage)
    (tmp_path / "b").write_text(json.dumps(line) + "\n")
    status, text = compare(a, tmp_path / "b")
    assert status == 2 and "damaged sketches in step 1" in text


def test_a_normalization_layer_may_turn_further_in_16_bits(compared):
    generator = torch.Generator().manual_seed(0)
    weight, noise = torch.randn(2, 64, generator=generator).bfloat16()
    a = {**gradients(dtype=torch.bfloat16), "norm.weight": weight}
    changed = (weight + 0.05 * noise, weight + 0.2 * noise, 1.04 * weight + 0.01 * noise)
    assert [compared(a, {**a, "norm.weight": each})[0] for each in changed] == [0, 1, 1]
    assert compared(a, {**a, "norm.weight": changed[0]}, "--tolerance", 0.025)[0] == 1
    halved = compared(a, {**a, "norm.weight": changed[0] / 2})[1]
    assert differing(halved) == {"norm.weight": "factor"}
