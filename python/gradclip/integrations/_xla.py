"""Averages the replicas' gradients under torch_xla.

There a framework averages them in its optimizer's step, and not in the backward pass. gradclip has
to measure the average, so it takes that job over.
"""

from collections.abc import Callable

from torch.optim import Optimizer


class XlaSteps:
    """Averages each optimizer's gradients once in a step. Adapters make one only under XLA."""

    def __init__(self) -> None:
        self._averaged: set[Optimizer] = set()

    def before_backward(self) -> None:
        self._averaged.clear()

    def forget(self, optimizer: Optimizer) -> None:
        """Says that a backward pass which the framework did not see may have run."""
        self._averaged.discard(optimizer)

    def average(self, optimizer: Optimizer) -> None:
        """Averages the optimizer's gradients over the replicas, unless that has been done."""
        from torch_xla.core import xla_model

        if optimizer not in self._averaged:
            xla_model.reduce_gradients(optimizer)
            self._averaged.add(optimizer)

    def average_before_step(
        self, optimizer: Optimizer, closure: Callable[[], object] | None
    ) -> Callable[[], object] | None:
        """Averages now, or returns a closure that averages after each evaluation of `closure`."""
        if closure is None:
            self.average(optimizer)
            return None

        def evaluate_and_average() -> object:
            loss = closure()
            self.average(optimizer)
            return loss

        return evaluate_and_average

    def end_step(self) -> None:
        """Runs the recorded step. Otherwise reading its report would compute it a second time."""
        from torch_xla.core import xla_model

        self._averaged.clear()  # Another optimizer's next backward pass may go unseen.
        xla_model.mark_step()
