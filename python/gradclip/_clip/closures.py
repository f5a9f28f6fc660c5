"""Steps with a closure: each of its evaluations is clipped before the optimizer sees it."""

import copy
import inspect
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradclip._clip.loss_scale import parameters_of
from gradclip._clip.pending import PendingClip
from gradclip._clip.report import Report
from gradclip._clip.stepping import are_fused

_gradients_first: "weakref.WeakKeyDictionary[Any, bool]" = weakref.WeakKeyDictionary()


class Abandoned(RuntimeError):
    """A later evaluation of the closure is to be skipped."""


class _Seen(BaseException):
    """Ends a trial step before anything has moved."""


class _UntilAGradientIsRead(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is Tensor.grad:
            raise _Seen(True)
        return func(*args, **kwargs or {})


def _twin(optimizer: Any) -> Any:
    """The same optimizer over the same tensors, but with counters of its own."""
    twin = object.__new__(type(optimizer))
    vars(twin).update(vars(optimizer))
    if "param_groups" in vars(twin):
        twin.param_groups = [dict(group) for group in optimizer.param_groups]
    if "state" in vars(twin):
        twin.state = defaultdict(dict, {key: copy.copy(its) for key, its in twin.state.items()})
    return twin


def _uses_gradients_first(optimizer: Any) -> bool:
    """Most optimizers begin by calling the closure. A sharpness-aware one begins with the gradients
    that the caller has made. Only its step can tell, so one is begun, and ended at either event."""
    own_step = getattr(type(optimizer), "step", None)
    if own_step is None or own_step.__module__.startswith("torch.optim."):
        return False
    if optimizer not in _gradients_first:

        def closure() -> None:
            raise _Seen(False)

        _gradients_first[optimizer] = False
        if any(parameter.grad is not None for parameter in parameters_of([optimizer])):
            try:
                with _UntilAGradientIsRead():
                    inspect.unwrap(own_step)(_twin(optimizer), closure=closure)
            except _Seen as seen:
                _gradients_first[optimizer] = seen.args[0]
            except TypeError:  # Its step takes further arguments, so it cannot be tried.
                pass
    return _gradients_first[optimizer]


def _requires_closure(optimizer: Any) -> bool:
    step = getattr(type(optimizer), "step", optimizer.step)
    argument = inspect.signature(step).parameters.get("closure")
    return argument is not None and argument.default is inspect.Parameter.empty


def _put_back_if_abandoned(optimizer: Any, step: Callable[[], object]) -> None:
    """Such an optimizer moves the weights between evaluations."""
    parameters = parameters_of([optimizer])
    weights = [parameter.detach().clone() for parameter in parameters]
    state = {parameter: copy.deepcopy(each) for parameter, each in optimizer.state.items()}
    try:
        step()
    except Abandoned:
        with torch.no_grad():
            torch._foreach_copy_(parameters, weights)
        optimizer.state.clear()
        optimizer.state.update(state)


def step_with_closure(
    optimizers: list[Any],
    closure: Callable[[], Any],
    prepare: Callable[[], PendingClip],
    step: Callable[..., object] | None,
    scaled: bool,
    update_scaler: bool,
) -> Report:
    """`prepare` decides on the present gradients, within the step that is open, if any."""
    gradients_first = len(optimizers) == 1 and _uses_gradients_first(optimizers[0])
    if gradients_first and scaled:
        raise RuntimeError("a scaler cannot serve an optimizer that repeats its closure")
    losses = [] if gradients_first else [torch.enable_grad()(closure)()]
    latest = first = prepare()
    if step is not None and not are_fused(optimizers):
        first.apply()  # So that `step` may check the gradients again, and find them unchanged.

    def step_one(optimizer: Any) -> None:
        ready = losses[:1]

        def evaluate() -> Any:
            nonlocal latest
            if ready:
                return ready.pop()
            if scaled:
                raise RuntimeError("a scaler cannot serve an optimizer that repeats its closure")
            latest.close()
            losses.append(torch.enable_grad()(closure)())
            latest = prepare()
            if latest.apply().skipped:
                raise Abandoned(f"a later evaluation of the closure was skipped: {latest.report}")
            return losses[-1]

        def run() -> object:
            return step(optimizer, closure=evaluate) if step else optimizer.step(closure=evaluate)

        if gradients_first or _requires_closure(optimizer):
            _put_back_if_abandoned(optimizer, run)
        else:
            run()

    first.step(step_one, update_scaler=update_scaler)
    latest.report.loss = losses[0] if losses else None
    return latest.report
