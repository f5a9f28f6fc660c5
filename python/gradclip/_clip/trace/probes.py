"""Hooks on a model's blocks, which measure whether what goes in and comes out is finite."""

import weakref
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from gradclip._clip.trace.compiled_probes import floating_tensors, with_compiled_probe
from gradclip._clip.trace.readings import largest_magnitude
from gradclip._clip.trace.record import Call, Forward, ProbedTensor
from gradclip._clip.trace.recorder import Recorder
from gradclip._torch.hooks import WeakTensorHook, not_compiled_alone
from gradclip._torch.modules import prefixes
from gradclip._torch.tensors import is_capturing, local_tensor

_CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)


def probed_modules(
    roots: list[nn.Module], names: Mapping[nn.Module, str] | None = None
) -> dict[nn.Module, str]:
    """Returns the modules to probe, with their names.

    They are the model, its repeated blocks, the modules that contain those blocks, and the modules
    beside them, such as an embedding or a head. Nothing inside a block is probed. `names`
    replaces the modules' own names. A wrapper has the same name as the module that it wraps.
    """
    prefix_of = {**prefixes(roots), **(names or {})}
    found: dict[nn.Module, str] = {}

    def unwrapped(module: nn.Module) -> nn.Module:
        for child in module.children():
            if prefix_of[child] == prefix_of[module]:
                return unwrapped(child)
        return module

    def visit(module: nn.Module, *, is_block: bool) -> None:
        if module in found or isinstance(module, torch.jit.ScriptModule):
            return
        if not isinstance(module, nn.ModuleList | nn.ModuleDict):  # Those are never called.
            found[module] = prefix_of[module].removesuffix(".")
        if is_block:
            return
        inner = unwrapped(module)
        kinds = Counter(type(unwrapped(child)) for child in inner.children())
        for child in inner.children():
            is_repeated = isinstance(inner, _CONTAINERS) and kinds[type(unwrapped(child))] > 1
            is_list = isinstance(child, nn.ModuleList | nn.ModuleDict)
            has_blocks = any(isinstance(each, _CONTAINERS) for each in child.modules())
            visit(child, is_block=not is_list and (is_repeated or not has_blocks))

    for root in roots:
        visit(root, is_block=False)
    return found


def _measurable_tensors(value: object) -> list[Tensor]:
    return [tensor for tensor in floating_tensors(value) if _is_measurable(tensor)]


def _is_measurable(tensor: Tensor) -> bool:
    local = local_tensor(tensor)
    is_dense = local.layout is torch.strided and not local.is_nested
    return type(local) is Tensor and is_dense and not local.is_meta and local.itemsize > 1


