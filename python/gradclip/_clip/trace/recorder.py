"""Sorts notes, forward passes and backward passes into micro-batches.

A micro-batch begins at the first `note` after a backward pass, and lasts until the next such note.
Without notes, it begins at the first forward pass after a backward pass. Where the model's own
calls cannot be seen either, each backward pass is a micro-batch.

Under pipeline stages the passes of several micro-batches overlap, and gradients in `main_grad` do
not go through autograd. There each call of the model is a micro-batch, and no norm is measured.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from gradclip._clip.trace.notes import copy_fields
from gradclip._clip.trace.readings import Reading, as_reading, norm_of
from gradclip._clip.trace.record import Backward, Batch, Forward, GradientNorm, MicroBatch
from gradclip._clip.trace.saved_inputs import InputsCopy, get_random_state
from gradclip._torch.hooks import call_after_backward_pass, is_inferring_stage_shapes
from gradclip._torch.tensors import is_in_backward_pass

Describe = Callable[[Any], Mapping[str, Any]]

# The oldest copies of inputs are dropped while both of these limits are exceeded.
_MOST_COPIES = 32
_MOST_COPIED_BYTES = 128 * 2**20
# These bound the memory of a model that runs on, while its Clipper takes no step.
_MOST_BACKWARD_PASSES = 4096
_MOST_CALLS_IN_A_FORWARD_PASS = 65536


class _Witness(NamedTuple):
    """A parameter whose `.grad` shows what has become of a backward pass."""

    backward: Backward
    parameter: Tensor
    norm: Reading  # Of the parameter's gradient in that pass.
    mark: tuple[int, int] | None


def _mark_of(parameter: Tensor) -> tuple[int, int] | None:
    """Returns a value that changes whenever the parameter's `.grad` is replaced or written to."""
    grad = parameter.grad
    return None if grad is None else (id(grad), grad._version)


