"""Hooks verl's FSDP and Megatron engines, which clip in their `optimizer_step`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer
from verl.utils import tensordict_utils
from verl.utils.metric.utils import AggregationType, Metric

from gradclip import Attachment, Handle, attach
from gradclip.integrations._losses import StepLoss
from gradclip.integrations._objects import is_a
from gradclip.integrations._verl.setting import Keywords

# The columns in which verl's trainers say where a sample comes from.
_SAMPLE_COLUMNS = ("uid", "index", "data_source")
# Under these values of `loss_agg_mode`, a micro-batch's loss is a sum over its tokens.
_TOKEN_SUMS = ("token-mean", "token-sum", "seq-mean-token-sum", "seq-mean-token-sum-norm")
# What `forward_step` returns: the loss to run backward from, and a dict of further outputs.
_ForwardResult = tuple[Tensor, Mapping[str, object]]


class _EngineConfig(Protocol):
    """An engine's own settings."""

    forward_only: bool  # True for a model that does not train, such as a reference policy.


class _OptimizerConfig(Protocol):
    """The `optim` section of a role's config."""

    clip_grad: float


class _Engine(Protocol):
    """Any of verl's engines. It has `module` and `optimizer` once `initialize` has run."""

    engine_config: _EngineConfig

    @property
    def module(self) -> object: ...

    @property
    def optimizer(self) -> object: ...


class _FSDPEngine(_Engine, Protocol):
    """verl's `FSDPEngine`, which serves the strategies fsdp and fsdp2."""

    module: nn.Module
    optimizer: Optimizer
    optimizer_config: _OptimizerConfig
    scaler: GradScaler | None
    ulysses_sequence_parallel_size: int
    _qat_enabled: bool  # Whether it does quantization-aware training.


class _EngineRegistry(Protocol):
    """verl's class `EngineRegistry`, whose static method `new` builds every engine."""

    new: Callable[..., _Engine]


class _MicroBatch(Protocol):
    """A TensorDict, with one column for each property of the samples."""

    def __contains__(self, name: str, /) -> bool: ...

    def __getitem__(self, name: str, /) -> Tensor: ...

    def items(self) -> Iterable[tuple[str, object]]: ...


def attach_to_new_engines(
    registry: _EngineRegistry, keywords_by_role: Mapping[str, Keywords]
) -> None:
    """Makes the registry attach gradclip to each engine that trains."""
    build_engine = registry.new

    def new(model_type: str, backend: str, *args: object, **kwargs: object) -> _Engine:
        engine = build_engine(model_type, backend, *args, **kwargs)
        if not engine.engine_config.forward_only:
            role = "critic" if model_type == "value_model" else "actor"
            _attach_once_initialized(engine, keywords_by_role[role])
        return engine

    registry.new = staticmethod(new)


def _attach_once_initialized(engine: _Engine, keywords: Keywords) -> None:
    """Hooks the engine's `initialize`, which builds the model and the optimizer."""
    attachment = Attachment(**keywords)
    is_megatron = is_a(engine, "verl", "MegatronEngine")
    _check_optimizer_step_is_known(engine)

    def initialize(original: Callable[[], None]) -> None:
        """Each call builds a new model and optimizer, so the rule starts afresh too."""
        undo_hooks()
        attachment.reset()
        original()
        handle: Handle
        if is_megatron:
            handle = attach(engine.optimizer, model=engine.module, **keywords)
            attachment.on_detach(handle.detach)
            _allow_skipped_steps(attachment, engine, handle)
            if attachment.traces:
                _note_megatron_micro_batches(attachment, engine, handle)
        else:
            handle = attachment
            _hook_fsdp_engine(attachment, cast(_FSDPEngine, engine))
        _add_metrics(attachment, engine, handle)

    attachment.wrap(engine, "initialize", initialize)
    undo_hooks = attachment.undo_point()  # This leaves the hook on `initialize` in place.


def _check_optimizer_step_is_known(engine: _Engine) -> None:
    """Looks at verl's own classes. A user's override is checked later, as a replaced clip."""
    defining_class = next(
        cls
        for cls in type(engine).__mro__
        if cls.__module__.startswith("verl.") and "optimizer_step" in vars(cls)
    )
    if defining_class.__name__ not in ("FSDPEngine", "MegatronEngine"):
        raise RuntimeError(
            f"gradclip cannot clip under verl's {type(engine).__name__}, which has an "
            "optimizer_step of its own. Use the strategy fsdp, fsdp2 or megatron, or unset "
            "GRADCLIP_VERL."
        )


