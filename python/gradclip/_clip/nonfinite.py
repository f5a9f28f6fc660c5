"""`find_nonfinite`: runs a function, and follows a NaN back to the operation that made it.

Every torch operation passes through a dispatch mode. A tensor that is not finite gets a cause,
which is kept with its memory. An operation hands its inputs' cause on to its outputs, and becomes a
cause itself if its inputs were finite. The answer is the cause of the first loss or gradient that
is not finite, so a value that never reaches one is never named.
"""

import cmath
import contextlib
import enum
import math
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gradclip._clip.origin import Origin, Phase
from gradclip._torch.modules import prefixes
from gradclip._torch.parameters import are_modules, as_list, is_distributed
from gradclip._torch.stages import unstaged
from gradclip._torch.tensors import local_tensor

_LIBRARY_FOLDERS = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
# These leave some or all of their output uninitialised.
_EMPTY = frozenset({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"})
_UNINITIALISED = _EMPTY | {"grouped_mm"}
# These do not read the values of their first argument.
_OVERWRITING = _EMPTY | {"copy", "fill", "zero", "uniform", "full_like", "new_full"}


class _Kind(enum.IntEnum):
    """Why a tensor is not finite. Among an operation's inputs, the lowest kind takes the blame."""

    FAULT = 0
    UNINITIALISED = 1  # It is harmless unless it is read.
    MASK = 2  # An infinity that was written on purpose. It is harmless unless it becomes a NaN.


class _Place(NamedTuple):
    phase: Phase
    module: str | None  # In the phase "input", it is None until the model has read the value.
    operation: str | None
    source: str | None
    parameter: str | None = None


class _Cause(NamedTuple):
    kind: _Kind
    time: int  # The number of operations before it.
    place: _Place


class _ModuleCall(NamedTuple):
    name: str
    is_loss: bool
    graph_task: int  # The backward pass that was running when it began, or -1.


def find_nonfinite(
    model: nn.Module | Iterable[nn.Module], function: Callable[[], object]
) -> Origin | None:
    """Runs a forward and backward pass, and returns the operation at which a NaN or infinity began.

    It follows the first loss or gradient that is not finite back to its cause. Values that reach
    neither, such as the infinities in an attention mask, are passed over. The function runs once,
    with torch.compile turned off, and its gradients stay in the model. It runs several times slower
    than usual, and waits for the GPU after each operation.

    With several ranks, call it on every rank that the function communicates with. Each rank answers
    for its own operations, and a NaN that another rank has sent to it counts as an input.

    Args:
        model: The module, or a list of modules or pipeline stages. It gives the names.
        function: It takes no argument. It computes the loss and calls ``backward``, or else it
            returns the tensors to check.

    Returns:
        The `Origin`, with its `module`, `phase`, `operation` and `source`. It is None if the loss,
        the gradients and the function's result are all finite.

    Raises:
        TypeError: `model` is not made of modules, or `function` cannot be called.

    Example:
        >>> class Angle(torch.nn.Module):
        ...     def forward(self, cosine):
        ...         return torch.acos(cosine)
        >>> model = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), Angle())
        >>> model[0].weight.data = torch.ones(1, 1)
        >>> origin = gradclip.find_nonfinite(model, lambda: model(torch.ones(1)).backward())
        >>> origin.module, origin.phase, origin.operation
        ('1', 'backward', 'acos')
    """
    roots, _ = unstaged(as_list(model))
    if not are_modules(roots):
        raise TypeError("find_nonfinite takes the model itself, which gives the modules' names.")
    if not callable(function):
        raise TypeError(
            "find_nonfinite takes a function that runs the step, such as "
            "`lambda: model(**batch).loss.backward()`."
        )
    follower = _Follower(prefixes(roots))
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Each thread numbers its autograd nodes by itself, and those numbers must not collide.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        for module in follower.prefixes:
            if not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(module.register_forward_pre_hook(follower.enter_module))
                leave = module.register_forward_hook(follower.leave_module, always_call=True)
                stack.enter_context(leave)
        with follower:
            result = function()
    for root in roots:
        for parameter in root.parameters():
            follower.check_result(getattr(parameter, "main_grad", None), only_if_written=True)
    follower.check_result(result, only_if_written=False)
    if follower.answer is None:
        return None
    origin = Origin(follower.answer._asdict())
    if is_distributed():
        origin["rank"] = dist.get_rank()
    return origin


class _Follower(TorchDispatchMode):
    """Sees each operation, and keeps the causes of the tensors that are not finite."""

    supports_higher_order_operators = True

    def __init__(self, module_prefixes: Mapping[nn.Module, str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.prefixes = module_prefixes
        self.answer: _Place | None = None
        self._time = 0
        self._calls: list[_ModuleCall] = []
        self._has_called_model = False
        # The operations outside any module since the last module call. They count as the loss,
        # unless another submodule is called next, as in a `training_step` that bypasses `forward`.
        self._after_last_call: list[_Place] = []
        self._between_submodules: dict[int, _Place] = {}  # By id, since equal places may differ.
        self._forward_places: dict[int, _Place] = {}  # By the number of their autograd node.
        # These three are kept by storage, so that they also hold for a tensor's views.
        self._causes: weakref.WeakKeyDictionary[Any, _Cause] = weakref.WeakKeyDictionary()
        self._writers: weakref.WeakKeyDictionary[Any, _Place] = weakref.WeakKeyDictionary()
        self._weights: weakref.WeakKeyDictionary[Any, tuple[str, str]] = weakref.WeakKeyDictionary()
        for module in reversed(list(module_prefixes)):
            self._name_weights(module)

    def enter_module(self, module: nn.Module, _: object) -> None:
        name = self.prefixes[module].removesuffix(".")
        is_loss = isinstance(module, nn.modules.loss._Loss)
        if not self._calls and not is_loss:
            if name:
                self._between_submodules.update((id(each), each) for each in self._after_last_call)
            self._after_last_call = []
        self._calls.append(_ModuleCall(name, is_loss, torch._C._current_graph_task_id()))
        self._has_called_model = True
        self._name_weights(module)  # FSDP has just gathered them.

    def leave_module(self, *_: object) -> None:
        if self._calls:
            self._calls.pop()

    def _name_weights(self, module: nn.Module) -> None:
        prefix = self.prefixes[module]
        for name, weight in {**module._buffers, **module._parameters}.items():
            for tensor in _dense_tensors(weight):
                self._weights[tensor.untyped_storage()] = prefix.removesuffix("."), prefix + name

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if any(not issubclass(kind, nn.Parameter) and kind is not Tensor for kind in types):
            return NotImplemented  # A DTensor comes back here with its local operations.
        kwargs = kwargs or {}
        if "c10d" in getattr(operator, "namespace", ""):  # The outputs have not arrived yet.
            return operator(*args, **kwargs)
        self._time += 1
        name = operator.__name__.partition(".")[0].strip("_")
        place = self._place_of(name)
        self._check_arguments(name, args)

        schema = getattr(operator, "_schema", None)
        is_in_place = schema is not None and schema.is_mutable
        cause = None
        if is_in_place:
            cause = self._cause_among(_read_tensors(name, args, kwargs), place)
        result = operator(*args, **kwargs)
        if getattr(operator, "is_view", False):
            return result

        outputs = list(_dense_tensors(result))
        if is_in_place and not outputs:
            outputs = list(_dense_tensors(args[:1]))
        for output in outputs:
            self._writers[output.untyped_storage()] = place
            if not _is_finite(output):
                inputs = _read_tensors(name, args, kwargs)
                if not is_in_place:
                    cause = self._cause_among(inputs, place)
                has_constant = any(_is_infinite_number(each) for each in (*args, *kwargs.values()))
                new = self._cause_of_output(
                    output,
                    cause,
                    place,
                    has_constant=has_constant,
                    leaves_gaps=name in _UNINITIALISED,
                )
                if not is_in_place and _has_new_positions(operator, output, inputs, new):
                    new = _Cause(_Kind.FAULT, self._time, place)
                self._keep_cause(output, new)
            elif _fills_its_storage(output):
                self._causes.pop(output.untyped_storage(), None)
        return result

    def _place_of(self, operation: str) -> _Place:
        """Returns where the present operation runs, or the forward operation that it derives."""
        node = torch._C._current_autograd_node()
        task = torch._C._current_graph_task_id()
        is_recomputed = bool(self._calls) and self._calls[-1].graph_task == task
        if node is not None and not is_recomputed:
            forward = self._forward_places.get(node._sequence_nr())
            # The gradient of a parameter is accumulated by a node that has no forward operation.
            place = self._settled(forward or _Place("backward", None, node.name(), None))
            self._after_last_call = []
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                place = place._replace(operation=node.name().removesuffix("Backward"))
            if place.phase != "loss":
                place = place._replace(phase="backward")
        elif "loss" in operation or "cross_entropy" in operation:
            place = _Place("loss", None, operation.removesuffix("_forward"), _source_line())
        elif self._calls and not self._calls[-1].is_loss:
            place = _Place("forward", self._calls[-1].name, operation, _source_line())
        elif self._has_called_model:
            place = _Place("loss", None, operation, _source_line())
            if not self._calls:
                self._after_last_call.append(place)
        else:
            place = _Place("input", None, operation, _source_line())
        # Autograd has made this operation's node just before.
        self._forward_places.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def _settled(self, place: _Place) -> _Place:
        """Corrects a place that was taken for the loss, but lies between two submodules."""
        if id(place) in self._between_submodules:
            return place._replace(phase="forward", module="")
        return place

    def _check_arguments(self, operation: str, args: Any) -> None:
        """Takes the answer from a loss or from a gradient, if this operation is given one."""
        node = torch._C._current_autograd_node()
        if node is None:
            # `backward()` begins by making the loss's own gradient.
            if operation == "ones_like" and args[0].requires_grad and args[0].numel() == 1:
                self.check_result(args[0], only_if_written=False)
        elif node.name().endswith("AccumulateGrad"):
            # The new gradient comes last. An old gradient before it is not this run's.
            self.check_result(list(_dense_tensors(args))[-1:], only_if_written=True)

    def check_result(self, result: object, *, only_if_written: bool) -> None:
        """Takes the answer from these tensors, unless they are finite or there is an answer."""
        tensors = list(_dense_tensors(result))
        if only_if_written:
            tensors = [each for each in tensors if each.untyped_storage() in self._writers]
        if self.answer is None:
            cause = self._cause_among(tensors, _Place("input", None, None, None))
            if cause is not None:
                self.answer = self._settled(cause.place)
                if self._has_called_model and cause.place[:2] == ("input", None):
                    # It has reached the loss without passing through the model, as a target does.
                    self.answer = cause.place._replace(phase="loss")

    def _cause_among(self, tensors: list[Tensor], place: _Place) -> _Cause | None:
        """Returns the cause that is most to blame in these tensors, or None if they are finite."""
        causes = [self._cause_of(each, place) for each in tensors if not _is_finite(each)]
        cause = min(causes, key=lambda cause: (cause.kind, cause.time), default=None)
        if cause is not None and cause.place.phase == "input" and place.module is not None:
            return cause._replace(place=cause.place._replace(module=""))
        return cause

    def _cause_of(self, tensor: Tensor, reader: _Place) -> _Cause:
        storage = tensor.untyped_storage()
        if storage in self._causes:
            return self._causes[storage]
        is_mask = not tensor.requires_grad and _may_be_mask(tensor)
        if storage in self._weights:
            module, parameter = self._weights[storage]
            place = reader._replace(phase="weights", module=module, parameter=parameter)
        elif storage in self._writers:
            # It was finite after its last operation, so a kernel outside torch has written to it.
            place, is_mask = self._writers[storage], False
        else:
            place = reader._replace(phase="input", module=None)
        return _Cause(_Kind.MASK if is_mask else _Kind.FAULT, self._time, place)

    def _cause_of_output(
        self,
        output: Tensor,
        of_inputs: _Cause | None,
        place: _Place,
        *,
        has_constant: bool,
        leaves_gaps: bool,
    ) -> _Cause:
        if leaves_gaps and of_inputs is None:
            return _Cause(_Kind.UNINITIALISED, self._time, place)
        if of_inputs is not None and of_inputs.kind is not _Kind.MASK:
            return of_inputs
        # A -inf from outside may be a mask or bad data. What becomes of the value shows which.
        is_from_outside = of_inputs is not None and of_inputs.place.phase == "input"
        if of_inputs and is_from_outside and not _takes_masks(place) and not _may_be_mask(output):
            return of_inputs._replace(kind=_Kind.FAULT)
        if output.isnan().any():
            return _Cause(_Kind.FAULT, self._time, place)
        return of_inputs or _Cause(_Kind.MASK if has_constant else _Kind.FAULT, self._time, place)

    def _keep_cause(self, output: Tensor, cause: _Cause) -> None:
        """Records an output's cause, unless the rest of its storage may hold an earlier fault."""
        earlier = self._causes.get(output.untyped_storage())
        if earlier is None or earlier.kind is not _Kind.FAULT or _fills_its_storage(output):
            self._causes[output.untyped_storage()] = cause


def _read_tensors(
    operation: str, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> list[Tensor]:
    """Returns the floating-point tensors whose values an operation reads."""
    if operation in _OVERWRITING:
        args = args[1:]
    keywords = [value for keyword, value in kwargs.items() if keyword != "out"]
    return list(_dense_tensors((args, keywords)))


def _dense_tensors(value: object) -> Iterator[Tensor]:
    """Yields the floating-point tensors in `value` whose values can be read."""
    leaves = [value] if isinstance(value, Tensor) else tree_leaves(value)
    for leaf in leaves:
        if not isinstance(leaf, Tensor) or nn.parameter.is_lazy(leaf):
            continue
        tensor = local_tensor(leaf)
        is_plain = type(tensor) is Tensor or isinstance(tensor, nn.Parameter)
        is_dense = tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_meta
        is_float = tensor.is_floating_point() or tensor.is_complex()
        if is_plain and is_dense and is_float and tensor.untyped_storage().nbytes() > 0:
            yield tensor


def _is_finite(tensor: Tensor) -> bool:
    tensor = tensor.detach()
    if tensor.itemsize == 1:  # torch has no arithmetic for float8.
        tensor = tensor.float()
    # A sum is much faster, and is finite only if its terms are.
    return cmath.isfinite(tensor.sum().item()) or bool(tensor.isfinite().all())


def _may_be_mask(tensor: Tensor) -> bool:
    """Returns whether all of a tensor's non-finite values are -inf."""
    return not tensor.is_complex() and not tensor.isnan().any() and not tensor.isposinf().any()


def _takes_masks(place: _Place) -> bool:
    """Returns whether an operation is meant to be given -inf, and fails only on a whole row."""
    return any(word in (place.operation or "") for word in ("softmax", "attention"))


def _is_infinite_number(value: object) -> bool:
    return isinstance(value, float) and math.isinf(value)


def _fills_its_storage(tensor: Tensor) -> bool:
    return tensor.numel() * tensor.itemsize >= tensor.untyped_storage().nbytes()


def _has_new_positions(operator: Any, output: Tensor, inputs: list[Tensor], cause: _Cause) -> bool:
    """Returns whether an elementwise operation has made a fault beside harmless padding."""
    if cause.kind is not _Kind.UNINITIALISED or torch.Tag.pointwise not in operator.tags:
        return False
    is_new = ~output.isfinite()
    for tensor in inputs:
        is_new = is_new & tensor.isfinite()
    return bool(is_new.any())


def _source_line() -> str | None:
    """Returns the innermost running line outside torch and gradclip."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None
