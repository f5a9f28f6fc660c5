"""Keeps one clip's writes from looking like the user's changes to another clip that is open."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch.optim import Optimizer

from gradclip._clip.step import PendingClip
from gradclip._torch.marks import GradientMark
from gradclip._torch.optimizers import gradients_of


@contextmanager
def keeping_decisions(others: Iterable[PendingClip]) -> Iterator[None]:
    """Lets the decisions of `others` stand although a clip inside this block writes gradients.

    Otherwise each would decide again, and its rule and its log would get an already clipped norm.
    A clip only makes gradients smaller, so it cannot break another clip's limit. Changes that were
    made before the block are still noticed.
    """
    unchanged = [pending for pending in others if pending.is_open and _is_unchanged(pending)]
    yield
    for pending in unchanged:
        pending._step.record_writes(pending._model_gradients())


def decision_stands(pending: PendingClip, optimizer: Optimizer) -> bool:
    """Returns whether an applied clip still bounds the optimizer's gradients, on all ranks.

    Unlike `refresh`, this accepts gradients that a later clip has made smaller. It communicates.
    """
    grads = gradients_of(optimizer) if _is_unchanged(pending) else []
    return pending._still_holds(GradientMark(grads), optimizer)  # An empty mark fits nothing.


def _is_unchanged(pending: PendingClip) -> bool:
    return pending._step.has_left(pending._model_gradients())
