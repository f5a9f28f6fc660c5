"""Parameters keep the model's names, however it is wrapped and however often it is listed."""

import pytest
import torch
from torch import nn

import gradclip

WRAPPINGS = {
    "wrapped": lambda model: nn.DataParallel(model),
    "wrapped twice": lambda model: nn.DataParallel(nn.DataParallel(model)),
    "listed twice": lambda model: [model, model],
    "bare and wrapped": lambda model: [model, nn.DataParallel(model)],
    "in two wrappers": lambda model: [nn.DataParallel(model), nn.DataParallel(model)],
}


def model_with_gradients():
    model = nn.ModuleDict({"head": nn.Linear(3, 1)})
    model["head"](torch.ones(3)).backward()
    return model


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_one_model_keeps_its_names(wrapping):
    model = WRAPPINGS[wrapping](model_with_gradients())
    report = gradclip.Clipper(model, per_parameter=True, layers="auto").clip()
    assert list(report.norms) == ["head.weight", "head.bias"]
    assert report.layers == {"head": 2}


def test_two_models_with_the_same_names_are_numbered():
    first, second = model_with_gradients(), model_with_gradients()
    report = gradclip.Clipper([first, nn.DataParallel(first), second], layers=1).clip()
    assert report.layers == {"0": 2, "1": 2}
