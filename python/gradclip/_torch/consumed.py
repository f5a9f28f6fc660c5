"""Finds out whether something has used the gradients up before a Clipper gets to see them.

To save memory, some optimizers step each parameter during the backward pass, or copy its gradient
away then. A clip after the backward pass would measure what is left, and change nothing.
"""

import sys
from collections.abc import Callable, Sequence

from torch import Tensor
from torch.optim import Optimizer

from gradclip._torch.marks import WeightMark
from gradclip._torch.parameters import ParamsAndGrads
from gradclip._torch.tensors import is_capturing, is_in_backward_pass

# Without a hook to explain it, weights that move in steps without gradients may have been loaded or
# synchronised. So they must do that in this many steps in a row.
_MOVES_WITHOUT_HOOKS = 2

_CURE = (
    "To clip for an optimizer that steps during the backward pass, use gradclip.clip_in_backward "
    "in place of this call. Or step the optimizer after the clip. If only some parameters step "
    "during the backward pass, you can also give gradclip only the others."
)


class ConsumedGradientCheck:
    """Refuses a Clipper's step if its gradients have already reached the weights.

    Missing gradients alone prove nothing: a step may be empty, and an expert may be idle. So the
    check also looks at the parameters' gradient hooks, and at whether the weights move. It looks at
    the first step, and after that only while gradients are missing.
    """

    def __init__(self) -> None:
        # If this is False, `run` is needed only in a step that has no gradient at all.
        self.is_watching = True
        self._is_first_step = True
        self._mark: WeightMark | None = None
        self._watched_ids: list[int] = []
        self._moves = 0

    def watch(self, parameters: Sequence[Tensor]) -> None:
        """Marks the weights before the first backward pass."""
        self._set_mark([parameter for parameter in parameters if parameter.requires_grad])

    def run(
        self,
        found: ParamsAndGrads,
        optimizers: Sequence[Optimizer],
        norm_of: Callable[[list[Tensor | None]], float],
        *,
        follows_backward: bool,
        is_sharded: bool,
    ) -> None:
        """Raises RuntimeError if the gradients have been consumed.

        Args:
            norm_of: Returns the norm of some gradients on this rank.
            follows_backward: A trainer makes this call, after a backward pass of its own.
            is_sharded: This rank may rightly have no gradients, while other ranks update its
                weights.
        """
        if is_capturing():
            return
        pairs = zip(found.parameters[: found.in_model], found.grads, strict=False)
        grads = {parameter: grad for parameter, grad in pairs if parameter.requires_grad}
        if self._is_first_step:
            _refuse_at_first_sight(grads, optimizers, follows_backward=follows_backward)

        suspects = self._suspects(grads, norm_of)
        has_hooks = any(map(_has_gradient_hook, suspects))
        if is_sharded and not has_hooks:
            suspects = []
        if not self._have_moved(suspects):
            self._moves = 0
        elif has_hooks or self._moves + 1 >= _MOVES_WITHOUT_HOOKS:
            raise RuntimeError(
                f"The weights of {len(suspects)} parameters are moving, but their gradients are "
                "gone by the time that gradclip is called, so they are neither clipped nor checked "
                "for NaN. That happens if an optimizer has already stepped, and has cleared them. "
                f"{_CURE} If you have only loaded other weights, build the Clipper after that."
            )
        elif not self._is_first_step:
            self._moves += 1
        self._is_first_step = False
        self._set_mark(suspects)

    def _suspects(
        self, grads: dict[Tensor, Tensor | None], norm_of: Callable[[list[Tensor | None]], float]
    ) -> list[Tensor]:
        """Returns the parameters whose gradients look as if they had been cleared."""
        if all(grad is None for grad in grads.values()):
            return list(grads)
        hooked = [parameter for parameter in grads if _has_accumulation_hook(parameter)]
        if all(grads[parameter] is None for parameter in hooked):
            return hooked
        # A hook may zero the gradients in place.
        if self._is_first_step and norm_of([grads[parameter] for parameter in hooked]) == 0:
            return hooked
        return []

    def _have_moved(self, suspects: list[Tensor]) -> bool:
        if self._mark is None or list(map(id, suspects)) != self._watched_ids:
            return False
        return self._mark.has_moved(suspects)

    def _set_mark(self, parameters: list[Tensor]) -> None:
        self._watched_ids = list(map(id, parameters))
        self._mark = WeightMark(parameters, range(len(parameters))) if parameters else None
        self.is_watching = self._is_first_step or self._mark is not None


def _refuse_at_first_sight(
    grads: dict[Tensor, Tensor | None], optimizers: Sequence[Optimizer], *, follows_backward: bool
) -> None:
    """Refuses the set-ups that need no look at the weights."""
    offloads = any(_is_torchao_offload(type(optimizer)) for optimizer in optimizers)
    hooks = (hook for each in grads for hook in (each._post_accumulate_grad_hooks or {}).values())
    if offloads or any(map(_is_torchao_offload, hooks)):
        raise RuntimeError(
            "torchao's CPUOffloadOptimizer copies each gradient to the CPU during the backward "
            "pass, and steps by that copy, so a later clip would have no effect. Use "
            "gradclip.clip_in_backward, which clips each gradient before it is copied."
        )
    missing = [parameter for parameter, grad in grads.items() if grad is None]
    if missing and is_in_backward_pass():
        raise RuntimeError(
            "gradclip was called during the backward pass, before all gradients exist, so the "
            f"global norm is not known yet. {_CURE}"
        )
    all_are_missing = bool(missing) and len(missing) == len(grads)
    if follows_backward and all_are_missing and all(map(_has_accumulation_hook, missing)):
        raise RuntimeError(
            "The backward pass has left no gradient, and every parameter has a hook that runs as "
            "soon as its gradient exists. If those hooks step an optimizer, the gradients are "
            f"neither clipped nor checked for NaN. {_CURE}"
        )


def _is_torchao_offload(class_or_function: object) -> bool:
    return getattr(class_or_function, "__module__", None) == "torchao.optim.cpu_offload"


def _has_accumulation_hook(parameter: Tensor) -> bool:
    """Returns whether a hook runs once this parameter's `.grad` has been set."""
    if parameter._post_accumulate_grad_hooks:
        return True
    # torch's `_apply_optimizer_in_backward` hooks autograd's node, which is hidden, and keeps the
    # handles in this table. TorchRec's fused embeddings are not in the table.
    module = sys.modules.get("torch.distributed.optim.apply_optimizer_in_backward")
    return module is not None and parameter in module.param_to_optim_hook_handle_map


def _has_gradient_hook(parameter: Tensor) -> bool:
    return _has_accumulation_hook(parameter) or bool(parameter._backward_hooks)
