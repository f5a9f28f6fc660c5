"""The ways to step an optimizer or skip it, some without the host knowing which."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_pre_hooks

from gradclip._backends.base import Scalar, as_tensor
from gradclip._clipper.loss_scale import parameters_of
from gradclip._clipper.report import Report
from gradclip._flow.find import Found


def are_fused(optimizers: Sequence[Any]) -> bool:
    """Only torch's own are trusted to heed grad_scale and found_inf: a wrapper may claim to be
    fused and ignore them, and a hook would see unclipped gradients."""
    return all(
        type(optimizer).__module__.startswith("torch.optim.")
        and vars(optimizer).get("_step_supports_amp_scaling")
        and all(group["fused"] for group in optimizer.param_groups)
        and not (optimizer._optimizer_step_pre_hooks or _global_optimizer_pre_hooks)
        for optimizer in optimizers
    )


def can_take_over(optimizers: Sequence[Any], found: Found) -> bool:
    """Whether fused optimizers reach every gradient, and have their state: a skip would leave
    momentum SGD's first buffer uninitialised."""
    reached = set()
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            stateless = group.get("momentum") == 0
            for parameter in group["params"]:
                if id(parameter) in reached:
                    return False
                if stateless or optimizer.state.get(parameter):
                    reached.add(id(parameter))
                elif parameter.grad is not None:
                    return False
    pairs = zip(found.parameters, found.grads, strict=True)
    return all(grad is None or id(parameter) in reached for parameter, grad in pairs)


@contextmanager
def guard(optimizer: Any, report: Report, factor: Scalar | None) -> Iterator[bool]:
    """Yields whether to step the optimizer. A `factor` goes to a fused one, with the skip."""
    skip = report._facts.skip
    if isinstance(skip, Tensor) and skip.device.type == "xla":
        with _undone_if(optimizer, skip):
            yield True
    elif factor is not None and (isinstance(skip, Tensor) or not skip):
        with _handed(optimizer, factor, skip, report.norm.device):
            yield True
    else:
        yield not report.skipped


@contextmanager
def _handed(
    optimizer: Any, factor: Scalar, skip: bool | Tensor, device: torch.device
) -> Iterator[None]:
    values = {}
    if isinstance(factor, Tensor) or factor != 1:  # With it, the kernels also write gradients back.
        values["grad_scale"] = (1 / as_tensor(factor, device)).float()
    if isinstance(skip, Tensor):
        values["found_inf"] = skip.float()
    before = {name: vars(optimizer)[name] for name in values if name in vars(optimizer)}
    vars(optimizer).update(values)
    try:
        yield
    finally:
        for name in values:
            delattr(optimizer, name)
        vars(optimizer).update(before)


@contextmanager
def _undone_if(optimizer: Any, skip: Tensor) -> Iterator[None]:
    """For XLA, whose compiler folds these copies into the step. New state falls back to zero."""

    def tensors() -> list[Tensor]:
        state = (value for each in optimizer.state.values() for value in each.values())
        stepped = (p for p in parameters_of([optimizer]) if p.grad is not None)
        return [t for t in (*stepped, *state) if isinstance(t, Tensor) and t.device == skip.device]

    before = {id(tensor): (tensor, tensor.detach().clone()) for tensor in tensors()}
    yield
    with torch.no_grad():
        for tensor in tensors():
            old = before[id(tensor)][1] if id(tensor) in before else torch.zeros_like(tensor)
            tensor.copy_(torch.where(skip, old, tensor))


class Abandoned(RuntimeError):
    """A later evaluation of the closure gave non-finite gradients."""


def with_closure(
    step: Callable[..., Any], optimizer: Any, loss: Any, again: Callable[[], Any]
) -> None:
    """The closure has been evaluated once, to `loss`. An optimizer that cannot do without one, as
    L-BFGS, moves the weights between evaluations; if one fails, weights and state are put back."""
    first = [loss]

    def closure() -> Any:
        return first.pop() if first else again()

    argument = inspect.signature(type(optimizer).step).parameters.get("closure")
    if argument is None or argument.default is not inspect.Parameter.empty:
        step(closure=closure)
        return
    parameters = parameters_of([optimizer])
    weights = [parameter.detach().clone() for parameter in parameters]
    state = {parameter: copy.deepcopy(each) for parameter, each in optimizer.state.items()}
    try:
        step(closure=closure)
    except Abandoned:
        with torch.no_grad():
            torch._foreach_copy_(parameters, weights)
        optimizer.state.clear()
        optimizer.state.update(state)
