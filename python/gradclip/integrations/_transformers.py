"""The adapter for Transformers' Trainer, and for optimum-habana's GaudiTrainer.

Both clip and step through their Accelerator, so most of the work is in `_accelerate/hooks.py`.
"""

import math
from collections.abc import Callable
from typing import Protocol

from torch import nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from gradclip import Attachment, Report
from gradclip.integrations._accelerate.hooks import AcceleratorHooks
from gradclip.integrations._accelerate.protocols import AcceleratedOptimizer, Accelerator
from gradclip.integrations._objects import check_groups, is_a
from gradclip.integrations._transformers_layerwise import LayerwiseHooks
from gradclip.integrations._transformers_rows import note_batches

# These exist from version 5 on. For some layouts they would bypass the Accelerator.
_CLIP_METHODS = ("_clip_grad_norm", "_get_grad_norm")
_LOOP_METHODS = ("_inner_training_loop", "_run_epoch")


class _Arguments(Protocol):
    max_grad_norm: float | None
    optim: object
    should_save: bool


class _State(Protocol):
    global_step: int
    log_history: list[dict[str, object]]


class _CallbackHandler(Protocol):
    callbacks: list[object]


class Trainer(Protocol):
    """The parts of Transformers' Trainer that the adapter uses."""

    accelerator: Accelerator
    args: _Arguments
    callback_handler: _CallbackHandler
    lr_scheduler: LRScheduler
    model: nn.Module
    model_wrapped: nn.Module
    optimizer: AcceleratedOptimizer
    state: _State


def install(attachment: Attachment, trainer: Trainer) -> None:
    """Attaches to a Trainer, before or during its training."""
    if getattr(trainer, "use_apex", False):
        raise RuntimeError("With Apex the Trainer clips by itself. Use its native mixed precision.")
    attachment.require_stock_clip("transformers", trainer, *_CLIP_METHODS)
    check_groups(attachment, trainer.model)
    attachment.claim(trainer)
    _TrainerHooks(attachment, trainer)


