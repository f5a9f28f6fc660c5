"""What `attach` returns."""

from collections.abc import Mapping
from typing import Any, Protocol

from gradclip._clip.report import Report


class Handle(Protocol):
    """An attachment to one framework object, as its user sees it."""

    report: Report | None
    """The latest step's."""

    def note(self, inputs: Any = None, /, **fields: Any) -> None:
        """With ``trace=``, describes the coming backward pass, as `Clipper.note` does."""

    def detach(self) -> None:
        """Gives the object its own clipping back."""

    def state_dict(self) -> dict[str, Any]:
        """For checkpoints of your own; the framework's carry it already."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores `state_dict`; raises ValueError for a state that does not fit."""