class Probes:
    """Keeps the hooks on one Clipper's modules. The hooks are removed when this object goes."""

    def __init__(self, recorder: Recorder) -> None:
        self.names: set[str] = set()
        self._recorder = recorder
        self._modules: dict[nn.Module, str] = {}
        self._device: torch.device | None = None
        self._module_handles: list[RemovableHandle] = []
        # A hook on a leaf tensor outlives its graph. These are kept by the tensor's id.
        self._leaf_handles: dict[int, RemovableHandle] = {}
        # One block's output is the next block's input, and is measured once.
        self._measured: dict[int, tuple[weakref.ref[Tensor], int, ProbedTensor]] = {}
        self._measured_in: Forward | None = None
        weakref.finalize(self, _remove_all, self._module_handles)

    def watch(self, roots: list[nn.Module], names: Mapping[nn.Module, str] | None = None) -> None:
        """Probes these models, and no others."""
        modules = probed_modules(roots, names)
        device = _device_of(roots)
        if (modules, device) == (self._modules, self._device):
            return
        self.unhook()
        self._device = device
        self._modules, self.names = modules, set(modules.values())
        for module, name in modules.items():
            root = next((i for i, each in enumerate(roots) if each is module), None)
            hook = _ProbeHook(self, name, root, _device_of([module, *roots]))
            self._module_handles.append(module.register_forward_hook(hook, with_kwargs=True))
            if root is not None:
                handle = module.register_forward_pre_hook(_ModelHook(self, root), with_kwargs=True)
                self._module_handles.append(handle)

    def unhook(self) -> None:
        _remove_all(self._module_handles)
        self._modules = {}
        self.end_step()

    def end_step(self) -> None:
        _remove_all(list(self._leaf_handles.values()))
        self._leaf_handles.clear()
        self._measured, self._measured_in = {}, None

    def begin_model_call(self, root: int, args: tuple[object, ...], kwargs: object) -> None:
        if _is_training_eagerly():
            self._recorder.begin_model_call(root, args, kwargs)

    def add_call(self, name: str, root: int | None, inputs: object, output: object) -> None:
        """Measures a call that has just returned, and hooks its tensors' gradients."""
        if not _is_training_eagerly():
            return
        forward = self._recorder.present_forward()
        call = Call(name, is_root=root is not None)
        for tensor in _measurable_tensors(inputs):
            # Megatron passes a tied weight to its head, and may return an unset gradient for it.
            if call.inputs and isinstance(tensor, nn.Parameter):
                continue
            is_mask = bool(call.inputs) and not tensor.requires_grad
            tensors = call.masks if is_mask else call.inputs
            tensors.append(self._probe(tensor, forward, is_output=False))
        for tensor in _measurable_tensors(output):
            is_loss = tensor.dim() == 0 and tensor.requires_grad
            if is_loss or tensor.dim() > 0:  # Other single numbers are metrics.
                tensors = call.losses if is_loss else call.outputs
                tensors.append(self._probe(tensor, forward, is_output=True))
        forward.calls.append(call)
        if root is not None:
            self._recorder.end_model_call()

    def _probe(self, tensor: Tensor, forward: Forward, *, is_output: bool) -> ProbedTensor:
        if forward is not self._measured_in:
            self._measured, self._measured_in = {}, forward
        version = 0 if tensor.is_inference() else tensor._version
        if id(tensor) in self._measured:
            reference, measured_version, probed = self._measured[id(tensor)]
            if reference() is tensor and measured_version == version:
                return probed
        probed = ProbedTensor(largest_magnitude(tensor))
        self._measured[id(tensor)] = weakref.ref(tensor), version, probed
        if tensor.requires_grad:
            # An input's gradient may come from elsewhere, so only an output's shows that a backward
            # pass has reached this forward pass.
            hook = WeakTensorHook(self._add_gradient, probed, forward if is_output else None)
            handle = tensor.register_hook(hook)
            if tensor.is_leaf:
                if id(tensor) in self._leaf_handles:
                    self._leaf_handles[id(tensor)].remove()
                self._leaf_handles[id(tensor)] = handle
        return probed

    def _add_gradient(
        self, probed: ProbedTensor, forward: Forward | None, gradient: Tensor | None
    ) -> None:
        if is_capturing() or torch._C._are_functorch_transforms_active():
            return
        if gradient is not None and _is_measurable(gradient):
            if forward is not None:
                self._recorder.reach(forward)
            probed.gradients.append(largest_magnitude(gradient))

    def add_compiled_call(self, name: str, root: int | None, findings: Tensor | None) -> None:
        """Takes what a probe in compiled code has found. This runs in the backward pass."""
        if findings is None or is_capturing():
            return
        numbers = findings.tolist() if findings.is_cpu else findings.clone().unbind()
        worst_input, worst_output, worst_loss, worst_gradient = numbers
        call = Call(name, is_root=root is not None)
        call.inputs.append(ProbedTensor(worst_input))
        call.outputs.append(ProbedTensor(worst_output, [worst_gradient]))
        call.losses.append(ProbedTensor(worst_loss))
        self._recorder.present_forward().calls.append(call)


def _is_training_eagerly() -> bool:
    """Returns whether a module's call is one that a later backward pass may differentiate."""
    if not torch.is_grad_enabled() or torch._C._is_tracing() or is_capturing():
        return False
    return not torch._C._are_functorch_transforms_active()


def _device_of(modules: list[nn.Module]) -> torch.device:
    for module in modules:
        for parameter in module.parameters():
            return parameter.device
    return torch.device("cpu")


def _remove_all(handles: list[RemovableHandle]) -> None:
    while handles:
        handles.pop().remove()


class _ForwardHook:
    """A hook that does nothing. Copies and pickles of a model have it in place of the probes."""

    __module__ = "gradclip._trace.tracer"  # Pickles of all releases know it by this name.

    def __call__(self, *_: object) -> None:
        pass


class _NotCopied:
    """A hook that becomes a `_ForwardHook` when its model is copied or pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _ForwardHook, ()


class _ModelHook(_NotCopied):
    """Runs before the model itself is called."""

    def __init__(self, probes: Probes, root: int) -> None:
        self._probes = weakref.ref(probes)
        self._root = root

    @not_compiled_alone
    def __call__(self, _: nn.Module, args: tuple[object, ...], kwargs: object) -> None:
        if torch.compiler.is_compiling():
            return
        probes = self._probes()
        if probes is not None:
            probes.begin_model_call(self._root, args, kwargs)


class _ProbeHook(_NotCopied):
    """Runs after each call of a probed module."""

    def __init__(self, probes: Probes, name: str, root: int | None, device: torch.device) -> None:
        self._probes = weakref.ref(probes)
        self._name = name
        self._root = root
        with torch.inference_mode(False):
            self._sink = torch.zeros(4, dtype=torch.float32, device=device, requires_grad=True)
        self._sink.register_hook(WeakTensorHook(probes.add_compiled_call, name, root))

    @not_compiled_alone
    def __call__(
        self, _: nn.Module, args: tuple[object, ...], kwargs: dict[str, object], output: object
    ) -> object:
        if torch.compiler.is_compiling():
            return with_compiled_probe((args, kwargs), output, self._sink)
        probes = self._probes()
        if probes is not None:
            probes.add_call(self._name, self._root, (*args, *kwargs.values()), output)
        return None
