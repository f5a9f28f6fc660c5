"""Hooks that see each backward pass's own gradients, before they are accumulated or reduced."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import unserializable_hook

from gradclip._compiled import never_traced
from gradclip._engine.local_norm import local_norm
from gradclip._find import fsdp
from gradclip._find.parameters import Found, is_dtensor
from gradclip._plan.groups import Ranks, ranks_of

_NOT_TENSOR_PARALLEL = ("dp", "fsdp", "efsdp", "ep")  # How the names of such dimensions begin.


@dataclass(slots=True)
class Pass:
    """One backward pass on this rank."""

    fields: dict[str, Any]
    inputs: Any
    # Of each gradient, with the number of pieces that tensor parallelism cuts it into.
    norms: list[tuple[float | Tensor, int]] = field(default_factory=list)

    def sum_of_squares(self, ranks: int) -> float:
        """This rank's share, if so many work on one micro-batch. It waits for the device."""
        away = [norm for norm, _ in self.norms if isinstance(norm, Tensor)]
        gathered = [norm.reshape(()).to(away[0].device) for norm in away]
        arrived = iter(torch.stack(gathered).tolist() if away else ())
        norms = (next(arrived) if isinstance(norm, Tensor) else norm for norm, _ in self.norms)
        pairs = zip(norms, self.norms, strict=True)
        return sum(norm * norm * pieces for norm, (_, pieces) in pairs) / ranks


class Passes:
    """Collects this rank's passes. The hooks go when it does.

    Attributes:
        together: The ranks that work on this one's micro-batches, under tensor parallelism.
    """

    def __init__(self, begin: Callable[[], Pass]) -> None:
        self.together: Ranks = ()
        self._begin = begin
        self._passes: list[Pass] = []
        self._is_open = False
        self._mesh: Any = None
        # By id. Each is kept, so that no other object gets that id.
        self._hooked: dict[int, tuple[Any, Any]] = {}
        self._fsdp2_groups: list[Any] = []
        weakref.finalize(self, _unhook, self._hooked)

    def watch(self, found: Found, modules: Sequence[Any]) -> None:
        """Hooks the trained parameters that have no hook yet. `modules` are FSDP2's."""
        self._fsdp2_groups = list(fsdp.fsdp2_groups(modules))
        entries = (entry for group in self._fsdp2_groups for entry in group.fsdp_params)
        stand_ins = {id(entry.sharded_param) for entry in entries}
        for handle in found.handles:
            stand_ins.update(map(id, handle.flat_param._params or ()))
            self._hook(handle.flat_param)
        for parameter in found.tensors.parameters:
            if id(parameter) not in stand_ins:
                self._hook(parameter)
        for module in modules:
            if id(module) not in self._hooked:
                hook = _weakly(self._hook_unsharded)
                self._hooked[id(module)] = module, module.register_forward_pre_hook(hook)

    def unhook(self) -> None:
        _unhook(self._hooked)

    def _hook(self, parameter: Tensor) -> None:
        is_lazy = torch.nn.parameter.is_lazy(parameter)
        if id(parameter) not in self._hooked and parameter.requires_grad and not is_lazy:
            self._hooked[id(parameter)] = parameter, parameter.register_hook(_weakly(self._measure))

    def _hook_unsharded(self, module: Any, _: Any) -> None:
        """FSDP2 makes them in its own hook, just before, and keeps them from then on."""
        for group in fsdp.fsdp2_groups([module]):
            for entry in group.fsdp_params:
                if hasattr(entry, "_unsharded_param"):
                    self._hook(entry._unsharded_param)

    def _measure(self, gradient: Tensor | None) -> None:
        """It keeps no reference to the gradient, or autograd would copy it."""
        if gradient is None:
            return
        if not self._is_open:
            self._is_open = True
            self._passes.append(self._begin())
            self._close_at_the_end()
        pieces = 1
        if is_dtensor(gradient):
            pieces = self._pieces_of(gradient)
            gradient = gradient._local_tensor  # type: ignore[attr-defined]
        self._passes[-1].norms.append((local_norm([gradient]), pieces))

    def _close_at_the_end(self, *_: object) -> None:
        torch.autograd.Variable._execution_engine.queue_callback(self._close)

    def _close(self) -> None:
        """Reentrant checkpointing runs a pass of its own inside a node of the real one."""
        node = torch._C._current_autograd_node()
        if node is None:
            self._is_open = False
        else:
            node.register_hook(self._close_at_the_end)

    def _pieces_of(self, gradient: Any) -> int:
        """The terms of a Partial gradient count as pieces: they come from different tokens."""
        mesh = gradient.device_mesh
        if mesh is not self._mesh:
            names = mesh.mesh_dim_names or ()
            is_other = bool(self.together) and set(ranks_of(mesh)) != set(self.together)
            if is_other or any(name.startswith(_NOT_TENSOR_PARALLEL) for name in names):
                raise RuntimeError(
                    "trace= cannot tell this model's micro-batches apart: its gradients arrive "
                    "spread over ranks with different data, as under expert parallelism. Leave it "
                    "out"
                )
            self._mesh, self.together = mesh, ranks_of(mesh)
        placements = enumerate(gradient.placements)
        return math.prod(mesh.size(dim) for dim, each in placements if not each.is_replicate())

    def reduction_divisor(self, replicas: int) -> float:
        """What the sum over data-parallel ranks is divided by. FSDP2 can be told another number."""
        factors = (getattr(group, "gradient_divide_factor", None) for group in self._fsdp2_groups)
        return float(next(filter(None, factors), replicas))

    def take(self) -> list[Pass]:
        passes, self._passes, self._is_open = self._passes, [], False
        return passes


def _weakly(method: Callable[..., None]) -> Callable[..., None]:
    reference = weakref.WeakMethod(method)

    def hook(*arguments: Any) -> None:
        if (alive := reference()) is not None:
            alive(*arguments)

    unserializable: Callable[..., None] = unserializable_hook(never_traced(hook))
    return unserializable


def _unhook(hooked: dict[int, tuple[Any, Any]]) -> None:
    while hooked:
        hooked.popitem()[1][1].remove()
