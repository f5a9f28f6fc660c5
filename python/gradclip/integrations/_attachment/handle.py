"""What `attach` returns."""

from collections.abc import Mapping
from typing import Any, Protocol

from gradclip._clip.report import Report


class Handle(Protocol):
    """An attachment to one framework object, as its user sees it. `attach` returns it.

    Attributes:
        report: The latest step's report, or None before the first step.

    Example:
        >>> model = torch.nn.Linear(3, 1)
        >>> optimizer = torch.optim.SGD(model.parameters())
        >>> handle = gradclip.attach(optimizer, rule=gradclip.Norm(1.0))
        >>> model(torch.ones(3)).backward()
        >>> optimizer.step()
        >>> handle.report.grad_norm
        2.0
    """

    report: Report | None

    def note(self, inputs: Any = None, /, **fields: Any) -> None:
        """Describes the coming micro-batch, as `Clipper.note` does. It needs ``trace=``.

        Args:
            inputs: The batch. By default it is what the model is called with.
            **fields: Numbers, text, tensors, or lists of these.

        Raises:
            TypeError: A field has another type.

        Example:
            >>> model = torch.nn.Linear(3, 1)
            >>> optimizer = torch.optim.SGD(model.parameters())
            >>> handle = gradclip.attach(optimizer, rule="norm(1)", model=model, trace=True)
            >>> handle.note(sample=7)
        """

    def detach(self) -> None:
        """Gives the object its own clipping back, and completes the log.

        Raises:
            RuntimeError: A report that was still on a GPU shows an error, as in `Clipper.flush`.

        Example:
            >>> optimizer = torch.optim.SGD(torch.nn.Linear(3, 1).parameters())
            >>> gradclip.attach(optimizer, rule="norm(1)").detach()
            >>> "gradclip" in optimizer.state_dict()
            False
        """

    def state_dict(self) -> dict[str, Any]:
        """Returns the rule's state, for checkpoints of your own. The framework's have it already.

        Returns:
            Plain Python values. The call never communicates, so one rank alone may make it.

        Example:
            >>> optimizer = torch.optim.SGD(torch.nn.Linear(3, 1).parameters())
            >>> sorted(gradclip.attach(optimizer, rule="zclip").state_dict())
            ['clippers', 'version']
        """

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resumes from a saved state. Call it on every rank.

        Args:
            state: What `state_dict` returned.

        Raises:
            ValueError: The state is damaged, or another rule has learned it.

        Example:
            >>> optimizer = torch.optim.SGD(torch.nn.Linear(3, 1).parameters())
            >>> handle = gradclip.attach(optimizer, rule="zclip")
            >>> handle.load_state_dict(handle.state_dict())
        """
