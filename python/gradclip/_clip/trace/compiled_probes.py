"""Probes inside code that torch.compile traces.

Compiled code can call no hook, and should have no side effect. So the findings leave the graph as
the gradient of a small tensor, the sink, whose own hook runs outside the graph.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def floating_tensors(value: object) -> list[Tensor]:
    """Returns the floating-point tensors in nested tuples, lists and dicts, but no parameter."""
    if isinstance(value, Tensor):
        is_activation = value.is_floating_point() and not isinstance(value, nn.Parameter)
        return [value] if is_activation else []
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in floating_tensors(item)]
    return []


class _CompiledProbe(torch.autograd.Function):
    """Passes a tensor and its gradient on as they are, and gives its findings to the sink."""

    @staticmethod
    def forward(context: Any, tensor: Tensor, findings: Tensor, sink: Tensor) -> Tensor:
        context.save_for_backward(findings)
        return tensor.clone()  # A view could not be changed in place. The compiler spares the copy.

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, Tensor]:
        (findings,) = context.saved_tensors
        # Of a finite gradient's size, it only matters whether that is zero.
        size = _nonfinite_part(gradient) + (gradient != 0).any()
        return gradient, None, torch.cat([findings, size.reshape(1)])


def _nonfinite_part(tensor: Tensor) -> Tensor:
    """Returns NaN if the tensor holds a NaN, or else infinity if it holds one, or else 0."""
    tensor = tensor.detach()
    return torch.where(tensor.isfinite(), 0, tensor.abs()).sum().float()


def with_compiled_probe(inputs: object, output: object, sink: Tensor) -> object:
    """Returns a module's output, with a `_CompiledProbe` on its first tensor that needs a gradient.

    It returns None if the output cannot be probed. A forward hook then leaves the output as it is.
    """
    if torch.compiler.is_exporting() or torch._C._are_functorch_transforms_active():
        return None
    items: Mapping[Any, object] = {0: output}
    if isinstance(output, dict):
        items = output
    elif type(output) in (tuple, list):
        items = dict(enumerate(output))  # type: ignore[arg-type]
    keys = [key for key, item in items.items() if isinstance(item, Tensor) and item.requires_grad]
    if not keys or not torch.is_grad_enabled():
        return None
    first = items[keys[0]]
    taken, given = floating_tensors(inputs), floating_tensors(output)
    # If the module returns its input, the caller may rely on getting the same tensor object back.
    if any(first is tensor for tensor in taken):
        return None
    if not all(_can_probe_compiled(tensor, sink) for tensor in taken + given):
        return None

    worst_input = worst_output = worst_loss = torch.zeros((), dtype=sink.dtype, device=sink.device)
    for i, tensor in enumerate(taken):
        part = _nonfinite_part(tensor)
        if i > 0 and not tensor.requires_grad:  # Of a mask, only a NaN counts.
            part = torch.where(part.isnan(), part, 0)
        worst_input = worst_input + part
    for tensor in given:
        if tensor.dim() > 0:
            worst_output = worst_output + _nonfinite_part(tensor)
        elif tensor.requires_grad:
            worst_loss = worst_loss + _nonfinite_part(tensor)
    probed = _CompiledProbe.apply(first, torch.stack([worst_input, worst_output, worst_loss]), sink)

    if isinstance(output, dict):
        output[keys[0]] = probed
        return output
    if isinstance(output, tuple | list):
        return type(output)(probed if key == keys[0] else item for key, item in items.items())
    return probed


def _can_probe_compiled(tensor: Tensor, sink: Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    is_plain = type(tensor) is Tensor and is_dense and tensor.dtype.itemsize > 1
    return is_plain and tensor.device == sink.device
