"""What gradclip needs of optimizers: their parameters, their hooks, and ways to skip on a device.

Any object with a `step` method serves as an optimizer. It is typed as torch's `Optimizer`, and the
functions here allow for the attributes that another class may lack.
"""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

Undo = Callable[[], None]


def parameter_lists(optimizers: Iterable[Optimizer]) -> list[list[Tensor]]:
    """Returns the list of parameters of each of the optimizers' groups."""
    return [group["params"] for each in optimizers for group in getattr(each, "param_groups", ())]


def parameters_of(optimizers: Iterable[Optimizer]) -> list[Tensor]:
    """Returns all the optimizers' parameters, in one list."""
    parameters: list[Tensor] = []
    for group in parameter_lists(optimizers):
        parameters += group
    return parameters


def gradients_of(optimizer: Optimizer) -> list[Tensor | None]:
    """Returns the `.grad` of each of the optimizer's parameters."""
    return [parameter.grad for parameter in parameters_of([optimizer])]


def takes_hooks(optimizer: Optimizer) -> bool:
    """Returns whether the optimizer has torch's step hooks. A wrapper may not."""
    return "_optimizer_step_pre_hooks" in getattr(optimizer, "__dict__", ())


def exposed_to_hooks(optimizers: Sequence[Optimizer]) -> Sequence[Optimizer]:
    """Returns the optimizers that would step after some hook has run, if all step in order."""
    for index, optimizer in enumerate(optimizers):
        if not takes_hooks(optimizer):
            continue
        if optimizer._optimizer_step_pre_hooks or _global_optimizer_pre_hooks:
            return optimizers[index:]
        if optimizer._optimizer_step_post_hooks or _global_optimizer_post_hooks:
            return optimizers[index + 1 :]
    return ()


def are_fused(optimizers: Sequence[Optimizer]) -> bool:
    """Returns whether all the optimizers can be trusted to heed `grad_scale` and `found_inf`.

    Only torch's own fused steps are trusted. A wrapper may claim to be fused and ignore the two
    tensors. A hook, or a wrapper around the `step` method, would see unclipped gradients.
    """
    for optimizer in optimizers:
        if not isinstance(optimizer, Optimizer):
            return False
        if vars(optimizer).get("_step_supports_amp_scaling") is not True:
            return False
        if not _runs_only_torchs_step(optimizer):
            return False
        if not all(group["fused"] for group in optimizer.param_groups):
            return False
    return not exposed_to_hooks(optimizers)


def _runs_only_torchs_step(optimizer: Optimizer) -> bool:
    """Returns whether `optimizer.step` is torch's, wrapped by none but torch and gradclip.

    A learning-rate scheduler wraps it, for example. `functools.wraps` copies `__module__`, so each
    wrapper's globals tell where it was written.
    """
    if not type(optimizer).step.__module__.startswith("torch.optim."):
        return False
    function: object = optimizer.step
    module = ""
    while function is not None:
        module = getattr(function, "__globals__", {}).get("__name__", "")
        if not module.startswith(("torch.", "gradclip.")):
            return False
        function = getattr(function, "__wrapped__", None)
    return module.startswith("torch.optim.")


def ids_of_ready_parameters(optimizers: Sequence[Optimizer]) -> set[int] | None:
    """Returns the ids of the parameters that these fused optimizers can step or skip.

    Returns None if a parameter would be stepped twice, or has a gradient but no state yet. A
    skipped first step would leave momentum SGD's buffer uninitialised, and would give Adam state.
    """
    ready = set()
    for optimizer in optimizers:
        state = optimizer.state
        for group in optimizer.param_groups:
            is_stateless = group.get("momentum") == 0
            for parameter in group["params"]:
                if id(parameter) in ready:
                    return None
                if is_stateless or state.get(parameter):
                    ready.add(id(parameter))
                elif parameter.grad is not None:
                    return None
    return ready


def set_fused_scale_and_skip(
    optimizers: Sequence[Optimizer], divisor: Tensor | None, skip: Tensor | None
) -> Undo:
    """Makes fused optimizers divide their gradients by `divisor`, and skip if `skip` is 1.

    Given a divisor, their kernels also write the gradients back. Returns a function that puts the
    optimizers' attributes back.
    """
    given = {"grad_scale": divisor, "found_inf": skip}
    values = {name: value.reshape(()) for name, value in given.items() if value is not None}
    earlier_values = []
    for optimizer in optimizers:
        attributes = vars(optimizer)
        earlier_values.append({name: attributes[name] for name in values if name in attributes})
        attributes.update(values)

    def undo() -> None:
        for optimizer, earlier in zip(optimizers, earlier_values, strict=True):
            for name in values:
                delattr(optimizer, name)
            vars(optimizer).update(earlier)

    return undo


def take_step_back_if(optimizers: Sequence[Optimizer], skip: Tensor) -> Undo:
    """Copies the weights and the state, and returns a function that restores them if `skip` is 1.

    This is for XLA, whose compiler folds the copies into the step. State that the step has created
    goes back to zero.
    """

    def stepped_tensors() -> list[Tensor]:
        values = [each for each in parameters_of(optimizers) if each.grad is not None]
        for optimizer in optimizers:
            for state in optimizer.state.values():
                values += state.values()
        return [each for each in values if isinstance(each, Tensor) and each.device == skip.device]

    # Each entry keeps its tensor alive, so that no other tensor can get the same id.
    copies = {id(tensor): (tensor, tensor.detach().clone()) for tensor in stepped_tensors()}

    @torch.no_grad()
    def undo() -> None:
        is_skipped = skip.reshape(()) != 0
        for tensor in stepped_tensors():
            if id(tensor) in copies:
                _, before = copies[id(tensor)]
            else:
                before = torch.zeros_like(tensor)
            tensor.copy_(torch.where(is_skipped, before, tensor))

    return undo
