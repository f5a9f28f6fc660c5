"""One clip may cover several optimizers, which then step one after another."""

import weakref
from collections.abc import Iterable
from typing import Any

from gradclip import Report
from gradclip.integrations._parameters import parameters_of


class SharedDecisions:
    """Keeps a clip's outcome for the optimizers that have yet to step on it."""

    def __init__(self) -> None:
        self._waiting: dict[int, tuple[Report, list[Any]]] = {}

    def leave(self, report: Report, optimizers: Iterable[Any]) -> None:
        for optimizer in optimizers:
            grads = (parameter.grad for parameter in parameters_of([optimizer]))
            seen = [None if g is None else (weakref.ref(g), g._version) for g in grads]
            self._waiting[id(optimizer)] = report, seen

    def take(self, optimizer: Any) -> Report | None:
        """The outcome left for this optimizer, unless its gradients have changed since."""
        report, seen = self._waiting.pop(id(optimizer), (None, []))
        if report is None:
            return None
        grads = [parameter.grad for parameter in parameters_of([optimizer])]
        unchanged = len(grads) == len(seen) and all(
            grad is None or (then is not None and then[0]() is grad and then[1] == grad._version)
            for grad, then in zip(grads, seen, strict=True)
        )
        return report if unchanged else None