class Recorder:
    """Collects the micro-batches of the present step on this rank.

    Attributes:
        counts_model_calls: Each call of the model is a micro-batch.
        follows_grad: The step's gradients accumulate in the hooked parameters' `.grad`, so that
            shows which passes were discarded. Under FSDP it does not.
        is_given_batches: The caller passes batches to `note`, so no model's arguments are kept.
    """

    def __init__(self, describe: Describe | None, *, copies_inputs: bool) -> None:
        self.counts_model_calls = False
        self.follows_grad = True
        self._describe = describe
        self._copies_inputs = copies_inputs
        self.is_given_batches = False
        self._start_step()

    def take(self) -> list[list[MicroBatch]]:
        """Starts a new step, and returns the micro-batches of the step that has ended.

        There is one list for each model chunk if each call of the model is a micro-batch, and
        otherwise a single list.
        """
        self._look_for_zero_grad()
        if len(self._micro_batches) > 1:
            # Calls of single modules, as for a chunked loss, cannot be given their micro-batch.
            self._micro_batches.pop(None, None)
        taken = list(self._micro_batches.values())
        self._start_step()
        return taken

    def _start_step(self) -> None:
        self._micro_batches: dict[int | None, list[MicroBatch]] = defaultdict(list)
        self._current = MicroBatch()
        self._has_run = False  # The current micro-batch has had a pass.
        self._forward = Forward()
        self._backward: Backward | None = None
        self._backward_count = 0
        self._witness: _Witness | None = None  # Of the running pass.
        self._last_witness: _Witness | None = None  # Of the last pass that accumulated.
        self._copied: deque[Batch] = deque()
        self._copied_bytes = 0

    def _begin_micro_batch(self) -> None:
        loss = self._current.loss  # It may have been noted before the other fields.
        self._current = MicroBatch()
        self._has_run = False
        if not self.counts_model_calls:
            self._current.loss = loss

    # Notes.

    def note(self, inputs: object, fields: Mapping[str, object]) -> None:
        self._end_failed_backward()
        copied = copy_fields(fields)
        loss = as_reading(fields.get("loss"))
        if loss is not None:
            del copied["loss"]
        # A loss describes one backward pass, of which a micro-batch may have several.
        if inputs is not None or copied or loss is None:
            if self._has_run:
                self._begin_micro_batch()
            self._current.is_noted = True
        current = self._current
        current.fields.update(copied)
        if loss is not None:
            current.loss = loss
        if "tokens" in fields:
            current.tokens = as_reading(fields["tokens"])
        if inputs is not None:
            self.is_given_batches = True
            current.batch = self._keep_batch(inputs)
            if self._copies_inputs and loss is None:
                current.batch.random_state = get_random_state()

    def _keep_batch(self, inputs: object) -> Batch:
        batch = Batch()
        if self._describe is not None:
            batch.fields = copy_fields(self._describe(inputs))
        if self._copies_inputs:
            batch.copy = InputsCopy(inputs)
            self._copied.append(batch)
            self._copied_bytes += batch.copy.bytes
        while len(self._copied) > _MOST_COPIES and self._copied_bytes > _MOST_COPIED_BYTES:
            oldest = self._copied.popleft()
            assert oldest.copy is not None
            self._copied_bytes -= oldest.copy.bytes
            oldest.copy = None
        return batch

    # Forward passes.

    def begin_model_call(self, root: int, args: tuple[object, ...], kwargs: object) -> None:
        """Begins a forward pass, in which the model at position `root` is called."""
        if is_in_backward_pass():  # Checkpointing is computing it again.
            return
        self._end_failed_backward()
        self._forward = forward = Forward(root)
        if self._copies_inputs:
            forward.random_state = get_random_state()
        if self.counts_model_calls:
            if is_inferring_stage_shapes():
                forward.is_counted = True
                return
            if self._has_run:
                self._begin_micro_batch()
            forward.micro_batch = self._current
            self._has_run = True
        elif self._has_run and not self._current.is_noted:
            self._begin_micro_batch()
        self._current.has_model_call = True

        # A `trace` function that is written for the trainer's batches may fail on anything else.
        if self.is_given_batches:
            return
        if not args:
            forward.batch = self._keep_batch(kwargs)
        elif len(args) == 1 and not kwargs:
            forward.batch = self._keep_batch(args[0])
        else:
            forward.batch = self._keep_batch((args, kwargs))

    def end_model_call(self) -> None:
        if not is_in_backward_pass():
            self._forward = Forward()

    def present_forward(self) -> Forward:
        """Returns the forward pass to which a module's call belongs.

        Inside a backward pass, that is the forward pass which is being differentiated. Checkpointed
        modules and compiled modules report their calls then.
        """
        if is_in_backward_pass():
            backward = self._enter_backward()
            if not backward.forwards:
                self.reach(Forward())
            return backward.forwards[-1]
        self._end_failed_backward()
        if len(self._forward.calls) >= _MOST_CALLS_IN_A_FORWARD_PASS:
            self._forward = Forward()
        return self._forward

    # Backward passes.

    def reach(self, forward: Forward) -> None:
        """Records that the running backward pass has come back to a forward pass."""
        backward = self._enter_backward()
        if forward not in backward.forwards:
            backward.forwards.append(forward)
        if self.counts_model_calls and not forward.is_counted and len(backward.forwards) == 1:
            micro_batch = forward.micro_batch or MicroBatch()
            forward.micro_batch, forward.is_counted = None, True
            backward.loss = micro_batch.loss
            micro_batch.backwards.append(backward)
            self._micro_batches[forward.root].append(micro_batch)

    def add_gradient(self, norm: GradientNorm, parameter: Tensor) -> None:
        """Records the norm of one parameter's gradient, before that is added to `.grad`."""
        backward = self._enter_backward()
        if not backward.norms:
            self._look_for_zero_grad()
            self._witness = _Witness(backward, parameter, norm.norm, _mark_of(parameter))
            self._add_to_micro_batch(backward)
        backward.norms.append(norm)

    def _add_to_micro_batch(self, backward: Backward) -> None:
        current = self._current
        # Two passes after one call of the model, as for two losses, are one micro-batch.
        if self._has_run and not current.is_noted and not current.has_model_call:
            self._begin_micro_batch()
        if not self._current.backwards:
            self._micro_batches[None].append(self._current)
        self._current.backwards.append(backward)
        backward.loss = self._current.loss

    def _enter_backward(self) -> Backward:
        if self._backward is None:
            if self._backward_count >= _MOST_BACKWARD_PASSES:
                self._start_step()
            self._backward_count += 1
            self._backward = Backward()
            self._forward = Forward()
            call_after_backward_pass(self._end_backward)
        return self._backward

    def _end_backward(self) -> None:
        witness, self._witness, self._backward = self._witness, None, None
        if witness is None:
            return
        mark = _mark_of(witness.parameter)
        witness.backward.accumulates = mark != witness.mark
        if witness.backward.accumulates:
            self._last_witness = witness._replace(mark=mark)
        self._has_run = True
        self._current.loss = None

    def _end_failed_backward(self) -> None:
        """Closes a backward pass that has raised, since autograd drops its final callback."""
        if self._backward is not None and not is_in_backward_pass():
            self._end_backward()

    def _look_for_zero_grad(self) -> None:
        witness, self._last_witness = self._last_witness, None
        if witness is None or not self.follows_grad:
            return
        grad = witness.parameter.grad
        if grad is None:
            witness.backward.change = (1.0, 0.0)  # `is_discarded` reads this pair as zeroed.
        elif _mark_of(witness.parameter) != witness.mark:
            witness.backward.change = (witness.norm, norm_of(grad, 2))
        else:
            self._last_witness = witness