def _hook_fsdp_engine(attachment: Attachment, engine: _FSDPEngine) -> None:
    attachment.require_stock_clip("verl", engine, "optimizer_step")
    attachment.require(engine, "scaler", "_qat_enabled")
    # This raises for a bad layout now, and not at the first step.
    attachment.clipper("0", engine.module).is_sharded()
    if engine.ulysses_sequence_parallel_size > 1:
        attachment.declare_shared_micro_batches()
    step_loss = StepLoss()

    def forward_step(
        original: Callable[..., _ForwardResult],
        micro_batch: _MicroBatch,
        loss_function: object,
        forward_only: bool,
    ) -> _ForwardResult:
        if attachment.traces and not forward_only:
            _note_samples(attachment, attachment, micro_batch, loss_function)
        result = original(micro_batch, loss_function=loss_function, forward_only=forward_only)
        if not forward_only:
            loss, outputs = result
            step_loss.add(loss)
            attachment.note(loss=outputs["loss"])
        return result

    def optimizer_step(original: object) -> float:
        report = attachment.step(
            "0",
            engine.module,
            engine.optimizer,
            limit=engine.optimizer_config.clip_grad,
            scaler=engine.scaler,
            fields=step_loss.fields,
        )
        step_loss.close()
        # Ray ends its workers without notice, so the log is completed after every step. That adds
        # no wait, because verl reads the norm anyway.
        attachment.clipper("0", engine.module).flush()
        if report.skipped:
            engine.optimizer.zero_grad()
        if engine._qat_enabled:
            from verl.utils.qat.core import invalidate_all_scales

            invalidate_all_scales(engine.module)
        return float(report.norm)

    attachment.wrap(engine, "forward_step", forward_step)
    attachment.wrap(engine, "optimizer_step", optimizer_step)
    attachment.travel_with(engine.optimizer)


def _note_megatron_micro_batches(attachment: Attachment, engine: _Engine, handle: Handle) -> None:
    """Notes each micro-batch when the engine takes it, and on the last stage its loss too."""

    def forward_step(
        original: Callable[..., object], batches: Iterator[_MicroBatch], *args: Any, **kwargs: Any
    ) -> object:
        if not torch.is_grad_enabled():
            return original(batches, *args, **kwargs)
        micro_batch = next(batches)
        _note_samples(attachment, handle, micro_batch, kwargs.get("logits_processor_func"))
        return original(iter([micro_batch]), *args, **kwargs)

    def postprocess(original: Callable[..., Any], *args: object, **kwargs: object) -> object:
        result = original(*args, **kwargs)
        if torch.is_grad_enabled():
            handle.note(loss=result[-1]["loss"])
        return result

    attachment.wrap(engine, "forward_step", forward_step)
    attachment.wrap(engine, "postprocess_micro_batch_func", postprocess)


def _note_samples(
    attachment: Attachment, handle: Handle, micro_batch: _MicroBatch, loss_function: object
) -> None:
    """Tells the tracer which samples are in the micro-batch, and what to save of a culprit."""
    names = [name for name in _SAMPLE_COLUMNS if name in micro_batch]
    fields = {name: tensordict_utils.get(micro_batch, name) for name in names}
    inputs = dict(fields)
    mask_name = _mask_of_summed_tokens(loss_function)
    if mask_name is not None and mask_name in micro_batch:
        mask = micro_batch[mask_name]
        fields["tokens"] = (mask.values() if mask.is_nested else mask).count_nonzero()
    if attachment.options.get("save_inputs") is None:
        handle.note(**fields)
        return
    for name, column in micro_batch.items():
        if isinstance(column, Tensor):
            inputs[name] = _without_nesting(column)
    handle.note(inputs, **fields)


def _mask_of_summed_tokens(loss_function: object) -> str | None:
    """Returns the column that marks the tokens over which verl's loss sums, if it is such a sum."""
    function = getattr(loss_function, "func", loss_function)
    if getattr(function, "__name__", "") == "sft_loss":
        return "loss_mask"
    config = getattr(loss_function, "keywords", {}).get("config")
    if getattr(config, "loss_agg_mode", None) in _TOKEN_SUMS:
        return "response_mask"
    return None


def _without_nesting(column: Tensor) -> Tensor | list[Tensor]:
    """Converts a nested tensor, which `torch.load` refuses by default, to plain tensors."""
    if not column.is_nested:
        return column
    if column.dim() == 2:
        return list(column.unbind())
    return column.values()


def _allow_skipped_steps(attachment: Attachment, engine: _Engine, handle: Handle) -> None:
    """Catches the NotImplementedError that the Megatron engine raises after a skipped step."""

    def optimizer_step(original: Callable[[], float]) -> float:
        earlier_report = handle.report
        try:
            return original()
        except NotImplementedError:
            report = handle.report
            if report is None or report is earlier_report or not report.skipped:
                raise  # The error has some other cause.
            return float(report.norm)

    attachment.wrap(engine, "optimizer_step", optimizer_step)


def _add_metrics(attachment: Attachment, engine: _Engine, handle: Handle) -> None:
    """Adds gradclip's metrics to those that the engine returns for each mini-batch."""

    def train_batch(
        original: Callable[..., dict[str, Any]], *args: object, **kwargs: object
    ) -> dict[str, Any]:
        outputs = original(*args, **kwargs)
        metrics = outputs.get("metrics", {})
        # The RL trainers reduce each `Metric` to a number. The SFT trainer, whose loss has no
        # `Metric`, would pass the ranks' lists to its loggers, so it gets no metrics.
        is_rl_trainer = any(isinstance(value, Metric) for value in metrics.values())
        if is_rl_trainer and handle.report is not None:
            for name, value in handle.report.metrics().items():
                if name != "grad_norm":  # verl logs the norm itself.
                    metrics[f"gradclip/{name}"] = Metric(AggregationType.MEAN, value)
        return outputs

    attachment.wrap(engine, "train_batch", train_batch)
