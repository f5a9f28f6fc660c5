"""For `trace=` under torchtitan: notes each micro-batch, with its count of tokens and its loss."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from gradclip import Attachment

_IGNORED_LABEL = -100
_MICRO_BATCH_METHOD = "_non_pp_forward_backward_microbatch"
# The engine's flag for captured passes, in torchtitan 0.4 and 0.5.
_GRAPH_FLAGS = (
    "_forward_backward_cuda_graph_enabled",
    "_forward_backward_accelerator_graph_enabled",
)
# Under tensor, context and expert parallelism, a rank's gradient is not one micro-batch's.
_SHARING_MESHES = ("tp", "cp", "ep")


def check_traceable(attachment: Attachment, engine: object) -> None:
    """Raises RuntimeError if tracing could not see the engine's passes."""
    attachment.require(engine, _MICRO_BATCH_METHOD)
    if any(getattr(engine, name, False) for name in _GRAPH_FLAGS):
        raise RuntimeError(
            "gradclip cannot trace under torchtitan when the forward and backward passes are "
            "captured in a graph, because a replay runs no hooks. Set "
            "training.disable_accelerator_graphs, which is training.disable_cuda_graphs in "
            "torchtitan 0.4, or leave out trace."
        )


def note_micro_batches(
    attachment: Attachment, engine: Any, layout_keywords: Mapping[str, object]
) -> None:
    """Hooks the engine's passes. Under pipeline stages, each call of a stage is a micro-batch."""
    meshes = engine.optim.parallelism_context
    if any(meshes.get_optional_mesh(name) is not None for name in _SHARING_MESHES):
        attachment.declare_shared_micro_batches()
    elif _adds_to_earlier_gradients(engine):
        attachment.declare_shared_micro_batches(
            "with fsdp_defer_gradient_reduction, inplace_wgrad_accum adds up the micro-batches' "
            "gradients before any hook sees them"
        )

    def forward_backward(original: Callable[..., object], **kwargs: object) -> object:
        # The engine may choose its graphs after `attach`, and a resume may drop the Clipper.
        check_traceable(attachment, engine)
        attachment.clipper("0", engine.model_parts, **layout_keywords)
        return original(**kwargs)

    def run_micro_batch(original: Callable[..., Tensor], **kwargs: Any) -> Tensor:
        _note_batch(attachment, kwargs["inputs"], kwargs["labels"], kwargs["model_kwargs"])
        loss_function = engine.loss_fn

        def compute_and_note_loss(*args: object, **keywords: object) -> object:
            loss, metrics = loss_function(*args, **keywords)
            attachment.note(loss=loss)
            return loss, metrics

        # Elsewhere torchtitan reads the loss function's class and attributes.
        engine.loss_fn = compute_and_note_loss
        try:
            return original(**kwargs)
        finally:
            engine.loss_fn = loss_function

    attachment.wrap(engine, "forward_backward", forward_backward)
    attachment.wrap(engine, _MICRO_BATCH_METHOD, run_micro_batch)


def _adds_to_earlier_gradients(engine: Any) -> bool:
    """Returns whether some layer's backward pass returns the sum over all micro-batches so far."""
    if not engine.config.parallelism.fsdp_defer_gradient_reduction:
        return False  # FSDP takes the gradients away after each micro-batch.
    modules = (module for part in engine.model_parts for module in part.modules())
    return any(getattr(module, "inplace_wgrad_accum", False) for module in modules)


def _note_batch(
    attachment: Attachment,
    inputs: object,
    labels: Tensor | tuple[Tensor, ...],
    model_kwargs: Mapping[str, object],
) -> None:
    # The other keywords are attention masks, which cannot be saved and follow from the positions.
    tensors = {name: each for name, each in model_kwargs.items() if isinstance(each, Tensor)}
    batch = {"input": inputs, "labels": labels, **tensors}
    main_labels = labels if isinstance(labels, Tensor) else labels[0]
    if main_labels.is_floating_point():  # A diffusion model's targets are not tokens.
        attachment.note(batch)
    else:
        attachment.note(batch, tokens=(main_labels != _IGNORED_LABEL).sum())