class _TrainerHooks:
    """Hooks one Trainer. It is also the `TrainerHooks` of that Trainer's Accelerator."""

    def __init__(self, attachment: Attachment, trainer: Trainer) -> None:
        self._attachment = attachment
        self._trainer = trainer
        # A step that the scheduler has taken before the device's decision was known, and the
        # scheduler's count before that step.
        self._unsettled: tuple[Report, int] | None = None

        attachment.wrap(trainer, "create_accelerator_and_postprocess", self._create_accelerator)
        attachment.wrap(trainer, "log", self._log)
        attachment.wrap(trainer, "_save_optimizer_and_scheduler", self._save)
        attachment.wrap(trainer, "_load_optimizer_and_scheduler", self._load)
        for name in _CLIP_METHODS:
            if hasattr(trainer, name):
                attachment.wrap(trainer, name, self._clip)
        if attachment.traces:
            note_batches(attachment, trainer, self._note)
        if hasattr(trainer, "gaudi_config"):
            attachment.set(trainer.gaudi_config, "use_fused_clip_norm", False)
        self._unhook_accelerator = attachment.undo_point()
        self._accelerator_hooks = self._hook_accelerator()

    def _hook_accelerator(self) -> AcceleratorHooks | LayerwiseHooks:
        if _has_layerwise_optimizer(self._trainer):
            return LayerwiseHooks(self._attachment, self._trainer.accelerator, self)
        return AcceleratorHooks(self._attachment, self._trainer.accelerator, self)

    def _create_accelerator(self, original: Callable[[], None]) -> None:
        """Each trial of a hyperparameter search gets a new Accelerator, and starts afresh."""
        self._attachment.reset()
        self._unhook_accelerator()
        original()
        self._accelerator_hooks = self._hook_accelerator()

    def _note(self, inputs: object, /, **fields: object) -> None:
        self._accelerator_hooks.note(inputs, **fields)

    # Clipping.

    def model(self) -> nn.Module:
        return self._trainer.model_wrapped

    def limit(self) -> float:
        return max(self._trainer.args.max_grad_norm or 0, 0)

    def step_number(self) -> int:
        return self._trainer.state.global_step + 1

    def _clip(self, _: object, model: nn.Module, grad_norm: object = None) -> object:
        if grad_norm is not None:
            return grad_norm
        trainer, hooks = self._trainer, self._accelerator_hooks
        if not _runs_user_code_before_step(trainer) and hooks.defer_clip_to_step(
            model, trainer.optimizer
        ):
            return None  # `_log` takes the norm from the report.
        return trainer.accelerator.clip_grad_norm_(model.parameters(), trainer.args.max_grad_norm)

    # The learning rate's schedule.

    def was_skipped(self, report: Report) -> bool:
        """Tells the Trainer whether to hold its scheduler back, if possible without waiting.

        Nearly all of the Trainer's own schedulers are a LambdaLR, which goes by its count alone. So
        where no code of the user's could notice, the scheduler steps. If the step turns out to have
        been skipped, the scheduler is rewound before anything depends on it.
        """
        scheduler = self._trainer.lr_scheduler
        if type(scheduler) is not LambdaLR or _runs_user_code_between_steps(self._trainer):
            return report.skipped
        self._unsettled = report, scheduler.last_epoch
        return False

    def before_step(self) -> None:
        self._settle_schedule()

    def _settle_schedule(self) -> None:
        if self._unsettled is None:
            return
        (report, count_before), self._unsettled = self._unsettled, None
        scheduler = self._trainer.lr_scheduler
        if not report.skipped or type(scheduler) is not LambdaLR:
            return
        if scheduler.last_epoch == count_before + 1:
            # Going two back and one forward also sets the optimizer's rates.
            scheduler.last_epoch -= 2
            scheduler._step_count -= 2
            scheduler.step()

    # The Trainer's log.

    def _log(
        self,
        original: Callable[..., None],
        logs: dict[str, object],
        *args: object,
        **kwargs: object,
    ) -> None:
        self._settle_schedule()
        report = self._attachment.report if "loss" in logs else None
        if report is not None:
            logs.pop("grad_norm", None)
            for name, value in self._metrics(report).items():
                if value is not None:  # Loggers get no value for a norm that is not finite.
                    logs[name] = value
        original(logs, *args, **kwargs)

        # The history is saved as JSON, so it gets null for a value that is not finite.
        for entry in self._trainer.state.log_history[-1:]:
            if report is not None:
                entry["grad_norm"] = report.grad_norm
            for name, logged in entry.items():
                if isinstance(logged, float) and not math.isfinite(logged):
                    entry[name] = None

    def _metrics(self, report: Report) -> dict[str, float | None]:
        """Returns the values for one entry, which stands for all steps since the last entry."""
        metrics = {"grad_norm": report.grad_norm}
        recent = self._attachment.recent()
        if recent["steps"]:
            metrics["gradclip/skipped_steps"] = recent["skipped"]
            metrics["gradclip/clipped_share"] = recent["clipped"] / recent["steps"]
            metrics["gradclip/largest_norm"] = recent["largest_norm"]
        metrics["gradclip/noise_scale"] = report.metrics().get("noise_scale")
        return metrics

    # Checkpoints.

    def _save(self, original: Callable[[str], None], output_dir: str) -> None:
        self._settle_schedule()
        original(output_dir)
        if self._trainer.args.should_save:
            self._attachment.save_in(output_dir)

    def _load(self, original: Callable[[str | None], None], checkpoint: str | None) -> None:
        original(checkpoint)
        if checkpoint is not None:
            self._attachment.resume_from(checkpoint)


def _has_layerwise_optimizer(trainer: Trainer) -> bool:
    """Returns whether ``optim=`` names a layer-wise optimizer, and no other takes its place."""
    if not str(trainer.args.optim).lower().endswith("_layerwise"):
        return False
    optimizer: object = trainer.optimizer
    while is_a(optimizer, "accelerate", "AcceleratedOptimizer"):
        optimizer = vars(optimizer)["optimizer"]
    return optimizer is None or is_a(optimizer, "transformers", "LayerWiseDummyOptimizer")


def _is_overridden(obj: object, name: str) -> bool:
    """Returns whether a method comes from the object itself, or from outside Transformers."""
    if name in vars(obj):
        return True
    owner = next((kind for kind in type(obj).__mro__ if name in vars(kind)), type(obj))
    return owner.__module__.partition(".")[0] != "transformers"


def _runs_user_code_before_step(trainer: Trainer) -> bool:
    """Returns whether the user's code may run between the Trainer's clip and its step."""
    callbacks = trainer.callback_handler.callbacks
    if any(_is_overridden(each, "on_pre_optimizer_step") for each in callbacks):
        return True
    return any(_is_overridden(trainer, name) for name in _LOOP_METHODS)


def _runs_user_code_between_steps(trainer: Trainer) -> bool:
    """Returns whether the user's code may run between one optimizer step and the next."""
    for callback in trainer.callback_handler.callbacks:
        if type(callback).__module__.partition(".")[0] not in ("transformers", "gradclip"):
            return True
    methods = (*_LOOP_METHODS, "training_step", "_maybe_log_save_evaluate")
    return any(_is_overridden(trainer, name) for name in methods)
