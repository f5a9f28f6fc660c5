"""The hooks that see the forward pass, each gradient before the user's hooks, and the last one."""

import functools
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle, unserializable_hook

from gradclip._torch.compiler import never_traced
from gradclip._torch.hooks import IdleWhenPickled, not_compiled_alone
from gradclip._torch.tensors import is_dtensor

# The ids of the parameters that have a `ParameterHooks`, which keeps its parameter alive.
_hooked: "weakref.WeakValueDictionary[int, ParameterHooks]" = weakref.WeakValueDictionary()


def is_hooked(parameter: Tensor) -> bool:
    return id(parameter) in _hooked


class BeforeTraining(IdleWhenPickled):
    """A forward pre-hook that calls a function if a training step may follow.

    It does nothing inside a compiled graph, which it would break.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    @not_compiled_alone
    def __call__(self, module: nn.Module, _: object) -> None:
        if not torch.compiler.is_compiling() and module.training and torch.is_grad_enabled():
            self._function()


class ParameterHooks:
    """Calls two functions for each gradient of one parameter.

    The clip itself must be a post-accumulate hook: FSDP2 calls no other kind on its shards, and a
    tensor hook would also run for `torch.autograd.grad`. But optimi refuses a parameter that
    already has such a hook. So on a plain parameter, a tensor hook adds it at the last moment.

    Args:
        before_accumulation: It is called before autograd adds the gradient to `.grad`. FSDP2's
            parameters never call it.
        after_accumulation: It is called once `.grad` is set, before all of the user's hooks.
    """

    def __init__(
        self,
        parameter: Tensor,
        before_accumulation: Callable[[], None],
        after_accumulation: Callable[[], None],
    ) -> None:
        self._parameter = parameter
        self._before_accumulation = before_accumulation
        self._after_accumulation = after_accumulation
        self._tensor_hook: RemovableHandle | None = None
        self._accumulation_hook: RemovableHandle | None = None
        if not parameter.is_floating_point() and not parameter.is_complex():
            return  # Quantized weights can never have a gradient.
        with _requiring_grad(parameter):
            if is_dtensor(parameter):
                self._add_accumulation_hook()
            else:
                self._tensor_hook = parameter.register_hook(_as_hook(self._on_gradient))
        _hooked[id(parameter)] = self

    def remove(self) -> None:
        for handle in (self._tensor_hook, self._accumulation_hook):
            if handle is not None:
                handle.remove()
        if _hooked.get(id(self._parameter)) is self:
            del _hooked[id(self._parameter)]

    def _on_gradient(self, gradient: Tensor | None) -> Tensor | None:
        if gradient is None:
            return None
        if self._accumulation_hook is None:
            self._add_accumulation_hook()
        self._before_accumulation()
        if self._parameter.grad is None and _shares_memory(gradient):
            return gradient.clone()
        return None

    def _add_accumulation_hook(self) -> None:
        hook = _as_hook(lambda _: self._after_accumulation())
        self._accumulation_hook = self._parameter.register_post_accumulate_grad_hook(hook)
        # Autograd reads this OrderedDict as a plain dict, so `move_to_end` would have no effect.
        hooks = self._parameter._post_accumulate_grad_hooks
        assert hooks is not None
        for key in list(hooks)[:-1]:
            hooks[key] = hooks.pop(key)


def _as_hook(function: Callable[[Tensor], Tensor | None]) -> Callable[[Tensor], Tensor | None]:
    """Hides a function from torch.compile, and lets the model be pickled without a warning."""
    hook: Callable[[Tensor], Tensor | None] = unserializable_hook(never_traced(function))
    return hook


@contextmanager
def _requiring_grad(parameter: Tensor) -> Iterator[None]:
    """Lets a frozen parameter take a hook, which runs if the parameter is unfrozen later."""
    requires_grad = parameter.requires_grad
    parameter.requires_grad_()
    try:
        yield
    finally:
        parameter.requires_grad_(requires_grad)


def _shares_memory(gradient: Tensor) -> bool:
    """Returns whether any other tensor may still read this gradient's memory.

    Autograd copies a gradient that it has given to two nodes, but takes a view of one as `.grad`.
    After ``x + parameter.view(...)``, scaling that `.grad` would also scale the gradient of ``x``.
    """
    if type(gradient) is not Tensor or gradient.layout is not torch.strided:
        return False
    # The gradient holds the storage, and so does the storage's Python object.
    holders = 2
    base = gradient._base
    if base is not None:
        if base._use_count() > 2:  # The view and the base's Python object hold the base.
            return True
        holders += 1
    return bool(torch._C._storage_Use_Count(gradient.untyped_storage()._cdata) > holders)


class BackwardPass:
    """The running backward pass. It calls `on_end` once all of its gradients have arrived."""

    def __init__(self, on_end: Callable[[], None]) -> None:
        self._on_end: Callable[[], None] | None = on_end
        self._queue(self._after_graph)

    def has_failed(self) -> bool:
        """Returns whether the pass has raised, in which case autograd has dropped the callback."""
        return self._callback() is None

    def _queue(self, method: Callable[[], None]) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(self._watched(method))

    def _watched(self, function: Callable[..., None]) -> Callable[..., None]:
        callback = functools.partial(never_traced(function))
        self._callback = weakref.ref(callback)
        return callback

    def _after_graph(self) -> None:
        node = torch._C._current_autograd_node()
        if node is None:
            # FSDP2 delivers its last gradients in callbacks of its own, which may follow this one.
            self._queue(self._end)
        else:
            # Reentrant checkpointing has run a nested pass inside this node of the real pass.
            node.register_hook(self._watched(self._after_node))

    def _after_node(self, *_: object) -> None:
        if self._on_end is not None:
            self._queue(self._after_graph)

    def _end(self) -> None:
        on_end, self._on_end = self._on_end, None
        if on_end is not None:
            on_end()
