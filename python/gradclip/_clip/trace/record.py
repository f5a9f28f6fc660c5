"""What tracing keeps of one step on one rank. It holds no activation, gradient or module."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gradclip import _native
from gradclip._clip.trace.readings import HostValues, Reading
from gradclip._clip.trace.saved_inputs import InputsCopy, RandomState

_next_number = itertools.count().__next__


@dataclass(slots=True)
class ProbedTensor:
    """The largest magnitudes in a tensor, and in each gradient that came back to it."""

    value: Reading
    gradients: list[Reading] = field(default_factory=list)

    def is_harmless_infinity(self, values: HostValues) -> bool:
        """Returns whether it is infinite, and its zero gradient shows that the loss ignores it."""
        is_ignored = bool(self.gradients) and values.worst(self.gradients) == 0
        return is_ignored and math.isinf(values[self.value])


@dataclass(slots=True)
class Call:
    """One call of a probed module."""

    module: str
    is_root: bool
    inputs: list[ProbedTensor] = field(default_factory=list)
    # Further inputs that need no gradient. They may hold infinities on purpose.
    masks: list[ProbedTensor] = field(default_factory=list)
    outputs: list[ProbedTensor] = field(default_factory=list)
    # Outputs that are single numbers and need a gradient.
    losses: list[ProbedTensor] = field(default_factory=list)

    def readings(self) -> Iterator[Reading]:
        for tensor in (*self.inputs, *self.masks, *self.outputs, *self.losses):
            yield tensor.value
            yield from tensor.gradients

    def on_host(self, values: HostValues) -> _native.ModuleCall:
        worst_input = values.worst(each.value for each in self.inputs)
        worst_mask = values.worst(each.value for each in self.masks)
        if math.isnan(worst_mask):  # Of a mask, only a NaN counts.
            worst_input = worst_mask
        gradients = [one for each in (*self.outputs, *self.losses) for one in each.gradients]
        outputs = [each for each in self.outputs if not each.is_harmless_infinity(values)]
        return _native.ModuleCall(
            self.module,
            self.is_root,
            input=worst_input,
            output=values.worst(each.value for each in outputs),
            output_gradient=values.worst(gradients) if gradients else None,
            input_gradient=values.worst(one for each in self.inputs for one in each.gradients),
        )


@dataclass(slots=True, eq=False)
class Batch:
    """What is kept of a batch: the fields from the `trace` function, and a copy for saving."""

    fields: dict[str, object] = field(default_factory=dict)
    copy: InputsCopy | None = None
    number: int = field(default_factory=_next_number)  # It orders batches and forward passes.
    # It is None if the batch came with its loss, since the forward pass was over by then.
    random_state: RandomState | None = None


@dataclass(slots=True, eq=False)
class Forward:
    """One forward pass. It counts only once a backward pass has come back to it."""

    root: int | None = None  # The position of its model, if the model itself was called.
    number: int = field(default_factory=_next_number)  # It rises with time.
    random_state: RandomState | None = None  # From just before the model was called.
    batch: Batch | None = None
    calls: list[Call] = field(default_factory=list)
    # These two are used where each call of the model is a micro-batch.
    micro_batch: "MicroBatch | None" = None
    is_counted: bool = False


class GradientNorm(NamedTuple):
    parameter: str
    norm: Reading
    shards: int  # Tensor parallelism has cut the gradient into this many.


@dataclass(slots=True, eq=False)
class Backward:
    """One backward pass."""

    forwards: list[Forward] = field(default_factory=list)
    norms: list[GradientNorm] = field(default_factory=list)
    loss: Reading | None = None
    # The pass has added to `.grad`. `torch.autograd.grad` does not.
    accumulates: bool = True
    # If `.grad` was changed after this pass, this has two norms of one parameter's gradient: in
    # this pass, and in `.grad` after the change. They show whether the change was `zero_grad`.
    change: tuple[Reading, Reading] | None = None

    def is_discarded(self, values: HostValues) -> bool:
        """Returns whether the gradients were zeroed after this pass."""
        if self.change is None:
            return False
        return values[self.change[0]] != 0 and values[self.change[1]] == 0


@dataclass(slots=True, eq=False)
class MicroBatch:
    """One micro-batch on this rank."""

    is_noted: bool = False
    has_model_call: bool = False
    fields: dict[str, object] = field(default_factory=dict)
    tokens: Reading | None = None
    loss: Reading | None = None  # It was noted for the next backward pass.
    batch: Batch | None = None  # It was given to `note`.
    backwards: list[Backward] = field(default_factory=list)

    def forwards(self) -> list[Forward]:
        """Returns the forward passes that its backward passes have reached, oldest first."""
        reached = {each for backward in self.backwards for each in backward.forwards}
        return sorted(reached, key=lambda forward: forward.number)

    def calls(self) -> list[Call]:
        return [call for forward in self.forwards() for call in forward.calls]

    def losses(self) -> list[Reading]:
        """Returns the noted losses, followed by those that the model has returned."""
        noted = [each.loss for each in self.backwards if each.loss is not None]
        return noted + [loss.value for call in self.calls() for loss in call.losses]

    def batches(self) -> list[Batch]:
        """Returns the batch that was given to `note`, or else those that the model was given."""
        if self.batch is not None:
            return [self.batch]
        return [each.batch for each in self.forwards() if each.batch is not None]

    def random_state(self) -> RandomState | None:
        """Returns the earliest random state that is known to precede its forward passes."""
        events: list[Batch | Forward] = [*self.batches(), *self.forwards()]
        events.sort(key=lambda each: each.number)
        return next((each.random_state for each in events if each.random_state), None)

    def all_fields(self) -> dict[str, object]:
        """Returns the fields. One that describes several calls of the model becomes a list."""
        described = defaultdict(list)
        for batch in self.batches():
            for name, value in batch.fields.items():
                described[name].append(value)
        fields = {name: each[0] if len(each) == 1 else each for name, each in described.items()}
        fields.update(self.fields)
        losses = [each.loss for each in self.backwards if each.loss is not None]
        if losses:
            fields["loss"] = losses[-1]
        return fields

    def readings(self) -> Iterator[Reading | None]:
        """Yields the readings that every step needs. The probes' are read only in a bad step."""
        yield self.tokens
        yield from self.losses()
        for backward in self.backwards:
            yield from (each.norm for each in backward.norms)
            yield from backward.change or ()


def without_discarded_passes(
    micro_batches: list[MicroBatch], values: HostValues
) -> list[MicroBatch]:
    """Drops the backward passes that are not in the step's gradients, and their micro-batches."""
    kept: list[MicroBatch] = []
    unused: MicroBatch | None = None
    for micro_batch in micro_batches:
        if unused is not None:  # Its notes came before `torch.autograd.grad`, and are for this one.
            micro_batch.fields = unused.fields | micro_batch.fields
            micro_batch.batch = micro_batch.batch or unused.batch
        accumulated = [each for each in micro_batch.backwards if each.accumulates]
        unused = None if accumulated else micro_batch
        micro_batch.backwards = []
        for backward in accumulated:
            if backward.is_discarded(values):
                kept, micro_batch.backwards = [], []
            else:
                micro_batch.backwards.append(backward)
        if micro_batch.backwards:
            kept.append(micro_batch)
    return kept
