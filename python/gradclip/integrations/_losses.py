"""A step's loss for its log line, where a framework shows only each backward pass's loss."""

from torch import Tensor

from gradclip._torch.tensors import local_tensor


class StepLoss:
    """Adds up this rank's losses since the last step.

    Attributes:
        fields: The fields of the step's log line. The sum is under ``"loss"``.
    """

    def __init__(self) -> None:
        self.fields: dict[str, object] = {}
        self._sum: Tensor | None = None

    def add(self, loss: object) -> None:
        """Adds one backward pass's loss. Anything but a tensor of one element is ignored."""
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            return
        total = local_tensor(loss.detach()).float().reshape(())
        if self._sum is not None:
            total = self._sum + total
        self._sum = self.fields["loss"] = total

    def close(self) -> None:
        """Makes the next loss start a new sum. Until then, other optimizers log the same sum."""
        self._sum = None
