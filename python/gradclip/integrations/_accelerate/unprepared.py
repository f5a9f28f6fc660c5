"""Refuses a run in which ``rule=`` could not reach an optimizer.

Accelerate never sees the step of an optimizer that did not go through `accelerator.prepare`. So
the refusal comes with the backward pass, which is the last moment before such a step.
"""

from torch import Tensor
from torch.utils.hooks import RemovableHandle

from gradclip._torch.optimizers import parameters_of
from gradclip.integrations._accelerate.protocols import Accelerator


class UnpreparedCheck:
    """Watches the prepared models' parameters that no prepared optimizer has."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._parameters: dict[str, Tensor] = {}  # By name. Frozen ones may be unfrozen later.
        self._hook: RemovableHandle | None = None

    def look_again(self) -> None:
        """Finds those parameters. Call it whenever a model or an optimizer has been prepared."""
        self.close()
        accelerator = self._accelerator
        optimizers = [each.optimizer for each in accelerator._optimizers]
        prepared_ids = set(map(id, parameters_of(optimizers)))
        for index, model in enumerate(accelerator._models):
            for name, parameter in model.named_parameters():
                if id(parameter) not in prepared_ids:
                    self._parameters[f"{name!r} of prepared model {index}"] = parameter
        trained = [each for each in self._parameters.values() if each.requires_grad]
        if trained:  # The user may call `loss.backward()`, and not `accelerator.backward`.
            self._hook = trained[-1].register_post_accumulate_grad_hook(
                lambda _: self._check_gradients()
            )

    def close(self) -> None:
        """Lets go of the parameters."""
        if self._hook is not None:
            self._hook.remove()
        self._hook = None
        self._parameters = {}

    def after_backward(self) -> None:
        """Raises RuntimeError if this pass's gradients may go to an unprepared optimizer."""
        if not self._accelerator._optimizers:
            raise RuntimeError(
                "No optimizer has gone through accelerator.prepare, so gradclip cannot apply rule= "
                "before the model is stepped. Prepare its optimizer before the first backward "
                "pass, and again after accelerator.free_memory()."
            )
        self._check_gradients()

    def _check_gradients(self) -> None:
        """Raises RuntimeError if one of the parameters has a gradient."""
        if self._first_with_gradient() is None:
            return
        self.look_again()  # An optimizer may have been given a new group of parameters.
        name = self._first_with_gradient()
        if name is not None:
            raise RuntimeError(
                f"The parameter {name} has a gradient, but no optimizer that went through "
                "accelerator.prepare has it, so gradclip cannot apply rule= before it is stepped. "
                "Prepare its optimizer. If no optimizer steps it, freeze it with "
                "requires_grad_(False)."
            )

    def _first_with_gradient(self) -> str | None:
        for name, parameter in self._parameters.items():
            if parameter.requires_grad and parameter.grad is not None:
                return name
        return None
