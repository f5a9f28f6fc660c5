"""`find_nonfinite` names the operation."""

import linecache
import math

import pytest
import torch
from torch import nn

from faults import Model, inputs
from gradclip import find_nonfinite


def line_of(origin):
    file, _, number = origin.source.rpartition(":")
    return linecache.getline(file, int(number))


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def search(function):
    """Applies `function` between two layers."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), Applying(function), nn.Linear(4, 1))
    origin = find_nonfinite(model, lambda: model(inputs(0)).sum().backward())
    return origin and (origin.module, origin.phase, origin.operation)


@pytest.mark.parametrize("kind", ["plain", "checkpoint", "reentrant", "compiled"])
def test_a_derivative_is_named_by_its_forward_operation(kind):
    model = Model({"checkpoint": False, "reentrant": True}.get(kind))
    run = torch.compile(model, backend="aot_eager") if kind == "compiled" else model
    model.layers[1].fail("backward")
    origin = find_nonfinite(run, lambda: run(inputs(0)).sum().backward())
    assert (origin.module, origin.phase, origin.operation) == ("layers.1", "backward", "sqrt")
    assert ".sqrt()" in line_of(origin) and "backward pass of 'layers.1', at sqrt" in str(origin)
    # The NaN that this has left in the gradients is not the next run's.
    model.layers[1].fail(None)
    assert find_nonfinite(run, lambda: run(inputs(0)).sum().backward()) is None
    assert not model.layers[1]._forward_hooks


def test_a_mask_is_harmless_until_it_hides_a_whole_row():
    def attention(hidden_from):
        mask = torch.zeros(16, 4)
        mask[3, hidden_from:] = -math.inf
        return lambda x: (x + mask).softmax(1)

    assert search(attention(1)) is None
    assert search(attention(0)) == ("1", "forward", "softmax")
    assert search(lambda x: x.masked_fill(x < 99, -math.inf).softmax(1))[2] == "softmax"


def test_an_overflow_is_named_and_not_the_nan_that_follows():
    assert search(lambda x: (1e3 * x).exp().softmax(1)) == ("1", "forward", "exp")


def test_a_nan_that_is_cured_is_passed_over():
    def function(x):
        cured = x.detach().log().nan_to_num(0, 0, 0)
        return (cured + x).clone().div_(0)

    assert search(function) == ("1", "forward", "div")


@pytest.mark.parametrize("rows_written", [16, 15])
def test_uninitialised_memory_counts_only_where_it_is_read(rows_written):
    def padded(x):
        buffer = torch.empty(20, 4)
        buffer[:rows_written] = x[:rows_written]
        return buffer[:16]

    torch.use_deterministic_algorithms(True)  # It fills new memory with NaN.
    try:
        assert search(padded) == (None if rows_written == 16 else ("1", "forward", "empty"))
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_custom_backward():
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            return -gradient / 0

    assert search(Reverse.apply) == ("1", "backward", "Reverse")


def test_weights_inputs_and_losses():
    model = Model()
    labels = torch.full((16,), -100)
    origin = find_nonfinite(
        model, lambda: nn.functional.cross_entropy(model(inputs(0)), labels).backward()
    )
    assert (origin.module, origin.phase, origin.operation) == (None, "loss", "nll_loss")
    bad = inputs(0) / 0
    assert find_nonfinite(model, lambda: model(bad)).phase == "input"
    model.layers[2].up.weight.data[0, 0] = math.nan
    origin = find_nonfinite(model, lambda: model(inputs(0)).sum().backward())
    assert (origin.phase, origin.parameter) == ("weights", "layers.2.up.weight")


def test_refusals():
    with pytest.raises(TypeError, match="takes the model itself"):
        find_nonfinite(list(Model().parameters()), print)
    with pytest.raises(TypeError, match="takes a function"):
        find_nonfinite(Model(), None)


@pytest.mark.parametrize(
    ("between", "after", "expected"),
    [
        (lambda x: torch.log(x - 99), torch.sum, ("", "forward", "log")),
        (lambda x: torch.sqrt(x * 0), torch.sum, ("", "backward", "sqrt")),
        (torch.relu, lambda x: torch.log(x - 99).sum(), (None, "loss", "log")),
    ],
)
def test_code_between_two_submodules_is_not_the_loss(between, after, expected):
    model = nn.ModuleDict({"encoder": nn.Linear(2, 2), "decoder": nn.Linear(2, 2)})

    def training_step():
        after(model["decoder"](between(model["encoder"](torch.ones(2))))).backward()

    origin = find_nonfinite(model, training_step)
    assert (origin.module, origin.phase, origin.operation) == expected


@pytest.mark.parametrize("first", [nn.Linear(4, 4), nn.LayerNorm(4)])
def test_a_negative_infinity_in_the_data_is_the_input(first):
    model = nn.Sequential(first, nn.Linear(4, 4))
    x = inputs(0)
    x[0, 0] = -math.inf
    origin = find_nonfinite(model, lambda: model(x).square().mean().backward())
    assert (origin.module, origin.phase) == ("", "input")


def test_a_mask_that_the_model_is_given_is_passed_over():
    model = nn.TransformerEncoderLayer(4, 2, 8)
    mask = nn.Transformer.generate_square_subsequent_mask(16)

    def step():
        model(inputs(0), mask).sum().backward()

    assert find_nonfinite(model, step) is None
    model.activation = lambda x: x / 0
    origin = find_nonfinite(model, step)
    assert (origin.phase, origin.operation) == ("forward", "div")


def test_a_nan_that_the_model_never_reads_is_in_the_loss():
    model, critic = nn.Linear(4, 4), nn.Linear(4, 1)
    critic.weight.data[0, 0] = math.nan
    x, bad = inputs(0), inputs(0) * math.nan

    def place(loss):
        origin = find_nonfinite(model, lambda: loss().mean().backward())
        return origin.module, origin.phase

    assert place(lambda: nn.functional.mse_loss(model(x), bad)) == (None, "loss")
    assert place(lambda: 2 * bad - model(x)) == (None, "loss")
    assert place(lambda: critic(model(x))) == (None, "loss")
    assert place(lambda: model(x) + model(2 * bad)) == ("", "input")
