"""Reads sketches from a step log, and makes those that a log is expected to hold."""

import json

import torch

import gradclip


def logged(log):
    """Returns each step's sketches by name, or None for a step without sketches."""
    steps = [json.loads(line) for line in log.read_text().splitlines() if line.strip()]
    return [
        {each["name"]: each["values"] for each in step["sketches"]["parameters"]}
        if "sketches" in step
        else None
        for step in steps
    ]


def write_gradients(log, *steps, **options):
    """Logs steps whose whole gradients are given by name. None stands for a frozen parameter."""
    parameters = {
        name: torch.zeros(4) if grad is None else torch.zeros_like(grad).requires_grad_()
        for name, grad in steps[0].items()
    }
    clipper = gradclip.Clipper(parameters, log=log, scope="local", sketch=len(steps), **options)
    for grads in steps:
        for name, grad in grads.items():
            parameters[name].grad = None if grad is None else grad.clone()
        clipper.clip()
    clipper.flush()
    return log


def assert_sketches_of(found, grads, folder):
    """Checks one step's sketches against those that one process makes of the whole gradients."""
    log = folder / "whole.jsonl"
    log.unlink(missing_ok=True)
    (expected,) = logged(write_gradients(log, grads))
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        slack = 1e-5 * torch.tensor(values).norm().item()
        torch.testing.assert_close(found[name], values, rtol=0, atol=slack, msg=name)
