"""verl's FSDP and Megatron engines. gradclip clips in their `optimizer_step`."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from verl.utils import tensordict_utils
from verl.utils.metric.utils import AggregationType, Metric

from gradclip import Attachment, Handle, attach
from gradclip.integrations._losses import StepLoss
from gradclip.integrations._objects import is_a

# The columns in which verl's trainers say where a sample comes from.
_SAMPLE_COLUMNS = ("uid", "index", "data_source")


def attach_to_new_engines(registry: Any, keywords_by_role: dict[str, dict[str, Any]]) -> None:
    """Has `registry.new` attach to each engine that trains. Reference models stay as they are."""
    make = registry.new

    def new(model_type: str, backend: str, *args: Any, **kwargs: Any) -> Any:
        engine = make(model_type, backend, *args, **kwargs)
        if not engine.engine_config.forward_only:
            role = "critic" if model_type == "value_model" else "actor"
            _attach_once_initialized(engine, keywords_by_role[role])
        return engine

    registry.new = staticmethod(new)


def _attach_once_initialized(engine: Any, keywords: dict[str, Any]) -> None:
    attachment = Attachment(**keywords)
    is_megatron = is_a(engine, "verl", "MegatronEngine")
    stepping_class = next(
        kind.__name__
        for kind in type(engine).__mro__
        if kind.__module__.startswith("verl.") and "optimizer_step" in vars(kind)
    )
    if stepping_class not in ("FSDPEngine", "MegatronEngine"):
        raise RuntimeError(
            f"gradclip cannot clip under verl's {type(engine).__name__}, which has an "
            "optimizer_step of its own. Use the strategy fsdp, fsdp2 or megatron, or unset "
            "GRADCLIP_VERL"
        )
    if is_megatron and attachment.traces:
        raise ValueError(
            "gradclip cannot trace under verl's Megatron engine, which accumulates its gradients "
            "in main_grad. Take trace out of GRADCLIP_VERL, or use the strategy fsdp or fsdp2"
        )

    def initialize(original: Callable[[], None]) -> None:
        """Each call builds a new model and optimizer, so the rule starts afresh too."""
        undo_install()
        attachment.reset()
        original()
        handle: Handle = attachment
        if is_megatron:
            handle = attach(engine.optimizer, model=engine.module, **keywords)
            attachment.on_detach(handle.detach)
            _survive_skips(attachment, engine, handle)
        else:
            _install_fsdp(attachment, engine)
        _add_metrics(attachment, engine, handle)

    attachment.wrap(engine, "initialize", initialize)
    undo_install = attachment.undo_point()


def _install_fsdp(attachment: Attachment, engine: Any) -> None:
    attachment.require_stock_clip("verl", engine, "optimizer_step")
    attachment.require(engine, "scaler", "_qat_enabled")
    attachment.clipper("0", engine.module).is_sharded()  # So that a bad layout fails now.
    loss = StepLoss()

    def forward_step(
        original: Any, micro_batch: Any, loss_function: Any, forward_only: bool
    ) -> Any:
        if attachment.traces and not forward_only:
            _note_samples(attachment, micro_batch)
        result = original(micro_batch, loss_function=loss_function, forward_only=forward_only)
        if not forward_only:
            loss.add(result[0])
            attachment.note(loss=result[1]["loss"])
        return result

    def optimizer_step(_: Any) -> float:
        report = attachment.step(
            "0",
            engine.module,
            engine.optimizer,
            limit=engine.optimizer_config.clip_grad,
            scaler=engine.scaler,
            fields=loss.fields,
        )
        loss.close()
        # verl waits for the norm anyway, and Ray ends its workers without notice.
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


def _note_samples(attachment: Attachment, micro_batch: Any) -> None:
    names = [name for name in _SAMPLE_COLUMNS if name in micro_batch]
    fields = {name: tensordict_utils.get(micro_batch, name) for name in names}
    if attachment.options.get("save_inputs") is None:
        attachment.note(**fields)
        return
    inputs = dict(fields)
    for name, column in micro_batch.items():
        if not isinstance(column, Tensor):
            continue
        if not column.is_nested:
            inputs[name] = column
        elif column.dim() == 2:  # torch.load refuses nested tensors by default.
            inputs[name] = list(column.unbind())
        else:
            inputs[name] = column.values()
    attachment.note(inputs, **fields)


def _survive_skips(attachment: Attachment, engine: Any, handle: Handle) -> None:
    """The Megatron engine raises NotImplementedError when its optimizer has taken no step."""

    def optimizer_step(original: Callable[[], float]) -> float:
        earlier = handle.report
        try:
            return original()
        except NotImplementedError:
            report = handle.report
            if report is None or report is earlier or not report.skipped:
                raise
            return float(report.norm)

    attachment.wrap(engine, "optimizer_step", optimizer_step)


def _add_metrics(attachment: Attachment, engine: Any, handle: Handle) -> None:
    def train_batch(original: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = original(*args, **kwargs)
        metrics = outputs.get("metrics", {})
        # The RL trainers reduce a loss's `Metric`s to numbers. The SFT trainer, whose loss has
        # none, would hand the ranks' lists to its loggers.
        if handle.report is not None and any(isinstance(m, Metric) for m in metrics.values()):
            for name, value in handle.report.metrics().items():
                if name != "grad_norm":
                    metrics[f"gradclip/{name}"] = Metric(AggregationType.MEAN, value)
        return outputs

    attachment.wrap(engine, "train_batch", train_batch)
