"""A step's loss, for its log line, where a framework only shows each backward pass's."""

from typing import Any

from torch import Tensor

from gradclip._torch.tensors import local_tensor


class StepLoss:
    """Keeps, in ``fields["loss"]``, the sum of this rank's losses since the last step."""

    def __init__(self) -> None:
        self.fields: dict[str, Any] = {}
        self._sum: Tensor | None = None

    def add(self, loss: Any) -> None:
        if isinstance(loss, Tensor) and loss.numel() == 1:
            loss = loss.detach()
            loss = local_tensor(loss).float().reshape(())  # Of a DTensor.
            self._sum = self.fields["loss"] = loss if self._sum is None else self._sum + loss

    def close(self) -> None:
        """The next loss starts a new sum. Until then, a second optimizer's step has the same."""
        self._sum = None
