"""Refuses the set-ups in which a clip during the backward pass would be wrong."""

import weakref
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.amp import GradScaler

from gradclip._backend.local_norm import local_norm_now
from gradclip._clip.in_backward.hooks import is_hooked
from gradclip._layout.sharding import Scope
from gradclip._torch import fsdp
from gradclip._torch.groups import ranks_in, ranks_of
from gradclip._torch.parameters import is_distributed
from gradclip._torch.tensors import is_capturing, is_dtensor, is_in_backward_pass, local_tensor
from gradclip._torch.wrappers import live_instances

_USE_A_CLIPPER = "step the optimizer after the backward pass, with gradclip.Clipper"


def check_parameters(parameters: Sequence[Tensor], scope: Scope) -> None:
    """Raises ValueError unless each parameter's hook will see that parameter's final gradient."""
    if any(torch.nn.parameter.is_lazy(each) or each.is_meta for each in parameters):
        raise ValueError(
            "Some parameters have no memory yet. Call clip_in_backward after the model has been "
            "initialized."
        )
    if any(map(is_hooked, parameters)):
        raise ValueError(
            "clip_in_backward is already clipping these parameters. Call detach() on the object "
            "that it returned before you call it again."
        )
    if any(getattr(each, "_fsdp_flattened", False) for each in parameters):
        raise ValueError(
            "clip_in_backward cannot see the gradients of FullyShardedDataParallel. Use "
            f"fully_shard (FSDP2), or {_USE_A_CLIPPER}."
        )

    ranks = list(ranks_in(scope)) if is_distributed() else [0]
    trained = [each for each in parameters if each.requires_grad]
    sharded = [each for each in trained if is_dtensor(each)]
    if len(ranks) > 1 and len(sharded) < len(trained):
        raise ValueError(
            "Several ranks train this model, and some of its parameters are not sharded by FSDP2. "
            "Their gradients are not averaged yet when the hooks run, as under "
            f"DistributedDataParallel. Use fully_shard on the whole model, or {_USE_A_CLIPPER}. If "
            "each rank trains a model of its own, pass scope='local'."
        )
    if not sharded:
        return
    groups = fsdp.fsdp2_groups(fsdp.fsdp2_owners(sharded))
    managed = {id(entry.sharded_param) for group in groups for entry in group.fsdp_params}
    meshes = {each.device_mesh for each in sharded}
    covers_scope = all(sorted(ranks_of(mesh)) == ranks for mesh in meshes)
    if not covers_scope or not managed.issuperset(map(id, sharded)):
        raise ValueError(
            "clip_in_backward takes DTensors only if FSDP2 shards each of them over all the ranks "
            "that train together. For pipeline stages, or for tensor parallelism without FSDP2, "
            f"{_USE_A_CLIPPER}."
        )


def check_backward_pass() -> None:
    """Raises RuntimeError if the end of the running pass cannot be observed."""
    if not is_in_backward_pass():
        raise RuntimeError(
            "A gradient has arrived outside a backward pass, so clip_in_backward cannot tell where "
            f"the step ends. Let FSDP2 finish its own backward pass, or {_USE_A_CLIPPER}."
        )
    if is_capturing():
        raise RuntimeError(
            "clip_in_backward cannot be captured in a CUDA graph. Run the backward pass outside "
            f"the graph, or {_USE_A_CLIPPER}."
        )


def check_gradient(name: str, gradient: Tensor, device: torch.device, *, is_repeat: bool) -> None:
    """Raises RuntimeError if a gradient cannot be a part of the open step."""
    if is_repeat:
        raise RuntimeError(
            f"The gradient of {name!r} has arrived twice in one backward pass, so neither arrival "
            "is its whole gradient. Reentrant checkpointing does that to a weight that is used in "
            "several places. Pass use_reentrant=False to checkpoint."
        )
    if gradient.requires_grad:
        raise RuntimeError(
            "clip_in_backward cannot scale the gradients of backward(create_graph=True). Take "
            "gradients that you will differentiate again with torch.autograd.grad."
        )
    if gradient.device != device:
        raise RuntimeError(
            f"The gradient of {name!r} is on {gradient.device}, and earlier gradients were on "
            f"{device}. clip_in_backward needs one device for each rank. Shard the model with "
            f"fully_shard, or {_USE_A_CLIPPER}."
        )


def accumulation_error(name: str) -> RuntimeError:
    return RuntimeError(
        f"The .grad of {name!r} still holds an earlier gradient. clip_in_backward takes each "
        "backward pass for a whole step, so it cannot accumulate gradients. Clear the gradients "
        f"after each pass and give each parameter a buffer of its own, or {_USE_A_CLIPPER}."
    )


class LeftoverCheck:
    """Tells whether one parameter's `.grad` holds values from an earlier backward pass.

    Only reading a gradient shows that it was zeroed in place, and the host waits for that read. So
    it is read once. If it was zero then, any later write between two clips is assumed to zero it.
    """

    def __init__(self, parameter: Tensor) -> None:
        self._parameter = parameter
        self._is_zeroed_in_place = False
        self._version_after_clip: int | None = None

    def record_clip(self, gradient: Tensor) -> None:
        self._version_after_clip = gradient._version

    def has_leftover(self) -> bool:
        gradient = self._parameter.grad
        if gradient is None:
            return False
        if self._is_zeroed_in_place and gradient._version != self._version_after_clip:
            return False
        is_zero = local_norm_now([local_tensor(gradient)]) == 0
        self._is_zeroed_in_place = is_zero and self._version_after_clip is not None
        return not is_zero


class ScalerCheck:
    """Refuses a step if a GradScaler is at work, since the clip would apply to scaled gradients.

    Nothing in a backward pass shows that its loss was scaled. So the check asks the garbage
    collector for all GradScalers, when it is created and again in the first step. A scaler is at
    work if it has begun to scale, or has been updated, since the check was created.
    """

    def __init__(self) -> None:
        self._versions = weakref.WeakKeyDictionary(
            {scaler: _scale_version(scaler) for scaler in live_instances(GradScaler)}
        )
        self._is_first_step = True

    def run(self) -> None:
        if self._is_first_step:
            self._is_first_step = False
            for scaler in live_instances(GradScaler):
                self._versions.setdefault(scaler, None)
        if any(_scale_version(scaler) != version for scaler, version in self._versions.items()):
            raise RuntimeError(
                "A GradScaler is in use in this process. clip_in_backward would clip the scaled "
                "gradients, and the scaler could not take back a step that overflows. Train in "
                f"bfloat16 without a scaler, or {_USE_A_CLIPPER}."
            )


def _scale_version(scaler: GradScaler) -> int | None:
    """Returns a count of the scaler's updates, or None if it has never scaled a loss."""
    scale: Tensor | None = vars(scaler).get("_scale")
    if scale is None:
        return None
    return scale._version
