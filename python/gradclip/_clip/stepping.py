"""The ways to step an optimizer or skip it, some without the host knowing which."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from gradclip._clip.loss_scale import parameters_of
from gradclip._torch.parameters import Found

Undo = Callable[[], None]


def takes_hooks(optimizer: Any) -> bool:
    return "_optimizer_step_pre_hooks" in getattr(optimizer, "__dict__", ())


def has_hooks(optimizer: Any, post: bool = True) -> bool:
    """Whether it has pre-hooks; or, with `post`, post-hooks."""
    if not takes_hooks(optimizer):
        return False
    if optimizer._optimizer_step_pre_hooks or _global_optimizer_pre_hooks:
        return True
    return post and bool(optimizer._optimizer_step_post_hooks or _global_optimizer_post_hooks)


def are_fused(optimizers: Sequence[Any]) -> bool:
    """Only torch's own steps are trusted to heed grad_scale and found_inf: a wrapper may claim to
    be fused and ignore them, and a hook would see unclipped gradients."""
    return all(
        getattr(type(optimizer), "step", type(optimizer)).__module__.startswith("torch.optim.")
        and vars(optimizer).get("_step_supports_amp_scaling") is True
        and all(group["fused"] for group in optimizer.param_groups)
        and not has_hooks(optimizer, post=optimizer is not optimizers[-1])
        for optimizer in optimizers
    )


def can_take_over(optimizers: Sequence[Any], found: Found | None) -> bool:
    """Whether fused optimizers reach each found gradient once, and have their state: a skip would
    leave momentum SGD's first buffer uninitialised, and would give Adam state."""
    reached = set()
    for optimizer in optimizers:
        state = optimizer.state
        for group in optimizer.param_groups:
            stateless = group.get("momentum") == 0
            for parameter in group["params"]:
                if id(parameter) in reached:
                    return False
                if stateless or state.get(parameter):
                    reached.add(id(parameter))
                elif parameter.grad is not None:
                    return False
    pairs = zip(found.tensors.parameters, found.tensors.grads, strict=True) if found else ()
    return all(grad is None or id(parameter) in reached for parameter, grad in pairs)


def hand_over(optimizers: Sequence[Any], divisor: Tensor | None, skip: Tensor | None) -> Undo:
    """Until it is undone, the fused optimizers divide by `divisor`, and skip if `skip` is 1. With a
    divisor, their kernels also write the gradients back."""
    given = {"grad_scale": divisor, "found_inf": skip}
    values = {name: value.reshape(()) for name, value in given.items() if value is not None}
    before = [{name: vars(o)[name] for name in values if name in vars(o)} for o in optimizers]
    for optimizer in optimizers:
        vars(optimizer).update(values)

    def undo() -> None:
        for optimizer, its in zip(optimizers, before, strict=True):
            for name in values:
                delattr(optimizer, name)
            vars(optimizer).update(its)

    return undo


def take_back_if(optimizers: Sequence[Any], skip: Tensor) -> Undo:
    """For XLA, whose compiler folds these copies into the step. New state falls back to zero."""

    def tensors() -> list[Tensor]:
        state = (value for o in optimizers for each in o.state.values() for value in each.values())
        stepped = (p for p in parameters_of(optimizers) if p.grad is not None)
        return [t for t in (*stepped, *state) if isinstance(t, Tensor) and t.device == skip.device]

    before = {id(tensor): (tensor, tensor.detach().clone()) for tensor in tensors()}

    @torch.no_grad()
    def undo() -> None:
        skipped = skip.reshape(()) != 0
        for tensor in tensors():
            old = before[id(tensor)][1] if id(tensor) in before else torch.zeros_like(tensor)
            tensor.copy_(torch.where(skipped, old, tensor))

    return undo
