"""The adapter for any torch optimizer, or a list of optimizers that share one norm.

The optimizer's `step` clips first. This also serves torch_xla, where `xm.optimizer_step` averages
the gradients and then calls `step`.
"""

from collections.abc import Sequence

from torch import nn
from torch.optim import Optimizer

from gradclip import Attachment
from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._attach import adapter_for
from gradclip.integrations._attachment import old_pickles
from gradclip.integrations._driver import ClipArguments, standalone_driver

_KEY = "0"
_FRAMEWORK_WRAPPERS = ("AcceleratedOptimizer", "LightningOptimizer", "_FabricOptimizer")

_attached_copy = old_pickles.attached_optimizer  # Pickles of release 0.2 name it in this module.


def install(attachment: Attachment, optimizer: Optimizer) -> None:
    """Attaches to one optimizer. A deep copy or a pickle of the optimizer is attached too."""
    install_list(attachment, [optimizer])

    def arguments_for_copy() -> list[object]:
        pickled = attachment.__getstate__()
        if isinstance(attachment.model, nn.Module):
            # The model may hold the optimizer, and then it is only half built when the copy is.
            pickled["keywords"]["model"] = dict(attachment.model.named_parameters())
        del pickled["report"]
        return [pickled]

    attachment.on_copy(optimizer, Attachment.attach_copy, arguments_for_copy)


def install_list(attachment: Attachment, given: Sequence[Optimizer]) -> None:
    """Attaches to optimizers that share one norm. The state travels with the first."""
    optimizers = list(dict.fromkeys(given))
    _check_optimizers(attachment, optimizers)
    _check_rule(attachment)

    def clip_arguments() -> ClipArguments:
        parameters = parameters_of(optimizers)
        arguments = ClipArguments(key=_KEY, default_model=parameters, optimizer=optimizers)
        if attachment.model is not None:  # It may have more parameters than the optimizers.
            arguments["parameters"] = parameters
        return arguments

    # Saving the state builds a plan, so a bad model or group raises now, and not in the first step.
    attachment.clipper(_KEY, parameters_of(optimizers)).state_dict()
    driver = standalone_driver(attachment, optimizers, clip_arguments)
    for optimizer in optimizers:
        driver.watch(optimizer)
    attachment.travel_with(optimizers[0])


def _check_optimizers(attachment: Attachment, optimizers: list[Optimizer]) -> None:
    if not optimizers:
        raise ValueError("The list of optimizers is empty.")
    for optimizer in optimizers:
        if any(kind.__name__ in _FRAMEWORK_WRAPPERS for kind in type(optimizer).__mro__):
            raise TypeError(
                "A framework has wrapped this optimizer, so attach to the Accelerator, Fabric or "
                "Trainer that did."
            )
        if adapter_for(optimizer) is not install:
            raise TypeError(
                f"A list may hold only plain torch optimizers, not a {type(optimizer).__name__}."
            )
        holder = attachment.holder(optimizer)
        if holder is None or not isinstance(holder.target, list | tuple):
            continue
        if not set(holder.target) <= set(optimizers):
            raise ValueError(
                "This optimizer is attached together with others, which would no longer be "
                "clipped. Call that handle's detach() first."
            )


def _check_rule(attachment: Attachment) -> None:
    if attachment.rule is None:
        raise ValueError("An optimizer has no limit of its own, so pass rule=, such as Norm(1.0).")
    if attachment.norm_type is not None or attachment.eps is not None:
        raise ValueError(
            "An optimizer has no limit for norm_type= and eps=, so set them on the rule."
        )
    if attachment.wants_limit:
        raise ValueError("An optimizer has no limit for 'auto' to stand for. Give a number.")
