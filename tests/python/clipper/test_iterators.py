"""Parameters that are given as an iterator, which can be read only once."""

import pytest
import torch
from torch import nn

import gradclip

ITERATORS = {
    "generator": lambda model: model.parameters(),
    "filter": lambda model: filter(lambda p: p.requires_grad, model.parameters()),
    "list iterator": lambda model: iter(list(model.parameters())),
}
USES = {
    "model": lambda model, optimizer, given: gradclip.Clipper(given),
    "group": lambda model, optimizer, given: gradclip.Clipper(model, groups=[exempt(given)]),
    "attached model": lambda model, optimizer, given: gradclip.attach(optimizer, model=given),
    "attached group": lambda model, optimizer, given: gradclip.attach(
        optimizer, groups=[exempt(given)]
    ),
}


def exempt(parameters):
    return {"params": parameters, "exempt": True}


@pytest.mark.parametrize("kind", ITERATORS)
@pytest.mark.parametrize("use", USES)
def test_one_that_the_optimizer_has_used_up_is_refused(kind, use):
    model = nn.Linear(1, 1)
    parameters = ITERATORS[kind](model)
    optimizer = torch.optim.SGD(parameters)
    with pytest.raises(ValueError, match="make a list of it first"):
        USES[use](model, optimizer, parameters)


@pytest.mark.parametrize("kind", ITERATORS)
def test_a_fresh_one_serves_every_step(kind):
    model = nn.Linear(1, 1)
    clipper = gradclip.Clipper(ITERATORS[kind](model))
    for size in (1, 2):
        model.weight.grad = torch.full((1, 1), 3.0 * size)
        model.bias.grad = torch.full((1,), 4.0 * size)
        assert clipper.clip().grad_norm == 5 * size
