"""Any torch optimizer, or a list of them that share one norm: `step` clips first.

This also serves torch_xla, where xm.optimizer_step averages the gradients and then calls step.
"""

from functools import partial
from typing import Any

from torch import nn
from torch.optim import Optimizer

from gradclip import Attachment, attach
from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._attach import adapter_for
from gradclip.integrations._optimizer_step import OptimizerStep

_WRAPPERS = ("AcceleratedOptimizer", "LightningOptimizer", "_FabricOptimizer")


def install(attachment: Attachment, optimizer: Any) -> None:
    install_list(attachment, [optimizer])

    def arguments_for_a_copy() -> tuple[dict[str, Any], Any]:
        model = attachment.model
        if isinstance(model, nn.Module):  # It may hold the optimizer, and be only half copied.
            model = dict(model.named_parameters())
        keywords = dict(attachment.options, rule=attachment.rule, model=model)
        return keywords, attachment.state_dict()

    attachment.on_copy(optimizer, _attached_copy, arguments_for_a_copy)


def install_list(attachment: Attachment, given: Any) -> None:
    optimizers = list(dict.fromkeys(given))
    _check(attachment, optimizers)

    def arguments() -> dict[str, Any]:
        parameters = parameters_of(optimizers)
        # The user's model may have more parameters than the optimizers.
        only = {} if attachment.model is None else {"parameters": parameters}
        return {"key": "0", "default_model": parameters, "optimizer": optimizers, **only}

    # So that a bad model or group fails now.
    attachment.clipper("0", parameters_of(optimizers)).state_dict()
    hook = OptimizerStep(attachment, optimizers, arguments)
    for optimizer in optimizers:
        attachment.wrap(optimizer, "step", partial(hook, optimizer))
        for inner in [each for each in vars(optimizer).values() if isinstance(each, Optimizer)]:
            hook.watch_inner(inner)
    attachment.travel_with(optimizers[0])


def _check(attachment: Attachment, optimizers: list[Any]) -> None:
    if not optimizers:
        raise ValueError("the list of optimizers is empty")
    for optimizer in optimizers:
        if any(kind.__name__ in _WRAPPERS for kind in type(optimizer).__mro__):
            raise TypeError(
                "attach to the Accelerator, Fabric or Trainer that wrapped this optimizer"
            )
        if adapter_for(optimizer) is not install:
            raise TypeError(
                f"a list may hold only plain torch optimizers, not a {type(optimizer).__name__}"
            )
        others = getattr(attachment.holder(optimizer), "target", None)
        if isinstance(others, list | tuple) and not set(others) <= set(optimizers):
            raise ValueError(
                "this optimizer is attached together with others, which would no longer be "
                "clipped. Call that handle's detach() first"
            )
    if attachment.rule is None:
        raise ValueError("an optimizer has no limit of its own; pass rule=, such as Norm(1.0)")
    if attachment.norm_type is not None or attachment.eps is not None:
        raise ValueError("an optimizer has no limit for norm_type= and eps=; set them on the rule")
    if attachment.wants_limit:
        raise ValueError("an optimizer has no limit for 'auto' to stand for; give a number")


def _attached_copy(optimizer: Any, options: dict[str, Any], state: Any) -> Any:
    """A copy's steps are not the original's, so it has no log."""
    keywords: dict[str, Any] = {**options, "log": None}
    attach(optimizer, **keywords).load_state_dict(state)
    return optimizer
