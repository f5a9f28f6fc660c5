"""What hooks on modules and tensors need from torch's internals."""

import traceback
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import torch
from torch._C._dynamo import eval_frame
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.hooks import unserializable_hook

from gradclip._torch.compiler import never_traced

_Function = TypeVar("_Function", bound=Callable[..., object])


def not_compiled_alone(function: _Function) -> _Function:
    """Keeps torch.compile from compiling a hook as a graph of its own.

    The hook then runs eagerly, with all that it calls. It is still traced where it is part of a
    larger graph, and `torch.compiler.is_compiling` tells the two cases apart.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


def weak_tensor_hook(method: Callable[..., None], *first: object) -> Callable[..., None]:
    """Returns a hook that calls ``method(*first, gradient)``, for as long as its object lives."""
    reference = weakref.WeakMethod(method)

    def hook(*arguments: object) -> None:
        alive = reference()
        if alive is not None:
            alive(*first, *arguments)

    result: Callable[..., None] = unserializable_hook(_eager_hook(never_traced(hook)))
    return result


def _eager_hook(hook: Callable[..., None]) -> Callable[..., None]:
    @not_compiled_alone
    def call(*arguments: object) -> None:
        hook(*arguments)

    return call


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


def outside_dispatch_modes() -> AbstractContextManager[object]:
    """Hides operations from dispatch modes. Selective checkpointing counts those that it sees."""
    if torch._C._len_torch_dispatch_stack():
        context: AbstractContextManager[object] = _disable_current_modes()
        return context
    return nullcontext()


def is_inferring_stage_shapes() -> bool:
    """Returns whether a pipeline stage of torch is running its module on made-up inputs.

    A stage does so before its first step, with gradients enabled, and tells the module nothing.
    """
    frames = traceback.walk_stack(None)
    return any(frame.f_code.co_name == "_forward_metadata_inference" for frame, _ in frames)
