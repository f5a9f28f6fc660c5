"""Hooks that see each backward pass's own gradients, before they are accumulated or reduced."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import unserializable_hook

from gradclip._backend.local_norm import local_norm
from gradclip._torch import fsdp
from gradclip._torch.compiler import never_traced
from gradclip._torch.groups import Ranks, ranks_of
from gradclip._torch.parameters import ParamsAndGrads, is_dtensor

_NOT_TENSOR_PARALLEL = ("dp", "fsdp", "efsdp", "ep")  # How the names of such dimensions begin.


@dataclass(slots=True)
class Pass:
    """One backward pass on this rank."""

    fields: dict[str, Any]
    inputs: Any
    # Of each gradient, with the number of pieces that tensor parallelism cuts it into.
    norms: list[tuple[float | Tensor, int]] = field(default_factory=list)
    # As far as `.grad` tells: it was not added to it, or what came before it had been thrown away.
    is_probe: bool = False
    is_first: bool = False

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
        # The first parameter that the open pass has reached, and its gradient's mark from before.
        self._witness: tuple[Tensor, Any] | None = None
        self._last_written: Tensor | None = None
        self._mesh: Any = None
        # By id. Each is kept, so that no other object gets that id.
        self._hooked: dict[int, tuple[Any, Any]] = {}
        self._fsdp2_groups: list[Any] = []
        self._wanted: set[int] = set()  # The parameters, as the optimizer knows them.
        weakref.finalize(self, _unhook, self._hooked)

    def watch(self, found: ParamsAndGrads, modules: Sequence[Any]) -> None:
        """Hooks the trained parameters among these, and no others. `modules` are FSDP2's."""
        self._fsdp2_groups = list(fsdp.fsdp2_groups(modules))
        self._wanted = set(map(id, found.tensors.parameters))
        wanted = {id(each): each for each in found.tensors.parameters}
        for entry in (entry for group in self._fsdp2_groups for entry in group.fsdp_params):
            if wanted.pop(id(entry.sharded_param), None) is not None:
                unsharded = getattr(entry, "_unsharded_param", None)
                wanted.update({} if unsharded is None else {id(unsharded): unsharded})
        for flat in (handle.flat_param for handle in found.handles):
            originals = [wanted.pop(id(each), None) for each in flat._params or ()]
            wanted.update({id(flat): flat} if any(each is not None for each in originals) else {})
        for key in self._hooked.keys() - wanted.keys() - set(map(id, modules)):
            self._hooked.pop(key)[1].remove()
        for parameter in wanted.values():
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
            hook = _weakly(self._measure, id(parameter))
            self._hooked[id(parameter)] = parameter, parameter.register_hook(hook)

    def _hook_unsharded(self, module: Any, _: Any) -> None:
        """FSDP2 makes them in its own hook, just before, and keeps them from then on."""
        for group in fsdp.fsdp2_groups([module]):
            for entry in group.fsdp_params:
                if id(entry.sharded_param) in self._wanted and hasattr(entry, "_unsharded_param"):
                    self._hook(entry._unsharded_param)

    def _measure(self, key: int, gradient: Tensor | None) -> None:
        """It keeps no reference to the gradient, or autograd would copy it."""
        if gradient is None:
            return
        if not self._is_open:
            self._is_open = True
            self._passes.append(self._begin())
            self._passes[-1].is_first = self._is_thrown_away()
            parameter = self._hooked[key][0]
            self._witness = parameter, _mark_of(parameter.grad)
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
        if node is not None:
            node.register_hook(self._close_at_the_end)
        elif self._is_open and self._witness is not None:
            self._is_open = False
            parameter, before = self._witness
            self._passes[-1].is_probe = _mark_of(parameter.grad) == before
            if not self._passes[-1].is_probe:
                self._last_written = parameter

    def _is_thrown_away(self) -> bool:
        return self._last_written is not None and self._last_written.grad is None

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

    def close_failed_pass(self) -> None:
        """One that has raised, as for lack of memory, never comes to its end."""
        self._is_open = self._is_open and torch._C._current_graph_task_id() != -1

    def take(self, in_grad: bool = False) -> list[Pass]:
        """With `in_grad`, only those that are still in `.grad`, where the step takes them from."""
        passes, self._passes, self._is_open = self._passes, [], False
        is_thrown_away, self._last_written = self._is_thrown_away(), None
        if not in_grad or self._fsdp2_groups:
            return passes
        kept: list[Pass] = []
        probe = None
        for each in () if is_thrown_away else passes:
            if probe is not None:  # Its note was meant for this one.
                each.fields = probe.fields | each.fields
                each.inputs = probe.inputs if each.inputs is None else each.inputs
            kept = [] if each.is_first else kept
            probe = each if each.is_probe else None
            kept += [] if each.is_probe else [each]
        return kept


def _mark_of(grad: Tensor | None) -> tuple[int, int] | None:
    return None if grad is None else (id(grad), grad._version)


def _weakly(method: Callable[..., None], *first: Any) -> Callable[..., None]:
    reference = weakref.WeakMethod(method)

    def hook(*arguments: Any) -> None:
        if (alive := reference()) is not None:
            alive(*first, *arguments)

    unserializable: Callable[..., None] = unserializable_hook(never_traced(hook))
    return unserializable


def _unhook(hooked: dict[int, tuple[Any, Any]]) -> None:
    while hooked:
        hooked.popitem()[1][1].remove()
