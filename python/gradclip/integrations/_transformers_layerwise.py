"""Serves the Trainer's layer-wise optimizers, which step during the backward pass."""

import math
from collections.abc import Callable

from torch import Tensor, nn

from gradclip import Attachment, BackwardClipper, Clipper, Norm, Rule
from gradclip.integrations._accelerate.hooks import TrainerHooks
from gradclip.integrations._accelerate.protocols import AcceleratedOptimizer, Accelerator

_KEY = "in_backward"
_SERVED_OPTIONS = frozenset(
    {"layers", "log", "max_skips", "name", "per_parameter", "scope", "strict"}
)
_PREFIX = "A layer-wise optimizer steps during the backward pass, so gradclip"
_CURE = "choose the same optimizer without '_layerwise'"


class LayerwiseHooks:
    """Clips each of a Trainer's backward passes as `gradclip.clip_in_backward` does.

    It takes the place of the hooks on the Accelerator's clip and step, which find no gradients.
    The attachment's Clipper keeps the counts, the log and the state. The parameters' shares of the
    norm are learned anew after resuming, as is the state of these optimizers.
    """

    def __init__(
        self, attachment: Attachment, accelerator: Accelerator, trainer: TrainerHooks
    ) -> None:
        self._attachment = attachment
        self._trainer = trainer
        _check_set_up(attachment, accelerator)
        self._limit()  # This checks the rule.
        self._backward_clipper: BackwardClipper | None = None
        self._made_for: tuple[Clipper, float] | None = None
        attachment.wrap(accelerator, "backward", self._backward)
        attachment.wrap(accelerator, "free_memory", self._free_memory)
        attachment.on_detach(self._unhook)

    def defer_clip_to_step(self, model: nn.Module, wrapper: AcceleratedOptimizer) -> bool:
        """Returns True, because the Trainer's own clip has nothing left to do."""
        return True

    def note(self, inputs: object = None, /, **fields: object) -> None:
        """Does nothing, because tracing is refused."""

    def _limit(self) -> float:
        """Returns the limit of the L2 norm. Raises ValueError if the rule is anything else."""
        rule, limit = self._attachment.rule, self._trainer.limit()
        if rule is None:
            return limit or math.inf
        if isinstance(rule, Rule) or not callable(rule):
            first, *others = Rule.parse(rule, limit)
            if type(first) is Norm and first.norm_type == 2 and not others:
                return first.max_norm or math.inf
        raise ValueError(
            f"{_PREFIX} can apply only a limit on the L2 norm, and not {rule!r}. Pass rule=None or "
            f"a single Norm, or {_CURE}."
        )

    def _backward(self, original: Callable[..., object], loss: Tensor, **kwargs: object) -> object:
        attachment = self._attachment
        clipper, limit = attachment.clipper(_KEY, self._trainer.model()), self._limit()
        if self._backward_clipper is None or self._made_for != (clipper, limit):
            self._unhook()
            self._backward_clipper = BackwardClipper(clipper, limit)
            self._made_for = clipper, limit
        backward_clipper = self._backward_clipper
        if attachment.options.get("log") is not None:
            backward_clipper.fields["trainer_step"] = self._trainer.step_number()
            if loss.dim() == 0:
                backward_clipper.fields["loss"] = loss.detach()
        try:
            return original(loss, **kwargs)
        finally:
            attachment.report = backward_clipper.report

    def _free_memory(self, original: Callable[..., object], *objects: object) -> object:
        """Lets go of the run's model, as Accelerate does."""
        self._unhook()
        self._attachment.release()
        return original(*objects)

    def _unhook(self) -> None:
        backward_clipper, self._backward_clipper = self._backward_clipper, None
        self._made_for = None
        if backward_clipper is not None:
            backward_clipper.detach()


def _check_set_up(attachment: Attachment, accelerator: Accelerator) -> None:
    unserved = [
        f"{keyword}="
        for keyword, value in attachment.options.items()
        if value and keyword not in _SERVED_OPTIONS
    ]
    if attachment.norm_type is not None and float(attachment.norm_type) != 2:
        unserved.append("norm_type=")
    if unserved:
        raise ValueError(
            f"{_PREFIX} cannot serve {', '.join(unserved)}. Leave that out, or {_CURE}."
        )
    if accelerator.scaler is not None:
        raise RuntimeError(
            f"{_PREFIX} would clip gradients that still carry fp16's loss scale. Use bf16, or "
            f"{_CURE}."
        )
    if accelerator.distributed_type.value != "NO":
        raise RuntimeError(
            f"{_PREFIX} would clip gradients that the ranks have not averaged yet. Train in one "
            f"process, or {_CURE}."
        )
