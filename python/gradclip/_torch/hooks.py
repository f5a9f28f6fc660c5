"""What hooks on modules and tensors need from torch's internals."""

import traceback
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
from torch._C._dynamo import eval_frame
from torch.utils._python_dispatch import _disable_current_modes

_Function = TypeVar("_Function", bound=Callable[..., object])


def not_compiled_alone(function: _Function) -> _Function:
    """Keeps torch.compile from compiling a hook as a graph of its own.

    The hook then runs eagerly, with all that it calls. It is still traced where it is part of a
    larger graph, and `torch.compiler.is_compiling` tells the two cases apart.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


class WeakTensorHook:
    """A tensor hook that calls ``method(*first, gradient)``, for as long as its object lives.

    It is made and called for each probed tensor of each step, so it has no layers of wrappers.
    """

    __slots__ = ("_first", "_function", "_owner")
    __torch_unserializable__ = True  # The tensor can then be pickled without a warning.

    def __init__(self, method: Any, *first: object) -> None:
        self._owner = weakref.ref(method.__self__)
        self._function = method.__func__
        self._first = first

    @not_compiled_alone
    def __call__(self, gradient: object) -> None:
        owner, function = self._owner(), self._function
        if torch.compiler.is_compiling():  # Compiled autograd is tracing the backward pass.
            function = torch.compiler.disable(function)
        if owner is not None:
            function(owner, *self._first, gradient)


class IdleWhenPickled:
    """The base of a module's hook, which becomes a hook that does nothing in a pickle or a copy.

    A pickled model then loads on a machine that does not have gradclip.
    """

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (nullcontext(), "__exit__")


def call_after_backward_pass(callback: Callable[[], None]) -> None:
    """Calls `callback` when the running backward pass has ended.

    Reentrant checkpointing runs a pass of its own inside a node of the real pass. This waits for
    the outermost pass.
    """

    def enqueue(*_: object) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(at_end)

    def at_end() -> None:
        outer_node = torch._C._current_autograd_node()
        if outer_node is None:
            callback()
        else:
            outer_node.register_hook(enqueue)

    enqueue()


def has_dispatch_modes() -> bool:
    """Returns whether a dispatch mode sees the operations on this thread."""
    return torch._C._len_torch_dispatch_stack() > 0


def outside_dispatch_modes() -> AbstractContextManager[object]:
    """Hides operations from dispatch modes. Selective checkpointing counts those that it sees."""
    if has_dispatch_modes():
        context: AbstractContextManager[object] = _disable_current_modes()
        return context
    return nullcontext()


def is_inferring_stage_shapes() -> bool:
    """Returns whether a pipeline stage of torch is running its module on made-up inputs.

    A stage does so before its first step, with gradients enabled, and tells the module nothing.
    """
    frames = traceback.walk_stack(None)
    return any(frame.f_code.co_name == "_forward_metadata_inference" for frame, _ in frames)
