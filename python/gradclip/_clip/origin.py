"""Where a NaN or an infinity began."""

from typing import Any, Literal, TypeAlias

from gradclip._pickles import public

Phase: TypeAlias = Literal["weights", "input", "forward", "loss", "backward"]


@public
class Origin(dict[str, Any]):
    """Where a NaN or an infinity began, as `Report.origin` and `find_nonfinite` give it.

    It is a dict of plain values, as in the step log, whose keys are also attributes. An attribute
    is None if it was not measured, or does not apply.

    Example:
        >>> model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 1))
        >>> model[1].bias.data = torch.tensor([float("nan")])
        >>> origin = gradclip.find_nonfinite(model, lambda: model(torch.ones(3)).backward())
        >>> origin.module, origin.phase, origin.parameter
        ('1', 'weights', '1.bias')
    """

    @property
    def phase(self) -> Phase:
        """``"weights"``, ``"input"``, ``"forward"``, ``"loss"`` or ``"backward"``."""
        phase: Phase = self["phase"]
        return phase

    @property
    def module(self) -> str | None:
        """The module's name. It is ``""`` for the model itself, and None outside the model."""
        return self.get("module")

    @property
    def parameter(self) -> str | None:
        """In the phase ``"weights"``, the name of the parameter or buffer."""
        return self.get("parameter")

    @property
    def rank(self) -> int | None:
        """The first rank on which the value appeared at that place."""
        return self.get("rank")

    @property
    def micro_batch(self) -> int | None:
        """In a report, the micro-batch. It counts from 0 in each step."""
        return self.get("micro_batch")

    @property
    def fields(self) -> dict[str, Any] | None:
        """In a report, what was noted about that micro-batch."""
        return self.get("fields")

    @property
    def operation(self) -> str | None:
        """From `find_nonfinite`, the torch operation that made the value, such as ``"softmax"``.

        In the backward pass it is the forward operation whose derivative made the value. For a
        weight or an input, it is the first operation that was given the value.
        """
        return self.get("operation")

    @property
    def source(self) -> str | None:
        """From `find_nonfinite`, the line that called that operation, as ``"file.py:12"``."""
        return self.get("source")

    def __str__(self) -> str:
        module = repr(self.module) if self.module else "the model"
        places = {
            "weights": f"in the weight {self.parameter!r}",
            "input": f"in the input of {module}",
            "forward": f"in the forward pass of {module}",
            "loss": "in the loss",
            "backward": f"in the backward pass of {module}",
        }
        if self.module is None:  # It began outside the model, or no module was measured.
            places["backward"] = "in the backward pass"
        text = f"The NaN or infinity began {places[self.phase]}"
        if self.operation is not None:
            text += f", at {self.operation}"
        if self.source is not None:
            text += f" ({self.source})"
        if self.rank is not None:
            text += f", on rank {self.rank}"
        if self.micro_batch is not None:
            text += f", in micro-batch {self.micro_batch}"
        return text + "."
