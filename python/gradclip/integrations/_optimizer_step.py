"""The hook for an optimizer's `step` that the adapters for TorchRec and FairScale use."""

from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

from gradclip import Attachment
from gradclip.integrations._driver import StepMethod, standalone_driver


class OptimizerStep:
    """Calls the `step` of a `standalone_driver`, and returns what the optimizer has returned."""

    def __init__(
        self, attachment: Attachment, optimizers: list[Optimizer], arguments: Callable[[], Any]
    ) -> None:
        self._driver = standalone_driver(attachment, optimizers, arguments)

    def __call__(self, optimizer: Optimizer, method: StepMethod, *args: Any, **kwargs: Any) -> Any:
        return self._driver.step(optimizer, method, *args, **kwargs).output
