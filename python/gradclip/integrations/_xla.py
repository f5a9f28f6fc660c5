"""Under torch_xla a framework averages the replicas' gradients in its optimizer's step, not in the
backward pass. gradclip has to measure the average, so it takes that over."""

from typing import Any


class XlaSteps:
    """Does nothing unless it is `enabled`, so that adapters can call it on any device."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._averaged: set[Any] = set()  # The optimizers whose gradients are the average.

    def before_backward(self) -> None:
        self._averaged.clear()

    def forget(self, optimizer: Any) -> None:
        """Says that it may have new gradients, from a backward pass that the framework missed."""
        self._averaged.discard(optimizer)

    def average(self, optimizer: Any) -> None:
        if self.enabled and optimizer not in self._averaged:
            from torch_xla.core import xla_model

            xla_model.reduce_gradients(optimizer)
            self._averaged.add(optimizer)

    def end_step(self) -> None:
        """Starts the recorded step. Otherwise reading its report would compute it a second time."""
        if self.enabled:
            from torch_xla.core import xla_model

            self._averaged.clear()  # Another optimizer's next backward pass may go unseen.
            xla_model.mark_step()
