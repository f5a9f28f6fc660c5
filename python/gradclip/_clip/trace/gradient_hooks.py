"""Hooks that measure each backward pass's own gradients, before they are accumulated or reduced."""

import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, compiler, nn
from torch.utils.hooks import RemovableHandle

from gradclip._clip.trace.readings import norm_of
from gradclip._clip.trace.record import GradientNorm
from gradclip._clip.trace.recorder import Recorder
from gradclip._torch import fsdp
from gradclip._torch.groups import ranks_of
from gradclip._torch.hooks import WeakTensorHook, not_compiled_alone
from gradclip._torch.parameters import ParamsAndGrads
from gradclip._torch.tensors import is_capturing, is_dtensor

# Mesh dimensions whose names begin like this span ranks with different data.
_DATA_PARALLEL_NAMES = ("dp", "fsdp", "efsdp", "ep", "data", "replica")


class GradientHooks:
    """Keeps the hooks on one Clipper's parameters. The hooks are removed when this object goes.

    Attributes:
        tensor_parallel_mesh: The mesh of the ranks that work on this rank's micro-batches, or None.
        mixes_micro_batches: True if this rank's gradients include other ranks' micro-batches, or
            are sharded in a way that their placements do not show. No culprit is named then.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.tensor_parallel_mesh: Any = None
        self.mixes_micro_batches = False
        self.fsdp2_groups: list[Any] = []
        self._recorder = recorder
        # By the ids of the parameters that the optimizer knows. Only FSDP2 needs them.
        self._names: dict[int, str] = {}
        # By id. Each object is kept, so that no other object gets that id.
        self._hooked: dict[int, tuple[Any, RemovableHandle]] = {}
        weakref.finalize(self, _unhook, self._hooked)

    def watch(
        self, found: ParamsAndGrads, names: Mapping[int, str], fsdp2_modules: Sequence[nn.Module]
    ) -> None:
        """Hooks the trained parameters among `found`, and no others. `names` are by id."""
        self.fsdp2_groups = list(fsdp.fsdp2_groups(fsdp2_modules))
        wanted = {id(each): each for each in found.parameters}
        if fsdp2_modules:
            self._names = {key: names[key] for key in wanted}
        # Under FSDP the gradients arrive at other tensors than the parameters.
        unsharded_names = {}
        for entry in (entry for group in self.fsdp2_groups for entry in group.fsdp_params):
            sharded = wanted.pop(id(entry.sharded_param), None)
            if sharded is not None and hasattr(entry, "_unsharded_param"):
                wanted[id(entry._unsharded_param)] = entry._unsharded_param
                unsharded_names[id(entry._unsharded_param)] = names[id(sharded)]
        for flat in (handle.flat_param for handle in found.handles):
            originals = [wanted.pop(id(each), None) for each in flat._params or ()]
            if any(each is not None for each in originals):
                wanted[id(flat)] = flat

        for key in self._hooked.keys() - wanted.keys() - set(map(id, fsdp2_modules)):
            self._hooked.pop(key)[1].remove()
        for key, parameter in wanted.items():
            if key not in self._hooked:
                self._hook(parameter, unsharded_names.get(key) or names[key])
        for module in fsdp2_modules:
            if id(module) not in self._hooked:
                handle = module.register_forward_pre_hook(_UnshardedHook(self))
                self._hooked[id(module)] = module, handle

    def unhook(self) -> None:
        _unhook(self._hooked)

    def _hook(self, parameter: Tensor, name: str) -> None:
        if parameter.requires_grad and not nn.parameter.is_lazy(parameter):
            hook = WeakTensorHook(self._measure, id(parameter), name)
            self._hooked[id(parameter)] = parameter, parameter.register_hook(hook)

    def hook_unsharded(self, module: nn.Module) -> None:
        """Hooks the gathered parameters, which FSDP2 makes just before a module's first call."""
        for group in fsdp.fsdp2_groups([module]):
            for entry in group.fsdp_params:
                name = self._names.get(id(entry.sharded_param))
                unsharded = getattr(entry, "_unsharded_param", None)
                if name is None or unsharded is None or id(unsharded) in self._hooked:
                    continue
                self._hook(unsharded, name)
                is_split_further = (
                    entry.sharded_param.device_mesh.size() > group.mesh_info.mesh.size()
                )
                if is_split_further and not is_dtensor(unsharded):
                    self.mixes_micro_batches = True

    def _measure(self, key: int, name: str, gradient: Tensor | None) -> None:
        """Records a gradient's norm. Keeping a reference would make autograd copy the gradient."""
        if gradient is None or is_capturing():
            return
        shards = 1
        if type(gradient) is not Tensor and is_dtensor(gradient):
            shards = self._count_shards(gradient)
        norm = GradientNorm(name, norm_of(gradient, 2), shards)
        self._recorder.add_gradient(norm, self._hooked[key][0])

    def _count_shards(self, gradient: Any) -> int:
        """Returns how many ranks hold different shards of a DTensor gradient.

        The terms of a Partial gradient count as shards, because they come from different tokens.
        This also updates `tensor_parallel_mesh` and `mixes_micro_batches` from the gradient's mesh.
        """
        mesh, known = gradient.device_mesh, self.tensor_parallel_mesh
        if not self.mixes_micro_batches:
            is_other_mesh = known is not None and mesh is not known
            has_other_ranks = is_other_mesh and set(ranks_of(mesh)) != set(ranks_of(known))
            if has_other_ranks or not _is_tensor_parallel(gradient):
                self.mixes_micro_batches = True
                self.tensor_parallel_mesh = None
            else:
                self.tensor_parallel_mesh = mesh
        placements = enumerate(gradient.placements)
        return math.prod(mesh.size(dim) for dim, each in placements if not each.is_replicate())

    def divide_factor(self) -> float | None:
        """Returns what FSDP2 divides the ranks' sum by, if that is not their number."""
        factors = (getattr(group, "gradient_divide_factor", None) for group in self.fsdp2_groups)
        return next(filter(None, factors), None)


class _UnshardedHook:
    """Runs before each call of an FSDP2 module, after FSDP2's own hook."""

    def __init__(self, hooks: GradientHooks) -> None:
        self._hooks = weakref.ref(hooks)

    @not_compiled_alone
    def __call__(self, module: nn.Module, _: object) -> None:
        if compiler.is_compiling():
            return
        hooks = self._hooks()
        if hooks is not None:
            hooks.hook_unsharded(module)


def _unhook(hooked: dict[int, tuple[Any, RemovableHandle]]) -> None:
    while hooked:
        hooked.popitem()[1][1].remove()


def _is_tensor_parallel(gradient: Any) -> bool:
    """Returns whether the ranks of a DTensor gradient's mesh all work on the same micro-batch.

    Unless the mesh's names say, a Partial weight matrix shows that the ranks have different data,
    since tensor parallelism shards or replicates its matrices.
    """
    names = gradient.device_mesh.mesh_dim_names or ()
    if names == ("tp",):
        return True
    if any(name.startswith(_DATA_PARALLEL_NAMES) for name in names):
        return False
    return gradient.dim() < 2 or not any(each.is_partial() for each in gradient.placements)
