"""Any torch optimizer: its step clips first. This also serves torch_xla, where xm.optimizer_step
averages the gradients and then calls step."""

from typing import Any

from gradclip._clipper.clipper import Clipper
from gradclip._clipper.loss_scale import parameters_of
from gradclip.integrations._handle import Attachment

_WRAPPERS = ("AcceleratedOptimizer", "LightningOptimizer", "_FabricOptimizer")


def install(attachment: Attachment, optimizer: Any) -> None:
    if any(kind.__name__ in _WRAPPERS for kind in type(optimizer).__mro__):
        raise TypeError("attach to the Accelerator, Fabric or Trainer that wrapped this optimizer")
    if attachment.rule is None:
        raise ValueError("an optimizer has no limit of its own; pass rule=, such as Norm(1.0)")

    def clipper() -> Clipper:
        parameters = parameters_of([optimizer])
        return attachment.clipper("0", attachment.source(parameters, only=parameters))

    def step(original: Any, closure: Any = None, **kwargs: Any) -> Any:
        report = attachment.report = clipper()._step(
            [optimizer], None, closure, lambda _, **given: original(**given, **kwargs)
        )
        return report.loss

    clipper()  # So that the state has its keys before the first step.
    attachment.wrap(optimizer, "step", step)
    attachment.travel_with(optimizer)
